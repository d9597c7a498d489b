//! AVX2 with FMA and F16C, and optionally AVX-VNNI.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{ByteDot, Simd, Tile, align_stack, per_register, sixteen_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx2<const VNNI: bool>(());

/// Makes the compiler finish `sum` here. It would otherwise regroup a tile's additions, and run out of registers.
#[inline]
#[target_feature(enable = "avx")]
fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: there are no instructions.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type V = [__m256i; 2];

    const NAME: &'static str = if VNNI { "avx-vnni" } else { "avx2" };
    const BYTE_DOT: ByteDot = if VNNI { ByteDot::Unsigned } else { ByteDot::UnsignedHalves };
    const INT_TILE: Tile = Tile { panels: 1, tokens: 5 };
    const FLOAT_TILE: Tile = Tile { panels: 1, tokens: 6 };

    fn detect() -> Option<Self> {
        let base =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (base && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<T>(work: impl FnOnce() -> T) -> T {
            align_stack();
            work()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<T>(work: impl FnOnce() -> T) -> T {
            align_stack();
            work()
        }
        // SAFETY: `detect` found these features before it made `self`.
        unsafe { if VNNI { with_vnni(work) } else { plain(work) } }
    }

    #[inline(always)]
    fn splat(self, bits: u32) -> Self::V {
        // SAFETY: `self` proves that the CPU has AVX2.
        [unsafe { _mm256_set1_epi32(bits.cast_signed()) }; 2]
    }

    per_register! { [0, 1]:
        add(a, b): __m256 => _mm256_add_ps(a, b);
        sub(a, b): __m256 => _mm256_sub_ps(a, b);
        mul(a, b): __m256 => _mm256_mul_ps(a, b);
        div(a, b): __m256 => _mm256_div_ps(a, b);
        mul_add(a, b, c): __m256 => _mm256_fmadd_ps(a, b, c);
        max(a, b): __m256 => _mm256_max_ps(a, b);
        min(a, b): __m256 => _mm256_min_ps(a, b);
        unless_below(value, x, limit): __m256 => _mm256_and_ps(_mm256_cmp_ps::<_CMP_NLT_UQ>(x, limit), value);
        to_float(a): __m256i => _mm256_cvtepi32_ps(a);
        add_int(a, b): __m256i => _mm256_add_epi32(a, b);
        sub_int(a, b): __m256i => _mm256_sub_epi32(a, b);
        mul_int(a, b): __m256i => _mm256_mullo_epi32(a, b);
        max_int(a, b): __m256i => _mm256_max_epi32(a, b);
        and(a, b): __m256i => _mm256_and_si256(a, b);
        or(a, b): __m256i => _mm256_or_si256(a, b);
        xor(a, b): __m256i => _mm256_xor_si256(a, b);
        shl(a, count): __m256i => _mm256_sllv_epi32(a, count);
        shr(a, count): __m256i => _mm256_srlv_epi32(a, count);
        shr_signed(a, count): __m256i => _mm256_srav_epi32(a, count);
        sub_bytes(a, b): __m256i => _mm256_sub_epi8(a, b);
        abs_bytes(a): __m256i => _mm256_abs_epi8(a);
        dot_bytes(sum, weights, activations): __m256i => if VNNI {
            in_order(_mm256_dpbusd_avx_epi32(sum, weights, activations))
        } else {
            in_order(_mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, activations)))
        };
        // The weight's sign moves to the activation, so that no pair of products saturates.
        dot_signed_bytes(sum, weights, activations): __m256i => {
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(activations, weights));
            in_order(_mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        };
        dot_halves(sum, a, b): __m256i => if VNNI {
            _mm256_dpwssd_avx_epi32(sum, a, b)
        } else {
            _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
        };
    }

    #[inline(always)]
    fn swap_lanes(self, [a, b]: Self::V, distance: usize) -> Self::V {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            match distance {
                1 => [_mm256_shuffle_epi32::<0b10_11_00_01>(a), _mm256_shuffle_epi32::<0b10_11_00_01>(b)],
                2 => [_mm256_shuffle_epi32::<0b01_00_11_10>(a), _mm256_shuffle_epi32::<0b01_00_11_10>(b)],
                4 => [_mm256_permute2x128_si256::<1>(a, a), _mm256_permute2x128_si256::<1>(b, b)],
                _ => [b, a],
            }
        }
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], [a, b]: Self::V) -> Self::V {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let table = _mm256_broadcastsi128_si256(cast(table));
            [_mm256_shuffle_epi8(table, a), _mm256_shuffle_epi8(table, b)]
        }
    }

    #[inline(always)]
    fn widen_f16(self, bytes: [u8; 32]) -> Self::V {
        let [a, b]: [__m128i; 2] = cast(bytes);
        // SAFETY: `self` proves that the CPU has F16C.
        cast(unsafe { [_mm256_cvtph_ps(a), _mm256_cvtph_ps(b)] })
    }

    #[inline(always)]
    fn narrow_f16(self, [a, b]: Self::V) -> [u8; 32] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: `self` proves that the CPU has F16C.
        cast(unsafe { [_mm256_cvtps_ph::<NEAREST>(cast(a)), _mm256_cvtps_ph::<NEAREST>(cast(b))] })
    }

    #[inline(always)]
    fn widen_u16(self, bytes: [u8; 32]) -> Self::V {
        let [a, b]: [__m128i; 2] = cast(bytes);
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { [_mm256_cvtepu16_epi32(a), _mm256_cvtepu16_epi32(b)] }
    }

    #[inline(always)]
    fn narrow_u16(self, a: Self::V) -> [u8; 32] {
        let [a, b] = self.and(a, self.splat(0xffff));
        // SAFETY: `self` proves that the CPU has AVX2.
        cast(unsafe { _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(a, b)) })
    }

    #[inline(always)]
    fn widen_i8(self, bytes: [u8; 16]) -> Self::V {
        let [a, b]: [i64; 2] = cast(bytes);
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { [_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(a)), _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(b))] }
    }

    #[inline(always)]
    fn narrow_u8(self, a: Self::V) -> [u8; 16] {
        let [a, b] = self.and(a, self.splat(0xff));
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let halves = _mm256_packus_epi32(a, b);
            let bytes = _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            cast(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }
    }

    #[inline(always)]
    fn transpose(self, bytes: &[u8], stride: usize) -> [Self::V; 4] {
        let start = sixteen_rows(bytes, stride);
        let mut words = [self.splat(0); 4];
        for half in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2, and `sixteen_rows` that the loads are in bounds.
            unsafe {
                let mut rows = [_mm256_setzero_si256(); 4];
                for (index, two) in rows.iter_mut().enumerate() {
                    let first = start.add((8 * half + index) * stride);
                    *two = _mm256_loadu2_m128i(first.add(4 * stride).cast(), first.cast());
                }
                let low = [_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])];
                let high = [_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])];
                words[0][half] = _mm256_unpacklo_epi64(low[0], low[1]);
                words[1][half] = _mm256_unpackhi_epi64(low[0], low[1]);
                words[2][half] = _mm256_unpacklo_epi64(high[0], high[1]);
                words[3][half] = _mm256_unpackhi_epi64(high[0], high[1]);
            }
        }
        words
    }
}
