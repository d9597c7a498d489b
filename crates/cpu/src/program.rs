//! What a plan is lowered to: fused instructions over buffers.

use std::ops::Range;
use std::sync::Arc;

use puna_kernels::attention::Head;
use puna_kernels::matmul::Recipe;
use puna_plan::{CacheId, Heads, Mask, Rows};

/// A matrix that one instruction writes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub rows: Rows,
    pub width: usize,
    /// The last instruction that reads it.
    pub last_use: usize,
}

/// Some columns of a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub buffer: usize,
    pub first: usize,
    pub width: usize,
}

/// Instruction `i` fills buffer `i`.
pub(crate) enum Instruction {
    /// Copies the next of the values that come from the stage before.
    Enter,
    /// Decodes rows of a matrix.
    Embed(usize),
    Norm(View, Norm),
    Add(View, View),
    Select(View),
    Rope(Turned),
    Project(Projection),
    Attend(Attention),
}

#[derive(Clone)]
pub(crate) struct Norm {
    pub weight: Arc<[f32]>,
    pub epsilon: f32,
}

/// Heads that are rotated as they are read, if there is a table of turns for them.
#[derive(Clone, Copy)]
pub(crate) struct Turned {
    pub view: View,
    pub table: Option<usize>,
}

/// Some matrices times one input.
pub(crate) struct Projection {
    pub input: View,
    pub norm: Option<Norm>,
    /// The forms that the matrices want the input in.
    pub recipes: Vec<Recipe>,
    pub parts: Vec<Part>,
    /// All their stripes.
    pub stripes: Range<usize>,
    pub ending: Ending,
}

/// One matrix of a projection.
pub(crate) struct Part {
    pub matrix: usize,
    pub recipe: usize,
    pub bias: Option<Arc<[f32]>>,
    /// Where its results begin in a row of the output.
    pub first: usize,
}

/// What becomes of a projection's products.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// They are stored side by side, added to a residual if there is one.
    Store(Option<View>),
    /// There are two parts, whose stripes alternate, and the first gates the second.
    Gate,
}

pub(crate) struct Attention {
    pub query: Turned,
    pub key: Turned,
    pub value: View,
    pub heads: Heads,
    pub head: Head,
    pub scale: f32,
    pub mask: Mask,
    pub cache: CacheId,
}

/// A stage's work.
#[derive(Default)]
pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    pub buffers: Vec<Buffer>,
    /// The values that go on to the next stage.
    pub leaving: Vec<View>,
}

impl Program {
    pub fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Project(projection) => Some(projection),
            _ => None,
        })
    }

    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Attend(attention) => Some(attention),
            _ => None,
        })
    }
}
