//! The tokens still in the running, and the filters that thin them in linear time.

use std::cmp::Ordering;

use crate::SampleError;
use crate::adjust::Logits;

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

impl Candidate {
    /// Its probability, given what [`Candidates::weigh`] returned.
    pub fn share_of(&self, total: u64) -> f64 {
        self.weight as f64 / total as f64
    }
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
                threshold = self.cut_to(self.limit);
            }
        }
        self.keep_top_k(self.limit);
        if self.kept.is_empty() { Err(SampleError::NoTokenAllowed) } else { Ok(()) }
    }

    /// Keeps at least one.
    pub fn keep_top_k(&mut self, count: usize) {
        if self.kept.len() > count.max(1) {
            self.cut_to(count.max(1));
        }
    }

    /// Returns the lowest logit kept.
    fn cut_to(&mut self, count: usize) -> f32 {
        let last = self.ranked(count - 1);
        self.kept.retain(|candidate| by_rank(candidate, &last).is_le());
        last.logit
    }

    /// The candidate that `rank` others come before. Those are left at the start of the scratch.
    fn ranked(&mut self, rank: usize) -> Candidate {
        self.scratch.clone_from(&self.kept);
        *self.scratch.select_nth_unstable_by(rank, by_rank).1
    }

    /// Up to `count` of them, likeliest first.
    pub fn likeliest(&mut self, count: usize) -> &[Candidate] {
        let count = count.min(self.kept.len());
        self.ranked(count - 1);
        self.scratch[..count].sort_unstable_by(by_rank);
        &self.scratch[..count]
    }

    pub fn max_logit(&self) -> f32 {
        self.kept.iter().map(|candidate| candidate.logit).fold(f32::NEG_INFINITY, f32::max)
    }

    /// Sets the weights to the softmax's numerators and returns their sum.
    pub fn weigh(&mut self) -> u64 {
        let max = self.max_logit();
        for candidate in &mut self.kept {
            candidate.weight = ((candidate.logit - max).exp() * FULL_WEIGHT) as u64;
        }
        total_weight(&self.kept)
    }

    /// Applies a temperature. At 0 or below, or so near it that the logits overflow, only the likeliest is left.
    pub fn divide(&mut self, temperature: f32) {
        if temperature <= 0.0 || !(self.max_logit() / temperature).is_finite() {
            return self.keep_top_k(1);
        }
        self.kept.iter_mut().for_each(|candidate| candidate.logit = (candidate.logit / temperature).max(f32::MIN));
    }

    /// The entropy in nats, and the logit of a token whose surprise would equal it.
    pub fn entropy(&mut self) -> (f64, f64) {
        let total = self.weigh();
        let mean =
            self.kept.iter().map(|candidate| candidate.share_of(total) * f64::from(candidate.logit)).sum::<f64>();
        (((total as f64 / f64::from(FULL_WEIGHT)).ln() + (f64::from(self.max_logit()) - mean)).max(0.0), mean)
    }

    /// How many have at least this probability.
    pub fn count_at_least(&mut self, probability: f64) -> usize {
        let total = self.weigh();
        self.kept.iter().filter(|candidate| candidate.share_of(total) >= probability).count()
    }

    /// XTC: of those with at least this probability, drops all but the least likely.
    pub fn drop_top_choices(&mut self, probability: f32) {
        if let Some(rank) = self.count_at_least(probability.into()).checked_sub(1) {
            let first = self.ranked(rank);
            self.kept.retain(|candidate| by_rank(candidate, &first).is_ge());
        }
    }

    /// Top-n-sigma.
    pub fn keep_within_deviations(&mut self, deviations: f32) {
        let (logits, count) = (self.kept.iter().map(|candidate| f64::from(candidate.logit)), self.kept.len() as f64);
        let mean = logits.clone().sum::<f64>() / count;
        let deviation = (logits.map(|logit| (logit - mean).powi(2)).sum::<f64>() / count).sqrt();
        let floor = f64::from(self.max_logit()) - f64::from(deviations) * deviation;
        self.kept.retain(|candidate| f64::from(candidate.logit) >= floor);
    }

    pub fn keep_typical(&mut self, p: f32) {
        let (_, typical) = self.entropy();
        let distance = |candidate: &Candidate| (f64::from(candidate.logit) - typical).abs();
        let wanted = (total_weight(&self.kept) as f64 * f64::from(p)) as u64 + 1;
        self.keep_weight(wanted, |a, b| distance(a).total_cmp(&distance(b)).then(by_rank(a, b)));
    }

    pub fn keep_top_p(&mut self, p: f32) {
        let wanted = (self.weigh() as f64 * f64::from(p)).ceil() as u64;
        self.keep_weight(wanted, by_rank);
    }

    /// Keeps the first in `order` that make up the weight `missing`, by bisecting for the last of them.
    fn keep_weight(&mut self, mut missing: u64, order: impl Fn(&Candidate, &Candidate) -> Ordering) {
        self.scratch.clone_from(&self.kept);
        let mut undecided = &mut self.scratch[..];
        while undecided.len() > 1 {
            let middle = undecided.len() / 2;
            undecided.select_nth_unstable_by(middle, &order);
            let (earlier, rest) = undecided.split_at_mut(middle);
            let weight = total_weight(earlier);
            if weight >= missing {
                undecided = earlier;
            } else {
                missing -= weight;
                undecided = rest;
            }
        }
        let last = undecided[0];
        self.kept.retain(|candidate| order(candidate, &last).is_le());
    }

    pub fn keep_min_p(&mut self, p: f32) {
        let floor = self.max_logit() + p.ln();
        self.kept.retain(|candidate| candidate.logit >= floor);
    }

    /// The candidate whose span holds `point` when the weights are laid end to end.
    pub fn at(&self, point: u64) -> Option<Candidate> {
        let mut end = 0;
        self.kept.iter().find_map(|candidate| {
            end += candidate.weight;
            (point < end).then_some(*candidate)
        })
    }
}

impl Logits for Candidates {
    fn get_mut(&mut self, token: u32) -> Option<&mut f32> {
        let index = self.kept.binary_search_by_key(&token, |candidate| candidate.token).ok()?;
        Some(&mut self.kept[index].logit)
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
