//! Internal to puna, with no stable API: checkpoints to plans.
//!
//! Each family is one file under `families/`. It names every setting and tensor in both GGUF's and Hugging Face's
//! spelling at the place of use, so one description serves both formats.

mod config;
mod error;
mod families;
mod overrides;
mod rope;
mod weights;

use puna_format::Checkpoint;
use puna_plan::Plan;

use config::Config;
pub use error::ModelError;
use error::Result;
pub use overrides::{Overrides, RopeScaling};
use weights::Weights;

/// A checkpoint, ready for a back end.
#[derive(Clone)]
pub struct Model {
    /// What to compute.
    pub plan: Plan,
    /// The family, by its GGUF name whichever format it came in.
    pub architecture: String,
    /// The longest sequence that the model was made for, after RoPE scaling.
    pub trained_context: usize,
}

/// Turns a checkpoint into a plan that uses all of its tensors, or says why it cannot be run exactly.
pub fn build(checkpoint: &Checkpoint, overrides: &Overrides) -> Result<Model> {
    overrides.check()?;
    let family = families::find(checkpoint.settings())?;
    let config = Config::new(checkpoint, family.gguf);
    config.refuse_quantized_checkpoint()?;
    let weights = Weights::new(checkpoint);
    let (plan, trained_context) = (family.describe)(&config, &weights.root(), overrides)?;
    weights.refuse_unused()?;
    Ok(Model { plan, architecture: family.gguf.to_owned(), trained_context })
}
