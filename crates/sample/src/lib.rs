//! Chooses the next token from a row of logits.
//!
//! A [`Sampler`] applies logit bias, then a chain of [`Step`]s, and draws. Only Mirostat carries anything from one token
//! to the next: otherwise a choice follows from the parameters, the logits and the history alone.

mod adjust;
mod candidates;
pub mod constraint;
mod dry;
mod error;
pub mod grammar;
mod guided;
mod logprobs;
mod mirostat;
mod params;
mod random;
mod sampler;
mod step;

pub use error::SampleError;
pub use logprobs::{TokenLogprob, logprob, top_logprobs};
pub use params::SamplingParams;
pub use sampler::Sampler;
pub use step::Step;
