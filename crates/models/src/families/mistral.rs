//! Mistral, which is Llama with an optional sliding window. Its GGUF files are Llama's, and have no window.

use puna_plan::Plan;

use super::llama::{self, Variant};
use crate::config::{ABSENT, Config};
use crate::weights::Scope;
use crate::{Overrides, Result};

/// What transformers assumes if the key is left out, as opposed to null.
const USUAL_WINDOW: usize = 4096;

pub(super) fn describe(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    let window = config.count(ABSENT, "sliding_window");
    let window = window.with_default(config.leaves_out("sliding_window").then_some(USUAL_WINDOW)).optional()?;
    llama::build(config, weights, overrides, Variant { window, ..Variant::default() })
}
