//! `/api/chat` and `/api/generate`.

use std::time::SystemTime;

use puna::internal::with;
use puna::{Event, Message, Reply, Request, Token, ToolCall};
use serde_json::{Value, json};

use super::{KEEP_ALIVE, MODEL, OPTIONS};
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::job::{Job, Order};
use crate::media::Media;
use crate::openapi::{Doc, FieldDoc};
use crate::report::{self, is_cut_short, merged, timestamp, visible};
use crate::respond::{Events, Writer};
use crate::routes::{conversation, prompts};
use crate::settings;

const STREAM: FieldDoc = ("stream", "boolean", "Send a line of JSON for each piece, as by default");
const FORMAT: FieldDoc = ("format", "string|object", "json, or a JSON schema");
const THINK: FieldDoc = ("think", "boolean|string", "Turns reasoning on or off, or gives its effort");

pub const CHAT_DOC: Doc = Doc::lines(
    "Answers a conversation, as Ollama does",
    &[
        (
            "messages",
            "array",
            "Each has a role, content, and perhaps images in base64. With none, the model is only loaded",
        ),
        ("tools", "array", "Functions that the model may call"),
        MODEL,
        OPTIONS,
        STREAM,
        FORMAT,
        THINK,
        KEEP_ALIVE,
    ],
);
pub const GENERATE_DOC: Doc = Doc::lines(
    "Answers a prompt, as Ollama does",
    &[
        ("prompt", "string", "Without one, the model is only loaded"),
        ("system", "string", "The system prompt"),
        ("suffix", "string", "What follows a gap to fill"),
        ("images", "array", "Pictures in base64"),
        ("raw", "boolean", "Continue the prompt without a template"),
        MODEL,
        OPTIONS,
        STREAM,
        FORMAT,
        THINK,
        KEEP_ALIVE,
    ],
);

/// A context is chosen as the model loads. One that is at least as long serves as well.
pub fn check_context(app: &App, options: &Field) -> Result<()> {
    let (asked, most) = (options.clone().object()?.get("num_ctx"), app.model.context());
    if asked.count(0..=usize::MAX)? > Some(most) && most < app.model.trained_context() {
        return Err(asked.fail(format_args!("is over this model's {most} tokens; start the server with a larger -c")));
    }
    Ok(())
}

fn with_images(media: &Media, message: Message, images: &Field) -> Result<Message> {
    images.items()?.try_fold(message, |message, image| Ok(message.with_image(media.encoded(&image)?)))
}

fn message(media: &Media, item: &Field) -> Result<Message> {
    let (role, content) =
        (conversation::role(media.app, &item.clone().object()?.get("role"))?, item.get("content").text()?);
    let message = if role == "tool" {
        Message::tool(item.get("tool_call_id").text()?, content)
    } else {
        Message::new(role, content)
    };
    let message = with(message, item.get("tool_name").optional::<&str>()?, Message::with_name)
        .with_reasoning(item.get("thinking").text()?)
        .with_tool_calls(conversation::calls(&item.get("tool_calls"))?);
    with_images(media, message, &item.get("images"))
}

pub fn chat(app: &App, body: &Field) -> Result<(Order, Lines)> {
    let (media, options) = (Media::new(app), body.get("options").object()?);
    let messages = body.get("messages").items()?.map(|item| message(&media, &item)).collect::<Result<_>>()?;
    let tools = conversation::tools(&body.get("tools"), |tool| Ok(tool.get("function").value.clone()))?;
    order(
        app,
        body,
        conversation::request(app, &options, messages, &options.get("response_format"))?.tools(tools),
        true,
    )
}

pub fn generate(app: &App, body: &Field) -> Result<(Order, Lines)> {
    body.refuse(&[
        ("template", "start the server with --chat-template"),
        ("context", "send the conversation to /api/chat"),
    ])?;
    let (prompt, suffix, options) = (body.get("prompt").text()?, body.get("suffix"), body.get("options").object()?);
    let (system, format) = (body.get("system").text()?, options.get("response_format"));
    let is_raw = body.get("raw").flag()? || !app.model.has_chat_template();
    let request = if is_raw || !suffix.text()?.is_empty() {
        body.refuse(&[("images", "a raw prompt is only text"), ("system", "a raw prompt has no template")])?;
        let request = match suffix.text()? {
            "" => Request::text(prompt),
            _ => prompts::infill(app, app.model.tokenizer().encode(prompt), &suffix, &Field::root(&Value::Null))?,
        };
        settings::apply(app, &options, request, false, &format)?
    } else {
        let question = with_images(&Media::new(app), Message::user(prompt), &body.get("images"))?;
        let messages = (!system.is_empty()).then(|| Message::system(system)).into_iter().chain([question]).collect();
        conversation::request(app, &options, messages, &format)?
    };
    order(app, body, request, false)
}

