//! Qwen 2 and 2.5, which add biases to Llama's Q, K and V, and Qwen 3, which normalises each head of Q and K instead.

use puna_plan::Plan;

use super::llama::{self, Variant};
use crate::config::{ABSENT, Config};
use crate::weights::{Bias, Scope};
use crate::{Overrides, Result};

pub(super) fn describe_2(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    llama::build(config, weights, overrides, Variant { input_bias: Bias::Yes, ..common(config)? })
}

pub(super) fn describe_3(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    let bias = config.get(ABSENT, "attention_bias").or(false)?;
    let bias = config.by_format(Bias::IfPresent, bias.into());
    let variant = Variant { input_bias: bias, output_bias: bias, has_head_norms: true, ..common(config)? };
    llama::build(config, weights, overrides, variant)
}

fn common(config: &Config) -> Result<Variant> {
    config.get(ABSENT, "use_sliding_window").refuse("a sliding window in a Qwen model", |&is_used: &bool| is_used)?;
    Ok(Variant::default())
}
