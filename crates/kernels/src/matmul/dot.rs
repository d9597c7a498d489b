//! Exact sums of byte products, on whichever dot product the instruction set has.

use super::PANELS;
use super::inputs::{Groups, Quantized};
use crate::simd::{ByteDot, Ints, Simd};
use crate::unroll::unroll;

/// The integers that a format's weights are, and how they share scales.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Weights with one scale: 16 or 32.
    pub group: usize,
    /// Whether a group's products can overflow two 16-bit sums.
    pub wide: bool,
    /// Whether each group also has a minimum.
    pub minimums: bool,
}

/// How a format hands over its integers.
#[derive(Clone, Copy)]
pub(super) enum Coding {
    /// As signed bytes, none below minus this.
    Signed(u8),
    /// As unsigned bytes, with this added.
    Offset(u8),
    /// As the instruction set takes them.
    Ready,
}

impl Shape {
    /// Whether `S` takes the weights as signed bytes.
    pub const fn is_signed<S: Simd>(self) -> bool {
        matches!(S::BYTE_DOT, ByteDot::Signed) || (matches!(S::BYTE_DOT, ByteDot::UnsignedHalves) && self.wide)
    }

    /// Whether `S` keeps a sum in two 16-bit halves.
    pub const fn in_halves<S: Simd>(self) -> bool {
        matches!(S::BYTE_DOT, ByteDot::UnsignedHalves) && !self.wide
    }

    pub const fn groups<S: Simd>(self, coding: Coding) -> Groups {
        let offset = match coding {
            Coding::Signed(offset) | Coding::Offset(offset) if !self.is_signed::<S>() => offset as u32,
            _ => 0,
        };
        Groups { size: self.group, offset, in_halves: self.in_halves::<S>() }
    }

    /// Recodes weights as `S` takes them.
    #[inline(always)]
    pub fn ready<S: Simd>(self, coding: Coding, weights: Ints<S>) -> Ints<S> {
        let excess = match coding {
            Coding::Signed(offset) if !self.is_signed::<S>() => offset.wrapping_neg(),
            Coding::Offset(offset) if self.is_signed::<S>() => offset,
            _ => return weights,
        };
        weights.sub_bytes(Ints::splat(weights.0, u32::from_ne_bytes([excess; 4])))
    }

    /// For each token and each panel of a tile, the products of 16 or 32 weights with the inputs from quad `first` on.
    ///
    /// `weights` gives the [ready](Self::ready) quads of a panel, from 0. They are `offset`, or need no start.
    #[inline(always)]
    pub fn dots<S: Simd, const T: usize>(
        self,
        s: S,
        (inputs, offset): (&[Quantized; T], bool),
        (first, count): (usize, usize),
        weights: impl Fn(usize, usize) -> Ints<S>,
    ) -> [[Ints<S>; PANELS]; T] {
        let mut dots = [[Ints::splat(s, 0); PANELS]; T];
        if offset && !self.is_signed::<S>() {
            unroll!(token < T => unroll!(panel < S::INT_TILE.panels => {
                dots[token][panel] = Ints::splat(s, inputs[token].starts[first / 4]);
            }));
        }
        let pairs = if S::PAIRS_TOKENS { T / 2 } else { 0 };
        unroll!(quad < 8 => if quad < count / 4 {
            unroll!(panel < S::INT_TILE.panels => {
                let now = weights(panel, quad);
                unroll!(token < T => if token >= 2 * pairs {
                    dots[token][panel] = self.dot(dots[token][panel], now, inputs[token].quads[first + quad]);
                });
                if const { S::PAIRS_TOKENS && T > 1 } && quad % 2 == 1 {
                    let both = [weights(panel, quad - 1).1, now.1];
                    for ([a, b], [x, y]) in dots.as_chunks_mut().0.iter_mut().zip(inputs.as_chunks().0) {
                        let (x, y) = (&x.quads[first + quad - 1..], &y.quads[first + quad - 1..]);
                        let sums = s.dot_token_pair([a[panel].1, b[panel].1], both, [x[0], x[1], y[0], y[1]]);
                        [a[panel].1, b[panel].1] = if quad + 1 == count / 4 { s.part_tokens(sums) } else { sums };
                    }
                }
            });
        });
        dots
    }

    /// Adds the products of four [ready](Self::ready) weights in each lane with the four bytes of `quad`.
    #[inline(always)]
    fn dot<S: Simd>(self, sum: Ints<S>, weights: Ints<S>, quad: u32) -> Ints<S> {
        let s = sum.0;
        if const { matches!(S::BYTE_DOT, ByteDot::UnsignedHalves) } && self.wide {
            return Ints(s, s.dot_signed_bytes(sum.1, weights.1, s.splat(quad)));
        }
        Ints(s, s.dot_bytes(sum.1, weights.1, s.splat(quad)))
    }
}

/// The sum of each lane's signed bytes that have a 1 in `ones`.
#[inline(always)]
pub(super) fn sum_bytes<S: Simd>(quads: Ints<S>, ones: u32) -> Ints<S> {
    let s = quads.0;
    let sums = Ints(s, s.dot_bytes(s.splat(0), s.splat(ones), quads.1));
    if S::BYTE_DOT == ByteDot::UnsignedHalves { sums.add_halves() } else { sums }
}
