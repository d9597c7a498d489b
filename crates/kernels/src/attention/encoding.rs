//! The forms in which the cache stores numbers.

use half::f16;
use puna_format::TensorType;

use crate::LANES;
use crate::simd::{Floats, Ints, ROUNDER, Simd};
use crate::unroll::unroll;

/// Numbers that share a scale.
pub(super) const BLOCK: usize = 32;

const LARGEST: f32 = f16::MAX.to_f32_const();

/// How keys or values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Two bytes a number.
    F16,
    /// A byte a number, and a scale for every 32.
    Q8,
    /// A nibble a number, and a scale for every 32.
    Q4,
}

impl Encoding {
    /// The one with the size and precision of `ty`, if there is one.
    pub fn of(ty: TensorType) -> Option<Self> {
        match ty {
            TensorType::F16 => Some(Self::F16),
            TensorType::Q8_0 => Some(Self::Q8),
            TensorType::Q4_0 => Some(Self::Q4),
            _ => None,
        }
    }

    /// Whether it can store heads of `width` numbers.
    pub fn fits(self, width: usize) -> bool {
        self == Self::F16 || width.is_multiple_of(BLOCK)
    }

    /// The size of `count` numbers, without their scales.
    pub(super) fn bytes(self, count: usize) -> usize {
        match self {
            Self::F16 => 2 * count,
            Self::Q8 => count,
            Self::Q4 => count / 2,
        }
    }

    pub(super) fn scales(self, count: usize) -> usize {
        if self == Self::F16 { 0 } else { count / BLOCK }
    }

    /// A block's F16 scale and its bytes. It is [mixed](mix) first.
    #[inline(always)]
    pub(super) fn quantize<S: Simd>(self, s: S, numbers: &[f32; BLOCK]) -> ([u8; 2], [u8; BLOCK]) {
        let [first, second] = mix(s, numbers);
        let (first, second) = (first.clamp(LARGEST), second.clamp(LARGEST));
        let (highest, lowest) = (first.max(second).highest(), -(first * -1.0).max(second * -1.0).highest());
        // The integers reach further below zero, so the largest number goes there.
        let least = if self == Self::Q8 { -128.0 } else { -8.0 };
        let scale = f16::from_f32(if highest > -lowest { highest } else { lowest } / least);
        let factor = if scale.to_f32() == 0.0 { 0.0 } else { 1.0 / scale.to_f32() };
        let centre = Floats::splat(s, 0.5);
        let first = ((first.mul_add(Floats::splat(s, factor), centre).clamp(-0.5 - least) - centre) + ROUNDER).bits();
        let second = ((second.mul_add(Floats::splat(s, factor), centre).clamp(-0.5 - least) - centre) + ROUNDER).bits();
        let first = if self == Self::Q8 { first } else { (first & 15) | (second << 4) };
        (scale.to_le_bytes(), bytemuck::cast([s.narrow_u8(first.1), s.narrow_u8(second.1)]))
    }

    /// Integers from the first half of some blocks, and from the second half, whose own bytes would be `distance` on.
    #[inline(always)]
    pub(super) fn integers<S: Simd>(self, s: S, bytes: &[u8], distance: usize) -> [Floats<S>; 2] {
        let first = Ints::load_i8(s, bytes);
        match self {
            Self::Q4 => [first.signed_field(0, 4).to_floats(), first.signed_field(4, 28).to_floats()],
            _ => [first.to_floats(), Ints::load_i8(s, &bytes[distance..]).to_floats()],
        }
    }

    /// Moves numbers into the basis that they are stored in, or back.
    #[inline(always)]
    pub(super) fn change_basis<S: Simd>(self, s: S, numbers: &mut [f32]) {
        for block in numbers.as_chunks_mut().0.iter_mut().take_while(|_| self != Self::F16) {
            let [first, second] = mix(s, block);
            *block = bytemuck::cast([first.1, second.1]);
        }
    }
}

/// The Hadamard transform. It keeps dot products and undoes itself, and spreads out the few large numbers in a head,
/// which would otherwise take all of a block's precision.
#[inline(always)]
fn mix<S: Simd>(s: S, numbers: &[f32; BLOCK]) -> [Floats<S>; 2] {
    let mut halves = [Floats::load_padded(s, numbers), Floats::load_padded(s, &numbers[LANES..])];
    const INDICES: [u32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    let lanes = Ints(s, bytemuck::cast(INDICES));
    unroll!(level < 4 => unroll!(half < 2 => {
        let (bits, signs) = (halves[half].bits(), (lanes >> level as u32) << 31);
        halves[half] = (bits ^ signs).as_floats() + bits.swap_lanes(1 << level).as_floats();
    }));
    let scale = (BLOCK as f32).sqrt().recip();
    [(halves[0] + halves[1]) * scale, (halves[0] - halves[1]) * scale]
}

/// Up to 16 numbers as finite F16.
#[inline(always)]
pub(super) fn narrow<S: Simd>(s: S, numbers: &[f32]) -> [u8; 2 * LANES] {
    s.narrow_f16(Floats::load_padded(s, numbers).clamp(LARGEST).1)
}
