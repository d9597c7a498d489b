//! Internal to puna, with no stable API: checkpoints to GGUF files, quantized and split.
//!
//! A [`Draft`] is a file before it is written. Its tensors still point into the checkpoint, and each is rearranged and
//! encoded only in its turn. Calibration likewise runs the model a few tensors at a time.

mod calibrate;
mod choose;
mod describe;
mod draft;
mod encode;
mod error;
mod imatrix;
mod job;
mod mix;
mod size;
mod write;

pub use calibrate::{Calibration, normaliser};
pub use choose::{Choices, Requantize};
pub use draft::{Draft, Planned};
pub use error::ConvertError;
use error::Result;
pub use imatrix::{Imatrix, ImatrixFormat};
pub use job::{Job, Progress};
pub use mix::Mix;
pub use write::{Shard, Split, check_output};
