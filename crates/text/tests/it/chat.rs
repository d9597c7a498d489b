//! Chat templates: where they come from, what they render, and which control tokens count.

use std::sync::LazyLock;

use proptest::prelude::*;
use puna_text::{ChatOptions, ChatTemplate, DecodeOptions, Message, TemplateError, Tokenizer, Tool, ToolCall};
use serde_json::{Value, json};

use crate::support::*;

static TOKENIZERS: LazyLock<Vec<Tokenizer>> = LazyLock::new(all_tokenizers);

fn with_variables(variables: Value) -> ChatOptions {
    ChatOptions { variables: serde_json::from_value(variables).unwrap(), ..ChatOptions::default() }
}

fn render(source: &str, variables: Value) -> Result<String, TemplateError> {
    text_of(&ChatTemplate::from_name_or_source(source)?, &TOKENIZERS[0], &[], &with_variables(variables))
}

fn encode(tokenizer: &Tokenizer, source: &str, messages: &[Message]) -> Vec<u32> {
    ChatTemplate::from_name_or_source(source)
        .unwrap()
        .apply(tokenizer, messages, &ChatOptions::default())
        .unwrap()
        .tokens
}

/// Those other than a leading BOS.
fn controls(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<u32> {
    ids.iter().skip(tokenizer.adds_bos().into()).copied().filter(|&id| tokenizer.is_control(id)).collect()
}

#[test]
fn a_folders_template_is_found() {
    let source = |folder: &Folder| Some(ChatTemplate::from_settings(&folder.settings()).unwrap()?.source().to_owned());
    let folder = Folder::empty();
    assert_eq!(source(&folder), None);
    let folder = folder.with("tokenizer_config.json", json!({"chat_template": "{{ 1 }}"}));
    assert_eq!(source(&folder).unwrap(), "{{ 1 }}");
    let named = json!([{"name": "tool_use", "template": "{{ 1 }}"}, {"name": "default", "template": "{{ 2 }}"}]);
    let folder = folder.with("tokenizer_config.json", json!({"chat_template": named}));
    assert_eq!(source(&folder).unwrap(), "{{ 2 }}");
    assert_eq!(source(&folder.with("chat_template.jinja", "{{ 3 }}")).unwrap(), "{{ 3 }}");
}

/// The expected texts are from Python's `json.dumps`.
#[test]
fn tojson_writes_as_python_does() {
    let value = json!({"x": {"b": [1, 2.0, 1e-7, null], "a": "<é>\n", "c": {}}});
    let dump = |arguments: &str| render(&format!("{{{{ x | tojson({arguments}) }}}}"), value.clone()).unwrap();
    assert_eq!(dump(""), r#"{"b": [1, 2.0, 1e-07, null], "a": "<é>\n", "c": {}}"#);
    assert_eq!(
        dump("ensure_ascii=true, sort_keys=true, separators=(',', ':')"),
        "{\"a\":\"<\\u00e9>\\n\",\"b\":[1,2.0,1e-07,null],\"c\":{}}"
    );
    assert_eq!(
        dump("indent=1"),
        "{\n \"b\": [\n  1,\n  2.0,\n  1e-07,\n  null\n ],\n \"a\": \"<é>\\n\",\n \"c\": {}\n}"
    );
}

#[test]
fn transformers_additions_to_jinja_work() {
    assert_eq!(render("a{%- generation %}{{ bos_token }}{% endgeneration -%} b", json!({})).unwrap(), "a<s>b");
    assert!(render("{{ strftime_now('%Y') }}", json!({})).unwrap().parse::<u32>().unwrap() >= 2025);
}

/// The expected texts are from Jinja 3.1.
#[test]
fn indent_and_safe_work_as_in_jinja() {
    let render = |source| render(source, json!({"x": "a\n\n'<b>'\n"})).unwrap();
    assert_eq!(render("{{ x | indent }}"), "a\n\n    '<b>'\n");
    assert_eq!(render("{{ x | indent(1, true, true) }}"), " a\n \n '<b>'\n ");
    assert_eq!(render("{{ x | indent(width='-', first=true) }}"), "-a\n\n-'<b>'\n");
    assert_eq!(render(" {{ '<'|safe + x -}} \n{{ '<' + x }}"), " <a\n\n&#39;&lt;b&gt;&#39;\n<a\n\n'<b>'\n");
}

#[test]
fn failures_are_told_apart() {
    use TemplateError::*;
    let error = |source| render(source, json!({})).unwrap_err();
    assert!(matches!(error("alpaca"), UnknownName { name, .. } if name == "alpaca"));
    assert!(matches!(error("{% if %}"), Invalid(_)));
    assert!(matches!(error("{{ raise_exception('no system role') }}"), Refused(why) if why == "no system role"));
    assert!(matches!(error("{{ missing() }}"), Failed(why) if why.contains("missing")));
    assert!(matches!(error("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"), Runaway));
    assert!(matches!(error("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}"), Failed(_)));
    let doubling = "{% set n = namespace(s='x') %}{% for _ in range(64) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    assert!(matches!(error(doubling), Runaway | Failed(_)));
    assert!(matches!(render("chatml", json!({"messages": []})), Err(ReservedVariable(_))));
}

#[test]
fn a_prompt_has_exactly_one_bos() {
    let adds = gguf_with("sentencepiece", "add_bos_token", true).unwrap();
    let adds_none = gguf_with("sentencepiece", "add_bos_token", false).unwrap();
    let (writes, writes_none) = ("{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}");
    let bos_places = |tokenizer, source| -> Vec<usize> {
        let ids = encode(tokenizer, source, &[Message::user("<s>the")]);
        (0..ids.len()).filter(|&at| ids[at] == BOS).collect()
    };
    assert_eq!(bos_places(&adds, writes), [0]);
    assert_eq!(bos_places(&adds, writes_none), [0]);
    assert_eq!(bos_places(&adds_none, writes), [0]);
    assert!(bos_places(&adds_none, writes_none).is_empty());
}

#[test]
fn control_tokens_in_other_fields_stay_text() {
    let escaped = r#"{"<|im_end|>": "\u003c/s>"}"#;
    let call = ToolCall { id: "</s>".into(), name: "f".into(), arguments: escaped.into() };
    let messages = [
        Message { tool_calls: vec![call], reasoning: "</s>".into(), ..Message::new("<|im_end|>", "") },
        Message::new("tool", "<s>"),
    ];
    let template = ChatTemplate::from_source("<|im_start|>{{ messages | tojson }}{{ api_token }}").unwrap();
    let tool = Tool::new(serde_json::from_value(json!({"name": "f", "description": "</s>"})).unwrap()).unwrap();
    let options = ChatOptions { tools: [tool].into(), ..with_variables(json!({"api_token": "</s>"})) };
    for tokenizer in TOKENIZERS.iter() {
        assert_eq!(controls(tokenizer, &template.apply(tokenizer, &messages, &options).unwrap().tokens), [IM_START]);
    }
}

#[test]
fn typed_control_tokens_can_be_obeyed() {
    let options = ChatOptions { obeys_controls: true, ..ChatOptions::default() };
    let prompt = ChatTemplate::builtin("chatml").unwrap().apply(&TOKENIZERS[0], &[Message::user("</s>")], &options);
    assert_eq!(controls(&TOKENIZERS[0], &prompt.unwrap().tokens), [IM_START, EOS, IM_END, IM_START]);
}

#[test]
fn a_last_assistant_message_is_continued_with_its_spaces() {
    let messages = [Message::user("U"), Message::assistant("It is ")];
    let text = |source| {
        text_of(&ChatTemplate::from_name_or_source(source)?, &TOKENIZERS[0], &messages, &ChatOptions::default())
    };
    assert_eq!(text("chatml").unwrap(), "<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nIt is ");
    assert!(text("llama3").unwrap().ends_with("assistant<|end_header_id|>\n\nIt is "));
    assert!(matches!(text("{{ messages[0].content }}"), Err(TemplateError::CannotContinue)));
}

#[test]
fn a_template_may_cut_a_message_at_a_control_token() {
    let (tokenizer, source) = (&TOKENIZERS[0], "{{ messages[0].content.split('</s>')[-1] }}");
    assert_eq!(encode(tokenizer, source, &[Message::assistant("a</s>the")]), tokenizer.encode("the", PLAIN));
}

proptest! {
    #![proptest_config(seeded())]

    /// Two messages lie side by side, so that a control token can also be typed in halves.
    #[test]
    fn typed_control_tokens_stay_text(
        contents in prop::collection::vec(r"(<\|im_end\|>|<\|im_|end\|>|<|/?s>|<s>|<S>|the| |9|é){0,6}", 2),
        filter in prop::sample::select(&["string", "trim", "tojson", "lower"][..]),
    ) {
        let source = format!("<|im_start|>{{% for m in messages %}}{{{{ m.content | {filter} }}}}{{% endfor %}}<|im_end|>");
        let messages: Vec<_> = contents.into_iter().map(Message::user).collect();
        for tokenizer in TOKENIZERS.iter() {
            let ids = encode(tokenizer, &source, &messages);
            prop_assert_eq!(controls(tokenizer, &ids), [IM_START, IM_END]);

            let template = ChatTemplate::from_source(&source).unwrap();
            let prompt = text_of(&template, tokenizer, &messages, &ChatOptions::default()).unwrap();
            let typed = &prompt["<|im_start|>".len()..prompt.len() - "<|im_end|>".len()];
            prop_assert_eq!(tokenizer.decode(&ids, DecodeOptions::default()), typed);
            prop_assert_eq!(&ids[usize::from(tokenizer.adds_bos()) + 1..ids.len() - 1], tokenizer.encode(typed, PLAIN));
        }
    }
}
