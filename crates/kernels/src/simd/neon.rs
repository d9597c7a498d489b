//! Arm's NEON, and optionally its dot products and its matrix products of bytes.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{ByteDot, Simd, Tile, per_register, sixteen_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Neon<const DOT: bool, const MATRIX: bool>(());

/// Instructions that stable Rust has no intrinsics for.
macro_rules! accumulating {
    ($($feature:literal $name:ident;)*) => {$(
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: the feature is enabled, and only registers are touched.
            unsafe {
                asm!(
                    concat!(stringify!($name), " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
                    inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    )*};
}

accumulating! {
    "dotprod" sdot;
    "i8mm" smmla;
}

impl<const DOT: bool, const MATRIX: bool> Simd for Neon<DOT, MATRIX> {
    type V = [int32x4_t; 4];

    const NAME: &'static str = if MATRIX {
        "neon-i8mm"
    } else if DOT {
        "neon-dot"
    } else {
        "neon"
    };
    const BYTE_DOT: ByteDot = ByteDot::Signed;
    const PAIRS_TOKENS: bool = MATRIX;
    const INT_TILE: Tile = Tile { panels: 1, tokens: if MATRIX { 4 } else { 3 } };
    const FLOAT_TILE: Tile = Tile { panels: 1, tokens: 6 };

    fn detect() -> Option<Self> {
        let has_dot = !(DOT || MATRIX) || is_aarch64_feature_detected!("dotprod");
        let has_matrix = !MATRIX || is_aarch64_feature_detected!("i8mm");
        (is_aarch64_feature_detected!("neon") && has_dot && has_matrix).then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        fn plain<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "dotprod")]
        fn with_dot<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_matrix<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `detect` found these features before it made `self`.
        unsafe {
            if MATRIX {
                with_matrix(work)
            } else if DOT {
                with_dot(work)
            } else {
                plain(work)
            }
        }
    }

    #[inline(always)]
    fn splat(self, bits: u32) -> Self::V {
        // SAFETY: `self` proves that the CPU has NEON.
        [unsafe { vdupq_n_s32(bits.cast_signed()) }; 4]
    }

    per_register! { [0, 1, 2, 3]:
        add(a, b): float32x4_t => vaddq_f32(a, b);
        sub(a, b): float32x4_t => vsubq_f32(a, b);
        mul(a, b): float32x4_t => vmulq_f32(a, b);
        div(a, b): float32x4_t => vdivq_f32(a, b);
        mul_add(a, b, c): float32x4_t => vfmaq_f32(c, a, b);
        max(a, b): float32x4_t => vbslq_f32(vcgtq_f32(a, b), a, b);
        min(a, b): float32x4_t => vbslq_f32(vcltq_f32(a, b), a, b);
        unless_below(value, x, limit): float32x4_t => vbicq_u32(cast(value), vcltq_f32(x, limit));
        to_float(a): int32x4_t => vcvtq_f32_s32(a);
        add_int(a, b): int32x4_t => vaddq_s32(a, b);
        sub_int(a, b): int32x4_t => vsubq_s32(a, b);
        mul_int(a, b): int32x4_t => vmulq_s32(a, b);
        max_int(a, b): int32x4_t => vmaxq_s32(a, b);
        and(a, b): int32x4_t => vandq_s32(a, b);
        or(a, b): int32x4_t => vorrq_s32(a, b);
        xor(a, b): int32x4_t => veorq_s32(a, b);
        shl(a, count): int32x4_t => vshlq_s32(a, count);
        shr(a, count): int32x4_t => vshlq_u32(cast(a), vnegq_s32(count));
        shr_signed(a, count): int32x4_t => vshlq_s32(a, vnegq_s32(count));
        sub_bytes(a, b): int8x16_t => vsubq_s8(a, b);
        abs_bytes(a): int8x16_t => vabsq_s8(a);
        dot_bytes(sum, weights, activations): int32x4_t => if DOT {
            sdot(sum, weights, activations)
        } else {
            let (a, b) = (cast(weights), cast(activations));
            let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
            vaddq_s32(sum, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
        };
        dot_halves(sum, a, b): int16x8_t => {
            vaddq_s32(cast(sum), vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        };
    }

    /// A register of sums holds two rows for each of the two tokens.
    #[inline(always)]
    fn dot_token_pair(self, mut sums: [Self::V; 2], [first, second]: [Self::V; 2], quads: [u32; 4]) -> [Self::V; 2] {
        assert!(MATRIX);
        for index in 0..4 {
            // SAFETY: with `MATRIX`, `self` proves that the CPU has I8MM.
            unsafe {
                sums[0][index] = smmla(sums[0][index], cast(quads), vzip1q_s32(first[index], second[index]));
                sums[1][index] = smmla(sums[1][index], cast(quads), vzip2q_s32(first[index], second[index]));
            }
        }
        sums
    }

    #[inline(always)]
    fn part_tokens(self, mut sums: [Self::V; 2]) -> [Self::V; 2] {
        for index in 0..4 {
            let (a, b) = (cast(sums[0][index]), cast(sums[1][index]));
            // SAFETY: `self` proves that the CPU has NEON.
            [sums[0][index], sums[1][index]] = cast(unsafe { [vzip1q_s64(a, b), vzip2q_s64(a, b)] });
        }
        sums
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], mut indices: Self::V) -> Self::V {
        for register in &mut indices {
            // SAFETY: `self` proves that the CPU has NEON.
            *register = cast(unsafe { vqtbl1q_u8(cast(table), cast(*register)) });
        }
        indices
    }

    #[inline(always)]
    fn widen_f16(self, bytes: [u8; 32]) -> Self::V {
        let mut wide = self.splat(0);
        for (wide, narrow) in wide.iter_mut().zip(cast::<_, [int16x4_t; 4]>(bytes)) {
            // SAFETY: this is a NEON instruction, and only registers are touched.
            unsafe {
                asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) *wide, in(vreg) narrow, options(pure, nomem, nostack))
            };
        }
        wide
    }

    #[inline(always)]
    fn narrow_f16(self, a: Self::V) -> [u8; 32] {
        let mut narrow: [int16x4_t; 4] = bytemuck::Zeroable::zeroed();
        for (narrow, wide) in narrow.iter_mut().zip(a) {
            // SAFETY: this is a NEON instruction, and only registers are touched.
            unsafe {
                asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) *narrow, in(vreg) wide, options(pure, nomem, nostack))
            };
        }
        cast(narrow)
    }

    #[inline(always)]
    fn transpose(self, bytes: &[u8], stride: usize) -> [Self::V; 4] {
        let start = sixteen_rows(bytes, stride);
        let mut words = [self.splat(0); 4];
        for four in 0..4 {
            // SAFETY: `self` proves that the CPU has NEON, and `sixteen_rows` that the loads are in bounds.
            unsafe {
                let [a, b, c, d]: [int32x4_t; 4] =
                    [0, 1, 2, 3].map(|row| cast(vld1q_u8(start.add((4 * four + row) * stride))));
                let (low, high) = ([vzip1q_s32(a, c), vzip1q_s32(b, d)], [vzip2q_s32(a, c), vzip2q_s32(b, d)]);
                words[0][four] = vzip1q_s32(low[0], low[1]);
                words[1][four] = vzip2q_s32(low[0], low[1]);
                words[2][four] = vzip1q_s32(high[0], high[1]);
                words[3][four] = vzip2q_s32(high[0], high[1]);
            }
        }
        words
    }
}
