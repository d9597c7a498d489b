//! Replies in the shape of OpenAI's responses.

use puna::{Event, Token};
use serde_json::{Value, json};

use crate::app::lock;
use crate::error::ApiError;
use crate::job::Job;
use crate::report::{self, is_cut_short, merged, new_id, now, visible};
use crate::respond::{Events, Writer};
use crate::routes::blocks::{self, Block, Kind};

struct Item {
    id: String,
    block: Block,
    tokens: Vec<Token>,
}

pub struct ResponseWriter {
    id: String,
    /// The request's settings, which a response repeats.
    settings: Value,
    /// The conversation before it, if it is to be stored.
    earlier: Option<Vec<Value>>,
    items: Vec<Item>,
    /// Tokens whose text has yet to come.
    pending: Vec<Token>,
    events: usize,
}

impl Item {
    fn new(block: Block) -> Self {
        let prefix = match block.kind {
            Kind::Reasoning => "rs_",
            Kind::Text => "msg_",
            Kind::Call(_) => "fc_",
        };
        Self { id: new_id(prefix), block, tokens: Vec::new() }
    }

    /// The name of its events, and the field that has its whole text.
    fn names(&self) -> (&'static str, &'static str) {
        match self.block.kind {
            Kind::Reasoning => ("reasoning_text", "text"),
            Kind::Text => ("output_text", "text"),
            Kind::Call(_) => ("function_call_arguments", "arguments"),
        }
    }

    fn part(&self, job: &Job) -> Option<Value> {
        let text = &self.block.text;
        match self.block.kind {
            Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": text})),
            Kind::Text => Some(
                json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs(job, &self.tokens)}),
            ),
            Kind::Call(_) => None,
        }
    }

    fn to_json(&self, job: &Job, status: &str) -> Value {
        let content = Vec::from_iter(self.part(job).filter(|_| status != "in_progress"));
        let own = match &self.block.kind {
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Text => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call(call) => {
                json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": self.block.text})
            }
        };
        merged(json!({"id": self.id, "status": status}), own)
    }
}

fn logprobs(job: &Job, tokens: &[Token]) -> Value {
    report::logprobs(&job.app.model, visible(&job.app.model, tokens))
}

/// The status of a job's response, and of its last item.
fn status(job: &Job) -> &'static str {
    if job.replies().any(|(_, reply)| is_cut_short(&reply.summary.finish)) { "incomplete" } else { "completed" }
}

impl ResponseWriter {
    pub fn new(body: &Value, earlier: Option<Vec<Value>>) -> Self {
        let mut settings = json!({
            "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true, "previous_response_id": null,
            "reasoning": null, "temperature": null, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [], "top_p": null,
        });
        for (name, value) in settings.as_object_mut().into_iter().flatten().filter(|(name, _)| !body[name].is_null()) {
            *value = body[name].clone();
        }
        let settings =
            merged(settings, json!({"created_at": now(), "store": earlier.is_some(), "truncation": "disabled"}));
        Self { id: new_id("resp_"), settings, earlier, items: Vec::new(), pending: Vec::new(), events: 0 }
    }

    fn response(&self, job: &Job, status: &str) -> Value {
        let own = json!({"id": self.id, "object": "response", "model": job.app.name(), "status": status, "output": [], "error": null, "incomplete_details": null, "usage": null});
        merged(own, self.settings.clone())
    }

