//! Matrices of floats: `sum = fma(weight, input, sum)`, column by column. Attention uses the same tiles.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_ref;

use super::inputs::{Form, Words};
use super::kernel::{Kernel, Pace};
use super::{PANELS, Sums};
use crate::simd::{Floats, Ints, Simd};
use crate::unroll::unroll;
use crate::{LANES, Line};

/// Words in a slab of inputs.
pub(crate) const SLAB_WORDS: usize = 64;

/// A unit is what one row of the matrix has at one offset.
pub(crate) trait DenseFormat {
    const UNIT_BYTES: usize;
    /// The input words that a unit meets.
    const WORDS: usize = 1;
    /// Whether a word is two BF16 numbers.
    const PAIRED: bool = false;
    /// Whether a weight takes no decoding.
    const READY: bool = false;

    /// What the first 16 of `units` multiply word `word` by.
    fn weights<S: Simd>(s: S, units: &[u8], word: usize) -> Floats<S>;
}

pub(crate) struct F32;

impl DenseFormat for F32 {
    const UNIT_BYTES: usize = 4;
    const READY: bool = true;

    #[inline(always)]
    fn weights<S: Simd>(s: S, units: &[u8], _: usize) -> Floats<S> {
        Ints::load(s, units).as_floats()
    }
}

pub(crate) struct F16;

impl DenseFormat for F16 {
    const UNIT_BYTES: usize = 2;

    #[inline(always)]
    fn weights<S: Simd>(s: S, units: &[u8], _: usize) -> Floats<S> {
        Floats::load_f16(s, units)
    }
}

/// Pairs of BF16 weights, multiplied as they are if `NATIVE`, and otherwise widened.
pub(super) struct Bf16<const NATIVE: bool>;

impl<const NATIVE: bool> DenseFormat for Bf16<NATIVE> {
    const UNIT_BYTES: usize = 4;
    const WORDS: usize = if NATIVE { 1 } else { 2 };
    const PAIRED: bool = NATIVE;
    const READY: bool = NATIVE;

    #[inline(always)]
    fn weights<S: Simd>(s: S, units: &[u8], word: usize) -> Floats<S> {
        let pairs = Ints::load(s, units);
        match word {
            _ if NATIVE => pairs.as_floats(),
            0 => (pairs << 16).as_floats(),
            _ => (pairs & 0xffff_0000).as_floats(),
        }
    }
}

/// Columns of units, each with its panels side by side.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
    /// The input words that they meet.
    pub words: (usize, usize),
}

/// Columns between two calls to the prefetcher.
pub(crate) const STEP: usize = 4;

/// Adds the products of `columns` to `panels` of the sums of `T` tokens. If `fresh`, those start from zero.
#[inline(always)]
pub(crate) fn tile<S: Simd, F: DenseFormat, const T: usize>(
    s: S,
    mut columns: Columns,
    inputs: &[Words; T],
    (sums, mut panels, fresh): (&mut [Sums; T], Range<usize>, bool),
    pace: Pace,
) {
    let Pace { ahead, bytes } = pace;
    let share = bytes.div_ceil(panels.len());
    macro_rules! passes {
        ($($count:literal)*) => {$(
            if const { $count == 1 || $count * T <= S::FLOAT_TILE.panels * S::FLOAT_TILE.tokens } {
                while panels.len() >= $count {
                    let pace = Pace { ahead, bytes: share * $count };
                    pass::<S, F, $count, T>(s, columns, inputs, (sums, panels.start, fresh), pace);
                    columns.bytes = &columns.bytes[$count * LANES * F::UNIT_BYTES..];
                    panels.start += $count;
                }
            }
        )*};
    }
    passes!(4 2 1);
}

