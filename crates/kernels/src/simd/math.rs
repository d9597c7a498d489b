//! Functions built from the primitives, so that they give the same bits everywhere.

use super::{Floats, Simd};

/// 1.5 × 2²³. Adding it to a number below 2²² in size leaves the nearest integer in the low bits of the sum.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// `(2ˣ - 1) / x` on [-½, ½], highest power first: a minimax fit with a relative error in `2ˣ` below 1e-7.
#[allow(clippy::approx_constant, reason = "the fit is near ln 2, and better than it")]
const EXP2_POLYNOMIAL: [f32; 5] = [0.001_326_465_2, 0.009_671_519, 0.055_507_34, 0.240_222_42, 0.693_147];

/// Smaller powers count as zero, which keeps slow denormal numbers out of the products that follow.
const LEAST_EXPONENT: f32 = -64.0;

impl<S: Simd> Floats<S> {
    /// `2^self`, for exponents of at most 127.
    #[inline(always)]
    pub fn exp2(self) -> Self {
        let s = self.0;
        let rounded = self + ROUNDER;
        let fraction = self - (rounded - ROUNDER);
        let mut power = Self::splat(s, EXP2_POLYNOMIAL[0]);
        for coefficient in [EXP2_POLYNOMIAL[1], EXP2_POLYNOMIAL[2], EXP2_POLYNOMIAL[3], EXP2_POLYNOMIAL[4], 1.0] {
            power = power.mul_add(fraction, Self::splat(s, coefficient));
        }
        let scaled = power.bits() + (rounded.bits() << 23);
        Self(s, s.unless_below(scaled.1, self.1, Self::splat(s, LEAST_EXPONENT).1))
    }

    /// `self / (1 + exp(-self))`.
    #[inline(always)]
    pub fn silu(self) -> Self {
        self / ((self * -std::f32::consts::LOG2_E).clamp(100.0).exp2() + 1.0)
    }
}
