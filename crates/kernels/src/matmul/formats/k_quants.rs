//! The K types: blocks of 256 with integer scales.

use super::bits::{fields_from, planes};
use crate::matmul::dot::Coding;
use crate::matmul::int_scaled::{IntScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::simd::{Floats, Ints, Simd};

pub(super) struct Q2K;

impl IntScaledFormat for Q2K {
    type Unpacked = Unpacked<16, 16, true>;
    const CODING: Coding = Coding::Offset(0);
    const BLOCK_BYTES: usize = 84;

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (16, 32), 2, 0, index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
        fields_from(panel, 0, 8, group) & 15
    }

    #[inline(always)]
    fn unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.f16(80)
    }

    #[inline(always)]
    fn minimums<S: Simd>(panel: Panel<S>, pair: usize) -> Ints<S> {
        (panel.words(pair / 2 * 4) >> (pair % 2 * 8 + 4) as u32) & 0x000f_000f
    }

    #[inline(always)]
    fn minimum_unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.f16(82) * -1.0
    }
}

pub(super) struct Q3K;

impl IntScaledFormat for Q3K {
    type Unpacked = Unpacked<16, 16, false>;
    const CODING: Coding = Coding::Offset(4);
    const BLOCK_BYTES: usize = 110;

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (32, 32), 2, 0, index) | planes(panel, (0, 32), 1, 2, index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
        let four = planes(panel, (96, 8), 4, 0, group / 4) | planes(panel, (104, 4), 2, 4, group / 4);
        four.field(group % 4 * 8, 8) - 32
    }

    #[inline(always)]
    fn unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.f16(108)
    }
}

/// Four of the 6-bit scales (`kind` 0) or minimums (`kind` 1) of Q4_K and Q5_K, a byte each.
#[inline(always)]
fn six_bits<S: Simd>(panel: Panel<S>, kind: usize, four: usize) -> Ints<S> {
    let first = panel.words(4 + 4 * kind);
    match four {
        0 => first.byte_fields(0, 6, 0),
        _ => first.byte_fields(6, 2, 4) | panel.words(12).byte_fields(4 * kind, 4, 0),
    }
}

/// The head that Q4_K and Q5_K share.
macro_rules! six_bit_scales {
    () => {
        #[inline(always)]
        fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
            six_bits(panel, 0, group / 4).field(group % 4 * 8, 8)
        }

        #[inline(always)]
        fn unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
            panel.f16(0)
        }

        #[inline(always)]
        fn minimums<S: Simd>(panel: Panel<S>, pair: usize) -> Ints<S> {
            (six_bits(panel, 1, pair / 2) >> (pair % 2 * 8) as u32) & 0x00ff_00ff
        }

        #[inline(always)]
        fn minimum_unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
            panel.f16(2) * -1.0
        }
    };
}

pub(super) struct Q4K;

impl IntScaledFormat for Q4K {
    type Unpacked = Unpacked<32, 32, true>;
    const CODING: Coding = Coding::Offset(0);
    const BLOCK_BYTES: usize = 144;

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (16, 32), 4, 0, index)
    }

    six_bit_scales!();
}

pub(super) struct Q5K;

impl IntScaledFormat for Q5K {
    type Unpacked = Unpacked<32, 16, true>;
    const CODING: Coding = Coding::Offset(0);
    const BLOCK_BYTES: usize = 176;

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (48, 32), 4, 0, index) | planes(panel, (16, 32), 1, 4, index)
    }

    six_bit_scales!();
}

pub(super) struct Q6K;

impl IntScaledFormat for Q6K {
    type Unpacked = Unpacked<16, 16, false>;
    const CODING: Coding = Coding::Offset(32);
    const BLOCK_BYTES: usize = 210;
    const PERIOD: usize = 128;

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (0, 64), 4, 0, index) | planes(panel, (128, 32), 2, 4, index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
        panel.words(192 + group / 4 * 4).signed_field(group % 4 * 8, 8)
    }

    #[inline(always)]
    fn unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.f16(208)
    }
}
