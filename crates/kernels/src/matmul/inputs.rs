//! Turning a token's numbers into the form that a kernel multiplies by.
//!
//! A row is cut into slabs. The slabs of neighbouring tokens lie side by side, in the order that kernels read them.

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use super::dot::sum_bytes;
use crate::simd::{ByteDot, Floats, Ints, ROUNDER, Simd};
use crate::{Grid, Isa, LANES, Line, isa::vectorize};

/// Columns in a slab of quantized numbers.
pub(super) const QUANTIZED_COLUMNS: usize = 256;

/// A slab of 64 words, each an F32 number or two BF16 ones.
pub(crate) type Words = [Line; 4];

/// A slab of 256 signed bytes, with all else that the integer kernels need to know of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Quantized {
    /// Four bytes each.
    pub quads: [u32; 64],
    /// For every 16 bytes, what the sum of their group starts from. It cancels the offset of unsigned weights.
    pub starts: [u32; 16],
    /// The scale of every 32 bytes, or in the first place that of all.
    pub scales: [f32; 8],
    /// For weights with minimums: the scaled sum of every 32 bytes, or under one scale the groups' sums in [`pair`]s.
    pub sums: [u32; 8],
}

/// The two groups whose 16-bit sums share word `index`. They are the two that a mask of alternate bytes picks out.
const fn pair(index: usize) -> (usize, usize) {
    let first = index / 2 * 4 + index % 2;
    (first, first + 2)
}

/// Under one scale, no 16 bytes add up to more than this in size, so their products with 6-bit weights fit 16 bits.
const MOST_IN_SIXTEEN: u32 = 1023;

/// How a matrix wants its input. Matrices with equal recipes can share one prepared input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe(pub(super) Form);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    F32,
    Bf16,
    /// Bytes with a scale for every 32.
    Scaled32(Groups),
    /// Bytes with a scale for every 256.
    Scaled256(Groups),
}

/// How weights meet the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Groups {
    /// Weights that share a scale: 16 or 32.
    pub size: usize,
    /// What has been added to each weight.
    pub offset: u32,
    /// Whether sums are kept in two halves, as [`ByteDot::UnsignedHalves`] says.
    pub in_halves: bool,
}

impl Recipe {
    /// The slabs in a row of `columns`.
    pub fn slabs(self, columns: usize) -> usize {
        columns.div_ceil(self.slab_columns())
    }

    /// The size of one token's slab.
    pub fn slab_lines(self) -> usize {
        match self.0 {
            Form::F32 | Form::Bf16 => size_of::<Words>() / size_of::<Line>(),
            Form::Scaled32(_) | Form::Scaled256(_) => size_of::<Quantized>() / size_of::<Line>(),
        }
    }

    fn slab_columns(self) -> usize {
        match self.0 {
            Form::F32 => 64,
            Form::Bf16 => 128,
            Form::Scaled32(_) | Form::Scaled256(_) => QUANTIZED_COLUMNS,
        }
    }

    /// Prepares one token. `slabs` has a row for each of its slabs.
    pub fn prepare(self, isa: Isa, numbers: &[f32], mut slabs: Grid<Line>) {
        vectorize!(isa, s => for (index, numbers) in numbers.chunks(self.slab_columns()).enumerate() {
            let slab = slabs.row(index);
            match self.0 {
                Form::F32 => for (index, line) in slab.iter_mut().enumerate() {
                    *line = vector(s, numbers, index).line();
                },
                Form::Bf16 => for (index, halves) in cast_slice_mut(slab).iter_mut().enumerate() {
                    *halves = round_to_bf16(vector(s, numbers, index));
                },
                Form::Scaled32(groups) => scale_by_32(s, numbers, groups, &mut cast_slice_mut(slab)[0]),
                Form::Scaled256(groups) => scale_by_256(s, numbers, groups, &mut cast_slice_mut(slab)[0]),
            }
        });
    }
}

#[inline(always)]
fn vector<S: Simd>(s: S, numbers: &[f32], index: usize) -> Floats<S> {
    Floats::load_padded(s, numbers.get(index * LANES..).unwrap_or_default())
}

/// Ties go to even.
#[inline(always)]
fn round_to_bf16<S: Simd>(numbers: Floats<S>) -> [u8; 32] {
    let bits = numbers.bits();
    numbers.0.narrow_u16(((bits + bits.field(16, 1) + 0x7fff) >> 16).1)
}

