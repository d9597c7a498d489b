//! Reading arguments that are written as one bracketed value, into JSON.

use super::markers::{Match, Progress, Quoting, exact, push_escaped};
use super::{GEMMA_QUOTE, Notation};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Within {
    Json(Quoting),
    GemmaString,
    BareKey,
}

/// JSON passes through as it is.
#[derive(Debug, Clone)]
pub(super) struct ValueReader {
    notation: Notation,
    within: Within,
    /// For each open bracket, whether it is an object's.
    brackets: Vec<bool>,
    expects_key: bool,
}

impl ValueReader {
    pub fn new(notation: Notation) -> Self {
        Self { notation, within: Within::Json(Quoting::Outside), brackets: Vec::new(), expects_key: false }
    }

    pub fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Progress {
        const OUTSIDE: Within = Within::Json(Quoting::Outside);
        if self.brackets.is_empty() {
            *input = input.trim_ascii_start();
            if input.first().is_some_and(|byte| !b"{(".contains(byte)) {
                return Progress::Mismatch;
            }
        }
        while let Some((&byte, rest)) = input.split_first() {
            if self.notation == Notation::Gemma && matches!(self.within, OUTSIDE | Within::GemmaString) {
                match exact(input, GEMMA_QUOTE) {
                    Match::Whole(length) => {
                        self.within = if self.within == OUTSIDE { Within::GemmaString } else { OUTSIDE };
                        (*input, self.expects_key) = (&input[length..], false);
                        out.push(b'"');
                        continue;
                    }
                    Match::Partial => break,
                    Match::No => {}
                }
            }
            *input = rest;
            match self.within {
                OUTSIDE => self.punctuate(byte, out),
                Within::Json(quoting) => {
                    self.within = Within::Json(quoting.after(byte));
                    out.push(byte);
                }
                Within::BareKey if matches!(byte, b':' | b'=') => {
                    self.within = OUTSIDE;
                    out.extend(b"\":");
                }
                Within::BareKey | Within::GemmaString => push_escaped(&[byte], out),
            }
            if self.brackets.is_empty() {
                return Progress::Done;
            }
        }
        Progress::NeedsMore
    }

    fn punctuate(&mut self, byte: u8, out: &mut Vec<u8>) {
        let byte = match byte {
            b'(' => b'{',
            b')' => b'}',
            other => other,
        };
        match byte {
            _ if byte.is_ascii_whitespace() => return out.push(byte),
            b'{' | b'[' => self.brackets.push(byte == b'{'),
            b'}' | b']' => _ = self.brackets.pop(),
            b'"' => self.within = Within::Json(Quoting::Inside),
            _ if self.expects_key => {
                self.within = Within::BareKey;
                out.push(b'"');
            }
            _ => {}
        }
        self.expects_key = matches!(byte, b'{' | b',') && self.brackets.last() == Some(&true);
        out.push(byte);
    }
}
