//! OpenAI's Responses API.

mod input;
mod store;
mod writer;

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use puna::Request;
use puna::internal::with;
use serde_json::{Value, json};

use super::conversation;
use crate::Server;
use crate::app::{App, lock};
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::job::Order;
use crate::openapi::Doc;
pub use store::Store;
use writer::ResponseWriter;

pub const DOC: Doc = Doc::chat(
    "Answers a conversation, as OpenAI's Responses API",
    &[
        ("input", "string|array", "Text, or messages, calls, outputs and reasoning; needed unless a response goes on"),
        ("instructions", "string", "The system prompt, for this response alone"),
        ("previous_response_id", "string", "A stored response whose conversation this goes on with"),
        ("store", "boolean", "Keep the response in memory for that, as by default"),
        ("tools", "array", "Functions that the model may call"),
        ("tool_choice", "string|object", "auto, none, required, or one function"),
        ("text", "object", "Its format may be json_object or json_schema"),
        ("reasoning", "object", "An effort of none turns reasoning off; any other goes to the template"),
        ("max_output_tokens", "integer", "The most tokens in the reply"),
        ("top_logprobs", "integer", "Report log-probabilities, with this many of the likeliest tokens"),
    ],
);
pub const GET_DOC: Doc = Doc::plain("Gives a stored response", &[]);
pub const DELETE_DOC: Doc = Doc::plain("Deletes a stored response", &[]);

const UNSUPPORTED: &[(&str, &str)] = &[
    ("background", "wait for the response, or stream it"),
    ("conversation", "use `previous_response_id`"),
    ("prompt", "send the prompt as `instructions` and `input`"),
];

pub fn translate(app: &App, body: &Field) -> Result<(Order, ResponseWriter)> {
    body.refuse(UNSUPPORTED)?;
    if body.get("truncation").value == "auto" {
        return Err(body
            .get("truncation")
            .fail("is not supported, as no input is ever dropped; shorten the input yourself"));
    }
    let previous = body.get("previous_response_id");
    let mut items = match previous.optional()? {
        Some(id) => lock(&app.responses)
            .items(id)
            .ok_or_else(|| previous.fail("names no stored response; send the whole conversation"))?,
        None => Vec::new(),
    };
    let messages = input::read(app, body, &mut items)?;
    let request = conversation::request(app, body, messages, &body.get("text").object()?.get("format"))?;
    let tools = conversation::tools(&body.get("tools"), |tool| {
        tool.get("type").one_of(&["function"]).map(|_| tool.value.clone())
    })?;
    let choice = body.get("tool_choice");
    let request = request
        .continue_reply(body.get("continue_final_message").flag()?)
        .tools(tools)
        .tool_choice(conversation::tool_choice(&choice, &choice.get("name"))?);
    let request = conversation::with_effort(request, &body.get("reasoning").object()?.get("effort"))?;
    let includes_logprobs = body.get("include").strings()?.contains(&"message.output_text.logprobs");
    let top = body.get("top_logprobs").count(0..=usize::MAX)?.filter(|&top| top > 0).or(includes_logprobs.then_some(0));
    let stored = body.get("store").optional()?.unwrap_or(true).then_some(items);
    Ok((Order::single(app, body, with(request, top, Request::logprobs))?, ResponseWriter::new(body.value, stored)))
}

fn missing() -> ApiError {
    ApiError::not_found("no response with that id is stored; the oldest are forgotten, and all at a restart")
}

pub async fn get(
    State(server): State<Arc<Server>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<impl IntoResponse> {
    let response = id.ok().and_then(|Path(id)| lock(&server.models.responses).response(&id)).ok_or_else(missing)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], response))
}

pub async fn delete(State(server): State<Arc<Server>>, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let Path(id) = id.ok().filter(|Path(id)| lock(&server.models.responses).remove(id)).ok_or_else(missing)?;
    Ok(Json(json!({"id": id, "object": "response", "deleted": true})))
}
