//! Why a stage could not be made.

use std::io;

use puna_format::TensorType;

/// Why a plan cannot run on this CPU as asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum CpuError {
    #[error("tensor {name:?} has type {ty}, which puna cannot multiply; use a file of another type")]
    TensorType { name: String, ty: TensorType },
    #[error("the cache cannot be stored as {0}; use f16, q8_0 or q4_0")]
    CacheType(TensorType),
    #[error("a quantized cache needs heads that are a multiple of 32 wide, and this model's are {0}; use f16")]
    CacheWidth(usize),
    #[error(
        "cannot reserve {} MiB of address space ({cause}); use a smaller context or batch, or raise `ulimit -v`",
        bytes.div_ceil(1 << 20)
    )]
    Reserve { bytes: usize, cause: io::Error },
    #[error(
        "cannot lock {} MiB of weights in memory ({cause}); raise `ulimit -l`, or do not ask for locking",
        bytes.div_ceil(1 << 20)
    )]
    Lock { bytes: usize, cause: io::Error },
    #[error("cannot start {threads} threads ({cause}); ask for fewer")]
    Threads { threads: usize, cause: io::Error },
}
