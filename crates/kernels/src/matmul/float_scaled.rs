//! Formats in which each group of small integers has a float scale.
//!
//! For each group in turn, `sum = fma(round(Σ weight·byte × weight scale), input scale, sum)`.

use std::marker::PhantomData;

use super::dot::{Coding, Shape};
use super::inputs::{Form, QUANTIZED_COLUMNS, Quantized};
use super::kernel::{Kernel, Pace};
use super::layout::Panel;
use super::{PANELS, STRIPE_ROWS, Sums};
use crate::Line;
use crate::simd::{ByteDot, Floats, Ints, ROUNDER, Simd};
use crate::unroll::unroll;

/// Weights that share an input scale.
const RUN: usize = 32;

pub(super) trait FloatScaledFormat {
    /// The [`Unpacked`] of this format's shape.
    type Unpacked: FloatScaledFormat;
    const SHAPE: Shape = Self::Unpacked::SHAPE;
    const CODING: Coding;
    /// Weights in a block, and their bytes.
    const BLOCK: (usize, usize);
    /// Whether a few tokens decode weights in registers. If so, implement `quad`, and otherwise `unpack_quads`.
    const IN_REGISTERS: bool = true;

    /// Weights `4 * index` and the three after it.
    fn quad<S: Simd>(_panel: Panel<S>, _index: usize) -> Ints<S> {
        unreachable!("this format is always unpacked")
    }

    /// Writes a run of 32 weights of every panel, ready, to the first eight of `lines`.
    #[inline(always)]
    fn unpack_quads<S: Simd>(s: S, block: &[u8], run: usize, lines: &mut [Sums]) {
        for index in 0..PANELS {
            let panel = Panel::new(s, block, index);
            unroll!(quad < 8 => {
                lines[quad][index] = Self::SHAPE.ready(Self::CODING, Self::quad(panel, 8 * run + quad)).line();
            });
        }
    }

    /// It has at most 22 significant bits, so that its product with [`ROUNDER`] is exact.
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Floats<S>;

    /// What is added to each weight of a run of 32.
    #[inline(always)]
    fn minimum<S: Simd>(panel: Panel<S>, _run: usize) -> Floats<S> {
        Floats::splat(panel.s, 0.0)
    }
}

/// A run of ready bytes, its scales, and its minimum.
pub(super) struct Unpacked<const GROUP: usize, const WIDE: bool, const MINIMUMS: bool>;

impl<const GROUP: usize, const WIDE: bool, const MINIMUMS: bool> FloatScaledFormat for Unpacked<GROUP, WIDE, MINIMUMS> {
    type Unpacked = Self;
    const SHAPE: Shape = Shape { group: GROUP, wide: WIDE, minimums: MINIMUMS };
    const CODING: Coding = Coding::Ready;
    const BLOCK: (usize, usize) = (RUN, RUN + 4 * (RUN / GROUP + MINIMUMS as usize));

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        panel.words(4 * index)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Floats<S> {
        panel.words(RUN + 4 * group).as_floats()
    }

    #[inline(always)]
    fn minimum<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        panel.words(Self::BLOCK.1 - 4).as_floats()
    }
}

pub(super) struct FloatScaled<F>(PhantomData<F>);

impl<F: FloatScaledFormat> FloatScaled<F> {
    const BLOCK_BYTES: usize = F::BLOCK.1 * STRIPE_ROWS;
    const RUNS: usize = F::BLOCK.0 / RUN;
    const GROUPS_A_RUN: usize = RUN / F::SHAPE.group;
    const IS_UNPACKED: bool = matches!(F::CODING, Coding::Ready);
    const RUN_LINES: usize = F::Unpacked::BLOCK.1 / 4;

    #[inline(always)]
    fn unpack_run<S: Simd>(s: S, block: &[u8], run: usize, lines: &mut [Sums]) {
        let lines = &mut lines[run * Self::RUN_LINES..][..Self::RUN_LINES];
        F::unpack_quads(s, block, run, lines);
        for index in 0..PANELS {
            let panel = Panel::new(s, block, index);
            let mut scales = [Floats::splat(s, 0.0); 2];
            unroll!(group < Self::GROUPS_A_RUN => scales[group] = F::scale(panel, run * Self::GROUPS_A_RUN + group));
            unroll!(group < Self::GROUPS_A_RUN => lines[8 + group][index] = scales[group].line());
            if F::SHAPE.minimums {
                lines[Self::RUN_LINES - 1][index] = F::minimum(panel, run).line();
            }
        }
    }

