use crate::adjust::Adjuster;
use crate::candidates::{Candidates, MAX_VOCABULARY_SIZE};
use crate::random::draw_below;
use crate::{SampleError, SamplingParams};

/// Checked parameters, and the working memory that lets [`sample`](Self::sample) run without allocating.
#[derive(Debug)]
pub struct Sampler {
    params: SamplingParams,
    vocabulary_size: usize,
    adjuster: Option<Adjuster>,
    candidates: Candidates,
}

impl Sampler {
    /// A sampler for rows of `vocabulary_size` logits. Fails if a parameter or a token id is out of range.
    pub fn new(params: SamplingParams, vocabulary_size: usize) -> Result<Self, SampleError> {
        params.validate()?;
        if !(1..=MAX_VOCABULARY_SIZE).contains(&vocabulary_size) {
            return Err(SampleError::VocabularySize { size: vocabulary_size, limit: MAX_VOCABULARY_SIZE });
        }
        let mut named_tokens = params.logit_bias.iter().map(|(token, _)| token).chain(&params.banned_tokens);
        if let Some(&token) = named_tokens.find(|&&token| token as usize >= vocabulary_size) {
            return Err(SampleError::TokenOutOfRange { token, vocabulary_size });
        }
        let limit = match params.top_k {
            _ if params.temperature <= 0.0 => 1,
            0 => vocabulary_size,
            top_k => top_k,
        };
        let adjuster = Adjuster::new(&params, vocabulary_size);
        Ok(Self { params, vocabulary_size, adjuster, candidates: Candidates::new(limit, vocabulary_size) })
    }

    /// The parameters it was built with.
    pub fn params(&self) -> &SamplingParams {
        &self.params
    }

    /// Chooses the token that follows `history`, the sequence so far with its prompt.
    ///
    /// The random draw depends only on the seed and the history's length, so a position that is computed again, after
    /// pre-emption or to check a draft, gets the same token.
    pub fn sample(&mut self, logits: &[f32], history: &[u32]) -> Result<u32, SampleError> {
        let Self { params, vocabulary_size, adjuster, candidates } = self;
        if logits.len() != *vocabulary_size {
            return Err(SampleError::LogitCount { actual: logits.len(), expected: *vocabulary_size });
        }
        candidates.select(adjuster.as_mut().map_or(logits, |adjuster| adjuster.apply(params, logits, history)))?;
        if let [only] = candidates.as_slice() {
            return Ok(only.token);
        }
        if params.top_p < 1.0 {
            candidates.keep_top_p(params.top_p);
        }
        if params.min_p > 0.0 {
            candidates.keep_min_p(params.min_p);
        }
        let total = candidates.weigh(params.temperature);
        candidates.token_at(draw_below(total, params.seed, history.len() as u64)).ok_or(SampleError::NoTokenAllowed)
    }
}
