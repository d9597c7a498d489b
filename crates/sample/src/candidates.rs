//! The tokens still in the running, and the filters that thin them in linear time.

use std::cmp::Ordering;

use crate::SampleError;

/// Probabilities are fixed-point weights, whose sums are exact in any order. The likeliest token has this weight.
const FULL_WEIGHT: f32 = (1u64 << 39) as f32;
/// The most full weights that a `u64` can safely sum.
pub(crate) const MAX_VOCABULARY_SIZE: usize = 1 << 24;
/// Logits compared with the threshold at once; most blocks hold nothing above it.
const BLOCK: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub token: u32,
    pub logit: f32,
    weight: u64,
}

/// Likelier first, and the lower id in a tie.
pub(crate) fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.partial_cmp(&a.logit).unwrap_or(Ordering::Equal).then(a.token.cmp(&b.token))
}

/// Always in order of id, so a draw does not depend on how the standard library's selection shuffles its input.
#[derive(Debug)]
pub(crate) struct Candidates {
    limit: usize,
    kept: Vec<Candidate>,
    scratch: Vec<Candidate>,
}

impl Candidates {
    /// Room to select the `limit` likeliest (at least one) of `vocabulary_size` tokens.
    pub fn new(limit: usize, vocabulary_size: usize) -> Self {
        let limit = limit.min(vocabulary_size).max(1);
        let capacity = (2 * limit + BLOCK).min(vocabulary_size);
        Self { limit, kept: Vec::with_capacity(capacity), scratch: Vec::with_capacity(capacity) }
    }

    pub fn as_slice(&self) -> &[Candidate] {
        &self.kept
    }

    /// Top-k: starts afresh with the likeliest possible tokens, in one pass that also checks the logits.
    pub fn select(&mut self, logits: &[f32]) -> Result<(), SampleError> {
        self.kept.clear();
        let mut threshold = f32::NEG_INFINITY;
        for (block, first) in logits.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            // Without an early exit this compiles to vector compares. NaN fails the test, so it is looked at below.
            if block.iter().fold(true, |all_below, &logit| all_below & (logit <= threshold)) {
                continue;
            }
            for (&logit, token) in block.iter().zip(first..) {
                if logit.is_nan() || logit == f32::INFINITY {
                    return Err(SampleError::InvalidLogit { token, value: logit });
                }
                if logit > threshold {
                    self.kept.push(Candidate { token, logit, weight: 0 });
                }
            }
            if self.kept.len() >= 2 * self.limit {
                threshold = self.cut_to_limit();
            }
        }
        if self.kept.len() > self.limit {
            self.cut_to_limit();
        }
        if self.kept.is_empty() { Err(SampleError::NoTokenAllowed) } else { Ok(()) }
    }

    /// Returns the lowest logit kept.
    fn cut_to_limit(&mut self) -> f32 {
        self.scratch.clone_from(&self.kept);
        let last = *self.scratch.select_nth_unstable_by(self.limit - 1, by_rank).1;
        self.keep_through(last);
        last.logit
    }

    fn keep_through(&mut self, last: Candidate) {
        self.kept.retain(|candidate| by_rank(candidate, &last).is_le());
    }

    pub fn max_logit(&self) -> f32 {
        self.kept.iter().map(|candidate| candidate.logit).fold(f32::NEG_INFINITY, f32::max)
    }

    /// Sets the weights to the softmax's numerators and returns their sum.
    pub fn weigh(&mut self, temperature: f32) -> u64 {
        let max = self.max_logit();
        for candidate in &mut self.kept {
            candidate.weight = (((candidate.logit - max) / temperature).exp() * FULL_WEIGHT) as u64;
        }
        total_weight(&self.kept)
    }

    /// Top-p: bisects the ranks for the token at which the running total reaches the share `p`.
    pub fn keep_top_p(&mut self, p: f32) {
        let mut missing = (self.weigh(1.0) as f64 * f64::from(p)).ceil() as u64;
        self.scratch.clone_from(&self.kept);
        let mut undecided = &mut self.scratch[..];
        while undecided.len() > 1 {
            let middle = undecided.len() / 2;
            undecided.select_nth_unstable_by(middle, by_rank);
            let (likelier, rest) = undecided.split_at_mut(middle);
            let weight = total_weight(likelier);
            if weight >= missing {
                undecided = likelier;
            } else {
                missing -= weight;
                undecided = rest;
            }
        }
        let last = undecided[0];
        self.keep_through(last);
    }

    pub fn keep_min_p(&mut self, p: f32) {
        let floor = self.max_logit() + p.ln();
        self.kept.retain(|candidate| candidate.logit >= floor);
    }

    /// The token whose span holds `point` when the weights are laid end to end.
    pub fn token_at(&self, point: u64) -> Option<u32> {
        let mut end = 0;
        self.kept.iter().find_map(|candidate| {
            end += candidate.weight;
            (point < end).then_some(candidate.token)
        })
    }
}

fn total_weight(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|candidate| candidate.weight).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filtering_stays_within_its_first_allocation() {
        // Rising logits are the worst case: each beats the threshold.
        let logits: Vec<f32> = (0..150_000).map(|token| token as f32 * 1e-4).collect();
        for limit in [1, 40, 1000, 100_000, logits.len()] {
            let mut candidates = Candidates::new(limit, logits.len());
            let room = |candidates: &Candidates| (candidates.kept.capacity(), candidates.scratch.capacity());
            let before = room(&candidates);
            candidates.select(&logits).unwrap();
            assert_eq!(candidates.as_slice().len(), limit);
            candidates.keep_top_p(0.95);
            assert_eq!(room(&candidates), before);
        }
    }
}
