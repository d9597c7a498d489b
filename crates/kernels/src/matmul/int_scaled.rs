//! Formats in which blocks of 256 have a float unit, and each group an integer scale.
//!
//! A block is summed exactly, in integers. Then `sum = fma(fma(Σ, unit, Σ minimums × their unit), input scale, sum)`.

use std::marker::PhantomData;

use super::dot::{Coding, Shape};
use super::inputs::{Form, QUANTIZED_COLUMNS, Quantized};
use super::kernel::{Kernel, Pace};
use super::layout::Panel;
use super::{PANELS, STRIPE_ROWS, Sums};
use crate::Line;
use crate::simd::{ByteDot, Floats, Ints, Simd};
use crate::unroll::{unroll, unroll_by};

pub(super) trait IntScaledFormat {
    /// The [`Unpacked`] of this format's shape.
    type Unpacked: IntScaledFormat;
    const SHAPE: Shape = Self::Unpacked::SHAPE;
    /// Weights that are summed before their scale is applied: 32 if none is above 16 in size, and 16 up to a size of 32.
    const RUN: usize = Self::Unpacked::RUN;
    const CODING: Coding;
    const BLOCK_BYTES: usize;
    /// Weights whose decoding is unrolled, which makes their shifts constants.
    const PERIOD: usize = 64;

    /// Weights `4 * index` and the three after it.
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S>;

    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S>;

    fn unit<S: Simd>(panel: Panel<S>) -> Floats<S>;

    /// The minimums of two groups in 16-bit halves: groups 0 and 2, then 1 and 3, 4 and 6, and so on.
    #[inline(always)]
    fn minimums<S: Simd>(panel: Panel<S>, _pair: usize) -> Ints<S> {
        Ints::splat(panel.s, 0)
    }

    /// What a minimum of 1 adds to a weight.
    #[inline(always)]
    fn minimum_unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        Floats::splat(panel.s, 0.0)
    }
}

/// A block of ready bytes, its ready scales, its unit, and its minimums with theirs.
pub(super) struct Unpacked<const GROUP: usize, const RUN: usize, const MINIMUMS: bool>;

impl<const GROUP: usize, const RUN: usize, const MINIMUMS: bool> IntScaledFormat for Unpacked<GROUP, RUN, MINIMUMS> {
    type Unpacked = Self;
    const SHAPE: Shape = Shape { group: GROUP, wide: false, minimums: MINIMUMS };
    const RUN: usize = RUN;
    const CODING: Coding = Coding::Ready;
    const PERIOD: usize = RUN;
    const BLOCK_BYTES: usize = 4 * (IntScaled::<Self>::UNIT + 1 + MINIMUMS as usize + IntScaled::<Self>::PAIRS);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        panel.words(4 * index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
        panel.words(4 * (QUADS + group))
    }

    #[inline(always)]
    fn unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.words(4 * IntScaled::<Self>::UNIT).as_floats()
    }

    #[inline(always)]
    fn minimums<S: Simd>(panel: Panel<S>, pair: usize) -> Ints<S> {
        panel.words(4 * (IntScaled::<Self>::UNIT + 2 + pair))
    }

    #[inline(always)]
    fn minimum_unit<S: Simd>(panel: Panel<S>) -> Floats<S> {
        panel.words(4 * (IntScaled::<Self>::UNIT + 1)).as_floats()
    }
}

const QUADS: usize = QUANTIZED_COLUMNS / 4;

pub(super) struct IntScaled<F>(PhantomData<F>);

impl<F: IntScaledFormat> IntScaled<F> {
    const GROUPS: usize = QUANTIZED_COLUMNS / F::SHAPE.group;
    const PAIRS: usize = if F::SHAPE.minimums { Self::GROUPS / 2 } else { 0 };
    const RUNS: usize = QUANTIZED_COLUMNS / F::RUN;
    /// The word of an unpacked block that holds the unit.
    const UNIT: usize = QUADS + Self::GROUPS;
    const IS_UNPACKED: bool = matches!(F::CODING, Coding::Ready);

    /// A group's scale, in the halves that its sums are in.
    #[inline(always)]
    fn ready_scale<S: Simd>(panel: Panel<S>, group: usize) -> Ints<S> {
        let scale = F::scale(panel, group);
        match S::BYTE_DOT {
            _ if Self::IS_UNPACKED => scale,
            ByteDot::Signed => scale,
            ByteDot::Unsigned => scale & 0xffff,
            ByteDot::UnsignedHalves => (scale & 0xffff) | (scale << 16),
        }
    }

