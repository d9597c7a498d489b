//! Types whose nibbles choose among 16 unevenly spaced levels.

use puna_format::tables::{FP4_DOUBLED, IQ4_LEVELS};

use super::bits::{nibbles, planes, raised};
use crate::matmul::dot::Coding;
use crate::matmul::float_scaled::{FloatScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::simd::{Floats, Ints, Simd};

const IQ4: [u8; 16] = raised(IQ4_LEVELS, 128);
const FP4: [u8; 16] = raised(FP4_DOUBLED, 16);

pub(super) struct Iq4Nl;

impl FloatScaledFormat for Iq4Nl {
    type Unpacked = Unpacked<32, true, false>;
    const CODING: Coding = Coding::Offset(128);
    const BLOCK: (usize, usize) = (32, 18);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        nibbles(panel, 2, index).lookup(IQ4)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        panel.f16(0)
    }
}

pub(super) struct Iq4Xs;

impl FloatScaledFormat for Iq4Xs {
    type Unpacked = Unpacked<32, true, false>;
    const CODING: Coding = Coding::Offset(128);
    const BLOCK: (usize, usize) = (256, 136);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        nibbles(panel, 8, index).lookup(IQ4)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Floats<S> {
        let scale = panel.words(4).field(4 * group, 4) | (panel.u16(2).field(2 * group, 2) << 4);
        panel.f16(0) * (scale - 32).to_floats()
    }
}

pub(super) struct Mxfp4;

impl FloatScaledFormat for Mxfp4 {
    type Unpacked = Unpacked<32, false, false>;
    const CODING: Coding = Coding::Offset(16);
    const BLOCK: (usize, usize) = (32, 17);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        nibbles(panel, 1, index).lookup(FP4)
    }

    /// The two smallest are denormal, but count as the smallest normal number: products with denormals are slow, and
    /// blocks of zeros have such scales.
    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _: usize) -> Floats<S> {
        ((panel.u8(0) - 1).max(Ints::splat(panel.s, 1)) << 23).as_floats()
    }
}

pub(super) struct Nvfp4;

impl FloatScaledFormat for Nvfp4 {
    type Unpacked = Unpacked<16, false, false>;
    const CODING: Coding = Coding::Offset(16);
    const BLOCK: (usize, usize) = (64, 36);

    #[inline(always)]
    fn quad<S: Simd>(panel: Panel<S>, index: usize) -> Ints<S> {
        planes(panel, (4, 8), 4, 0, index).lookup(FP4)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, group: usize) -> Floats<S> {
        let (s, code) = (panel.s, panel.words(0).field(8 * group, 8));
        let normal = (((code & 0x7f) << 20) + (119 << 23)).as_floats();
        // This is the value where the exponent is zero, and no less than `normal` elsewhere.
        let denormal = normal + normal - 1.0 / 128.0;
        Floats(s, s.unless_below(s.min(normal.1, denormal.1), (code ^ 0x7f).to_floats().1, Floats::splat(s, 0.5).1))
    }
}
