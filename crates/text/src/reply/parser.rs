//! Taking a reply apart as it arrives.

use std::mem;

use super::calls::CallReader;
use super::markers::{Match, Progress, exact, first, loose};
use super::{CallSyntax, ReplyFormat, Start};

/// Some more of a reply. Never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReplyPart {
    /// Of its reasoning.
    Reasoning(String),
    /// Of its answer.
    Text(String),
    /// A call of the tool with this name begins.
    Call(String),
    /// Of the JSON of that call's arguments.
    Arguments(String),
}

impl ReplyPart {
    pub(super) fn push(kind: fn(String) -> Self, text: &[u8], out: &mut Vec<Self>) {
        out.extend((!text.is_empty()).then(|| kind(String::from_utf8_lossy(text).into())));
    }
}

/// Which part of a reply is being written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section<'a> {
    /// None yet, or it cannot be told from what is held.
    Between {
        /// Whether the next part's first characters have been written.
        has_begun: bool,
    },
    /// The reasoning.
    Reasoning,
    /// The answer.
    Answer,
    /// Calls, which the last push began with this text.
    Calls(&'a [u8]),
}

#[derive(Debug, Clone)]
enum State {
    Between { is_first: bool, may_reason: bool },
    Reasoning { is_empty: bool },
    Answer,
    Calls(CallReader),
}

/// What a mark begins.
#[derive(Clone, Copy)]
enum Next {
    Between,
    Reasoning,
    Answer,
    Calls(&'static CallSyntax),
}

/// Splits a reply into its parts. Joined up, they are the same however the text was cut.
///
/// Whitespace next to a mark belongs to the mark. A reply without marks is passed on exactly.
#[derive(Debug, Clone)]
pub struct ReplyParser {
    format: ReplyFormat,
    state: State,
    /// What could not be decided yet.
    held: Vec<u8>,
    first_call_text: Vec<u8>,
}

impl ReplyParser {
    /// At the point where the prompt left off.
    pub fn new(format: ReplyFormat) -> Self {
        let state = match format.start {
            Start::Fresh => State::Between { is_first: true, may_reason: true },
            Start::Reasoning => State::Reasoning { is_empty: true },
            Start::AfterReasoning => State::Between { is_first: false, may_reason: false },
            Start::Answer => State::Answer,
        };
        Self { format, state, held: Vec::new(), first_call_text: Vec::new() }
    }

    /// Appends to `out` what `text` makes certain. Parts are whole characters if each `text` is.
    pub fn push(&mut self, text: &[u8], out: &mut Vec<ReplyPart>) {
        self.held.extend_from_slice(text);
        loop {
            let mut held = mem::take(&mut self.held);
            let mut input = &held[..];
            let next = self.read(&mut input, out);
            held.drain(..held.len() - input.len());
            self.held = held;
            let Some(next) = next else { return };
            self.enter(next);
        }
    }

    /// Ends the reply. What might have become a mark is text after all, unless it was within calls.
    pub fn finish(&mut self, out: &mut Vec<ReplyPart>) {
        let held = mem::take(&mut self.held);
        match self.state {
            State::Between { is_first: true, .. } | State::Answer => ReplyPart::push(ReplyPart::Text, &held, out),
            State::Between { .. } => ReplyPart::push(ReplyPart::Text, held.trim_ascii_start(), out),
            State::Reasoning { .. } => ReplyPart::push(ReplyPart::Reasoning, held.trim_ascii_end(), out),
            State::Calls(_) => {}
        }
    }

    /// Where the text so far has led.
    pub fn section(&self) -> Section<'_> {
        match self.state {
            _ if !self.first_call_text.is_empty() => Section::Calls(&self.first_call_text),
            State::Between { .. } => Section::Between { has_begun: !self.held.trim_ascii().is_empty() },
            State::Reasoning { .. } => Section::Reasoning,
            State::Answer | State::Calls(_) => Section::Answer,
        }
    }

