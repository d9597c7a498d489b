//! Chooses the next token from a row of logits.
//!
//! A [`Sampler`] applies logit bias, penalties, top-k, top-p, min-p and temperature, in that order. It carries nothing
//! from one token to the next: a choice follows from the parameters, the logits and the history alone.

mod adjust;
mod candidates;
mod error;
mod logprobs;
mod params;
mod random;
mod sampler;

pub use error::SampleError;
pub use logprobs::{TokenLogprob, logprob, top_logprobs};
pub use params::SamplingParams;
pub use sampler::Sampler;
