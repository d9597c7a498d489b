//! Reading the calls of a reply.

use std::collections::VecDeque;

use super::markers::{Match, Progress, first, is_name_byte, loose};
use super::tagged::TaggedReader;
use super::values::ValueReader;
use super::{CallSyntax, Notation, ReplyPart, Shape, Slot, Tool};

#[derive(Debug, Clone)]
enum ArgumentReader {
    Value(ValueReader),
    Tagged(Box<TaggedReader>),
}

impl ArgumentReader {
    fn new(notation: Notation) -> Self {
        match notation {
            Notation::Tags(tags) => Self::Tagged(Box::new(TaggedReader::new(tags))),
            _ => Self::Value(ValueReader::new(notation)),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct CallReader {
    syntax: &'static CallSyntax,
    /// What is left of the current call.
    slots: VecDeque<Slot>,
    tool: Option<usize>,
    arguments: ArgumentReader,
}

impl CallReader {
    pub fn new(syntax: &'static CallSyntax) -> Self {
        let slots = [Slot::Text(syntax.open)].into_iter().chain(syntax.slots()).collect();
        Self { syntax, slots, tool: None, arguments: ArgumentReader::new(syntax.notation) }
    }

    pub fn read(&mut self, input: &mut &[u8], tools: &[Tool], out: &mut Vec<ReplyPart>) -> Progress {
        loop {
            while let Some(&slot) = self.slots.front() {
                match self.read_slot(slot, input, tools, out) {
                    Progress::Done => self.slots.pop_front(),
                    other => return other,
                };
            }
            let syntax = self.syntax;
            let head = syntax.call.split('$').next().unwrap_or_default();
            let another =
                syntax.separator.map(|separator| (loose(input, &[separator, head].concat()), Some(separator)));
            match first(another.into_iter().chain([(loose(input, syntax.close), None)])) {
                Some((Match::Whole(_), Some(separator))) => {
                    self.slots.extend([Slot::Text(separator)].into_iter().chain(syntax.slots()));
                    self.arguments = ArgumentReader::new(syntax.notation);
                }
                Some((found, _)) => return found.consume(input),
                None => return Progress::Mismatch,
            }
        }
    }

    fn read_slot(&mut self, slot: Slot, input: &mut &[u8], tools: &[Tool], out: &mut Vec<ReplyPart>) -> Progress {
        match slot {
            Slot::Text(text) => loose(input, text).consume(input),
            Slot::Name | Slot::Id | Slot::Index => {
                let has_colons = slot == Slot::Name && !self.syntax.call.contains("$NAME:");
                let text = input.trim_ascii_start();
                let is_part = |&byte: &u8| is_name_byte(byte) || (has_colons && byte == b':');
                let Some(length) = text.iter().position(|byte| !is_part(byte)) else { return Progress::NeedsMore };
                if length == 0 {
                    return Progress::Mismatch;
                }
                if slot == Slot::Name {
                    let name = String::from_utf8_lossy(&text[..length]);
                    self.tool = tools.iter().position(|tool| tool.name() == name);
                    out.push(ReplyPart::Call(name.into()));
                }
                *input = &text[length..];
                Progress::Done
            }
            Slot::Arguments => {
                let mut json = Vec::new();
                let progress = match &mut self.arguments {
                    ArgumentReader::Value(reader) => reader.read(input, &mut json),
                    ArgumentReader::Tagged(reader) => {
                        reader.read(input, self.tool.map_or(&Shape::Any, |tool| tools[tool].shape()), &mut json)
                    }
                };
                ReplyPart::push(ReplyPart::Arguments, &json, out);
                progress
            }
        }
    }
}