    fn enter(&mut self, next: Next) {
        self.state = match next {
            // Where answers have marks, reasoning can be told from them at any point.
            Next::Between => {
                let may_reason = self.format.frame.is_some_and(|frame| !frame.answer_opens.is_empty());
                State::Between { is_first: false, may_reason }
            }
            Next::Reasoning => State::Reasoning { is_empty: true },
            Next::Answer => State::Answer,
            Next::Calls(syntax) => {
                self.held.splice(..0, syntax.trigger.bytes());
                self.first_call_text.clone_from(&self.held);
                State::Calls(CallReader::new(syntax))
            }
        };
    }

    /// Reads to the end of the current section if it can, and says what comes next.
    fn read(&mut self, input: &mut &[u8], out: &mut Vec<ReplyPart>) -> Option<Next> {
        let format = &self.format;
        match &mut self.state {
            &mut State::Between { is_first, may_reason } => read_opening(format, is_first, may_reason, input),
            State::Reasoning { is_empty } => {
                if *is_empty {
                    *input = input.trim_ascii_start();
                }
                let close = format.frame.map(|frame| (frame.close.trim(), Next::Between));
                let (text, next) = read_until(close.as_slice(), input);
                *is_empty &= text.is_empty();
                ReplyPart::push(ReplyPart::Reasoning, text, out);
                next
            }
            State::Answer => {
                let close = format.frame.map(|frame| (frame.answer_close, Next::Between));
                let calls = format.syntaxes.iter().filter(|syntax| syntax.follows_text);
                let ends = close.into_iter().chain(calls.map(|syntax| (syntax.trigger, Next::Calls(syntax))));
                let ends: Vec<_> = ends.filter(|(mark, _)| !mark.is_empty() && !format.is_verbatim).collect();
                let (text, next) = read_until(&ends, input);
                ReplyPart::push(ReplyPart::Text, text, out);
                next
            }
            State::Calls(reader) => match reader.read(input, &format.tools, out) {
                Progress::Done => Some(Next::Between),
                Progress::NeedsMore => None,
                // Only a reply that no constraint held can get here. The rest of it is text.
                Progress::Mismatch => {
                    self.format.is_verbatim = true;
                    Some(Next::Answer)
                }
            },
        }
    }
}

fn read_opening(format: &ReplyFormat, is_first: bool, may_reason: bool, input: &mut &[u8]) -> Option<Next> {
    let text = input.trim_ascii_start();
    let mut openings = Vec::new();
    if let Some(frame) = format.frame {
        let gap = frame.gap.trim();
        openings
            .extend((may_reason && frame.has_reasoning()).then(|| (exact(text, frame.open.trim()), Next::Reasoning)));
        openings.extend((!is_first && !gap.is_empty()).then(|| (exact(text, gap), Next::Between)));
        openings.extend(frame.answer_opens.iter().map(|open| (exact(text, open), Next::Answer)));
    }
    openings.extend(format.syntaxes.iter().map(|syntax| (loose(text, syntax.trigger), Next::Calls(syntax))));
    match first(openings) {
        _ if text.is_empty() && !format.is_plain() => None,
        Some((Match::Whole(length), next)) => {
            *input = &text[length..];
            Some(next)
        }
        Some(_) => None,
        None => {
            *input = if is_first { input } else { text };
            Some(Next::Answer)
        }
    }
}

/// Takes the text that is certainly before any of `marks` and the whitespace that leads it, and the mark if it is whole.
fn read_until<'a>(marks: &[(&str, Next)], input: &mut &'a [u8]) -> (&'a [u8], Option<Next>) {
    let all = *input;
    let at_each = |at| Some((at, first(marks.iter().map(|&(mark, next)| (exact(&all[at..], mark), next)))?));
    match (0..=all.len()).find_map(at_each) {
        Some((at, (Match::Whole(length), next))) => {
            *input = &all[at + length..];
            (all[..at].trim_ascii_end(), Some(next))
        }
        partial => {
            let text = partial.map_or(all, |(at, _)| all[..at].trim_ascii_end());
            *input = &all[text.len()..];
            (text, None)
        }
    }
}
