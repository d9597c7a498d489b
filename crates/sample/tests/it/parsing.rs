//! Replies as their families write them, taken apart.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_text::ChatOptions;
use puna_text::reply::ReplyFormat;
use serde_json::{Value, json};

use crate::support::*;

fn format(family: &str) -> ReplyFormat {
    let properties =
        json!({"s": {"type": "string"}, "n": {"type": "array"}, "maybe": {"type": ["string", "null"]}, "any": {}});
    let tools = [tool("f", json!({"properties": properties})), tool("g", json!({}))].into();
    format_of(&template(family), &ChatOptions { tools, ..ChatOptions::default() })
}

fn parsed(reasoning: &str, text: &str, calls: &[(&str, Value)]) -> Parsed {
    let calls = calls.iter().map(|(name, arguments)| (name.to_string(), arguments.clone())).collect();
    Parsed { reasoning: reasoning.into(), text: text.into(), calls }
}

#[test]
fn each_family_is_read() {
    let json = r#"{"s": "1 \"}é\n", "n": [2, {"k": true}]}"#;
    let (text, list) = ("1 \"}é\n", r#"[2, {"k": true}]"#);
    let calls = [("f", serde_json::from_str(json).unwrap()), ("g", json!({}))];
    #[rustfmt::skip]
    let replies = [
        ("hermes", format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {json}}}\n</tool_call>\n<tool_call>{{\"name\":\"g\",\"arguments\":{{}}}}</tool_call>")),
        ("qwen-xml", format!("<tool_call>\n<function=f>\n<parameter=s>\n{text}\n</parameter>\n<parameter=n>\n{list}\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>")),
        ("mistral", format!("[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{json}[TOOL_CALLS]g[CALL_ID]123456789[ARGS]{{}}")),
        ("deepseek", format!("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{json}<｜tool▁call▁end｜><｜tool▁call▁begin｜>g<｜tool▁sep｜>{{}}<｜tool▁call▁end｜><｜tool▁calls▁end｜>")),
        ("dsml", format!("<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"s\" string=\"true\">{text}</｜DSML｜parameter>\n<｜DSML｜parameter name=\"n\" string=\"false\">{list}</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name=\"g\">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>")),
        ("glm", format!("<tool_call>f<arg_key>s</arg_key><arg_value>{text}</arg_value><arg_key>n</arg_key><arg_value>{list}</arg_value></tool_call><tool_call>g</tool_call>")),
        ("gemma", format!("<|tool_call>call:f{{n:[2,{{k:true}}],s:<|\"|>{text}<|\"|>}}<tool_call|><|tool_call>call:g{{}}<tool_call|>")),
        ("keywords", format!("<|tool_call_start|>[f(s={}, n={list}), g()]<|tool_call_end|>", json!(text))),
    ];
    for (family, reply) in replies {
        assert_eq!(parse(&format(family), &reply), parsed("", "", &calls), "{family}");
        let with_more = format!("<think>\nHm.\n</think>\n\nLook:\n\n{reply}");
        assert_eq!(parse(&format(family), &with_more), parsed("Hm.", "Look:", &calls), "{family}");
    }
    let llama = format!("{{\"name\": \"f\", \"parameters\": {json}}}");
    assert_eq!(parse(&format("llama3"), &llama), parsed("", "", &calls[..1]));
    assert_eq!(parse(&format("llama3"), &format!("As in {llama}")).calls, []);
}

#[test]
fn harmony_s_channels_are_told_apart() {
    let (format, thought) =
        (format("harmony"), "<|channel|>analysis<|message|>Use to=functions.g<|end|><|start|>assistant");
    let read = |rest: &str| parse(&format, &format!("{thought}{rest}"));
    assert_eq!(read("<|channel|>final<|message|>Hi "), parsed("Use to=functions.g", "Hi ", &[]));
    let call = "<|channel|>commentary to=functions.g <|constrain|>json<|message|>{}";
    let expected = parsed("Use to=functions.g", "Wait.", &[("g", json!({}))]);
    assert_eq!(read(&format!("<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant{call}")), expected);
}

#[test]
fn a_bare_value_has_the_type_that_its_schema_allows() {
    let long = "1".repeat(80);
    for (key, text, value) in [
        ("s", "null", json!("null")),
        ("maybe", "None", json!(null)),
        ("maybe", "12", json!("12")),
        ("any", "12", json!(12)),
        ("any", "\"a\"", json!("\"a\"")),
        ("any", &long, json!(long)),
        ("any", &format!("[\"{long}\"]"), json!([long])),
        ("n", "[\"</parameter>\"]", json!(["</parameter>"])),
    ] {
        let reply =
            format!("<tool_call>\n<function=f>\n<parameter={key}>\n{text}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(parse(&format("qwen-xml"), &reply).calls[0].1, json!({key: value}));
    }
}

#[test]
fn a_reply_without_marks_is_untouched_and_a_cut_one_loses_nothing() {
    for reply in ["  a <think> <tool \n", "<thi", "\n"] {
        assert_eq!(parse(&format("hermes"), reply), parsed("", reply, &[]));
    }
    assert_eq!(parse(&format("hermes"), "<think>a </th"), parsed("a </th", "", &[]));
    assert_eq!(
        parse(&format("hermes"), r#"<tool_call>{"name": "f", "arguments": {"s"#).calls,
        [("f".into(), json!("{\"s"))]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// `parse` asserts it.
    #[test]
    fn any_text_is_read_alike_however_it_is_split(
        family in prop::sample::select(families().collect::<Vec<_>>()),
        pieces in prop::collection::vec(prop::sample::select(&[
            "<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>", "</function>", "<parameter=any>", "</parameter>",
            "<|tool_call>call:f{", "<|\"|>", "<tool_call|>", "<|channel|>analysis<|message|>", "<|end|>", " to=", "<arg_key>",
            "{\"name\": \"f\", \"arguments\": ", "{", "}", "[", "\"", "\\", "f", ":", "1", " ", "\n", "<", "é",
        ][..]), 0..24),
    ) {
        parse(&format(family), &pieces.concat());
    }
}
