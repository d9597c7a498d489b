//! Plain Rust, for any CPU. It gives the same bits as the vector paths.

use super::{ByteDot, Simd, Tile};
use crate::LANES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Portable;

impl Simd for Portable {
    type V = [u32; LANES];

    const NAME: &'static str = "portable";
    const BYTE_DOT: ByteDot = ByteDot::Signed;
    const INT_TILE: Tile = Tile { panels: 1, tokens: 1 };
    const FLOAT_TILE: Tile = Tile { panels: 1, tokens: 1 };
    const PACKED_TOKENS: usize = 0;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline(never)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

/// `a * b + c`, rounded once.
#[inline(always)]
pub(super) fn fused_mul_add(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(any(not(target_arch = "x86_64"), target_feature = "fma")) {
        return a.mul_add(b, c);
    }
    // Without the instruction, `mul_add` is a slow library call. The product is exact in F64, and a sum that is
    // rounded to odd survives the second rounding.
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let part_of_c = sum - product;
    let error = (product - (sum - part_of_c)) + (c - part_of_c);
    let (inexact, overshot) = (error.abs() > 0.0, error * sum < 0.0);
    f64::from_bits((sum.to_bits() - u64::from(overshot)) | u64::from(inexact)) as f32
}

#[inline(always)]
pub(super) fn dot_bytes(a: i32, b: i32) -> i32 {
    let product = |shift: u32| i32::from((a >> shift) as i8) * i32::from((b >> shift) as i8);
    product(0) + product(8) + product(16) + product(24)
}

#[inline(always)]
pub(super) fn dot_halves(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

#[inline(always)]
pub(super) fn dot_bf16(sum: f32, a: f32, b: f32) -> f32 {
    let high = |pair: f32| f32::from_bits(pair.to_bits() & 0xffff_0000);
    let low = |pair: f32| f32::from_bits(pair.to_bits() << 16);
    fused_mul_add(low(a), low(b), fused_mul_add(high(a), high(b), sum))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::fused_mul_add;

    #[test]
    fn a_sum_just_past_a_tie_is_not_rounded_twice() {
        let (a, b) = (f32::from_bits(0x3f80_0001), f32::from_bits(0x337f_fffe));
        let c = f32::from_bits(0x3f80_0001);
        assert_ne!((f64::from(a) * f64::from(b) + f64::from(c)) as f32, a.mul_add(b, c));
        assert_eq!(fused_mul_add(a, b, c), a.mul_add(b, c));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn equals_the_standard_library(bits: [u32; 3]) {
            let [a, b, c] = bits.map(f32::from_bits);
            let (found, expected) = (fused_mul_add(a, b, c), a.mul_add(b, c));
            prop_assert!(found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()));
        }
    }
}
