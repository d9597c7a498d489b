//! Unigram: of all ways to cover a word with tokens, the one with the highest total score.

use super::Fallback;
use super::trie::Trie;

/// An unknown character scores this much below the worst token.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(in crate::tokenizer) struct Unigram {
    tokens: Trie,
    scores: Vec<f64>,
    unknown_score: f64,
    fallback: Fallback,
}

/// The last step of the best way to some place in a word.
#[derive(Clone, Copy)]
pub(super) struct Step {
    total: f64,
    start: usize,
    /// None for an unknown character.
    id: Option<u32>,
}

impl Unigram {
    /// `scores` has an entry for the id of each of `tokens`.
    pub fn new<'a>(
        tokens: impl Iterator<Item = (&'a str, u32)>,
        scores: Vec<f64>,
        worst_score: f64,
        fallback: Fallback,
    ) -> Self {
        Self { tokens: Trie::new(tokens), scores, unknown_score: worst_score - UNKNOWN_PENALTY, fallback }
    }

    pub(super) fn encode(&self, word: &str, best: &mut Vec<Option<Step>>, out: &mut Vec<u32>) {
        self.find_best_steps(word, best);
        let (first, mut end, mut following) = (out.len(), word.len(), None);
        while let Some(step) = best[end] {
            let step_first = out.len();
            match step.id {
                Some(id) => out.push(id),
                None => out.extend(self.fallback.tokens(&word[step.start..end], following)),
            }
            // The whole word is reversed below, which must leave a character's bytes in order.
            out[step_first..].reverse();
            (end, following) = (step.start, out[first..].last().copied());
        }
        out[first..].reverse();
    }

    /// Fills `best` with the step that ends at each byte offset. In a tie, the longer token stays.
    fn find_best_steps(&self, word: &str, best: &mut Vec<Option<Step>>) {
        best.clear();
        best.resize(word.len() + 1, None);
        for (start, character) in word.char_indices() {
            let so_far = best[start].map_or(0.0, |step| step.total);
            let mut offer = |length: usize, score: f64, id| {
                let (rival, total) = (&mut best[start + length], so_far + score);
                if rival.is_none_or(|rival| total > rival.total) {
                    *rival = Some(Step { total, start, id });
                }
            };
            let mut is_known = false;
            for (length, id) in self.tokens.matches(Trie::ROOT, &word[start..]) {
                is_known |= length == character.len_utf8();
                offer(length, self.scores[id as usize], Some(id));
            }
            if !is_known {
                offer(character.len_utf8(), self.unknown_score, None);
            }
        }
    }
}
