//! WordPiece: the longest token that fits, again and again. A word that cannot be finished is unknown as a whole.

use super::trie::Trie;
use crate::tokenizer::spelling::{CONTINUATION, SPACE_SIGN};

pub(in crate::tokenizer) struct WordPiece {
    tokens: Trie,
    /// Where in `tokens` to look for a word's first piece, and for its later ones.
    first: Option<usize>,
    later: Option<usize>,
    unknown: u32,
    max_characters: usize,
}

impl WordPiece {
    /// For GGUF's spelling, where [`SPACE_SIGN`] begins a word.
    pub fn marking_starts<'a>(tokens: impl Iterator<Item = (&'a str, u32)>, unknown: u32) -> Self {
        let tokens = Trie::new(tokens);
        Self { first: tokens.node(SPACE_SIGN), later: Some(Trie::ROOT), tokens, unknown, max_characters: usize::MAX }
    }

    /// For BERT's own spelling, where [`CONTINUATION`] begins each later piece.
    pub fn marking_continuations<'a>(
        tokens: impl Iterator<Item = (&'a str, u32)>,
        unknown: u32,
        max_characters: usize,
    ) -> Self {
        let tokens = Trie::new(tokens);
        Self { first: Some(Trie::ROOT), later: tokens.node(CONTINUATION), tokens, unknown, max_characters }
    }

    pub(super) fn encode(&self, word: &str, out: &mut Vec<u32>) {
        let start = out.len();
        if word.chars().count() > self.max_characters || self.push_pieces(word, out).is_none() {
            out.truncate(start);
            out.push(self.unknown);
        }
    }

    fn push_pieces(&self, word: &str, out: &mut Vec<u32>) -> Option<()> {
        let longest = |node, text| self.tokens.matches(node, text).last();
        // The mark of a word's start may be a token by itself.
        let bare_mark = || Some((0, self.tokens.id(self.first.filter(|&node| node != Trie::ROOT)?)?));
        let (mut done, id) = longest(self.first?, word).or_else(bare_mark)?;
        out.push(id);
        while done < word.len() {
            let (length, id) = longest(self.later?, &word[done..])?;
            out.push(id);
            done += length;
        }
        Some(())
    }
}
