//! OpenAI's chat completions.

use puna::{Event, Message, Request, Token, Tool, ToolCall, ToolChoice};
use serde_json::{Map, Value, json};

use super::conversation;
use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::job::{Job, Order};
use crate::media::Media;
use crate::openapi::Doc;
use crate::report::{self, BUILD, finish_reason, merged, new_id, now, visible};
use crate::respond::{Events, Writer};

pub const DOC: Doc = Doc::chat(
    "Answers a conversation, as OpenAI's chat completions",
    &[
        ("messages!", "array", "Each has a role and content. A last one from the assistant is continued"),
        ("tools", "array", "Functions that the model may call"),
        ("tool_choice", "string|object", "auto, none, required, or one function"),
        ("functions", "array", "The older form of tools. The reply then also has its call as function_call"),
        ("function_call", "string|object", "The older form of tool_choice: auto, none, or an object with a name"),
        ("response_format", "object", "text, json_object or json_schema"),
        ("reasoning_effort", "string", "none turns reasoning off; any other goes to the template"),
        ("logprobs", "boolean", "Report each token's log-probability"),
        ("top_logprobs", "integer", "And those of this many of the likeliest tokens"),
        ("stream_options", "object", "include_usage adds a last chunk with the usage"),
    ],
);

const UNSUPPORTED: &[(&str, &str)] =
    &[("audio", "this model writes only text"), ("web_search_options", "offer a search tool of your own")];

fn message(media: &Media, item: &Field) -> Result<Message> {
    let (role, content) = (item.clone().object()?.get("role"), item.get("content"));
    let role = if role.value == "function" { "tool" } else { conversation::role(media.app, &role)? };
    let (mut calls, older_call) = (conversation::calls(&item.get("tool_calls"))?, item.get("function_call"));
    // A reply that is sent back as it came has its call in both forms.
    if calls.is_empty() && older_call.is_given() {
        calls.push(conversation::call("", &older_call)?);
    }
    let may_be_empty = matches!(role, "assistant" | "tool") && !content.is_given();
    let parts = if may_be_empty { Vec::new() } else { media.content(&content, &["text"])? };
    let message =
        if role == "tool" { Message::tool(item.get("tool_call_id").text()?, "") } else { Message::new(role, "") };
    let message = message.with_parts(parts);
    let message = message.with_reasoning(item.any(&["reasoning_content", "reasoning"]).text()?).with_tool_calls(calls);
    Ok(item.get("name").optional::<&str>()?.into_iter().fold(message, Message::with_name))
}

pub fn request(app: &App, body: &Field) -> Result<Request> {
    body.refuse(UNSUPPORTED)?;
    body.get("modalities").items()?.try_for_each(|kind| kind.one_of(&["text"]).map(drop))?;
    let media = Media::new(app);
    let messages = body.get("messages").some_items()?.map(|item| message(&media, &item)).collect::<Result<_>>()?;
    let request = conversation::request(app, body, messages, &body.get("response_format"))?;
    let mut request = request.tools(tools(body)?).tool_choice(tool_choice(body)?);
    // `function_call` has room for one.
    if offers_functions(body) && !body.get("parallel_tool_calls").is_given() {
        request = request.parallel_tool_calls(false);
    }
    conversation::with_effort(request, &body.get("reasoning_effort"))
}

/// Whether the client knows tools in their older form.
fn offers_functions(body: &Field) -> bool {
    body.value["functions"].as_array().is_some_and(|functions| !functions.is_empty())
}

fn tools(body: &Field) -> Result<Vec<Tool>> {
    let function = |field: &Field| field.need::<&Map<_, _>>().map(|fields| Value::from(fields.clone()));
    let mut tools = conversation::tools(&body.get("tools"), |tool| {
        tool.get("type").is_given().then(|| tool.get("type").one_of(&["function"])).transpose()?;
        function(&tool.get("function"))
    })?;
    tools.extend(conversation::tools(&body.get("functions"), function)?);
    Ok(tools)
}

fn tool_choice(body: &Field) -> Result<ToolChoice> {
    let (newer, older) = (body.get("tool_choice"), body.get("function_call"));
    let choice = conversation::tool_choice(&newer, &newer.get("function").get("name"))?;
    let older_choice = match older.value {
        Value::Object(_) => ToolChoice::Named(older.get("name").need::<&str>()?.into()),
        _ => conversation::tool_choice(&older, &older)?,
    };
    match (choice, older_choice) {
        (choice, ToolChoice::Auto) | (ToolChoice::Auto, choice) => Ok(choice),
        (choice, same) if choice == same => Ok(choice),
        _ => Err(older.fail("contradicts `tool_choice`; keep one")),
    }
}

pub fn translate(app: &App, body: &Field) -> Result<(Order, ChatWriter)> {
    let (mut request, top) = (request(app, body)?, body.any(&["top_logprobs", "n_probs"]));
    let has_logprobs = body.get("logprobs").flag()? || body.get("n_probs").count(0..=usize::MAX)? > Some(0);
    match top.count(0..=usize::MAX)? {
        count if has_logprobs => request = request.logprobs(count.unwrap_or(0)),
        Some(1..) => return Err(top.fail("needs `logprobs`; set that to true")),
        _ => {}
    }
    let order = Order::new(app, body, vec![request])?;
    let writer = ChatWriter {
        chunks: Chunks::new(body, "chatcmpl-", &order)?,
        has_logprobs,
        has_older_form: offers_functions(body),
        calls: vec![0; order.choices],
    };
    Ok((order, writer))
}