    /// Adds run `run` of `block`, which meets run `place` of the inputs.
    #[inline(always)]
    fn add_run<S: Simd, const T: usize>(
        first: Panel<S>,
        (run, place): (usize, usize),
        inputs: &[Quantized; T],
        sums: &mut [[Floats<S>; PANELS]; T],
    ) {
        let s = first.s;
        let panels = const { S::INT_TILE.panels };
        unroll!(group < Self::GROUPS_A_RUN => {
            let (start, span) = (8 * run + 4 * group, (8 * place + 4 * group, F::SHAPE.group));
            let dots = F::SHAPE.dots(s, (inputs, true), span, #[inline(always)] |index, quad| {
                F::SHAPE.ready(F::CODING, F::quad(first.after(index), start + quad))
            });
            for index in 0..panels {
                let scale = F::scale(first.after(index), run * Self::GROUPS_A_RUN + group);
                for token in 0..T {
                    let dot = dots[token][index];
                    let product = match S::BYTE_DOT {
                        ByteDot::Unsigned => dot.as_floats().mul_add(scale, scale * -ROUNDER),
                        _ if F::SHAPE.in_halves::<S>() => dot.add_halves().to_floats() * scale,
                        _ => dot.to_floats() * scale,
                    };
                    let input_scale = Floats::splat(s, inputs[token].scales[place]);
                    sums[token][index] = product.mul_add(input_scale, sums[token][index]);
                }
            }
        });
        if F::SHAPE.minimums {
            for index in 0..panels {
                let minimum = F::minimum(first.after(index), run);
                for token in 0..T {
                    let total = Ints::splat(s, inputs[token].sums[place]).as_floats();
                    sums[token][index] = minimum.mul_add(total, sums[token][index]);
                }
            }
        }
    }
}

impl<S: Simd, F: FloatScaledFormat> Kernel<S> for FloatScaled<F> {
    type Input = Quantized;
    type Unpacked = FloatScaled<F::Unpacked>;

    const FORM: Form = Form::Scaled32(F::SHAPE.groups::<S>(F::CODING));
    const SLAB_BYTES: usize = QUANTIZED_COLUMNS / F::BLOCK.0 * Self::BLOCK_BYTES;
    const TOKENS: usize =
        if Self::IS_UNPACKED { S::INT_TILE.tokens } else { S::PACKED_TOKENS * F::IN_REGISTERS as usize };
    const UNPACKS: bool = !Self::IS_UNPACKED;

    #[inline(always)]
    fn unpack(s: S, slab: &[u8], lines: &mut [Line], pace: Pace) -> usize {
        let share = pace.bytes / (QUANTIZED_COLUMNS / RUN);
        for number in 0..slab.len() / Self::BLOCK_BYTES {
            let block = &slab[number * Self::BLOCK_BYTES..][..Self::BLOCK_BYTES];
            let lines = &mut lines.as_chunks_mut().0[number * Self::RUNS * Self::RUN_LINES..];
            for run in 0..Self::RUNS {
                pace.ahead.advance(share);
                Self::unpack_run(s, block, run, lines);
            }
        }
        slab.len() / Self::BLOCK_BYTES * Self::RUNS * FloatScaled::<F::Unpacked>::BLOCK_BYTES
    }

    #[inline(always)]
    fn tile<const T: usize>(s: S, slab: &[u8], inputs: &[Quantized; T], sums: &mut [Sums; T], pace: Pace) {
        let panels = const { S::INT_TILE.panels };
        let share = pace.bytes.div_ceil(PANELS / panels * QUANTIZED_COLUMNS / RUN);
        for pass in 0..PANELS / panels {
            let first = pass * panels;
            let mut tile = [[Floats::splat(s, 0.0); PANELS]; T];
            for token in 0..T {
                for index in 0..panels {
                    tile[token][index] = Floats::load(s, &sums[token][first + index].0);
                }
            }
            for number in 0..(slab.len() / Self::BLOCK_BYTES).min(QUANTIZED_COLUMNS / F::BLOCK.0) {
                let panel = Panel::new(s, &slab[number * Self::BLOCK_BYTES..][..Self::BLOCK_BYTES], first);
                for run in 0..Self::RUNS {
                    pace.ahead.advance(share);
                    Self::add_run(panel, (run, number * Self::RUNS + run), inputs, &mut tile);
                }
            }
            for token in 0..T {
                for index in 0..panels {
                    sums[token][first + index] = tile[token][index].line();
                }
            }
        }
    }
}