/// The greatest size among `numbers`, or NaN if one is, but never so small that dividing by it overflows.
#[inline(always)]
fn peak<S: Simd>(s: S, numbers: &[[f32; LANES]]) -> f32 {
    let mut bits = Floats::splat(s, 1e-30).bits();
    for numbers in numbers {
        bits = bits.max(Floats::load(s, numbers).bits() & 0x7fff_ffff);
    }
    f32::from_bits(bits.highest())
}

#[inline(always)]
fn round_to_bytes<S: Simd>(s: S, numbers: &[[f32; LANES]], factor: f32, quads: &mut [u32]) {
    for index in 0..numbers.len() {
        let (numbers, quads) = (&numbers[index], &mut quads.as_chunks_mut::<4>().0[index]);
        let rounded = Floats::load(s, numbers).mul_add(Floats::splat(s, factor), Floats::splat(s, ROUNDER));
        *quads = cast(s.narrow_u8(rounded.1));
    }
}

#[inline(always)]
fn scale_by_32<S: Simd>(s: S, numbers: &[f32], groups: Groups, slab: &mut Quantized) {
    for (index, numbers) in numbers.as_chunks::<LANES>().0.as_chunks::<2>().0.iter().enumerate() {
        let peak = peak(s, numbers);
        round_to_bytes(s, numbers, 127.0 / peak, &mut slab.quads[8 * index..]);
        slab.scales[index] = peak / 127.0;
    }
    // Starting from the rounder's bits makes a sum a float, which saves converting it.
    let base = if S::BYTE_DOT == ByteDot::Unsigned { ROUNDER.to_bits() } else { 0 };
    let sums = write_starts(s, groups, base, slab);
    for index in 0..8 {
        slab.sums[index] = ((sums[2 * index] + sums[2 * index + 1]) as f32 * slab.scales[index]).to_bits();
    }
}

#[inline(always)]
fn scale_by_256<S: Simd>(s: S, numbers: &[f32], groups: Groups, slab: &mut Quantized) {
    let numbers = numbers.as_chunks::<LANES>().0;
    let mut factor = 127.0 / peak(s, numbers);
    round_to_bytes(s, numbers, factor, &mut slab.quads);
    let mut most = Ints::splat(s, 0);
    for &quads in slab.quads.as_chunks::<LANES>().0 {
        most = most.max(sum_sixteens(Ints(s, s.abs_bytes(cast(quads))), 0x0101_0101));
    }
    let most = most.highest();
    if most > MOST_IN_SIXTEEN {
        // Rounding moves the sum of 16 sizes by up to 8, before and after.
        factor *= (MOST_IN_SIXTEEN - 9) as f32 / (most + 8) as f32;
        round_to_bytes(s, numbers, factor, &mut slab.quads);
    }
    slab.scales[0] = 1.0 / factor;
    let sums = write_starts(s, groups, 0, slab);
    let sum = |group: usize| if groups.size == 16 { sums[group] } else { sums[2 * group] + sums[2 * group + 1] };
    for index in 0..QUANTIZED_COLUMNS / 2 / groups.size {
        let (low, high) = pair(index);
        slab.sums[index] = (sum(low) & 0xffff | sum(high) << 16).cast_unsigned();
    }
}

/// In each lane, the sum of the bytes that `ones` picks from its run of four lanes.
#[inline(always)]
fn sum_sixteens<S: Simd>(quads: Ints<S>, ones: u32) -> Ints<S> {
    let sums = sum_bytes(quads, ones);
    let sums = sums + sums.swap_lanes(1);
    sums + sums.swap_lanes(2)
}

/// Fills in the starts, and returns the sum of every 16 bytes.
#[inline(always)]
fn write_starts<S: Simd>(s: S, groups: Groups, base: u32, slab: &mut Quantized) -> [i32; 16] {
    let mut sums = [0; 16];
    for index in 0..4 {
        let quads = Ints(s, cast(slab.quads.as_chunks::<LANES>().0[index]));
        let (mut low, mut all) = (sum_sixteens(quads, 0x0101), sum_sixteens(quads, 0x0101_0101));
        for (place, words) in all.words().as_chunks::<4>().0.iter().enumerate() {
            sums[4 * index + place] = words[0].cast_signed();
        }
        if groups.size == 32 {
            (low, all) = (low + low.swap_lanes(4), all + all.swap_lanes(4));
        }
        let cancel = groups.offset.wrapping_neg();
        let starts = match groups.in_halves {
            true => ((low * cancel) & 0xffff) | (((all - low) * cancel) << 16),
            false => all * cancel + base,
        };
        for (place, words) in starts.words().as_chunks::<4>().0.iter().enumerate() {
            slab.starts[4 * index + place] = words[0];
        }
    }
    sums
}