fn order(app: &App, body: &Field, mut request: Request, is_chat: bool) -> Result<(Order, Lines)> {
    let (options, format, think) = (body.get("options"), body.get("format"), body.get("think"));
    check_context(app, &options)?;
    if options.get("tfs_z").optional::<f32>()?.is_some_and(|z| z != 1.0) {
        return Err(options.get("tfs_z").fail("is not supported; use min_p"));
    }
    // -1 and -2 are both "until the context is full".
    let most = options.get("num_predict").optional::<i64>()?.and_then(|most| usize::try_from(most).ok());
    request = with(request, most, Request::max_tokens);
    request = match format.value {
        Value::Object(_) => request.json_schema(format.value.clone()),
        _ if format.text().is_ok_and(str::is_empty) => request,
        _ => format.one_of(&["json"]).map(|_| request.json_schema(json!({"type": "object"})))?,
    };
    request = match think.value.as_bool() {
        Some(is_on) => request.reasoning(is_on),
        None => conversation::with_effort(request, &think)?,
    };
    let has_logprobs = body.get("logprobs").flag()?;
    let top = body.get("top_logprobs").count(0..=if has_logprobs { usize::MAX } else { 0 })?;
    let mut order = Order::single(app, body, with(request, has_logprobs.then(|| top.unwrap_or(0)), Request::logprobs))?;
    order.is_streamed = body.get("stream").optional()?.unwrap_or(true);
    Ok((order, Lines { is_chat, has_logprobs, pending: Vec::new() }))
}

/// A reply, or a piece of one.
#[derive(Default)]
pub struct Content<'a> {
    text: &'a str,
    thinking: &'a str,
    calls: &'a [ToolCall],
}

pub fn envelope(app: &App, is_chat: bool, Content { text, thinking, calls }: Content) -> Value {
    let mut content = if is_chat { json!({"role": "assistant", "content": text}) } else { json!({"response": text}) };
    if !thinking.is_empty() {
        content["thinking"] = thinking.into();
    }
    // The arguments of a call that was cut short are no object, and a client would run it with none.
    let call = |call: &ToolCall| {
        let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object)?;
        Some(json!({"id": call.id, "function": {"name": call.name, "arguments": arguments}}))
    };
    if !calls.is_empty() {
        content["tool_calls"] = calls.iter().filter_map(call).collect();
    }
    let head = json!({"model": app.name(), "created_at": timestamp(SystemTime::now()), "done": false});
    merged(head, if is_chat { json!({"message": content}) } else { content })
}

pub struct Lines {
    is_chat: bool,
    has_logprobs: bool,
    /// Tokens that no line has reported yet.
    pending: Vec<Token>,
}

impl Lines {
    fn line(&mut self, job: &Job, content: Content) -> Value {
        let (model, tokens) = (&job.app.model, std::mem::take(&mut self.pending));
        let logprobs = self.has_logprobs.then(|| json!({"logprobs": report::logprobs(model, visible(model, &tokens))}));
        merged(envelope(&job.app, self.is_chat, content), logprobs.into())
    }
}

fn account(job: &Job, Reply { summary, .. }: &Reply) -> Value {
    let nanoseconds = |time: std::time::Duration| time.as_nanos() as u64;
    json!({
        "done": true,
        "done_reason": if is_cut_short(&summary.finish) { "length" } else { "stop" },
        "total_duration": nanoseconds(job.began.elapsed()),
        "load_duration": 0,
        "prompt_eval_count": summary.prompt_tokens,
        "prompt_eval_duration": nanoseconds(summary.prompt_time),
        "eval_count": summary.generated_tokens,
        "eval_duration": nanoseconds(summary.generation_time),
    })
}

impl Writer for Lines {
    fn writes_lines(&self) -> bool {
        true
    }

    fn event(&mut self, job: &Job, _: usize, event: &Event, out: &mut Events) {
        match event {
            Event::Token(token) => self.pending.push(token.clone()),
            Event::Text(text) => out.line(&self.line(job, Content { text, ..Content::default() })),
            Event::Reasoning(thinking) => out.line(&self.line(job, Content { thinking, ..Content::default() })),
            _ => {}
        }
    }

    fn end(&mut self, job: &Job, out: &mut Events) {
        for (_, reply) in job.replies() {
            if !reply.tool_calls.is_empty() {
                out.line(&self.line(job, Content { calls: &reply.tool_calls, ..Content::default() }));
            }
            out.line(&merged(self.line(job, Content::default()), account(job, reply)));
        }
    }

    fn fail(&mut self, _: &Job, error: &ApiError, out: &mut Events) {
        out.line(&error.ollama());
    }

    fn whole(&mut self, job: &Job) -> Value {
        let whole = |(_, reply): (usize, &Reply)| {
            self.pending.clone_from(&reply.tokens);
            let content = Content { text: &reply.text, thinking: &reply.reasoning, calls: &reply.tool_calls };
            merged(self.line(job, content), account(job, reply))
        };
        job.replies().map(whole).next().unwrap_or_default()
    }
}
