use crate::SampleError;

/// How to choose tokens. The defaults and definitions are llama.cpp's.
#[derive(Debug, Clone, PartialEq)]
pub struct SamplingParams {
    /// Divides the logits that the filters kept. At 0 or below the likeliest token wins, the lower id in a tie.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 is off.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens that hold this share of the probability left by top-k. 1 is off.
    pub top_p: f32,
    /// Keeps tokens whose probability is at least this fraction of the likeliest one's. 0 is off.
    pub min_p: f32,
    /// Fixes the random draws. Callers that want varied answers supply a fresh one.
    pub seed: u64,
    /// Added to the logits of these tokens, before all else. Negative infinity bans a token.
    pub logit_bias: Vec<(u32, f32)>,
    /// Never chosen, whatever their bias.
    pub banned_tokens: Vec<u32>,
    /// Divides the positive logits of recent tokens and multiplies their negative ones. 1 is off.
    pub repeat_penalty: f32,
    /// Subtracted once from the logit of each recent token.
    pub presence_penalty: f32,
    /// Subtracted from the logit of a recent token for each time it occurs.
    pub frequency_penalty: f32,
    /// How many tokens at the end of the history count as recent. 0 is off; `usize::MAX` is all of them.
    pub repeat_last_n: usize,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            seed: 0,
            logit_bias: Vec::new(),
            banned_tokens: Vec::new(),
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repeat_last_n: 64,
        }
    }
}

impl SamplingParams {
    /// Always takes the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// Checks every number's range. [`Sampler::new`](crate::Sampler::new) also checks token ids.
    pub fn validate(&self) -> Result<(), SampleError> {
        let check = |name, value, is_valid, expected| {
            if is_valid { Ok(()) } else { Err(SampleError::InvalidParameter { name, value, expected }) }
        };
        for (name, value) in [
            ("temperature", self.temperature),
            ("presence_penalty", self.presence_penalty),
            ("frequency_penalty", self.frequency_penalty),
        ] {
            check(name, value, value.is_finite(), "a finite number")?;
        }
        for (name, value) in [("top_p", self.top_p), ("min_p", self.min_p)] {
            check(name, value, (0.0..=1.0).contains(&value), "between 0 and 1")?;
        }
        let repeat = self.repeat_penalty;
        check("repeat_penalty", repeat, repeat.is_finite() && repeat > 0.0, "a finite number above 0 (1 is off)")?;
        for &(_, bias) in &self.logit_bias {
            check("a logit_bias", bias, bias < f32::INFINITY, "a finite number, or -inf to ban the token")?;
        }
        Ok(())
    }

    pub(crate) fn has_penalties(&self) -> bool {
        self.repeat_last_n > 0
            && (self.repeat_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0)
    }
}
