//! Reading arguments that each have tags of their own, into JSON.

use std::mem;

use serde_json::Value;

use super::markers::{Match, Progress, Quoting, exact, first, loose, push_escaped};
use super::{Shape, Tags};

/// No null, boolean or sensible number is longer.
const LONGEST_SCALAR: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    BeforeKey,
    Key,
    /// At the line end that may precede a value.
    BeforeValue(Kind),
    Value(Kind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Json(Quoting),
    /// Bare text, which may yet turn out to be a value of another type.
    Undecided,
    /// A string, whose opening quote has been written.
    Text,
}

#[derive(Debug, Clone)]
pub(super) struct TaggedReader {
    tags: Tags,
    state: State,
    is_first: bool,
    key: String,
    /// What has been read of a key or value, and not written.
    pending: Vec<u8>,
}

impl TaggedReader {
    pub fn new(tags: Tags) -> Self {
        Self { tags, state: State::BeforeKey, is_first: true, key: String::new(), pending: Vec::new() }
    }

    /// `parameters` tells a bare string from the number that it spells.
    pub fn read(&mut self, input: &mut &[u8], parameters: &Shape, out: &mut Vec<u8>) -> Progress {
        loop {
            let next = match self.state {
                State::BeforeKey => match loose(input, self.tags.before_key).consume(input) {
                    Progress::Done => Some(State::Key),
                    Progress::NeedsMore => None,
                    Progress::Mismatch => {
                        out.extend(if self.is_first { "{}" } else { "}" }.bytes());
                        return Progress::Done;
                    }
                },
                State::Key => self.read_key(input, parameters, out),
                State::BeforeValue(kind) => {
                    let padding = &self.tags.before_text[self.tags.before_text.trim_end().len()..];
                    (exact(input, padding).consume(input) != Progress::NeedsMore).then_some(State::Value(kind))
                }
                State::Value(kind) => self.read_value(kind, input, parameters.member(&self.key), out),
            };
            let Some(next) = next else { return Progress::NeedsMore };
            self.state = next;
        }
    }

    fn read_key(&mut self, input: &mut &[u8], parameters: &Shape, out: &mut Vec<u8>) -> Option<State> {
        let Tags { before_text, before_json, .. } = self.tags;
        let says_json = loop {
            match first([(loose(input, before_text), false), (loose(input, before_json), true)]) {
                Some((Match::Partial, _)) => return None,
                Some((whole, says_json)) => break (whole.consume(input), says_json).1,
                None => self.pending.extend(input.split_off_first()),
            }
        };
        self.key = String::from_utf8_lossy(mem::take(&mut self.pending).trim_ascii()).into();
        out.push(if mem::take(&mut self.is_first) { b'{' } else { b',' });
        out.extend(format!("{}:", Value::from(self.key.as_str())).bytes());
        let kind = if before_text != before_json && !says_json {
            out.push(b'"');
            Kind::Text
        } else if says_json || !parameters.member(&self.key).is_bare() {
            Kind::Json(Quoting::Outside)
        } else {
            Kind::Undecided
        };
        Some(State::BeforeValue(kind))
    }

    fn read_value(&mut self, mut kind: Kind, input: &mut &[u8], shape: &Shape, out: &mut Vec<u8>) -> Option<State> {
        let (end, after) = (self.tags.after.trim(), self.tags.after);
        let padding = &after.as_bytes()[..after.len() - after.trim_start().len()];
        let is_whole = loop {
            let is_quoted = matches!(kind, Kind::Json(Quoting::Inside | Quoting::Escaped)) && !input.is_empty();
            match if is_quoted { Progress::Mismatch } else { exact(input, end).consume(input) } {
                Progress::Mismatch => {}
                progress => break progress == Progress::Done,
            }
            let &byte = input.split_off_first()?;
            self.pending.push(byte);
            if let Kind::Json(quoting) = &mut kind {
                *quoting = quoting.after(byte);
            }
        };
        let text = self.pending.strip_suffix(padding).unwrap_or(&self.pending);
        if kind != Kind::Text {
            let may_nest =
                *shape == Shape::Any && text.trim_ascii_start().first().is_none_or(|byte| b"[{".contains(byte));
            if !is_whole && (kind != Kind::Undecided || may_nest || text.len() <= LONGEST_SCALAR) {
                self.state = State::Value(kind);
                return None;
            }
            let json = as_json(text).filter(|(_, value)| {
                kind != Kind::Undecided || ((may_nest || text.len() <= LONGEST_SCALAR) && shape.admits_bare(value))
            });
            if let Some((json, _)) = json {
                out.extend(json);
                self.pending.clear();
                return Some(State::BeforeKey);
            }
            out.push(b'"');
        }
        push_escaped(text, out);
        if is_whole {
            out.push(b'"');
            self.pending.clear();
            return Some(State::BeforeKey);
        }
        self.pending.drain(..text.len());
        self.state = State::Value(Kind::Text);
        None
    }
}

/// Some templates print values with Python's `str`, so their models capitalize these three.
fn as_json(text: &[u8]) -> Option<(&[u8], Value)> {
    let json: &[u8] = match text.trim_ascii() {
        b"True" => b"true",
        b"False" => b"false",
        b"None" => b"null",
        other => other,
    };
    Some((json, serde_json::from_slice(json).ok()?))
}