    /// The finished response, which is also stored.
    fn finish(&mut self, job: &Job) -> Value {
        let (status, count) = (status(job), self.items.len());
        let output: Vec<_> = self
            .items
            .iter()
            .zip(1..)
            .map(|(item, number)| item.to_json(job, if number == count { status } else { "completed" }))
            .collect();
        let mut response = merged(self.response(job, status), report::extras(job));
        for summary in job.replies().map(|(_, reply)| &reply.summary) {
            response["usage"] = json!({
                "input_tokens": summary.prompt_tokens,
                "input_tokens_details": {"cached_tokens": summary.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": summary.generated_tokens,
                "output_tokens_details": {"reasoning_tokens": job.strands[0].reasoning_tokens},
                "total_tokens": summary.prompt_tokens + summary.generated_tokens,
            });
        }
        response["incomplete_details"] =
            json!((status == "incomplete").then(|| json!({"reason": "max_output_tokens"})));
        response["output"] = output.clone().into();
        if let Some(earlier) = self.earlier.take() {
            lock(&job.app.responses).insert(&self.id, &response, [earlier, output].concat());
        }
        response
    }

    fn send(&mut self, name: &str, fields: Value, out: &mut Events) {
        out.named(&merged(json!({"type": format!("response.{name}"), "sequence_number": self.events}), fields));
        self.events += 1;
    }

    /// Sends events about the last item.
    fn send_each(&mut self, events: impl FnOnce(&Item) -> Vec<(String, Option<Value>)>, out: &mut Events) {
        let Some(item) = self.items.last() else { return };
        let place = json!({"item_id": item.id, "output_index": self.items.len() - 1, "content_index": 0});
        for (name, fields) in events(item) {
            fields.into_iter().for_each(|fields| self.send(&name, merged(place.clone(), fields), out));
        }
    }
}

impl Writer for ResponseWriter {
    fn begin(&mut self, job: &Job, out: &mut Events) {
        for name in ["created", "in_progress"] {
            self.send(name, json!({"response": self.response(job, "in_progress")}), out);
        }
    }

    fn event(&mut self, job: &Job, _index: usize, event: &Event, out: &mut Events) {
        if let Event::Token(token) = event {
            self.pending.push(token.clone());
        }
        let Some(change) = blocks::change(self.items.last().map(|item| &item.block), event) else { return };
        let part = |item: &Item| item.part(job).map(|part| json!({"part": part}));
        if change.closes {
            let closing = |item: &Item| {
                let ((name, field), json) = (item.names(), item.to_json(job, status(job)));
                let whole =
                    json!({field: item.block.text, "name": json["name"], "logprobs": logprobs(job, &item.tokens)});
                vec![
                    (format!("{name}.done"), Some(whole)),
                    ("content_part.done".into(), part(item)),
                    ("output_item.done".into(), Some(json!({"item": json}))),
                ]
            };
            self.send_each(closing, out);
        }
        if let Some(block) = change.opens {
            self.items.push(Item::new(block));
            let added = |item: &Item| Some(json!({"item": item.to_json(job, "in_progress")}));
            self.send_each(
                |item| vec![("output_item.added".into(), added(item)), ("content_part.added".into(), part(item))],
                out,
            );
        }
        if let Some(item) = self.items.last_mut().filter(|_| !change.text.is_empty()) {
            let delta = json!({"delta": change.text, "logprobs": logprobs(job, &self.pending)});
            item.block.text.push_str(change.text);
            item.tokens.append(&mut self.pending);
            self.send_each(|item| vec![(format!("{}.delta", item.names().0), Some(delta))], out);
        }
    }

    fn end(&mut self, job: &Job, out: &mut Events) {
        let response = self.finish(job);
        self.send(status(job), json!({"response": response}), out);
    }

    fn fail(&mut self, job: &Job, error: &ApiError, out: &mut Events) {
        let response =
            merged(self.response(job, "failed"), json!({"error": {"code": "server_error", "message": error.message}}));
        self.send("failed", json!({"response": response}), out);
    }

    fn whole(&mut self, job: &Job) -> Value {
        for (_, reply) in job.replies() {
            self.items.extend(blocks::of(reply).into_iter().map(Item::new));
            let answer = self.items.iter_mut().find(|item| item.block.kind == Kind::Text);
            answer.into_iter().for_each(|item| item.tokens = reply.tokens[job.strands[0].reasoning_tokens..].to_vec());
        }
        self.finish(job)
    }
}
