//! Replies in the shape of Anthropic's messages.

use puna::{Event, Finish, Summary};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::job::Job;
use crate::report::{self, merged, new_id};
use crate::respond::{Events, Writer};
use crate::routes::blocks::{self, Block, Kind};

pub struct MessageWriter {
    id: String,
    /// The block that is being streamed, and how many came before it.
    open: Option<Block>,
    index: usize,
}

fn block_json(block: &Block) -> Value {
    match &block.kind {
        Kind::Reasoning => json!({"type": "thinking", "thinking": block.text, "signature": ""}),
        Kind::Text => json!({"type": "text", "text": block.text}),
        Kind::Call(call) => {
            // A call that was cut short has no input; the stop reason says why.
            let input = serde_json::from_str(&block.text).unwrap_or(json!({}));
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }
    }
}

fn ending(summary: &Summary) -> Value {
    let (reason, sequence) = match &summary.finish {
        Finish::EndToken => ("end_turn", None),
        Finish::ToolCalls => ("tool_use", None),
        Finish::Stop(text) => ("stop_sequence", Some(text)),
        Finish::ContextFull => ("model_context_window_exceeded", None),
        _ => ("max_tokens", None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

fn usage(prompt: usize, cached: usize, generated: usize) -> Value {
    json!({"usage": {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": generated}})
}

fn account(job: &Job, summary: &Summary) -> Value {
    merged(usage(summary.prompt_tokens, summary.cached_tokens, summary.generated_tokens), report::extras(job))
}

impl MessageWriter {
    pub fn new() -> Self {
        Self { id: new_id("msg_"), open: None, index: 0 }
    }

    fn message(&self, job: &Job, content: Vec<Value>) -> Value {
        json!({"id": self.id, "type": "message", "role": "assistant", "model": job.app.name(), "content": content, "stop_reason": null, "stop_sequence": null})
    }
}

impl Writer for MessageWriter {
    fn begin(&mut self, job: &Job, out: &mut Events) {
        let message = merged(self.message(job, Vec::new()), usage(job.strands[0].prompt.len(), 0, 0));
        out.named(&json!({"type": "message_start", "message": message}));
    }

    fn event(&mut self, job: &Job, _index: usize, event: &Event, out: &mut Events) {
        let Some(change) = blocks::change(self.open.as_ref(), event) else { return };
        if change.closes {
            out.named(&json!({"type": "content_block_stop", "index": self.index}));
            self.index += 1;
        }
        if let Some(block) = change.opens {
            out.named(
                &json!({"type": "content_block_start", "index": self.index, "content_block": block_json(&block)}),
            );
            self.open = Some(block);
        }
        if let Some(block) = self.open.as_ref().filter(|_| !change.text.is_empty()) {
            let delta = match block.kind {
                Kind::Reasoning => json!({"type": "thinking_delta", "thinking": change.text}),
                Kind::Text => json!({"type": "text_delta", "text": change.text}),
                Kind::Call(_) => json!({"type": "input_json_delta", "partial_json": change.text}),
            };
            out.named(&json!({"type": "content_block_delta", "index": self.index, "delta": delta}));
        }
        if let Event::Finished(summary) = event {
            out.named(&merged(json!({"type": "message_delta", "delta": ending(summary)}), account(job, summary)));
            out.named(&json!({"type": "message_stop"}));
        }
    }

    fn fail(&mut self, _job: &Job, error: &ApiError, out: &mut Events) {
        out.named(&error.anthropic());
    }

    fn whole(&mut self, job: &Job) -> Value {
        let message = |(_, reply): (_, &puna::Reply)| {
            let message = self.message(job, blocks::of(reply).iter().map(block_json).collect());
            merged(merged(message, ending(&reply.summary)), account(job, &reply.summary))
        };
        job.replies().next().map(message).unwrap_or_default()
    }
}
