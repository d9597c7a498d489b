//! Log-probabilities of the model's own distribution, before any sampler changes it.

use crate::SampleError;
use crate::candidates::{Candidates, by_rank};

/// A token and the natural logarithm of its probability.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TokenLogprob {
    /// The token's id.
    pub token: u32,
    /// At most 0.
    pub logprob: f32,
}

/// The `n` likeliest tokens, likeliest first and the lower id first in a tie. Impossible tokens are left out.
pub fn top_logprobs(logits: &[f32], n: usize) -> Result<Vec<TokenLogprob>, SampleError> {
    let (candidates, to_logprob) = log_softmax(logits, n)?;
    let mut top = candidates.as_slice().to_vec();
    top.sort_unstable_by(by_rank);
    Ok(top.iter().take(n).map(|c| TokenLogprob { token: c.token, logprob: to_logprob(c.logit) }).collect())
}

/// The log-probability of one token.
pub fn logprob(logits: &[f32], token: u32) -> Result<f32, SampleError> {
    let logit =
        logits.get(token as usize).ok_or(SampleError::TokenOutOfRange { token, vocabulary_size: logits.len() })?;
    let (_, to_logprob) = log_softmax(logits, 1)?;
    Ok(to_logprob(*logit))
}

/// The `n` likeliest tokens, and the function from a logit to its log-probability.
fn log_softmax(logits: &[f32], n: usize) -> Result<(Candidates, impl Fn(f32) -> f32), SampleError> {
    let mut candidates = Candidates::new(n, logits.len());
    candidates.select(logits)?;
    let max = candidates.max_logit();
    let log_sum = logits.iter().map(|&logit| f64::from((logit - max).exp())).sum::<f64>().ln();
    Ok((candidates, move |logit: f32| (f64::from(logit - max) - log_sum) as f32))
}
