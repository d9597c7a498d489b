//! How a stage uses the machine. Only the cache's types change results.

use puna_format::TensorType;
use puna_kernels::Isa;

use crate::machine;

/// The settings of a [`CpuStage`](crate::CpuStage).
#[derive(Clone, Debug)]
pub struct CpuOptions {
    /// Threads for steps with one row a sequence.
    pub threads: usize,
    /// Threads for all other steps.
    pub batch_threads: usize,
    /// The instruction set.
    pub isa: Isa,
    /// When weights are packed.
    pub weights: Weights,
    /// Whether packed weights are kept from being swapped out.
    pub lock_memory: bool,
    /// How keys and values are stored.
    pub cache: CacheTypes,
}

impl CpuOptions {
    /// The defaults for this machine.
    pub fn new(isa: Isa) -> Self {
        let threads = machine::default_threads();
        let (weights, cache) = Default::default();
        Self { threads, batch_threads: threads, isa, weights, lock_memory: false, cache }
    }
}

/// When matrices are copied into the layout that kernels read. Until then, each step packs them as it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weights {
    /// While idle and between steps, so that the first token does not wait.
    #[default]
    Deferred,
    /// Before the first step.
    Loaded,
    /// Never: weights stay in the file's mapping, and may be larger than memory.
    Mapped,
}

/// How the attention cache is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheTypes {
    /// Of keys.
    pub key: TensorType,
    /// Of values.
    pub value: TensorType,
}

impl Default for CacheTypes {
    fn default() -> Self {
        Self { key: TensorType::F16, value: TensorType::F16 }
    }
}
