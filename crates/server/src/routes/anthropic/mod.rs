//! Anthropic's Messages API.

mod writer;

use puna::internal::with;
use puna::{Message, Request, ToolCall, ToolChoice};
use serde_json::{Value, json};

use super::conversation::{self, arguments};
use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::job::Order;
use crate::media::{Media, push_part};
use crate::openapi::Doc;
use writer::MessageWriter;

pub const DOC: Doc = Doc::chat(
    "Answers a conversation, as Anthropic's Messages API",
    &[
        ("messages!", "array", "Each has a role and content: text, image, tool_use, tool_result or thinking blocks"),
        ("system", "string|array", "The system prompt"),
        ("stop_sequences", "string|array", "Strings that end the reply"),
        ("tools", "array", "Each has a name and an input_schema"),
        ("tool_choice", "object", "Of the type auto, any, tool or none"),
        ("thinking", "object", "Of the type enabled, with budget_tokens, or adaptive or disabled"),
        ("output_config", "object", "Its format may be a JSON schema"),
    ],
);
pub const COUNT_DOC: Doc =
    Doc::plain("Counts the tokens in the prompt for a message's body", &[("messages!", "array", "The conversation")]);

/// One message may hold the results of several calls, and then some text.
fn add_messages(media: &Media, item: &Field, messages: &mut Vec<Message>) -> Result<()> {
    let (role, content) =
        (item.clone().object()?.get("role").one_of(&["user", "assistant", "system"])?, item.get("content"));
    if !content.value.is_array() {
        messages.push(Message::new(role, content.content(&[])?));
        return Ok(());
    }
    let (mut parts, mut thoughts, mut calls, before) = (Vec::new(), Vec::new(), Vec::new(), messages.len());
    for block in content.items()? {
        match block.get("type").need::<&str>()? {
            "text" | "image" => push_part(&mut parts, media.part(&block, &["text"])?),
            "thinking" => thoughts.push(block.get("thinking").need::<&str>()?),
            // Only Anthropic's own models can read it.
            "redacted_thinking" => {}
            "tool_use" => calls.push(ToolCall::new(
                block.get("id").need::<&str>()?,
                block.get("name").need::<&str>()?,
                arguments(&block.get("input")),
            )),
            "tool_result" => {
                let result = Some(block.get("content"))
                    .filter(Field::is_given)
                    .map(|content| media.content(&content, &["text"]))
                    .transpose()?;
                let lead = if block.get("is_error").flag()? { "Error: " } else { "" };
                messages.push(
                    Message::tool(block.get("tool_use_id").need::<&str>()?, lead)
                        .with_parts(result.unwrap_or_default()),
                );
            }
            kind => {
                return Err(block.fail(format_args!(
                    "has the type {kind:.40}, but only text, images and tools can be used; remove it"
                )));
            }
        }
    }
    if messages.len() == before || !parts.is_empty() || !calls.is_empty() {
        messages
            .push(Message::new(role, "").with_parts(parts).with_reasoning(thoughts.join("\n")).with_tool_calls(calls));
    }
    Ok(())
}

fn request(app: &App, body: &Field) -> Result<Request> {
    body.refuse(&[("mcp_servers", "offer their tools in `tools`"), ("container", "this server runs no code")])?;
    let (system, config) = (body.get("system"), body.get("output_config").object()?);
    let mut messages =
        Vec::from_iter(system.is_given().then(|| system.content(&["text"])).transpose()?.map(Message::system));
    let media = Media::new(app);
    body.get("messages").some_items()?.try_for_each(|item| add_messages(&media, &item, &mut messages))?;
    let format = Some(config.get("format")).filter(Field::is_given).unwrap_or_else(|| body.get("output_format"));
    let mut request =
        conversation::with_effort(conversation::request(app, body, messages, &format)?, &config.get("effort"))?;

    request = request.tools(conversation::tools(&body.get("tools"), |tool| {
        tool.get("type").is_given().then(|| tool.get("type").one_of(&["custom"])).transpose()?;
        Ok(json!({"name": tool.get("name").need::<&str>()?, "description": tool.value["description"], "parameters": tool.value["input_schema"]}))
    })?);
    let choice = body.get("tool_choice").object()?;
    if choice.is_given() {
        let allows_several = choice.get("disable_parallel_tool_use").optional::<bool>()?.map(|is_off| !is_off);
        request = with(request, allows_several, Request::parallel_tool_calls);
        request = request.tool_choice(match choice.get("type").one_of(&["auto", "any", "tool", "none"])? {
            "any" => ToolChoice::Required,
            "tool" => ToolChoice::Named(choice.get("name").need::<&str>()?.into()),
            "none" => ToolChoice::None,
            _ => ToolChoice::Auto,
        });
    }
    let thinking = body.get("thinking").object()?;
    if thinking.is_given() {
        request = request.reasoning(thinking.get("type").one_of(&["enabled", "adaptive", "disabled"])? != "disabled");
    }
    Ok(with(request, thinking.get("budget_tokens").count(0..=usize::MAX)?, Request::reasoning_budget))
}

pub fn translate(app: &App, body: &Field) -> Result<(Order, MessageWriter)> {
    Ok((Order::single(app, body, request(app, body)?)?, MessageWriter::new()))
}

pub fn count_tokens(app: &App, body: &Field) -> Result<Value> {
    Ok(json!({"input_tokens": app.model.prompt_tokens(&request(app, body)?)?.len()}))
}
