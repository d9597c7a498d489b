//! Phi-3, 3.5 and 4: Llama with fused matrices, an optional sliding window, and LongRoPE.

use puna_plan::Plan;

use super::llama::{self, Variant};
use crate::config::Config;
use crate::rope::Lineage;
use crate::weights::Scope;
use crate::{Overrides, Result};

pub(super) fn describe(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    // GGUF writes 0 for none.
    let window = config.get("attention.sliding_window", "sliding_window").optional()?.filter(|&size: &usize| size > 0);
    let variant = Variant { is_fused: true, window, rope: Lineage::Phi, epsilon: 1e-5, ..Variant::default() };
    llama::build(config, weights, overrides, variant)
}
