//! Token ids back to text, a whole character at a time.

use crate::Tokenizer;

/// How token ids become text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DecodeOptions {
    /// Write control tokens out instead of dropping them.
    pub show_control: bool,
    /// The ids continue earlier text, as a completion does its prompt, so a leading space is real. Otherwise the space
    /// that SentencePiece or WordPiece puts before a text is removed.
    pub continuation: bool,
}

/// Decodes a stream of tokens, holding back the bytes of an unfinished character. Invalid bytes become U+FFFD.
#[derive(Debug, Clone)]
pub struct Decoder {
    show_control: bool,
    at_start: bool,
    unfinished: Vec<u8>,
}

impl Decoder {
    /// A decoder that has seen no token.
    pub fn new(options: DecodeOptions) -> Self {
        Self { show_control: options.show_control, at_start: !options.continuation, unfinished: Vec::new() }
    }

    /// Appends to `out` the characters that token `id` completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32, out: &mut String) {
        let mut piece = tokenizer.piece(id);
        if piece.is_empty() || (tokenizer.is_control(id) && !self.show_control) {
            return;
        }
        if std::mem::take(&mut self.at_start) && tokenizer.adds_leading_space() {
            piece = piece.strip_prefix(b" ").unwrap_or(piece);
        }
        self.unfinished.extend_from_slice(piece);
        let mut done = 0;
        for chunk in self.unfinished.utf8_chunks() {
            out.push_str(chunk.valid());
            done += chunk.valid().len();
            let invalid = chunk.invalid();
            let is_last = done + invalid.len() == self.unfinished.len();
            let may_continue = is_last && str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
            if !invalid.is_empty() && !may_continue {
                out.push(char::REPLACEMENT_CHARACTER);
                done += invalid.len();
            }
        }
        self.unfinished.drain(..done);
    }

    /// Ends the stream: a character that was cut short becomes U+FFFD.
    pub fn finish(&mut self, out: &mut String) {
        if !self.unfinished.is_empty() {
            self.unfinished.clear();
            out.push(char::REPLACEMENT_CHARACTER);
        }
    }
}
