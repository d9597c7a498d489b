//! Types with one scale for a block of 32.

use crate::matmul::dot::Coding;
use crate::matmul::float_scaled::{FloatScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::simd::{Floats, Ints, Simd};

/// A quad from 16 bytes at `offset`, whose low nibbles come before their high ones.
#[inline(always)]
fn nibbles<S: Simd>(panel: Panel<S>, offset: usize, index: usize) -> Ints<S> {
    panel.words(offset + index % 4 * 4).byte_fields(index / 4 * 4, 4, 0)
}

/// Bits `4 * index` and the three after it of the word at `offset`, as bit 4 of each byte.
#[inline(always)]
fn fifth_bits<S: Simd>(panel: Panel<S>, offset: usize, index: usize) -> Ints<S> {
    (panel.words(offset).field(4 * index, 4) * 0x0204_0810) & 0x1010_1010
}

pub(super) struct Q4_0;

impl FloatScaledFormat for Q4_0 {
    type Unpacked = Unpacked<32, false, false>;
    const CODING: Coding = Coding::Offset(8);
    const BLOCK: (usize, usize) = (32, 18);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        nibbles(panel, 2, index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        panel.f16(0)
    }
}

pub(super) struct Q5_0;

impl FloatScaledFormat for Q5_0 {
    type Unpacked = Unpacked<32, false, false>;
    const CODING: Coding = Coding::Offset(16);
    const BLOCK: (usize, usize) = (32, 22);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        nibbles(panel, 6, index) | fifth_bits(panel, 2, index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        panel.f16(0)
    }
}

pub(super) struct Q8_0;

impl FloatScaledFormat for Q8_0 {
    type Unpacked = Unpacked<32, true, false>;
    const CODING: Coding = Coding::Signed(128);
    const BLOCK: (usize, usize) = (32, 34);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        panel.words(2 + 4 * index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        panel.f16(0)
    }
}