#[inline(always)]
#[allow(unsafe_code)]
fn pass<S: Simd, F: DenseFormat, const P: usize, const T: usize>(
    s: S,
    columns: Columns,
    inputs: &[Words; T],
    (sums, first, fresh): (&mut [Sums; T], usize, bool),
    pace: Pace,
) {
    let panel_bytes = LANES * F::UNIT_BYTES;
    let (start, end) = columns.words;
    let count = (end - start) / F::WORDS;
    assert!(start < end && end <= SLAB_WORDS && count.is_multiple_of(STEP) && first <= PANELS - P);
    let last = columns.stride.checked_mul(count.wrapping_sub(1));
    assert!(last.is_some_and(|last| columns.bytes.len().saturating_sub(last) >= P * panel_bytes));

    let mut tile = [[Floats::splat(s, 0.0); P]; T];
    if !fresh {
        for token in 0..T {
            for panel in 0..P {
                tile[token][panel] = Floats::load(s, &sums[token][first + panel].0);
            }
        }
    }
    let share = (pace.bytes * STEP).div_ceil(count.next_power_of_two());
    for step in 0..count / STEP {
        pace.ahead.advance(share);
        unroll!(column < STEP => unroll!(word < F::WORDS => {
            let column = step * STEP + column;
            // SAFETY: the last column was checked to be in bounds.
            let units = unsafe { columns.bytes.get_unchecked(column * columns.stride..).get_unchecked(..P * panel_bytes) };
            let mut weights = [Floats::splat(s, 0.0); P];
            for panel in 0..P {
                weights[panel] = F::weights(s, &units[panel * panel_bytes..], word);
            }
            for token in 0..T {
                let words: &[f32; SLAB_WORDS] = cast_ref(&inputs[token]);
                // SAFETY: the index is below `end`, which was checked.
                let input = Floats::splat(s, *unsafe { words.get_unchecked(start + column * F::WORDS + word) });
                for panel in 0..P {
                    let sum = tile[token][panel];
                    tile[token][panel] = match F::PAIRED {
                        true => Floats(s, s.dot_bf16(sum.1, weights[panel].1, input.1)),
                        false => weights[panel].mul_add(input, sum),
                    };
                }
            }
        }));
    }
    for token in 0..T {
        for panel in 0..P {
            sums[token][first + panel] = tile[token][panel].line();
        }
    }
}

pub(super) struct Dense<F>(PhantomData<F>);

impl<F: DenseFormat> Dense<F> {
    const COLUMN_BYTES: usize = PANELS * LANES * F::UNIT_BYTES;
}

impl<S: Simd, F: DenseFormat> Kernel<S> for Dense<F> {
    type Input = Words;
    type Unpacked = Dense<F32>;

    const FORM: Form = if F::PAIRED { Form::Bf16 } else { Form::F32 };
    const SLAB_BYTES: usize = SLAB_WORDS / F::WORDS * Self::COLUMN_BYTES;
    const TOKENS: usize = if F::READY { S::FLOAT_TILE.tokens } else { S::FLOAT_TILE.tokens.div_ceil(2) };
    const UNPACKS: bool = !F::READY;

    #[inline(always)]
    fn unpack(s: S, slab: &[u8], lines: &mut [Line], pace: Pace) -> usize {
        let share = pace.bytes / (SLAB_WORDS / F::WORDS);
        for number in 0..slab.len() / Self::COLUMN_BYTES {
            let column = &slab[number * Self::COLUMN_BYTES..][..Self::COLUMN_BYTES];
            let lines = &mut lines.as_chunks_mut::<PANELS>().0[number * F::WORDS..][..F::WORDS];
            pace.ahead.advance(share);
            for word in 0..F::WORDS {
                for panel in 0..PANELS {
                    lines[word][panel] = F::weights(s, &column[panel * LANES * F::UNIT_BYTES..], word).line();
                }
            }
        }
        slab.len() / Self::COLUMN_BYTES * F::WORDS * size_of::<Sums>()
    }

    #[inline(always)]
    fn tile<const T: usize>(s: S, slab: &[u8], inputs: &[Words; T], sums: &mut [Sums; T], pace: Pace) {
        let words = (0, slab.len() / Self::COLUMN_BYTES * F::WORDS);
        let columns = Columns { bytes: slab, stride: Self::COLUMN_BYTES, words };
        tile::<S, F, T>(s, columns, inputs, (sums, 0..PANELS, false), pace);
    }
}