    #[inline(always)]
    fn add_run<S: Simd, const T: usize>(
        first: Panel<S>,
        run: usize,
        inputs: &[Quantized; T],
        totals: &mut [[Ints<S>; PANELS]; T],
    ) {
        let panels = const { S::INT_TILE.panels };
        let start = run * F::RUN / 4;
        // Weights with minimums are never offset.
        let dots = F::SHAPE.dots(
            first.s,
            (inputs, !F::SHAPE.minimums),
            (start, F::RUN),
            #[inline(always)]
            |index, quad| F::SHAPE.ready(F::CODING, F::quad(first.after(index), start + quad)),
        );
        for index in 0..panels {
            let scale = Self::ready_scale(first.after(index), run * F::RUN / F::SHAPE.group);
            for token in 0..T {
                let (total, dot) = (totals[token][index], dots[token][index]);
                totals[token][index] =
                    if S::BYTE_DOT == ByteDot::Signed { total + dot * scale } else { total.dot_halves(dot, scale) };
            }
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(panel: Panel<S>, total: Ints<S>, input: &Quantized, sum: &mut Line) {
        let s = panel.s;
        let block = if F::SHAPE.minimums {
            let mut minimums = Ints::splat(s, 0);
            unroll!(pair < Self::PAIRS => {
                minimums = minimums.dot_halves(F::minimums(panel, pair), Ints::splat(s, input.sums[pair]));
            });
            total.to_floats().mul_add(F::unit(panel), minimums.to_floats() * F::minimum_unit(panel))
        } else {
            total.to_floats() * F::unit(panel)
        };
        *sum = block.mul_add(Floats::splat(s, input.scales[0]), Floats::load(s, &sum.0)).line();
    }
}

impl<S: Simd, F: IntScaledFormat> Kernel<S> for IntScaled<F> {
    type Input = Quantized;
    type Unpacked = IntScaled<F::Unpacked>;

    const FORM: Form = Form::Scaled256(F::SHAPE.groups::<S>(F::CODING));
    const SLAB_BYTES: usize = F::BLOCK_BYTES * STRIPE_ROWS;
    const TOKENS: usize = if Self::IS_UNPACKED { S::INT_TILE.tokens } else { S::PACKED_TOKENS };
    const UNPACKS: bool = !Self::IS_UNPACKED;

    #[inline(always)]
    fn unpack(s: S, slab: &[u8], lines: &mut [Line], pace: Pace) -> usize {
        let block = &slab[..F::BLOCK_BYTES * STRIPE_ROWS];
        let lines = &mut lines.as_chunks_mut::<PANELS>().0[..F::Unpacked::BLOCK_BYTES / 4];
        for index in 0..PANELS {
            let panel = Panel::new(s, block, index);
            pace.ahead.advance(pace.bytes / PANELS);
            unroll_by!(F::PERIOD.div_ceil(32), run < 8 => unroll!(quad < 8 => {
                lines[8 * run + quad][index] = F::SHAPE.ready(F::CODING, F::quad(panel, 8 * run + quad)).line();
            }));
            unroll!(group < Self::GROUPS => lines[QUADS + group][index] = Self::ready_scale(panel, group).line());
            lines[Self::UNIT][index] = F::unit(panel).line();
            if F::SHAPE.minimums {
                lines[Self::UNIT + 1][index] = F::minimum_unit(panel).line();
                unroll!(pair < Self::PAIRS => lines[Self::UNIT + 2 + pair][index] = F::minimums(panel, pair).line());
            }
        }
        size_of_val(lines)
    }

    #[inline(always)]
    fn tile<const T: usize>(s: S, slab: &[u8], inputs: &[Quantized; T], sums: &mut [Sums; T], pace: Pace) {
        let block = &slab[..F::BLOCK_BYTES * STRIPE_ROWS];
        let panels = const { S::INT_TILE.panels };
        let share = pace.bytes.div_ceil(PANELS / panels * Self::RUNS);
        for pass in 0..PANELS / panels {
            let first = Panel::new(s, block, pass * panels);
            let mut totals = [[Ints::splat(s, 0); PANELS]; T];
            unroll_by!(F::PERIOD / F::RUN, run < Self::RUNS => {
                pace.ahead.advance(share);
                Self::add_run(first, run, inputs, &mut totals);
            });
            unroll!(index < S::INT_TILE.panels => unroll!(token < T => {
                let sum = &mut sums[token][pass * panels + index];
                Self::finish(first.after(index), totals[token][index], &inputs[token], sum);
            }));
        }
    }
}
