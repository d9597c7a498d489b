//! Turns the bytes of tokens into text that is safe to show.

use std::mem;

/// Holds back half a character, and text that may yet turn out to begin a stop string.
pub(crate) struct TextFilter {
    stops: Vec<String>,
    bytes: Vec<u8>,
    held: String,
}

impl TextFilter {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stops, bytes: Vec::new(), held: String::new() }
    }

    /// Takes the bytes that `append` adds. Returns the text that is now certain, and any stop string that ends it.
    pub fn push(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> (String, Option<String>) {
        append(&mut self.bytes);
        let whole = self.bytes.len() - unfinished_character(&self.bytes);
        self.held.push_str(&String::from_utf8_lossy(&self.bytes[..whole]));
        self.bytes.drain(..whole);

        // The first to end wins, so the result does not depend on how tokens divide the text.
        let found = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        if let Some((start, stop)) = found.min_by_key(|&(start, stop)| (start + stop.len(), start)) {
            self.bytes.clear();
            self.held.truncate(start);
            return (mem::take(&mut self.held), Some(stop.clone()));
        }
        let begins_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let certain = self.held.char_indices().map(|(start, _)| start).find(begins_stop).unwrap_or(self.held.len());
        (self.held.drain(..certain).collect(), None)
    }

    /// Whatever was held back, with U+FFFD for half a character.
    pub fn flush(&mut self) -> String {
        mem::take(&mut self.held) + &String::from_utf8_lossy(&mem::take(&mut self.bytes))
    }
}

/// How many bytes at the end are the start of a character.
fn unfinished_character(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 }
}
