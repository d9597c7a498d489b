//! The ways in which several types arrange their bits.

use crate::matmul::layout::Panel;
use crate::simd::{Ints, Simd};

/// A quad of `bits`-bit fields moved to bit `to`, from runs of `run` bytes at `offset` that are read a field at a time.
#[inline(always)]
pub(super) fn planes<S: Simd>(
    panel: Panel<S>,
    (offset, run): (usize, usize),
    bits: usize,
    to: usize,
    index: usize,
) -> Ints<S> {
    let (plane, planes) = (4 * index / run, 8 / bits);
    panel.words(offset + plane / planes * run + 4 * index % run).byte_fields(plane % planes * bits, bits, to)
}

/// A quad from runs of 16 bytes at `offset`, whose low nibbles come before their high ones.
#[inline(always)]
pub(super) fn nibbles<S: Simd>(panel: Panel<S>, offset: usize, index: usize) -> Ints<S> {
    planes(panel, (offset, 16), 4, 0, index)
}

/// Bits `4 * index` and the three after it, as bit `to` of each byte.
#[inline(always)]
pub(super) fn spread<S: Simd>(word: Ints<S>, index: usize, to: usize) -> Ints<S> {
    (word.field(4 * index, 4) * (0x0020_4081 << to)) & (0x0101_0101 << to)
}

/// The fields of `bits` at `offset`, shifted so that field `index` comes first.
#[inline(always)]
pub(super) fn fields_from<S: Simd>(panel: Panel<S>, offset: usize, bits: usize, index: usize) -> Ints<S> {
    panel.words(offset + index * bits / 32 * 4) >> (index * bits % 32) as u32
}

/// `levels` with `offset` added, for [`Ints::lookup`].
pub(super) const fn raised(levels: [i8; 16], offset: u8) -> [u8; 16] {
    let (mut table, mut index) = ([0; 16], 0);
    while index < 16 {
        table[index] = offset.wrapping_add_signed(levels[index]);
        index += 1;
    }
    table
}
