//! `run` with schemas, tools and reasoning.

use serde_json::{Value, json};

use crate::{GGUF, puna};

#[test]
fn a_schema_or_a_pattern_shapes_the_reply() {
    let run = |flags: &str| puna(&format!("run {GGUF} -p a {flags}"));
    assert_eq!(run(r#"-j {"const":"é"}"#).stdout(), "\"é\"");
    assert_eq!(run("--regex b{3}").stdout(), "bbb");
    assert_eq!(run(r#"--prefill "ab -j {"const":"abc"}"#).stdout(), "\"abc\"");
    run(r#"-j {"items":{"uniqueItems":true}}"#).fails(&["#/items/uniqueItems"]);
    run("-j {").fails(&["not JSON"]);
    run("-j {} --regex a").fails(&["cannot be used with"]);
}

#[test]
fn calls_are_lines_of_json_and_the_next_line_of_input_is_their_result() {
    let folder = tempfile::tempdir().unwrap();
    let tools = folder.path().join("tools.json");
    let parameters = json!({"properties": {"port": {"const": "Cork"}}, "required": ["port"]});
    std::fs::write(
        &tools,
        json!([{"type": "function", "function": {"name": "tide", "parameters": parameters}}]).to_string(),
    )
    .unwrap();
    let chat =
        puna(&format!("run {GGUF} -c 1024 -i -s 1 --tool-choice tide --regex done -l 70+100 --tools")).arg(&tools);
    let (output, _) = chat.input("When?\n06:42\n").streams();
    let (call, answer) = output.split_once('\n').unwrap();
    let call: Value = serde_json::from_str(call).unwrap();
    assert_eq!((&call["name"], &call["arguments"], answer), (&json!("tide"), &json!({"port": "Cork"}), "done\n"));
}

#[test]
fn reasoning_goes_to_standard_error() {
    let run = |flags: &str| {
        puna(&format!("run {GGUF} -p a --chat-template {{{{''}}}}<think> --regex yes -l 67+100 {flags}")).streams()
    };
    assert_eq!(run("--reasoning-budget 2"), ("yes".into(), "aa\n\n".into()));
    assert_eq!(run("--reasoning-budget 2 --reasoning-format none").0, "<think>aa\n</think>\n\nyes");
    assert_eq!(run("-rea off"), ("yes".into(), String::new()));
}
