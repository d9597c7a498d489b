//! A checked list of operations, and what crosses a cut in it.

use crate::{MemoryGroup, Op, ValueId};

/// Which of a step's rows a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// The rows of all sequences, end to end.
    All,
    /// Only the rows whose result is asked for.
    Selected,
}

/// An operation and the shape of the value that it makes.
#[derive(Clone)]
pub struct Node {
    /// The operation.
    pub op: Op,
    /// Its rows.
    pub rows: Rows,
    /// Its columns.
    pub width: usize,
}

/// A model. The last operation's value is the result, with a row for each row asked for.
#[derive(Clone)]
pub struct Plan {
    pub(crate) nodes: Vec<Node>,
    pub(crate) memory: Vec<MemoryGroup>,
}

impl Plan {
    /// The operations, in the order that they run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The operation that makes `value`.
    pub fn node(&self, value: ValueId) -> &Node {
        &self.nodes[value.0]
    }

    /// The memory that each sequence needs.
    pub fn memory(&self) -> &[MemoryGroup] {
        &self.memory
    }

    /// Columns of the result: for a language model, the size of the vocabulary.
    pub fn output_width(&self) -> usize {
        self.nodes.last().map_or(0, |node| node.width)
    }

    /// The values made before operation `cut` and needed from there on, in order. At the end, that is the result.
    pub fn live_at(&self, cut: usize) -> Vec<ValueId> {
        let read = self.nodes[cut..].iter().flat_map(|node| node.op.inputs());
        let result = self.nodes.len().checked_sub(1).map(ValueId);
        let mut live: Vec<_> = read.chain(result).filter(|value| value.0 < cut).collect();
        live.sort_unstable();
        live.dedup();
        live
    }
}
