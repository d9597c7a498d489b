//! DRY: a penalty for the tokens that would extend a repetition, which grows with its length.

use crate::SamplingParams;
use crate::adjust::{Logits, update};

#[derive(Debug, Default)]
pub(crate) struct Dry {
    /// In ascending order.
    breakers: Vec<Vec<u32>>,
    /// For each distance back, how many of the last tokens also end there.
    matches: Vec<usize>,
    /// Each token that followed a match, and that match's length.
    extensions: Vec<(u32, usize)>,
}

impl Dry {
    pub fn new(params: &SamplingParams) -> Self {
        let mut breakers: Vec<_> = params.dry_breakers.iter().filter(|tokens| !tokens.is_empty()).cloned().collect();
        breakers.sort_unstable();
        Self { breakers, ..Self::default() }
    }

    fn breakers_from(&self, token: u32) -> impl Iterator<Item = &Vec<u32>> {
        let first = self.breakers.partition_point(|breaker| breaker[0] < token);
        self.breakers[first..].iter().take_while(move |breaker| breaker[0] == token)
    }

    /// How many tokens follow the breaker that begins last.
    fn unbroken(&self, recent: &[u32]) -> usize {
        let after_breaker_at = |start: usize| {
            let found = self.breakers_from(recent[start]).filter(|breaker| recent[start..].starts_with(breaker));
            found.map(|breaker| recent.len() - start - breaker.len()).min()
        };
        (0..recent.len()).rev().find_map(after_breaker_at).unwrap_or(recent.len())
    }

    /// The Z algorithm, from the end.
    fn find_matches(&mut self, recent: &[u32]) {
        let back = |distance: usize| recent[recent.len() - 1 - distance];
        self.matches.clear();
        self.matches.push(0);
        let mut known = 0..0;
        for distance in 1..recent.len() {
            let mut length = if known.contains(&distance) {
                self.matches[distance - known.start].min(known.end - distance)
            } else {
                0
            };
            while distance + length < recent.len() && back(length) == back(distance + length) {
                length += 1;
            }
            if distance + length > known.end {
                known = distance..distance + length;
            }
            self.matches.push(length);
        }
    }

    pub fn apply(&mut self, params: &SamplingParams, history: &[u32], logits: &mut (impl Logits + ?Sized)) {
        let recent = &history[history.len().saturating_sub(params.dry_last_n)..];
        let limit = self.unbroken(recent);
        self.find_matches(recent);
        self.extensions.clear();
        let all =
            (1..recent.len()).map(|distance| (recent[recent.len() - distance], self.matches[distance].min(limit)));
        self.extensions.extend(all.filter(|&(_, length)| length >= params.dry_allowed_length));
        self.extensions.sort_unstable_by(|a, b| b.cmp(a));
        self.extensions.dedup_by_key(|&mut (token, _)| token);
        for &(token, length) in &self.extensions {
            let is_breaker = self.breakers_from(token).any(|breaker| breaker.len() == 1);
            if let Some(logit) = logits.get_mut(token).filter(|_| !is_breaker) {
                let penalty = params.dry_multiplier * params.dry_base.powf((length - params.dry_allowed_length) as f32);
                update(logit, |logit| logit - penalty);
            }
        }
    }
}
