//! The algorithms that turn one word into tokens.

mod bpe;
mod fallback;
mod merge;
mod sentencepiece;

use std::ops::Range;

use hashbrown::HashMap;

use super::vocabulary::Vocabulary;
pub(super) use bpe::{Alphabet, Bpe, split_merge};
pub(super) use fallback::Fallback;
use merge::Merger;
pub(super) use sentencepiece::SentencePiece;

pub(super) enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
}

/// Where in the output each word's tokens first appeared. Prose repeats most of its words.
pub(super) type SeenWords<'a> = HashMap<&'a str, Range<usize>>;

/// The output and working memory of one call to `encode`.
pub(super) struct Encoder<'a> {
    model: &'a Model,
    vocabulary: &'a Vocabulary,
    merger: Merger,
    ids: Vec<u32>,
}

impl<'a> Encoder<'a> {
    pub fn new(model: &'a Model, vocabulary: &'a Vocabulary) -> Self {
        Self { model, vocabulary, merger: Merger::default(), ids: Vec::new() }
    }

    pub fn push_token(&mut self, id: u32) {
        self.ids.push(id);
    }

    pub fn push_word<'t>(&mut self, word: &'t str, seen: &mut SeenWords<'t>) {
        if let Some(earlier) = seen.get(word) {
            return self.ids.extend_from_within(earlier.clone());
        }
        let start = self.ids.len();
        match self.model {
            Model::Bpe(model) => model.encode(word, self.vocabulary, &mut self.merger, &mut self.ids),
            Model::SentencePiece(model) => model.encode(word, self.vocabulary, &mut self.merger, &mut self.ids),
        }
        seen.insert(word, start..self.ids.len());
    }

    pub fn finish(self) -> Vec<u32> {
        self.ids
    }
}
