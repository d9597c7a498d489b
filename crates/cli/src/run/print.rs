//! Showing a reply: its answer and calls on standard output, and its reasoning on standard error.

use std::io::{self, Write};

use anyhow::{Result, bail};
use puna::internal::Gatherer;
use puna::{Event, Generation, Reply, ToolCall};
use serde_json::{Value, json};

use crate::output;

/// Streams a reply that continues `prefill`, and returns it.
pub fn reply(generation: Generation, prefill: &str, end_line: bool) -> Result<Reply> {
    let (mut out, mut gatherer, mut is_reasoning) = (io::stdout().lock(), Gatherer::default(), false);
    out.write_all(prefill.as_bytes())?;
    for event in generation {
        let event = event?;
        match &event {
            Event::Token(_) => {}
            Event::Reasoning(more) => {
                output::aside(more);
                is_reasoning = true;
            }
            _ if std::mem::take(&mut is_reasoning) => output::aside("\n\n"),
            _ => {}
        }
        if let Event::Text(more) = &event {
            out.write_all(more.as_bytes())?;
            out.flush()?;
        }
        let Some(reply) = gatherer.add(event) else { continue };
        let (text, has_calls) = ([prefill, &reply.text].concat(), !reply.tool_calls.is_empty());
        if !text.ends_with('\n') && if has_calls { !text.is_empty() } else { end_line } {
            writeln!(out)?;
        }
        for call in &reply.tool_calls {
            match arguments(call) {
                Some(arguments) => {
                    writeln!(out, "{}", json!({"id": call.id, "name": call.name, "arguments": arguments}))?
                }
                None => output::notice(format_args!("a call of {} was cut short, and is left out", call.name)),
            }
        }
        out.flush()?;
        return Ok(reply);
    }
    bail!("the reply ended without its summary")
}

/// `None` if the call is unfinished.
pub fn arguments(call: &ToolCall) -> Option<Value> {
    serde_json::from_str(&call.arguments).ok()
}
