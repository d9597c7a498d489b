//! The template engine, against transformers' Jinja and against templates that run away.

use puna_text::{ChatOptions, ChatTemplate, Message, TemplateError};
use serde_json::Value;

use crate::support::*;

/// Tests run on threads with 2 MB of stack, as renders do.
fn render(source: &str, variables: &Value, messages: &[Message]) -> Result<String, TemplateError> {
    let variables = variables.as_object().cloned().unwrap_or_default();
    let options = ChatOptions { variables, ..ChatOptions::default() };
    text_of(&ChatTemplate::from_source(source)?, &gguf("byte-level", |_| {}).unwrap(), messages, &options)
}

fn render_alone(source: &str) -> Result<String, TemplateError> {
    render(source, &Value::Null, &[])
}

/// Sets `n.v` to `step` again and again.
fn repeating(start: &str, step: &str, times: usize) -> String {
    format!("{{% set n = namespace(v={start}) %}}{{% for _ in range({times}) %}}{{% set n.v = {step} %}}{{% endfor %}}")
}

/// `tools/template_fixtures.py` writes the data, with null for a template that fails.
#[test]
fn snippets_render_as_in_transformers() {
    let fixture = read_json(&data("snippets.json"));
    let texts = fixture["texts"].as_object().unwrap();
    assert!(texts.len() > 400);
    for (source, expected) in texts {
        let rendered = render(source, &fixture["variables"], &[]);
        assert_eq!(rendered.as_deref().ok(), expected.as_str(), "{source} gave {rendered:?}");
    }
}

#[test]
fn an_exception_comes_out_of_a_macro_as_it_was_raised() {
    let source = "{% macro check(x) %}{{ raise_exception('bad: %s' % x) }}{% endmacro %}{{ check([1e-7]) | trim }}";
    assert!(matches!(render_alone(source), Err(TemplateError::Refused(why)) if why == "bad: [1e-07]"));
}

#[test]
fn huge_values_are_stopped() {
    for expression in [
        "'x' * 10**10",
        "'{:9999999999}'.format(1)",
        "'%.999999999f' % 1.0",
        "'x'.center(10**10)",
        "('x' * 10**5).replace('x', 'y' * 10**5)",
        "('x' * 10**6).strip('é' * 10**6 + 'x')",
        "(['x' * 10**6] * 10**5) | upper",
        "('x' * 10**6).join('y' * 10**5)",
        "('x' * 10**7).split('x')",
        "['a'] | map(*(['map'] * 10**4))",
    ] {
        let result = render_alone(&format!("{{{{ {expression} }}}}"));
        assert!(matches!(result, Err(TemplateError::Runaway)), "{expression}");
    }
    for source in ["{{ range(10**10) }}", "{{ [1] * 10**10 }}", "{{ 9 ** (9 ** 9) }}"] {
        assert!(matches!(render_alone(source), Err(TemplateError::Failed(_))), "{source}");
    }
}

#[test]
fn values_that_grow_without_end_are_stopped() {
    for step in ["[n.v]", "{'a': n.v}", "dict(a=n.v)", "namespace(a=n.v)", "n.v | batch(1)", "[n.v, n.v]", "n.v + n.v"]
    {
        let result = render_alone(&repeating("['x' * 10**5]", step, 99_999));
        assert!(matches!(result, Err(TemplateError::Runaway)), "{step}");
    }
}

#[test]
fn long_comparisons_are_paid_for() {
    for step in ["a == b", "a in list"] {
        let source = "{% set a, b = 'x' * 10**7, 'x' * 10**7 %}{% set list = [b] %}".to_owned();
        assert!(matches!(render_alone(&(source + &repeating("0", step, 99_999))), Err(TemplateError::Runaway)));
    }
}

#[test]
fn views_of_views_do_not_pile_up() {
    for step in ["n.v[:]", "n.v + []", "n.v * 1", "n.v | reverse"] {
        assert_eq!(render_alone(&(repeating("[1]", step, 50_000) + "{{ n.v }}")).unwrap(), "[1]", "{step}");
    }
}

#[test]
fn circles_and_endless_recursion_fail() {
    for source in [
        "{% set n = namespace() %}{% set n.a = n %}{{ n == n.a }}",
        "{% set n, m = namespace(), namespace() %}{% set n.a = [m] %}{% set m.a = {'a': n} %}",
        "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% block a %}{{ self.a() }}{% endblock %}",
        "{% include 'template' %}",
    ] {
        assert!(matches!(render_alone(source), Err(TemplateError::Failed(_))), "{source}");
    }
}

#[test]
fn source_of_any_depth_renders_or_is_invalid() {
    for (before, repeated, after) in [
        ("{{ ", "not ", "1 }}"),
        ("{{ ", "-", "1 }}"),
        ("{{ 1", " + 1", " }}"),
        ("{{ x", " | trim", " }}"),
        ("{{ ", "1 if x else ", "1 }}"),
        ("{% if x %}", "{% elif x %}", "{% endif %}"),
    ] {
        let source = |times| [before, &repeated.repeat(times), after].concat();
        assert!(render_alone(&source(200)).is_ok(), "{repeated}");
        assert!(matches!(render_alone(&source(50_000)), Err(TemplateError::Invalid(_))), "{repeated}");
    }
    for opening in ["{{ (", "{% for (", "{% if x %}"] {
        let source = opening.repeat(50_000).replace("({{ ", "(").replace("({% for ", "(");
        assert!(matches!(render_alone(&source), Err(TemplateError::Invalid(_))), "{opening}");
    }
}

#[test]
fn a_long_conversation_may_be_collected_a_message_at_a_time() {
    let source = "{% set n = namespace(kept=[]) %}{% for m in messages %}{% set n.kept = n.kept + [m] %}{% endfor %}\
        {{ n.kept | length }}";
    assert_eq!(render(source, &Value::Null, &vec![Message::user("word ".repeat(200)); 3000]).unwrap(), "3000");
}
