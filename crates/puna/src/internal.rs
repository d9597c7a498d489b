//! For puna's own front ends. Nothing here is stable.

pub use puna_cpu::machine::{cpu_name, default_threads};
pub use puna_cpu::{Operation, Profile};
use puna_engine::Engine;

pub use crate::generation::Gatherer;
use crate::{LoadOptions, Model, Result};

/// Checks whatever needs no model, before one is downloaded.
pub fn check(options: &LoadOptions) -> Result<()> {
    options.for_cpu().map(drop)
}

/// Has the model log the time of every operation.
pub fn profiled(mut options: LoadOptions, profile: Profile) -> LoadOptions {
    options.profile = Some(profile);
    options
}

/// The engine that serves the model's requests.
pub fn engine(model: &Model) -> &Engine {
    &model.0.engine
}

/// How large the model is.
pub fn size(model: &Model) -> Size {
    model.0.size
}

/// The name of the instruction set that the model's kernels use.
pub fn instruction_set(model: &Model) -> String {
    model.0.isa.to_string()
}

/// How large a model is.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// Of all tensors, as stored.
    pub bytes: u64,
    /// Numbers in all tensors.
    pub parameters: u64,
}

impl Size {
    /// Adds up a checkpoint's tensors.
    pub fn of(checkpoint: &puna_format::Checkpoint) -> Self {
        let tensors = checkpoint.tensors().iter();
        Self {
            bytes: tensors.clone().map(|tensor| tensor.data.len() as u64).sum(),
            parameters: tensors.map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum(),
        }
    }
}
