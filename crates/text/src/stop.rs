//! Finding stop strings in text that arrives in pieces.

/// Passes text through until a stop string, holding back only what might begin one.
///
/// The stop string that ends first wins, and the longest of those that end together, so the result does not depend on
/// how the text is split.
#[derive(Debug, Clone, Default)]
pub struct StopMatcher {
    patterns: Vec<Pattern>,
    held: String,
    found: Option<usize>,
}

impl StopMatcher {
    /// Watches for `stops`. An empty string stops nothing.
    pub fn new(stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns = stops.into_iter().map(Into::into).filter(|stop| !stop.is_empty()).map(Pattern::new).collect();
        Self { patterns, ..Self::default() }
    }

    /// Appends to `out` what can no longer be part of a stop string, and returns the stop string once one is found.
    /// Neither it nor any later text is passed on.
    pub fn push(&mut self, text: &str, out: &mut String) -> Option<&str> {
        if self.found.is_none() {
            self.scan(text, out);
        }
        self.found.map(|index| self.patterns[index].text.as_str())
    }

    /// Ends the text, releasing what was held back.
    pub fn finish(&mut self, out: &mut String) {
        out.push_str(&std::mem::take(&mut self.held));
        self.patterns.iter_mut().for_each(|pattern| pattern.matched = 0);
    }

    fn scan(&mut self, text: &str, out: &mut String) {
        let scanned = self.held.len();
        self.held.push_str(text);
        for (byte, end) in text.bytes().zip(scanned + 1..) {
            self.patterns.iter_mut().for_each(|pattern| pattern.advance(byte));
            let complete =
                self.patterns.iter().enumerate().filter(|(_, pattern)| pattern.matched == pattern.text.len());
            if let Some((index, pattern)) = complete.max_by_key(|(_, pattern)| pattern.matched) {
                out.push_str(&self.held[..end - pattern.matched]);
                self.held.clear();
                self.found = Some(index);
                return;
            }
        }
        let undecided = self.patterns.iter().map(|pattern| pattern.matched).max().unwrap_or(0);
        out.push_str(self.held.drain(..self.held.len() - undecided).as_str());
    }
}

/// One stop string's Knuth-Morris-Pratt search.
#[derive(Debug, Clone)]
struct Pattern {
    text: String,
    /// For each length matched, the next shorter length that also matches.
    fallback: Vec<usize>,
    matched: usize,
}

impl Pattern {
    fn new(text: String) -> Self {
        let mut pattern = Self { text, fallback: vec![0, 0], matched: 0 };
        for index in 1..pattern.text.len() {
            pattern.advance(pattern.text.as_bytes()[index]);
            pattern.fallback.push(pattern.matched);
        }
        Self { matched: 0, ..pattern }
    }

    fn advance(&mut self, byte: u8) {
        let text = self.text.as_bytes();
        while self.matched > 0 && text[self.matched] != byte {
            self.matched = self.fallback[self.matched];
        }
        self.matched += usize::from(text[self.matched] == byte);
    }
}
