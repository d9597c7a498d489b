//! Whatever a model prefers, its calls fit their tools.

use puna_sample::constraint::{AnswerRule, Constraint, ConstraintError, ReplyRules, ToolChoice};
use puna_text::reply::ReplyFormat;
use puna_text::{ChatOptions, Tool};
use serde_json::{Value, json};

use crate::support::*;

fn tools() -> Vec<Tool> {
    let properties = json!({
        "text": {"type": "string"},
        "short": {"type": "string", "minLength": 1, "maxLength": 2},
        "unit": {"$ref": "#/$defs/unit"},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
        "flag": {"type": "boolean"},
        "maybe": {"anyOf": [{"enum": ["a"]}, {"type": "null"}]},
        "points": {"type": "array", "maxItems": 2, "items": {"type": "object", "properties": {"x y": {"type": "number"}}, "required": ["x y"]}},
        "code": {"type": "string", "pattern": "^[a-c]$"},
        "any": {},
    });
    let parameters =
        json!({"properties": properties, "required": ["short", "days"], "$defs": {"unit": {"enum": ["C", "CC"]}}});
    vec![tool("get", parameters), tool("get_all", json!({}))]
}

fn is_valid((name, arguments): &(String, Value)) -> bool {
    let fits = |(key, value): (&String, &Value)| match key.as_str() {
        "text" => value.is_string(),
        "short" => value.as_str().is_some_and(|text| (1..=2).contains(&text.chars().count())),
        "unit" => value == "C" || value == "CC",
        "days" => value.as_u64().is_some_and(|days| (1..=7).contains(&days)),
        "flag" => value.is_boolean(),
        "maybe" => value.is_null() || value == "a",
        "points" => value
            .as_array()
            .is_some_and(|points| points.len() <= 2 && points.iter().all(|point| point["x y"].is_number())),
        "code" => ["a", "b", "c"].iter().any(|code| value == code),
        key => key == "any",
    };
    match (name.as_str(), arguments.as_object()) {
        ("get", Some(fields)) => fields.iter().all(fits) && fields.contains_key("short") && fields.contains_key("days"),
        (name, fields) => name == "get_all" && fields.is_some_and(|fields| fields.is_empty()),
    }
}

fn compile(
    family: &str,
    tools: Vec<Tool>,
    rules: &ReplyRules,
) -> Result<(ReplyFormat, Box<dyn Constraint>), ConstraintError> {
    let options = ChatOptions { tools: tools.into(), is_verbatim: rules.answer.is_some(), ..ChatOptions::default() };
    let format = format_of(&template(family), &options);
    Ok((format.clone(), COMPILER.compile(rules, &format)?.unwrap()))
}

fn replies(family: &str, rules: &ReplyRules, count: u64) -> Vec<Parsed> {
    let (format, constraint) = compile(family, tools(), rules).unwrap();
    (0..count).map(|seed| parse(&format, &wandered_text(&*constraint, "", seed))).collect()
}

fn choosing(tool_choice: ToolChoice) -> ReplyRules {
    ReplyRules { tool_choice, ..ReplyRules::default() }
}

#[test]
fn required_calls_are_made_and_valid() {
    for family in families() {
        let replies = replies(family, &choosing(ToolChoice::Required), 40);
        for reply in &replies {
            assert!(
                reply.text.is_empty() && !reply.calls.is_empty() && reply.calls.iter().all(is_valid),
                "{family}: {reply:?}"
            );
        }
        assert!(replies.iter().any(|reply| reply.calls[0].0 == "get"), "{family}");
        let is_parallel = replies.iter().any(|reply| reply.calls.len() > 1);
        assert_eq!(is_parallel, !matches!(family, "llama3" | "harmony"), "{family}");
    }
}

#[test]
fn a_named_call_or_a_single_one_is_made_once() {
    for family in families() {
        for reply in replies(family, &choosing(ToolChoice::Named("get".into())), 10) {
            assert!(matches!(&reply.calls[..], [call] if call.0 == "get" && is_valid(call)), "{family}: {reply:?}");
        }
        let single = ReplyRules { has_one_call: true, ..choosing(ToolChoice::Required) };
        assert!(replies(family, &single, 10).iter().all(|reply| reply.calls.len() == 1), "{family}");
    }
}

#[test]
fn a_call_that_the_model_begins_is_held_to_its_tool() {
    for family in families() {
        let (format, constraint) = compile(family, tools(), &ReplyRules::default()).unwrap();
        assert!(accepts(&*constraint, "Just text."));
        for syntax in format.syntaxes {
            let lead = if syntax.follows_text { "Look." } else { "" };
            let reply = parse(&format, &wandered_text(&*constraint, &[lead, syntax.trigger].concat(), 1));
            assert!(
                reply.text == lead && !reply.calls.is_empty() && reply.calls.iter().all(is_valid),
                "{family}: {reply:?}"
            );
        }
    }
    let (_, mut constraint) = compile("hermes", tools(), &ReplyRules::default()).unwrap();
    assert!(encode("<tool_").into_iter().all(|token| takes(&mut *constraint, token)));
    assert!(!takes(&mut *constraint, encode("call>x")[0]) && takes(&mut *constraint, encode("c")[0]));
}

#[test]
fn a_reply_with_a_schema_and_tools_is_one_or_the_other() {
    let rules = ReplyRules {
        answer: Some(AnswerRule::Schema(json!({"const": {"name": "<tool_call>"}}))),
        ..ReplyRules::default()
    };
    for family in families() {
        let replies = replies(family, &rules, 30);
        let (answers, calls): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.calls.is_empty());
        assert!(!answers.is_empty() && !calls.is_empty(), "{family}");
        assert!(
            answers.iter().all(|reply| serde_json::from_str::<Value>(&reply.text).unwrap()["name"] == "<tool_call>"),
            "{family}"
        );
        assert!(calls.iter().all(|reply| reply.text.is_empty() && reply.calls.iter().all(is_valid)), "{family}");
    }
}

#[test]
fn parameters_that_tags_cannot_express_are_written_as_json() {
    let either = json!({"properties": {"a": {"const": 1}, "b": {"const": 2}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]});
    let (_, constraint) = compile("qwen-xml", vec![tool("f", either)], &choosing(ToolChoice::Required)).unwrap();
    let call = |arguments| format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {arguments}}}\n</tool_call>");
    assert!(accepts(&*constraint, &call("{\"b\": 2}")) && !accepts(&*constraint, &call("{}")));
}

#[test]
fn faults_name_the_tool_and_the_place() {
    for family in families() {
        for (inner, place) in [
            (json!({"uniqueItems": true}), "/a/uniqueItems"),
            (json!({"type": "integer", "minimum": 2, "maximum": 1}), "/a"),
        ] {
            let tools =
                vec![tool("fine", json!({})), tool("f", json!({"properties": {"a": inner}, "required": ["a"]}))];
            let error = compile(family, tools, &ReplyRules::default()).unwrap_err().to_string();
            assert!(error.contains("\"f\"") && error.contains(&format!("#/properties{place}:")), "{family}: {error}");
        }
    }
    assert!(matches!(
        compile("hermes", tools(), &choosing(ToolChoice::Named("h".into()))),
        Err(ConstraintError::NoSuchTool(_))
    ));
}
