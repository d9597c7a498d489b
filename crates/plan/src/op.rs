//! The operations that a plan is made of.

use std::ops::Range;
use std::sync::Arc;

use puna_format::Tensor;

use crate::{CacheId, Rope};

/// A `[rows, width]` matrix of F32. Each operation makes one, so this is also that operation's index in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// One coarse operation. Unless it says otherwise, it treats each row on its own.
#[derive(Clone)]
#[allow(missing_docs, reason = "each variant's description covers its fields")]
pub enum Op {
    /// A token's row of `table`, or the ready embedding that the step brings.
    Embed { table: Tensor },
    /// `input / sqrt(mean(input²) + epsilon) * weight`, on each run of as many columns as `weight` has numbers.
    RmsNorm { input: ValueId, weight: Arc<[f32]>, epsilon: f32 },
    /// `linear(input)`.
    Linear { input: ValueId, linear: Linear },
    /// `down(activation(gate(input)) * up(input))`.
    GatedFeedForward { input: ValueId, layers: Box<[Linear; 3]>, activation: Activation },
    /// Rotates each head by the row's coordinates.
    Rope { input: ValueId, rope: Arc<Rope> },
    /// Stores this step's keys and values, then attends over each row's own sequence.
    Attention(Attention),
    /// The sum of two values.
    Add(ValueId, ValueId),
    /// Keeps the rows whose result the step asks for.
    SelectRows(ValueId),
}

impl Op {
    /// The values that this operation reads.
    pub fn inputs(&self) -> Vec<ValueId> {
        match self {
            Self::Embed { .. } => vec![],
            Self::RmsNorm { input, .. }
            | Self::Linear { input, .. }
            | Self::GatedFeedForward { input, .. }
            | Self::Rope { input, .. }
            | Self::SelectRows(input) => vec![*input],
            Self::Attention(attention) => vec![attention.query, attention.key, attention.value],
            Self::Add(left, right) => vec![*left, *right],
        }
    }
}

/// `input · weightᵀ + bias`.
#[derive(Clone)]
pub struct Linear {
    /// `[outputs, inputs]`, in the file's own encoding.
    pub weight: Tensor,
    /// One number an output.
    pub bias: Option<Arc<[f32]>>,
}

impl From<Tensor> for Linear {
    fn from(weight: Tensor) -> Self {
        Self { weight, bias: None }
    }
}

/// The non-linearity of a feed-forward block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x / (1 + exp(-x))`.
    Silu,
}

/// How attention's columns divide into heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// Query heads.
    pub query: usize,
    /// Key and value heads. Each serves an equal run of neighbouring query heads.
    pub key_value: usize,
}

/// Scaled dot-product attention over a paged cache.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// `heads.query` heads a row.
    pub query: ValueId,
    /// `heads.key_value` heads a row, each as wide as a query head.
    pub key: ValueId,
    /// `heads.key_value` heads a row.
    pub value: ValueId,
    /// The head counts.
    pub heads: Heads,
    /// Multiplies each score before the softmax.
    pub scale: f32,
    /// Which positions a row sees.
    pub mask: Mask,
    /// Where keys and values are kept.
    pub cache: CacheId,
}

/// A description of the positions that a row attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// Itself and all before it.
    Causal,
    /// This many positions, ending with itself.
    Window(usize),
}

impl Mask {
    /// The cache positions that the row at `position` sees.
    pub fn visible(self, position: usize) -> Range<usize> {
        match self {
            Self::Causal => 0..position + 1,
            Self::Window(size) => (position + 1).saturating_sub(size)..position + 1,
        }
    }
}
