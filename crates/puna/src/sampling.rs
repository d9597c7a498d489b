//! The part of a [`Request`] that says how tokens are chosen.

use std::hash::{BuildHasher, RandomState};

use puna_sample::{SamplingParams, Step};

use crate::{Error, Request, Result, Tokenizer};

const USUAL_DRY_BREAKERS: [&str; 4] = ["\n", ":", "\"", "*"];
const MOST_DRY_BREAKERS: usize = 64;
const LONGEST_DRY_BREAKER: usize = 40;

/// Defines each setting's field, its builder method, and its way into the sampler's parameters.
macro_rules! settings {
    ($($(#[$doc:meta])* $method:ident($argument:ident: $ty:ty) => $parameter:ident;)*) => {
        #[derive(Clone, Debug, Default)]
        struct Numbers {
            $($parameter: Option<$ty>,)*
        }

        impl Request {
            $($(#[$doc])*
            pub fn $method(mut self, $argument: $ty) -> Self {
                self.sampling.numbers.$parameter = Some($argument);
                self
            })*
        }

        impl Numbers {
            fn over(&self, usual: SamplingParams) -> SamplingParams {
                SamplingParams { $($parameter: self.$parameter.unwrap_or(usual.$parameter),)* ..usual }
            }
        }
    };
}

settings! {
    /// Fixes the random draws. By default each request has a fresh seed.
    seed(seed: u64) => seed;
    /// Higher is more varied, and 0 always takes the likeliest token. The default is 0.8.
    temperature(temperature: f32) => temperature;
    /// Keeps this many of the likeliest tokens; 0 keeps all. The default is 40.
    top_k(tokens: usize) => top_k;
    /// Keeps the fewest likeliest tokens that hold this share of the probability. The default is 0.95.
    top_p(share: f32) => top_p;
    /// Keeps tokens at least this fraction as likely as the likeliest. The default is 0.05.
    min_p(fraction: f32) => min_p;
    /// Keeps the tokens nearest in surprise to the entropy, until they hold this share. The default, 1, is off.
    typical_p(share: f32) => typical_p;
    /// Keeps tokens whose logit is within this many standard deviations of the highest. 0 or less is off, the default.
    top_n_sigma(deviations: f32) => top_n_sigma;
    /// How often XTC drops all but the least likely of the tokens that reach its threshold. The default is 0.
    xtc_probability(probability: f32) => xtc_probability;
    /// The default is 0.1.
    xtc_threshold(probability: f32) => xtc_threshold;
    /// Lets the temperature move this far either way, rising with the entropy. The default is 0.
    dynamic_temperature_range(range: f32) => dynatemp_range;
    /// The power of the relative entropy that moves the temperature. The default is 1.
    dynamic_temperature_exponent(exponent: f32) => dynatemp_exponent;
    /// Version 1 or 2 of Mirostat replaces every sampler that drops tokens. The default, 0, is off.
    mirostat(version: u8) => mirostat;
    /// The surprise that Mirostat aims at. The default is 5.
    mirostat_target(bits: f32) => mirostat_tau;
    /// How fast Mirostat corrects itself. The default is 0.1.
    mirostat_rate(rate: f32) => mirostat_eta;
    /// Divides the positive logits of recent tokens, and multiplies their negative ones. The default is 1.
    repeat_penalty(factor: f32) => repeat_penalty;
    /// Subtracted once from the logit of each recent token. The default is 0.
    presence_penalty(penalty: f32) => presence_penalty;
    /// Subtracted from the logit of a recent token each time that it occurs. The default is 0.
    frequency_penalty(penalty: f32) => frequency_penalty;
    /// How many of the last tokens the penalties count as recent. The default is 64.
    penalty_window(tokens: usize) => repeat_last_n;
    /// DRY's penalty for a token that would extend a repetition of the allowed length. The default, 0, is off.
    dry_multiplier(penalty: f32) => dry_multiplier;
    /// Multiplies DRY's penalty for each further token in the repetition. The default is 1.75.
    dry_base(factor: f32) => dry_base;
    /// DRY leaves shorter repetitions alone. The default is 2.
    dry_allowed_length(tokens: usize) => dry_allowed_length;
    /// How many of the last tokens DRY searches. The default is all.
    dry_window(tokens: usize) => dry_last_n;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sampling {
    numbers: Numbers,
    order: Option<Vec<String>>,
    dry_breakers: Option<Vec<String>>,
    logit_bias: Vec<(u32, f32)>,
    ignore_end: bool,
    min_tokens: usize,
}

impl Request {
    /// The samplers to use, in order, by llama.cpp's names or letters. One that is left out does nothing.
    ///
    /// The default is `penalties`, `dry`, `top_n_sigma`, `top_k`, `typ_p`, `top_p`, `min_p`, `xtc`, `temperature`.
    pub fn samplers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.sampling.order = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Up to 64 texts of up to 40 bytes that end a repetition for DRY. The default is a newline, `:`, `"` and `*`.
    pub fn dry_breakers(mut self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.sampling.dry_breakers = Some(texts.into_iter().map(Into::into).collect());
        self
    }

    /// Adds `bias` to a token's logit, before any sampler. Negative infinity bans the token.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.sampling.logit_bias.push((token, bias));
        self
    }

    /// Never chooses a token that would end the reply.
    pub fn ignore_end(mut self, ignore_end: bool) -> Self {
        self.sampling.ignore_end = ignore_end;
        self
    }

    /// Chooses no token that would end the reply until it has this many. Stop strings and limits still end it.
    pub fn min_tokens(mut self, tokens: usize) -> Self {
        self.sampling.min_tokens = tokens;
        self
    }
}

impl Sampling {
    pub fn resolve(
        self,
        usual: &SamplingParams,
        tokenizer: &Tokenizer,
        prompt_tokens: usize,
    ) -> Result<SamplingParams> {
        // Every `RandomState` has new keys, which begin from the system's randomness. Any client can hold 31 bits.
        let mut params =
            self.numbers.over(SamplingParams { seed: RandomState::new().hash_one(0) >> 33, ..usual.clone() });
        params.logit_bias = self.logit_bias;
        if let Some(names) = self.order {
            params.order =
                names.iter().map(|name| name.parse::<Step>().map_err(Error::invalid)).collect::<Result<_>>()?;
        }
        if self.ignore_end || self.min_tokens > 0 {
            params.banned_tokens = tokenizer.end_tokens().to_vec();
            params.banned_until =
                if self.ignore_end { usize::MAX } else { prompt_tokens.saturating_add(self.min_tokens) };
        }
        let texts = self.dry_breakers.unwrap_or_else(|| USUAL_DRY_BREAKERS.map(String::from).into());
        if texts.len() > MOST_DRY_BREAKERS || texts.iter().any(|text| !(1..=LONGEST_DRY_BREAKER).contains(&text.len()))
        {
            let rule = format!("give at most {MOST_DRY_BREAKERS}, each of 1 to {LONGEST_DRY_BREAKER} bytes");
            return Err(Error::invalid(format!("DRY's sequence breakers are too many, too long or empty; {rule}")));
        }
        if params.dry_multiplier > 0.0 {
            params.dry_breakers = texts.iter().flat_map(|text| spellings(tokenizer, text)).collect();
        }
        Ok(params)
    }
}

/// Each token that holds `text`, and each that ends in its beginning followed by the tokens of the rest.
fn spellings(tokenizer: &Tokenizer, text: &str) -> Vec<Vec<u32>> {
    let cuts = text.char_indices().skip(1).map(|(cut, _)| text.split_at(cut));
    let cuts: Vec<_> = cuts.map(|(head, tail)| (head.as_bytes(), tokenizer.encode(tail))).collect();
    let mut found = vec![];
    for token in 0..tokenizer.vocabulary_size() as u32 {
        let piece = tokenizer.token_bytes(token).unwrap_or_default();
        if piece.windows(text.len()).any(|window| window == text.as_bytes()) {
            found.push(vec![token]);
        } else {
            let begun = cuts.iter().filter(|(head, _)| piece.ends_with(head));
            found.extend(begun.map(|(_, tail)| [&[token], &tail[..]].concat()));
        }
    }
    found
}
