//! The flags that say how tokens are chosen.

use puna::Request;
use puna::internal::with;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's files may change the defaults)")]
pub struct SamplingArgs {
    /// The most tokens in a reply; -1 is no limit
    #[arg(short, long, alias = "predict", env = "LLAMA_ARG_N_PREDICT", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i64).range(-2..))]
    n_predict: Option<i64>,
    /// Choose no token that ends the reply until it has this many
    #[arg(long, value_name = "N")]
    min_tokens: Option<usize>,
    /// Fixes the random draws; -1 is a fresh seed
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    seed: Option<i64>,
    /// Higher is more varied; 0 takes the likeliest token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "N")]
    temp: Option<f32>,
    /// Keep this many tokens; 0 keeps all [default: 40]
    #[arg(long, env = "LLAMA_ARG_TOP_K", value_name = "N")]
    top_k: Option<i64>,
    /// Keep this share of the probability [default: 0.95]
    #[arg(long, value_name = "N")]
    top_p: Option<f32>,
    /// Keep tokens at least this fraction as likely as the likeliest [default: 0.05]
    #[arg(long, value_name = "N")]
    min_p: Option<f32>,
    /// Keep this share, from the tokens of typical surprise [default: 1]
    #[arg(long, alias = "typical-p", value_name = "N")]
    typical: Option<f32>,
    /// Keep logits within this many standard deviations of the highest; -1 is off
    #[arg(long, alias = "top-nsigma", value_name = "N")]
    top_n_sigma: Option<f32>,
    /// How often to drop the likeliest tokens [default: 0]
    #[arg(long, value_name = "N")]
    xtc_probability: Option<f32>,
    /// The probability from which XTC drops tokens [default: 0.1]
    #[arg(long, value_name = "N")]
    xtc_threshold: Option<f32>,
    /// Let the temperature move this far with the entropy [default: 0]
    #[arg(long, value_name = "N")]
    dynatemp_range: Option<f32>,
    /// The power of the entropy that moves it [default: 1]
    #[arg(long, value_name = "N")]
    dynatemp_exp: Option<f32>,
    /// Use version 1 or 2 of Mirostat to drop tokens [default: 0]
    #[arg(long, value_name = "N")]
    mirostat: Option<u8>,
    /// Mirostat's target surprise, in bits [default: 5]
    #[arg(long, value_name = "N")]
    mirostat_ent: Option<f32>,
    /// Mirostat's learning rate [default: 0.1]
    #[arg(long, value_name = "N")]
    mirostat_lr: Option<f32>,
    /// Make recent tokens less likely by this factor [default: 1]
    #[arg(long, value_name = "N")]
    repeat_penalty: Option<f32>,
    /// Subtracted once from each recent token's logit [default: 0]
    #[arg(long, value_name = "N")]
    presence_penalty: Option<f32>,
    /// Subtracted for each time that a recent token occurs [default: 0]
    #[arg(long, value_name = "N")]
    frequency_penalty: Option<f32>,
    /// How many tokens count as recent; -1 is all [default: 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: Option<i64>,
    /// Penalty for extending a repetition [default: 0]
    #[arg(long, value_name = "N")]
    dry_multiplier: Option<f32>,
    /// Its growth with each further token [default: 1.75]
    #[arg(long, value_name = "N")]
    dry_base: Option<f32>,
    /// Shorter repetitions are not penalized [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// How many tokens DRY searches; -1 is all [default: -1]
    #[arg(long, value_parser = clap::value_parser!(i64).range(-1..), value_name = "N")]
    dry_penalty_last_n: Option<i64>,
    /// Text that ends a repetition, in place of newline, colon, quote and asterisk; or `none`
    #[arg(long, value_name = "TEXT")]
    dry_sequence_breaker: Vec<String>,
    /// The samplers to use, in order [default: penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature]
    #[arg(long, value_name = "NAME;...", overrides_with = "sampler_seq")]
    samplers: Option<String>,
    /// The same, a letter each [default: edskypmxt]
    #[arg(long, alias = "sampling-seq", value_name = "LETTERS", overrides_with = "samplers")]
    sampler_seq: Option<String>,
    /// Change a token's logit, as in 15043+1 or 15043-inf
    #[arg(short, long, value_name = "ID(+|-)BIAS", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Never choose a token that ends the reply
    #[arg(long)]
    ignore_eos: bool,
}

impl SamplingArgs {
    pub fn apply(&self, mut request: Request) -> Request {
        let unsigned = |number: i64| usize::try_from(number).ok();
        request = with(request, self.n_predict.and_then(unsigned), Request::max_tokens);
        request = with(request, self.seed.and_then(|seed| seed.try_into().ok()), Request::seed);
        request = with(request, self.min_tokens, Request::min_tokens).ignore_end(self.ignore_eos);
        request = with(request, self.top_k.map(|count| unsigned(count).unwrap_or(0)), Request::top_k);
        for (value, set) in [
            (self.temp, Request::temperature as fn(Request, f32) -> Request),
            (self.top_p, Request::top_p),
            (self.min_p, Request::min_p),
            (self.typical, Request::typical_p),
            (self.top_n_sigma, Request::top_n_sigma),
            (self.xtc_probability, Request::xtc_probability),
            (self.xtc_threshold, Request::xtc_threshold),
            (self.dynatemp_range, Request::dynamic_temperature_range),
            (self.dynatemp_exp, Request::dynamic_temperature_exponent),
            (self.mirostat_ent, Request::mirostat_target),
            (self.mirostat_lr, Request::mirostat_rate),
            (self.repeat_penalty, Request::repeat_penalty),
            (self.presence_penalty, Request::presence_penalty),
            (self.frequency_penalty, Request::frequency_penalty),
            (self.dry_multiplier, Request::dry_multiplier),
            (self.dry_base, Request::dry_base),
        ] {
            request = with(request, value, set);
        }
        let window = |tokens: i64| unsigned(tokens).unwrap_or(usize::MAX);
        request = with(request, self.mirostat, Request::mirostat);
        request = with(request, self.repeat_last_n.map(window), Request::penalty_window);
        request = with(request, self.dry_penalty_last_n.map(window), Request::dry_window);
        request = with(request, self.dry_allowed_length, Request::dry_allowed_length);
        let since_none = self.dry_sequence_breaker.rsplit(|text| text == "none").next();
        let breakers = since_none.filter(|_| !self.dry_sequence_breaker.is_empty());
        let escaped = |text: &String| crate::text::unescape(text).unwrap_or_else(|_| text.clone());
        request = with(request, breakers.map(|texts| texts.iter().map(escaped)), Request::dry_breakers);
        request = with(request, self.samplers.as_ref().map(|names| names.split_terminator(';')), Request::samplers);
        request = with(request, self.sampler_seq.as_ref().map(|letters| letters.chars()), Request::samplers);
        self.logit_bias.iter().fold(request, |request, &(token, bias)| request.logit_bias(token, bias))
    }
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let numbers = parts.and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    numbers.ok_or("write a token id, a sign and a number, as in 15043+1")
}
