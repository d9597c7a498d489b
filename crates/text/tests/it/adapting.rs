//! Conversations that a template would drop part of.

use puna_text::{ChatOptions, ChatTemplate, Message, TemplateError, Tool, ToolCall, ToolError};
use serde_json::{Value, json};

use crate::support::*;

const TURNS: &str = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}";

fn tool(function: Value) -> Result<Tool, ToolError> {
    Tool::new(serde_json::from_value(function).unwrap())
}

fn render(source: &str, messages: &[Message], tools: &[&str]) -> Result<String, TemplateError> {
    let tools = tools.iter().map(|name| tool(json!({"name": name})).unwrap()).collect();
    let options = ChatOptions { tools, ..ChatOptions::default() };
    text_of(&ChatTemplate::from_source(source)?, &gguf("byte-level", |_| {}).unwrap(), messages, &options)
}

fn exchange(arguments: [&str; 2]) -> Vec<Message> {
    let call = |id: &str, arguments: &str| ToolCall { id: id.into(), name: "f".into(), arguments: arguments.into() };
    let result = |id: &str| Message { tool_call_id: Some(id.into()), ..Message::new("tool", format!("R{id}")) };
    let calling =
        Message { tool_calls: vec![call("1", arguments[0]), call("2", arguments[1])], ..Message::assistant("") };
    vec![Message::user("U"), calling, result("2"), result("1")]
}

#[test]
fn tools_calls_and_results_become_text_where_a_template_has_no_place_for_them() {
    let text = render(TURNS, &exchange([r#"{"a":[1,2]}"#, r#"{"a": "cut"#]), &["f"]).unwrap();
    let (system, rest) = text.split_once("][user: U]").unwrap();
    assert!(system.starts_with("[system: ") && system.contains(r#"{"name": "f", "#) && system.contains("<tool_call>"));
    assert_eq!(
        rest,
        "[assistant: <tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, 2]}}\n</tool_call>\n\
         <tool_call>\n{\"name\": \"f\", \"arguments\": {\"arguments\": \"{\\\"a\\\": \\\"cut\"}}\n</tool_call>]\
         [user: <tool_response>\nR2\n</tool_response>\n<tool_response>\nR1\n</tool_response>]"
    );
}

#[test]
fn a_system_prompt_joins_the_first_question_only_if_it_would_be_lost() {
    let messages = [Message::new("developer", "S"), Message::user("U")];
    assert_eq!(render(TURNS, &messages, &[]).unwrap(), "[system: S][user: U]");
    let drops = "{% for m in messages if m.role != 'system' %}[{{ m.role }}: {{ m.content }}]{% endfor %}";
    assert_eq!(render(drops, &messages, &[]).unwrap(), "[user: S\n\nU]");
    let refuses = format!("{{{{ raise_exception('no system') if messages[0].role == 'system' }}}}{TURNS}");
    assert!(matches!(render(&refuses, &messages, &[]), Err(TemplateError::Refused(_))));
    assert!(render(&refuses, &messages[1..], &["f"]).unwrap().starts_with("[user: You can use these tools"));
}

#[test]
fn calls_take_turns_and_get_the_ids_and_arguments_that_a_template_insists_on() {
    let source = "{{ tools | map(attribute='function.name') | join }}{% for m in messages %}\
        {{ raise_exception('one call') if m.tool_calls | length > 1 }}{% for c in m.tool_calls %}\
        {{ raise_exception('bad id') if c.id | length != 9 }}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}\
        {{ '[ARGS]' + c.function.arguments }}{% endfor %}{{ m.tool_call_id }}{{ m.name }}{{ m.content }}|{% endfor %}";
    let text = render(source, &exchange(["{\"a\":1}", ""]), &["f"]).unwrap();
    let [first, second] = [1, 2].map(|call| &text.split("[CALL_ID]").nth(call).unwrap()[..9]);
    let turn = |id, arguments, result| format!("[TOOL_CALLS]f[CALL_ID]{id}[ARGS]{arguments}|{id}f{result}|");
    assert_eq!(text, format!("fU|{}{}", turn(first, "{\"a\": 1}", "R1"), turn(second, "{}", "R2")));
    assert_ne!(first, second);
}

#[test]
fn a_models_template_for_tools_is_used_with_them() {
    let named =
        json!([{"name": "default", "template": "{{ 'usual' }}"}, {"name": "tool_use", "template": "{{ 'other' }}"}]);
    let folder = Folder::of("byte-level", &json!({})).with("tokenizer_config.json", json!({"chat_template": named}));
    let template = ChatTemplate::from_settings(&folder.settings()).unwrap().unwrap();
    let text = |tools: Vec<Tool>| {
        text_of(
            &template,
            &folder.tokenizer().unwrap(),
            &[],
            &ChatOptions { tools: tools.into(), ..ChatOptions::default() },
        )
    };
    assert_eq!([text(vec![]).unwrap(), text(vec![tool(json!({"name": "f"})).unwrap()]).unwrap()], ["usual", "other"]);
}

#[test]
fn a_template_that_trips_over_a_tool_gets_the_generic_format() {
    let source = format!(
        "{{# <|tool_list_start|> #}}{{% for t in tools %}}{{{{ t.function.name ~ t.function.parameters.properties.key.type }}}}{{% endfor %}}{TURNS}"
    );
    assert!(render(&source, &[Message::user("U")], &["f"]).unwrap().contains("You can use these tools"));
}

#[test]
fn faulty_tools_are_refused() {
    assert!(matches!(tool(json!({})), Err(ToolError::NoName)));
    assert!(matches!(tool(json!({"name": "a b"})), Err(ToolError::BadName(_))));
    assert!(matches!(tool(json!({"name": "f", "description": 1})), Err(ToolError::BadDescription(_))));
    assert!(matches!(tool(json!({"name": "f", "parameters": {"type": "string"}})), Err(ToolError::BadParameters(_))));
    assert!(matches!(render(TURNS, &[], &["f", "f"]), Err(TemplateError::Tool(ToolError::Repeated(_)))));
}
