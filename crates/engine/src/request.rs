//! What a caller asks for.

use std::sync::Arc;

use puna_sample::SamplingParams;
use puna_sample::constraint::Constraint;

/// What the engine needs of a tokenizer.
pub trait Vocabulary: Send + Sync {
    /// Appends the bytes of `token`, which may be part of a character. A control token has some only if `special`.
    fn append_bytes(&self, token: u32, special: bool, bytes: &mut Vec<u8>);

    /// Whether `token` ends a reply.
    fn ends_generation(&self, token: u32) -> bool;
}

/// Where a reply's tokens come from.
#[derive(Clone, Debug)]
pub enum Choice {
    /// Drawn from the logits.
    Sample(SamplingParams),
    /// Exactly these, end tokens or not. All logits are computed for each, as if it were to be drawn.
    Forced(Vec<u32>),
    /// As `Forced`, but many in a step: for the log-probabilities of a known text.
    Scored(Vec<u32>),
}

/// A prompt to continue.
#[derive(Clone, Debug)]
pub struct Request {
    /// At least one token, and fewer than the context holds.
    pub prompt: Vec<u32>,
    /// Where the reply's tokens come from.
    pub choice: Choice,
    /// Limits the tokens that are drawn.
    pub constraint: Option<Box<dyn Constraint>>,
    /// The most tokens in the reply. With 0, only the prompt is processed.
    pub max_tokens: usize,
    /// The reply ends just before the first of these.
    pub stop: Vec<String>,
    /// Report each token's log-probability, and this many of the likeliest alternatives.
    pub logprobs: Option<usize>,
    /// Whether control tokens appear in the text.
    pub special: bool,
    /// Those that appear in any case, in ascending order.
    pub shown: Arc<[u32]>,
    /// Whether to start from, and afterwards add to, the prefix cache.
    pub use_cache: bool,
    /// Whether events are sent as they happen. Otherwise they come at the end, and the reader sleeps until then.
    pub stream: bool,
    /// Whether each step of the prompt is reported.
    pub progress: bool,
    /// Instead of ending when the context is full, drop the oldest tokens that follow this many. A prompt is cut alike.
    pub keep: Option<usize>,
    /// For measurements: wait after this many prompt tokens until nothing else can run, then restart the clock.
    /// Requests submitted together thus fill their caches untimed, and go on in the same step.
    pub barrier: Option<usize>,
}

impl Request {
    /// A streamed request that runs until the model or the context ends it.
    pub fn new(prompt: Vec<u32>, choice: Choice) -> Self {
        Self {
            prompt,
            choice,
            constraint: None,
            max_tokens: usize::MAX,
            stop: Vec::new(),
            logprobs: None,
            special: false,
            shown: Arc::default(),
            use_cache: true,
            stream: true,
            progress: false,
            keep: None,
            barrier: None,
        }
    }
}
