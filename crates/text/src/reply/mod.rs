//! How a model lays out a reply: its reasoning, its answer and its tool calls.
//!
//! One description serves three ends: [`ReplyParser`] reads by it, constraints hold the model to it, and calls are
//! written by it for templates that cannot write them.

mod calls;
mod dialects;
mod frame;
mod markers;
mod parser;
mod shape;
mod syntax;
mod tagged;
mod tool;
mod values;

use std::sync::Arc;

use crate::Tokenizer;
pub use dialects::DIALECTS;
pub(crate) use dialects::GENERIC;
pub use frame::{FRAMES, Frame};
pub use parser::{ReplyParser, ReplyPart, Section};
pub use shape::{Member, Shape, pointer_within};
pub(crate) use syntax::spaced_json;
pub use syntax::{CallSyntax, GEMMA_QUOTE, Notation, Slot, Tags};
pub use tool::{Tool, ToolCall};

/// Where in its reply a prompt leaves the model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Start {
    /// At the very beginning.
    #[default]
    Fresh,
    /// Within its reasoning.
    Reasoning,
    /// Past its reasoning.
    AfterReasoning,
    /// Within its answer.
    Answer,
}

/// What to expect of the reply to one prompt. The default is plain text.
#[derive(Debug, Clone, Default)]
pub struct ReplyFormat {
    /// The marks around reasoning and answers, if the model has any.
    pub frame: Option<&'static Frame>,
    /// The ways in which it may write calls. Empty if there are no tools.
    pub syntaxes: &'static [CallSyntax],
    /// What it may call.
    pub tools: Arc<[Tool]>,
    /// Where it begins.
    pub start: Start,
    /// The answer follows a grammar, so whatever looks like a mark in it is text.
    pub is_verbatim: bool,
}

impl ReplyFormat {
    /// Whether a reply is all answer, with nothing to parse.
    pub fn is_plain(&self) -> bool {
        self.frame.is_none() && self.syntaxes.is_empty()
    }
}

/// The control tokens that some format uses as marks, in ascending order. A parser must be shown their spellings.
pub fn mark_tokens(tokenizer: &Tokenizer) -> Vec<u32> {
    let syntaxes = DIALECTS.iter().flat_map(|dialect| dialect.iter());
    let marks: Vec<_> =
        frame::FRAMES.iter().flat_map(Frame::marks).chain(syntaxes.flat_map(CallSyntax::marks)).collect();
    let marks = marks.join("\0");
    let is_mark = |&id: &u32| {
        let is_used =
            || str::from_utf8(tokenizer.piece(id)).is_ok_and(|piece| piece.len() > 2 && marks.contains(piece));
        tokenizer.is_control(id) && !tokenizer.is_end_of_generation(id) && is_used()
    };
    (0..tokenizer.len() as u32).filter(is_mark).collect()
}
