//! Logit bias, bans and penalties: the steps that change single logits.

use crate::SamplingParams;

#[derive(Debug)]
pub(crate) struct Adjuster {
    logits: Vec<f32>,
    /// Occurrences of each token in the recent history. All zero between calls.
    counts: Vec<u32>,
}

impl Adjuster {
    /// `None` if the parameters change no logit, so that the usual case copies nothing.
    pub fn new(params: &SamplingParams, vocabulary_size: usize) -> Option<Self> {
        let is_needed = params.has_penalties() || !params.logit_bias.is_empty() || !params.banned_tokens.is_empty();
        is_needed.then(|| Self { logits: vec![0.0; vocabulary_size], counts: vec![0; vocabulary_size] })
    }

    pub fn apply(&mut self, params: &SamplingParams, logits: &[f32], history: &[u32]) -> &[f32] {
        self.logits.copy_from_slice(logits);
        for &(token, bias) in &params.logit_bias {
            let logit = &mut self.logits[token as usize];
            if bias == f32::NEG_INFINITY { *logit = bias } else { update(logit, |logit| logit + bias) }
        }
        for &token in &params.banned_tokens {
            self.logits[token as usize] = f32::NEG_INFINITY;
        }
        if params.has_penalties() {
            self.penalize(params, &history[history.len().saturating_sub(params.repeat_last_n)..]);
        }
        &self.logits
    }

    fn penalize(&mut self, params: &SamplingParams, recent: &[u32]) {
        // Ids past the vocabulary, such as an image's placeholders, have no logit to lower.
        let tokens = recent.iter().map(|&token| token as usize).filter(|&token| token < self.logits.len());
        tokens.for_each(|token| self.counts[token] += 1);
        for &token in recent {
            let Some(count @ 1..) = self.counts.get_mut(token as usize).map(std::mem::take) else { continue };
            let logit = &mut self.logits[token as usize];
            update(logit, |x| if x > 0.0 { x / params.repeat_penalty } else { x * params.repeat_penalty });
            update(logit, |x| x - (count as f32 * params.frequency_penalty + params.presence_penalty));
        }
    }
}

/// Saturates, so that an extreme parameter is not mistaken for a broken model, and leaves bans and NaN as they are.
fn update(logit: &mut f32, change: impl FnOnce(f32) -> f32) {
    if logit.is_finite() {
        *logit = change(*logit).clamp(f32::MIN, f32::MAX);
    }
}
