//! What the chat APIs share: tools, reasoning and the template's variables.

use puna::internal::with;
use puna::{Message, Request, Tool, ToolCall, ToolChoice};
use serde_json::{Map, Value};

use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::settings;

const MOST_TOOLS: usize = 1024;
const MOST_MESSAGES: usize = 16_384;
const ROLES: &[&str] = &["system", "developer", "user", "assistant", "tool"];

pub fn request(app: &App, body: &Field, messages: Vec<Message>, format: &Field) -> Result<Request> {
    if messages.len() > MOST_MESSAGES {
        return Err(body
            .any(&["messages", "input"])
            .fail(format_args!("has over {MOST_MESSAGES} messages; send fewer")));
    }
    let mut request = settings::apply(app, body, Request::chat(messages), true, format)?;
    let variables = body.get("chat_template_kwargs");
    for (name, value) in variables.optional::<&Map<_, _>>()?.into_iter().flatten() {
        request = request.template_variable(name, value.clone());
    }
    request = with(request, variables.get("enable_thinking").optional()?, Request::reasoning);
    let budget = body.any(&["thinking_budget_tokens", "reasoning_budget"]).limit()?;
    request = with(request, budget, Request::reasoning_budget);
    let opens_reply = body.get("add_generation_prompt").optional()?;
    let continues = body.get("continue_final_message").optional()?.or((opens_reply == Some(true)).then_some(false));
    request = with(with(request, continues, Request::continue_reply), opens_reply, Request::open_reply);
    request = with(request, body.get("parallel_tool_calls").optional()?, Request::parallel_tool_calls);
    match body.get("reasoning_format") {
        format if format.is_given() => {
            Ok(request.inline_reasoning(format.one_of(&["auto", "deepseek", "none"])? == "none"))
        }
        _ => Ok(request),
    }
}

/// Only some templates know degrees of effort.
pub fn with_effort(request: Request, effort: &Field) -> Result<Request> {
    Ok(match effort.optional::<&str>()? {
        Some("none") => request.reasoning(false),
        Some(effort) => request.template_variable("reasoning_effort", effort),
        None => request,
    })
}

/// A usual role, or one that the template names.
pub fn role<'a>(app: &App, field: &Field<'a>) -> Result<&'a str> {
    let (role, source) = (field.need::<&str>()?, puna::internal::template_source(&app.model).unwrap_or_default());
    let is_named =
        || !role.is_empty() && ['"', '\''].iter().any(|quote| source.contains(&format!("== {quote}{role}{quote}")));
    if ROLES.contains(&role) || is_named() { Ok(role) } else { field.one_of(ROLES) }
}

/// `function` gives each tool as OpenAI's `function` object.
pub fn tools(list: &Field, function: impl Fn(&Field) -> Result<Value>) -> Result<Vec<Tool>> {
    if list.items()?.len() > MOST_TOOLS {
        return Err(list.fail(format_args!("has over {MOST_TOOLS} tools; offer fewer")));
    }
    let tool =
        |item: Field| Tool::from_json(function(&item)?).map_err(|error| item.fail(format_args!("is invalid: {error}")));
    list.items()?.map(tool).collect()
}

/// OpenAI's, where `name` is the field that names a function.
pub fn tool_choice(choice: &Field, name: &Field) -> Result<ToolChoice> {
    Ok(match choice.value {
        Value::Null => ToolChoice::Auto,
        Value::Object(_) => choice
            .get("type")
            .one_of(&["function"])
            .and_then(|_| name.need::<&str>())
            .map(|name| ToolChoice::Named(name.into()))?,
        _ => match choice.one_of(&["auto", "none", "required"])? {
            "none" => ToolChoice::None,
            "required" => ToolChoice::Required,
            _ => ToolChoice::Auto,
        },
    })
}

/// A message's `tool_calls`, in OpenAI's form.
pub fn calls(list: &Field) -> Result<Vec<ToolCall>> {
    list.items()?.map(|item| call(item.get("id").text()?, &item.get("function"))).collect()
}

/// `function` has the name and the arguments.
pub fn call(id: &str, function: &Field) -> Result<ToolCall> {
    Ok(ToolCall::new(id, function.get("name").need::<&str>()?, arguments(&function.get("arguments"))))
}

/// Arguments as text, though some clients send them as an object.
pub fn arguments(field: &Field) -> String {
    match field.value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
