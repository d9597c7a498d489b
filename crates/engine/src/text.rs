//! Turns the bytes of tokens into text that is safe to show.

use std::mem;

use puna_text::StopMatcher;

use crate::EngineError;

/// Each stop string is a step of work for each byte of a reply.
const MOST_STOPS: usize = 1024;
/// Each reply has tables of some ten times this.
const MOST_STOP_BYTES: usize = 32 << 10;

/// Holds back half a character, and text that may yet turn out to begin a stop string.
pub(crate) struct TextFilter {
    stops: StopMatcher,
    bytes: Vec<u8>,
}

impl TextFilter {
    pub fn new(stops: Vec<String>) -> Result<Self, EngineError> {
        if stops.iter().any(String::is_empty) {
            return Err(EngineError::EmptyStop);
        }
        if stops.len() > MOST_STOPS || stops.iter().map(String::len).sum::<usize>() > MOST_STOP_BYTES {
            return Err(EngineError::TooManyStops(MOST_STOPS));
        }
        Ok(Self { stops: StopMatcher::new(stops), bytes: Vec::new() })
    }

    /// Takes the bytes that `append` adds. Returns the text that is now certain, and any stop string that ends it.
    pub fn push(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> (String, Option<String>) {
        append(&mut self.bytes);
        let (whole, mut text) = (self.bytes.len() - unfinished_character(&self.bytes), String::new());
        let stop = self.stops.push(&String::from_utf8_lossy(&self.bytes[..whole]), &mut text).map(String::from);
        self.bytes.drain(..if stop.is_some() { self.bytes.len() } else { whole });
        (text, stop)
    }

    /// Whatever was held back, with U+FFFD for half a character.
    pub fn flush(&mut self) -> String {
        let mut text = String::new();
        self.stops.finish(&mut text);
        text + &String::from_utf8_lossy(&mem::take(&mut self.bytes))
    }
}

/// How many bytes at the end are the start of a character.
fn unfinished_character(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 }
}
