//! The registry of architectures.

mod llama;
mod mistral;
mod phi3;
mod qwen;

use puna_format::Settings;
use puna_plan::Plan;

use crate::{Config, ModelError, Overrides, Result, error::excerpt, weights::Scope};

/// A GGUF file is of the first family with its name.
const FAMILIES: &[Family] = &[
    Family { gguf: "llama", classes: &["LlamaForCausalLM"], describe: llama::describe },
    Family { gguf: "llama", classes: &["MistralForCausalLM"], describe: mistral::describe },
    Family { gguf: "phi3", classes: &["Phi3ForCausalLM"], describe: phi3::describe },
    Family { gguf: "qwen2", classes: &["Qwen2ForCausalLM"], describe: qwen::describe_2 },
    Family { gguf: "qwen3", classes: &["Qwen3ForCausalLM"], describe: qwen::describe_3 },
];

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
            family.ok_or_else(|| {
                unknown(name, FAMILIES.chunk_by(|a, b| a.gguf == b.gguf).map(|alike| alike[0].gguf).collect())
            })
        }
        Settings::HuggingFace { config, .. } => {
            let name = config["architectures"][0].as_str().ok_or_else(|| missing("architectures"))?;
            // The first Llama checkpoints spell their class LLaMAForCausalLM.
            let family = FAMILIES.iter().find(|family| family.classes.iter().any(|c| c.eq_ignore_ascii_case(name)));
            family.ok_or_else(|| unknown(name, FAMILIES.iter().flat_map(|family| family.classes).copied().collect()))
        }
    }
}
