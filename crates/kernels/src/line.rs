//! The unit of aligned storage.

use bytemuck::{Pod, Zeroable};

/// Numbers in a vector, on every instruction set.
pub const LANES: usize = 16;

/// One vector in memory, which is also one cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);