/// What OpenAI's two kinds of completion share.
pub struct Chunks {
    id: String,
    created: u64,
    includes_usage: bool,
    has_timings: bool,
    /// Each reply's tokens that no chunk has reported yet.
    pub pending: Vec<Vec<Token>>,
}

impl Chunks {
    pub fn new(body: &Field, prefix: &str, order: &Order) -> Result<Self> {
        Ok(Self {
            id: new_id(prefix),
            created: now(),
            includes_usage: body.get("stream_options").object()?.get("include_usage").flag()?,
            has_timings: body.get("timings_per_token").flag()?,
            pending: vec![Vec::new(); order.choices * order.requests.len()],
        })
    }

    pub fn envelope(&self, job: &Job, object: &str, choices: Vec<Value>) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": job.app.name(), "system_fingerprint": BUILD, "choices": choices})
    }

    /// Sends `choice`, which `event` of reply `index` gave rise to.
    pub fn send(&self, job: &Job, object: &str, (index, event): (usize, &Event), choice: Value, out: &mut Events) {
        let (reason, more) = match event {
            Event::Finished(summary) => (
                Some(finish_reason(&summary.finish)),
                merged(report::extras(job), json!({"timings": report::timings(summary)})),
            ),
            &Event::Progress { computed, cached, .. } => (None, report::progress(job, index, computed, cached)),
            _ => (None, json!(self.has_timings.then(|| json!({"timings": report::timings_so_far(job, index)})))),
        };
        out.data(&merged(
            self.envelope(job, object, vec![merged(json!({"index": index, "finish_reason": reason}), choice)]),
            more,
        ));
    }

    pub fn end(&self, job: &Job, object: &str, out: &mut Events) {
        if self.includes_usage {
            out.data(&merged(self.envelope(job, object, Vec::new()), report::usage(job)));
        }
        out.done();
    }
}

pub struct ChatWriter {
    chunks: Chunks,
    has_logprobs: bool,
    /// Whether a reply's first call is also its `function_call`.
    has_older_form: bool,
    /// How many calls each reply has begun.
    calls: Vec<usize>,
}

const CHUNK: &str = "chat.completion.chunk";

fn call_json(call: &ToolCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
}

impl ChatWriter {
    /// `choice`, whose field `part` is a message or a delta, as the client knows calls.
    fn in_known_form(&self, mut choice: Value, part: &str) -> Value {
        if !self.has_older_form {
            return choice;
        }
        let call = &choice[part]["tool_calls"][0];
        if call.is_object() && call.get("index").is_none_or(|index| index == 0) {
            choice[part]["function_call"] = call["function"].clone();
        }
        if choice.get("finish_reason").is_some_and(|reason| reason == "tool_calls") {
            choice["finish_reason"] = "function_call".into();
        }
        choice
    }

    fn logprobs(&self, job: &Job, tokens: &[Token]) -> Option<Value> {
        self.has_logprobs.then(|| json!({"content": report::logprobs(&job.app.model, visible(&job.app.model, tokens))}))
    }
}

impl Writer for ChatWriter {
    fn begin(&mut self, job: &Job, out: &mut Events) {
        for index in 0..job.strands.len() {
            let choice =
                json!({"index": index, "finish_reason": null, "delta": {"role": "assistant", "content": null}});
            out.data(&self.chunks.envelope(job, CHUNK, vec![choice]));
        }
    }

    fn event(&mut self, job: &Job, index: usize, event: &Event, out: &mut Events) {
        let calls = &mut self.calls[index];
        let delta = match event {
            Event::Token(token) => return self.chunks.pending[index].push(token.clone()),
            Event::Text(text) => json!({"content": text}),
            Event::Reasoning(text) => json!({"reasoning_content": text}),
            Event::ToolCall(call) => {
                json!({"tool_calls": [merged(json!({"index": std::mem::replace(calls, *calls + 1)}), call_json(call))]})
            }
            Event::ToolArguments(text) => {
                json!({"tool_calls": [{"index": *calls - 1, "function": {"arguments": text}}]})
            }
            _ => json!({}),
        };
        let tokens = std::mem::take(&mut self.chunks.pending[index]);
        let logprobs = self.logprobs(job, &tokens).filter(|_| visible(&job.app.model, &tokens).next().is_some());
        let reason = if let Event::Finished(summary) = event { Some(finish_reason(&summary.finish)) } else { None };
        let choice = json!({"finish_reason": reason, "delta": delta, "logprobs": logprobs});
        self.chunks.send(job, CHUNK, (index, event), self.in_known_form(choice, "delta"), out);
    }

    fn end(&mut self, job: &Job, out: &mut Events) {
        self.chunks.end(job, CHUNK, out);
    }

    fn whole(&mut self, job: &Job) -> Value {
        let choices = job.replies().map(|(index, reply)| {
            let has_text = !reply.text.is_empty() || reply.tool_calls.is_empty();
            let mut message = json!({"role": "assistant", "content": has_text.then_some(&reply.text)});
            if !reply.reasoning.is_empty() {
                message["reasoning_content"] = reply.reasoning.as_str().into();
            }
            if !reply.tool_calls.is_empty() {
                message["tool_calls"] = reply.tool_calls.iter().map(call_json).collect();
            }
            let reason = finish_reason(&reply.summary.finish);
            let logprobs = self.logprobs(job, &reply.tokens);
            let choice = json!({"index": index, "finish_reason": reason, "message": message, "logprobs": logprobs});
            self.in_known_form(choice, "message")
        });
        merged(self.chunks.envelope(job, "chat.completion", choices.collect()), report::usage(job))
    }
}
