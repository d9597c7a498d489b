//! The JSON Schema Test Suite, and models' own templates.

use std::fs;
use std::path::PathBuf;

use puna_format::{read_json, read_text};
use puna_sample::constraint::{AnswerRule, ReplyRules};
use puna_text::{ChatOptions, ChatTemplate, Message, ToolCall};
use serde_json::{Value, json};

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(shared(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[test]
#[ignore = "needs PUNA_SHARED"]
fn no_invalid_instance_of_the_suite_is_accepted() {
    let (mut valid, mut refused, mut accepted, mut invalid) = (0, 0, 0, 0);
    for group in
        files("json-schema", "json").iter().flat_map(|path| read_json(path).unwrap().as_array().unwrap().clone())
    {
        let constraint = answer_rule(AnswerRule::Schema(group["schema"].clone()));
        for case in group["tests"].as_array().unwrap() {
            let is_accepted =
                constraint.as_ref().is_ok_and(|constraint| accepts(&**constraint, &case["data"].to_string()));
            if case["valid"] == true {
                valid += 1;
                accepted += usize::from(is_accepted);
                refused += usize::from(constraint.is_err());
            } else {
                invalid += 1;
                assert!(!is_accepted, "{}: {}", group["schema"], case["data"]);
            }
        }
    }
    println!(
        "{accepted} of {valid} valid instances accepted ({refused} have a refused schema), and 0 of {invalid} invalid ones"
    );
    assert!(accepted >= 183);
}

/// Their templates cannot write a call, or fail without variables of their own.
const WITHOUT_CALLS: [&str; 8] =
    ["LFM2", "granite", "Kimi-K2-Instruct", "Kimi-K2-Thinking", "rwkv", "Phi-3.5", "MiroThinker", "firefunction"];

#[test]
#[ignore = "needs PUNA_SHARED"]
fn calls_that_a_template_writes_are_read_back_and_allowed() {
    let described = |kind: &str| json!({"type": kind, "description": "A value"});
    let properties = json!({"city": described("string"), "days": described("integer"), "zip": described("string")});
    let tools = ["get_weather", "get_time"]
        .map(|name| tool(name, json!({"type": "object", "properties": properties, "required": ["city"]})));
    let options = ChatOptions { tools: tools.into(), thinking: Some(false), ..ChatOptions::default() };
    let expected = [
        ("get_weather", json!({"city": "São \"Paulo\"\n{x}", "days": 2, "zip": "01310"})),
        ("get_time", json!({"city": "42"})),
    ];
    let mut checked = 0;
    for path in files("templates", "jinja") {
        let name = path.file_name().unwrap().to_str().unwrap();
        if WITHOUT_CALLS.iter().any(|part| name.contains(part)) {
            continue;
        }
        let template = ChatTemplate::from_source(&read_text(&path).unwrap()).unwrap();
        let format = template.apply(&TOKENIZER, &[Message::user("Question")], &options).unwrap().format;
        let expected = &expected[..if format.syntaxes[0].separator.is_some() { 2 } else { 1 }];
        let call = |(name, arguments): &(&str, Value)| ToolCall {
            id: name.to_string(),
            name: name.to_string(),
            arguments: arguments.to_string(),
        };
        let messages = [
            Message::user("Question"),
            Message { tool_calls: expected.iter().map(call).collect(), ..Message::assistant("") },
        ];
        let text = template.apply(&TOKENIZER, &messages, &options).unwrap().text;
        let turn = text.rsplit_once("Question").unwrap().1;
        let start = format
            .syntaxes
            .iter()
            .filter(|syntax| !syntax.trigger.is_empty())
            .find_map(|syntax| turn.find(syntax.trigger));
        let reply = &turn[start.unwrap_or_else(|| panic!("{name}: {turn}"))..];

        let is_expected = |reply: &str| {
            parse(&format, reply)
                .calls
                .iter()
                .map(|(name, arguments)| (name.as_str(), arguments.clone()))
                .eq(expected.iter().cloned())
        };
        assert!(is_expected(reply), "{name}: {reply:?} gave {:?}", parse(&format, reply));
        // The turn goes on past the calls, so take what the constraint allows of it.
        let mut constraint = COMPILER.compile(&ReplyRules::default(), &format).unwrap().unwrap();
        let allowed: Vec<_> =
            encode(reply).into_iter().take_while(|&token| token != END && takes(&mut *constraint, token)).collect();
        let allowed = String::from_utf8_lossy(
            &allowed.iter().flat_map(|&token| TOKENIZER.piece(token)).copied().collect::<Vec<_>>(),
        )
        .into_owned();
        assert!(is_expected(&allowed), "{name}: only {allowed:?} of {reply:?}");
        checked += 1;
    }
    assert!(checked >= 33);
}
