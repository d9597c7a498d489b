//! SentencePiece's byte-pair encoding: any two neighbours that spell a token merge, the highest score first.

use super::Fallback;
use super::merge::{Merge, Merger, Symbol};
use crate::tokenizer::vocabulary::Vocabulary;

pub(in crate::tokenizer) struct SentencePiece {
    ranks: Vec<u32>,
    fallback: Fallback,
}

impl SentencePiece {
    /// Takes one score for each token.
    pub fn new(scores: &[f32], fallback: Fallback) -> Self {
        Self { ranks: scores.iter().map(|&score| rank(score)).collect(), fallback }
    }

    pub(super) fn encode(&self, word: &str, vocabulary: &Vocabulary, merger: &mut Merger, out: &mut Vec<u32>) {
        merger.push_characters(word, vocabulary);
        let find = |left: &Symbol, right: &Symbol| {
            let id = vocabulary.text_id(&word[left.span.start..right.span.end])?;
            Some(Merge { rank: self.ranks[id as usize], id })
        };
        let mut previous = None;
        merger.merge(find, |symbol| {
            match symbol.id {
                Some(id) => out.push(id),
                None => out.extend(self.fallback.tokens(&word[symbol.span.clone()], previous)),
            }
            previous = out.last().copied();
        });
    }
}

/// An integer that falls as the score rises.
fn rank(score: f32) -> u32 {
    // Adding zero turns -0 into 0, so that they tie.
    let bits = (score + 0.0).to_bits();
    if bits >> 31 == 1 { bits } else { i32::MAX as u32 - bits }
}
