use std::ops::Range;

use crate::adjust::{self, Logits};
use crate::candidates::{Candidates, MAX_VOCABULARY_SIZE};
use crate::constraint::Constraint;
use crate::dry::Dry;
use crate::random::draw_below;
use crate::{SampleError, SamplingParams, Step, mirostat};

/// Sets XTC's draws apart from those of tokens.
const XTC_STREAM: u64 = 0x0058_5443_0000_0000;
const XTC_ODDS: u64 = 1 << 24;

/// Checked parameters, and the working memory of [`sample`](Self::sample).
#[derive(Debug)]
pub struct Sampler {
    params: SamplingParams,
    vocabulary_size: usize,
    /// The steps that change single logits before any token is dropped.
    on_row: Vec<Step>,
    on_candidates: Vec<Step>,
    /// Whether the parameters change any logit, which they usually do not.
    changes_row: bool,
    /// A copy of the logits, made if anything changes them.
    row: Vec<f32>,
    adjusters: Adjusters,
    candidates: Candidates,
    /// Mirostat's limit on surprise.
    most_surprise: f32,
}

#[derive(Debug)]
struct Adjusters {
    recent: Vec<u32>,
    dry: Dry,
}

impl Adjusters {
    fn apply(&mut self, step: Step, params: &SamplingParams, history: &[u32], logits: &mut (impl Logits + ?Sized)) {
        match step {
            Step::Dry => self.dry.apply(params, history, logits),
            _ => adjust::penalize(params, history, &mut self.recent, logits),
        }
    }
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

