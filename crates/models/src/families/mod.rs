//! The registry of architectures.

mod llama;

use puna_format::Settings;
use puna_plan::Plan;

use crate::{Config, ModelError, Overrides, Result, error::excerpt, weights::Scope};

const FAMILIES: &[Family] = &[Family { gguf: "llama", classes: &["LlamaForCausalLM"], describe: llama::describe }];

/// Gives a model's plan and its trained context.
type Describe = fn(&Config, &Scope, &Overrides) -> Result<(Plan, usize)>;

pub(crate) struct Family {
    /// GGUF's `general.architecture`.
    pub gguf: &'static str,
    /// Entries of `architectures` in `config.json`.
    classes: &'static [&'static str],
    pub describe: Describe,
}

/// The family that a checkpoint says it is of.
pub(crate) fn find(settings: &Settings) -> Result<&'static Family> {
    let missing = |key: &str| ModelError::MissingSetting { key: key.to_owned() };
    let unknown = |name, known| ModelError::UnknownArchitecture { found: excerpt(name), known };
    match settings {
        Settings::Gguf(metadata) => {
            let name = metadata.str("general.architecture")?.ok_or_else(|| missing("general.architecture"))?;
            let family = FAMILIES.iter().find(|family| family.gguf == name);
            family.ok_or_else(|| unknown(name, FAMILIES.iter().map(|family| family.gguf).collect()))
        }
        Settings::HuggingFace { config, .. } => {
            let name = config["architectures"][0].as_str().ok_or_else(|| missing("architectures"))?;
            // The first Llama checkpoints spell their class LLaMAForCausalLM.
            let family = FAMILIES.iter().find(|family| family.classes.iter().any(|c| c.eq_ignore_ascii_case(name)));
            family.ok_or_else(|| unknown(name, FAMILIES.iter().flat_map(|family| family.classes).copied().collect()))
        }
    }
}
