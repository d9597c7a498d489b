//! Types whose block is one F16 scale times evenly spaced integers.

use super::bits::{nibbles, planes, spread};
use crate::matmul::dot::Coding;
use crate::matmul::float_scaled::{FloatScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::simd::{Floats, Ints, Simd};

macro_rules! formats {
    ($($name:ident: $block:expr, scale at $scale:literal, $coding:expr, wide: $wide:literal,
       |$panel:ident, $index:ident| $quad:expr $(, minimum $minimum:expr)?;)*) => {$(
        pub(super) struct $name;

        impl FloatScaledFormat for $name {
            type Unpacked = Unpacked<32, $wide, { false $(|| { stringify!($minimum); true })? }>;
            const CODING: Coding = $coding;
            const BLOCK: (usize, usize) = $block;

            #[inline(always)]
            fn quad<S: Simd>($panel: Panel<S>, $index: usize) -> Ints<S> {
                $quad
            }

            #[inline(always)]
            fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
                panel.f16($scale)
            }

            $(#[inline(always)]
            fn minimum<S: Simd>($panel: Panel<S>, _: usize) -> Floats<S> {
                $minimum
            })?
        }
    )*};
}

formats! {
    Q8_0: (32, 34), scale at 0, Coding::Signed(128), wide: true, |panel, index| panel.words(2 + 4 * index);
    Q4_0: (32, 18), scale at 0, Coding::Offset(8), wide: false, |panel, index| nibbles(panel, 2, index);
    Q4_1: (32, 20), scale at 0, Coding::Offset(0), wide: false, |panel, index| nibbles(panel, 4, index),
        minimum panel.f16(2);
    Q5_0: (32, 22), scale at 0, Coding::Offset(16), wide: false, |panel, index| five_bits(panel, 2, index);
    // Centred, so that it is not wide.
    Q5_1: (32, 24), scale at 0, Coding::Offset(16), wide: false, |panel, index| five_bits(panel, 4, index),
        minimum panel.f16(2) + panel.f16(0) * 16.0;
    Tq2: (256, 66), scale at 64, Coding::Offset(1), wide: false, |panel, index| planes(panel, (0, 32), 2, 0, index);
    Tq1: (256, 54), scale at 52, Coding::Offset(1), wide: false, |panel, index| trits(panel, index);
    Q1_0: (128, 18), scale at 0, Coding::Offset(1), wide: false,
        |panel, index| spread(panel.words(2 + index / 8 * 4), index % 8, 1);
}

#[inline(always)]
fn five_bits<S: Simd>(panel: Panel<S>, offset: usize, index: usize) -> Ints<S> {
    nibbles(panel, offset + 4, index) | spread(panel.words(offset), index, 4)
}

#[inline(always)]
fn trits<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
    /// Where each quad's bytes are, and the power of three that brings its digit to the front.
    static PLACES: [(u8, u32); 64] = {
        let (mut places, mut quad) = ([(0, 0); 64], 0);
        while quad < 64 {
            let (offset, words, index) = match quad {
                0..40 => (0, 8, quad),
                40..60 => (32, 4, quad - 40),
                _ => (48, 1, quad - 60),
            };
            places[quad] = ((offset + index % words * 4) as u8, 3u32.pow((index / words) as u32));
            quad += 1;
        }
        places
    };
    let (offset, power) = PLACES[index];
    let fractions = panel.words(usize::from(offset).min(48));
    // Alternate bytes, so that each has room for its product.
    let even = (((fractions & 0x00ff_00ff) * power) & 0x00ff_00ff) * 3;
    let odd = ((((fractions >> 8) & 0x00ff_00ff) * power) & 0x00ff_00ff) * 3;
    ((even >> 8) & 0x0003_0003) | (odd & 0x0300_0300)
}