        let mut on_row: Vec<_> = params.order.iter().copied().filter(|&step| params.uses(step)).collect();
        let on_candidates =
            on_row.split_off(on_row.iter().take_while(|step| matches!(step, Step::Penalties | Step::Dry)).count());
        let is_greedy = params.temperature <= 0.0 && params.dynatemp_range == 0.0;
        let limit = match on_candidates.iter().find(|step| !step.keeps_likeliest()) {
            Some(Step::Temperature) if is_greedy => 1,
            _ if on_candidates.first() == Some(&Step::TopK) => params.top_k,
            _ => vocabulary_size,
        };
        let changes_row = !(on_row.is_empty() && params.logit_bias.is_empty() && params.banned_tokens.is_empty());
        Ok(Self {
            vocabulary_size,
            on_row,
            on_candidates,
            changes_row,
            row: Vec::new(),
            adjusters: Adjusters { recent: Vec::new(), dry: Dry::new(&params) },
            candidates: Candidates::new(limit, vocabulary_size),
            most_surprise: 2.0 * params.mirostat_tau,
            params,
        })
    }

    /// The parameters it was built with.
    pub fn params(&self) -> &SamplingParams {
        &self.params
    }

    /// Notes that the history has lost the tokens at `dropped`, so that its length recurs without its draws doing so.
    pub fn forget(&mut self, dropped: Range<usize>) {
        self.params.banned_until = self.params.banned_until.saturating_sub(dropped.len());
        self.params.unpenalized -= (dropped.start..dropped.end.min(self.params.unpenalized)).len();
        self.params.seed = draw_below(u64::MAX, self.params.seed, u64::MAX);
    }

    /// Chooses the token that follows `history`, the sequence so far with its prompt.
    ///
    /// The random draw depends only on the seed and the history's length. Mirostat alone remembers earlier calls, so
    /// with it there must be one call for each position, in order.
    pub fn sample(&mut self, logits: &[f32], history: &[u32]) -> Result<u32, SampleError> {
        let total = self.filter(logits, None, &[], history)?;
        self.draw(total, history)
    }

    /// Like [`sample`](Self::sample), among the tokens that `constraint` allows, which then moves on.
    pub fn sample_within(
        &mut self,
        constraint: &mut dyn Constraint,
        logits: &[f32],
        history: &[u32],
    ) -> Result<u32, SampleError> {
        let (mut refused, most_surprise) = (Vec::new(), self.most_surprise);
        loop {
            let total = self.filter(logits, constraint.allowed()?, &refused, history)?;
            let token = self.draw(total, history)?;
            if constraint.accept(token)? {
                return Ok(token);
            }
            refused.push(token);
            self.most_surprise = most_surprise;
        }
    }

    fn draw(&mut self, total: u64, history: &[u32]) -> Result<u32, SampleError> {
        let point = draw_below(total, self.params.seed, history.len() as u64);
        let chosen = self.candidates.at(point).ok_or(SampleError::NoTokenAllowed)?;
        if self.params.mirostat > 0 {
            let surprise = -chosen.share_of(total).log2() as f32;
            self.most_surprise -= self.params.mirostat_eta * (surprise - self.params.mirostat_tau);
        }
        Ok(chosen.token)
    }

    /// The tokens that [`sample`](Self::sample) would choose among, by id, with their probabilities.
    pub fn distribution(&mut self, logits: &[f32], history: &[u32]) -> Result<Vec<(u32, f64)>, SampleError> {
        let total = self.filter(logits, None, &[], history)?;
        Ok(self.candidates.as_slice().iter().map(|candidate| (candidate.token, candidate.share_of(total))).collect())
    }

    /// Runs every step, and returns the total weight of the candidates that are left.
    fn filter(
        &mut self,
        logits: &[f32],
        allowed: Option<&[u64]>,
        refused: &[u32],
        history: &[u32],
    ) -> Result<u64, SampleError> {
        let Self { params, row, adjusters, candidates, .. } = self;
        if logits.len() != self.vocabulary_size {
            return Err(SampleError::LogitCount { actual: logits.len(), expected: self.vocabulary_size });
        }
        let changes_row = self.changes_row || allowed.is_some() || !refused.is_empty();
        if changes_row {
            logits.clone_into(row);
            adjust::mask(allowed.unwrap_or_default(), row);
            refused.iter().for_each(|&token| row[token as usize] = f32::NEG_INFINITY);
            adjust::bias(params, history, row);
            self.on_row.iter().for_each(|&step| adjusters.apply(step, params, history, &mut row[..]));
        }
        candidates.select(if changes_row { row } else { logits })?;
        for &step in &self.on_candidates {
            match step {
                _ if candidates.as_slice().len() == 1 => break,
                Step::Penalties | Step::Dry => adjusters.apply(step, params, history, candidates),
                Step::TopNSigma => candidates.keep_within_deviations(params.top_n_sigma),
                Step::TopK => candidates.keep_top_k(params.top_k),
                Step::Typical => candidates.keep_typical(params.typical_p),
                Step::TopP => candidates.keep_top_p(params.top_p),
                Step::MinP => candidates.keep_min_p(params.min_p),
                Step::Xtc => {
                    let draw = draw_below(XTC_ODDS, params.seed ^ XTC_STREAM, history.len() as u64);
                    if (draw as f32) < params.xtc_probability * XTC_ODDS as f32 {
                        candidates.drop_top_choices(params.xtc_threshold);
                    }
                }
                Step::Temperature => {
                    let temperature = temperature(params, candidates);
                    candidates.divide(temperature);
                }
            }
        }
        match params.mirostat {
            1 => mirostat::cut_by_zipf(candidates, self.most_surprise, self.vocabulary_size),
            2 => mirostat::cut_by_surprise(candidates, self.most_surprise),
            _ => {}
        }
        Ok(candidates.weigh())
    }
}

/// With a dynamic range, it rises with the entropy of two or more candidates.
fn temperature(params: &SamplingParams, candidates: &mut Candidates) -> f32 {
    let SamplingParams { temperature, dynatemp_range: range, dynatemp_exponent: exponent, .. } = *params;
    if range == 0.0 {
        return temperature;
    }
    let (low, high) = ((temperature - range).max(0.0), temperature + range);
    let evenness = candidates.entropy().0 / (candidates.as_slice().len() as f64).ln();
    low + (high - low) * (evenness as f32).powf(exponent)
}
