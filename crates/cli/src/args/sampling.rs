//! The flags that say how tokens are chosen.

use puna::Request;

use super::load::with;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's files may change the defaults)")]
pub struct SamplingArgs {
    /// The most tokens in a reply; -1 is no limit
    #[arg(short, long, alias = "predict", env = "LLAMA_ARG_N_PREDICT", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i64).range(-2..))]
    n_predict: Option<i64>,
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
        request = with(request, self.temp, Request::temperature);
        request = with(request, self.top_k.map(|count| unsigned(count).unwrap_or(0)), Request::top_k);
        request = with(request, self.top_p, Request::top_p);
        request = with(request, self.min_p, Request::min_p);
        request = with(request, self.repeat_penalty, Request::repeat_penalty);
        request = with(request, self.presence_penalty, Request::presence_penalty);
        request = with(request, self.frequency_penalty, Request::frequency_penalty);
        let window = self.repeat_last_n.map(|tokens| unsigned(tokens).unwrap_or(usize::MAX));
        request = with(request, window, Request::penalty_window).ignore_end(self.ignore_eos);
        self.logit_bias.iter().fold(request, |request, &(token, bias)| request.logit_bias(token, bias))
    }
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let numbers = parts.and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    numbers.ok_or("write a token id, a sign and a number, as in 15043+1")
}
