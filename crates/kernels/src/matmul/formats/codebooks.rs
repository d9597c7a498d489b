//! The IQ types of three bits or fewer. Indices are looked up two to a lane, and each entry is then spread to bytes.

use puna_format::tables::{self, Codebook};

use super::bits::{fields_from, raised, spread};
use crate::matmul::dot::Coding;
use crate::matmul::float_scaled::{FloatScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::simd::{Floats, Ints, Simd};
use crate::unroll::unroll;

/// What is added to every weight.
const OFFSET: u8 = 64;

/// A codebook, rearranged for vectors.
#[repr(C, align(64))]
struct Book<const N: usize> {
    /// Nibbles for the bytes of a quad, in the order 0, 2, 1, 3. In an entry of eight, each also serves the next quad.
    entries: [u16; N],
    /// The weight for each choice, and from the eighth on for each choice with its sign bit set.
    weights: [u8; 16],
}

impl<const N: usize> Book<N> {
    /// A sign bit negates a value, or if `shifts` turns `8 × value + 1` into `8 × value - 1`.
    const fn new(book: &Codebook<N>, shifts: bool) -> Self {
        let (mut entries, mut weights, mut index) = ([0; N], [0; 16], 0);
        while index < N * book.width {
            let (entry, place) = (index / book.width, index % book.width);
            entries[entry] |= (book.choice(entry, place) as u16) << ([0, 8, 4, 12][place % 4] + place / 4 * 2);
            index += 1;
        }
        index = 0;
        while index < book.levels.len() {
            let level = book.levels[index];
            (weights[index], weights[8 + index]) =
                if shifts { (8 * level + 1, 8 * level - 1) } else { (level, -level) };
            index += 1;
        }
        Self { entries, weights: raised(weights, OFFSET) }
    }

    /// The nibbles of the entries whose indices are in the low halves of `pair`, and of those in the high halves.
    #[inline(always)]
    fn nibbles<S: Simd>(&self, pair: Ints<S>) -> [Ints<S>; 2] {
        let entries = Ints(pair.0, pair.0.lookup_halves(&self.entries, pair.1));
        let (low, high) = (entries & 0xffff, entries >> 16);
        [low | (low << 12), high | (high << 12)]
    }

    /// The nibbles of four entries. `low` has their indices' low bytes, and `tops` a field of `step` bits for each,
    /// which begins with the other `bits`.
    #[inline(always)]
    fn four<S: Simd>(&self, low: Ints<S>, tops: Ints<S>, step: usize) -> [Ints<S>; 4] {
        let bits = N.ilog2() as usize - 8;
        let mut nibbles = [low; 4];
        unroll!(first < 2 => {
            let tops = (tops.field(first * step, bits) << 8) | (tops.field((first + 2) * step, bits) << 24);
            [nibbles[first], nibbles[first + 2]] = self.nibbles(((low >> (8 * first as u32)) & 0x00ff_00ff) | tops);
        });
        nibbles
    }

    /// 32 weights, from four entries of eight or eight of four, and a sign bit each.
    #[inline(always)]
    fn quads<S: Simd>(&self, nibbles: &[Ints<S>], signs: Ints<S>) -> [Ints<S>; 8] {
        let mut quads = [signs; 8];
        unroll!(quad < 8 => {
            let choices = match nibbles.len() {
                4 => nibbles[quad / 2].byte_fields(quad % 2 * 2, 2, 0),
                _ => nibbles[quad].byte_fields(0, 3, 0),
            };
            quads[quad] = (choices | spread(signs, quad, 3)).lookup(self.weights);
        });
        quads
    }
}

static IQ2_XXS: Book<256> = Book::new(&tables::IQ2_XXS, false);
static IQ2_XS: Book<512> = Book::new(&tables::IQ2_XS, false);
static IQ2_S: Book<1024> = Book::new(&tables::IQ2_S, false);
static IQ3_XXS: Book<256> = Book::new(&tables::IQ3_XXS, false);
static IQ3_S: Book<512> = Book::new(&tables::IQ3_S, false);
static IQ1: Book<2048> = Book::new(&tables::IQ1, true);

/// Sets the top bit of each byte so that an even number of its bits are set.
#[inline(always)]
fn with_parity<S: Simd>(bytes: Ints<S>) -> Ints<S> {
    const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    bytes | ((bytes ^ (bytes >> 4)) & 0x0f0f_0f0f).lookup(ODD)
}

/// The signs in a word's four runs of seven bits.
#[inline(always)]
fn sevens<S: Simd>(word: Ints<S>) -> Ints<S> {
    let pairs = (word & 0x3fff) | ((word << 2) & 0x3fff_0000);
    with_parity((pairs & 0x007f_007f) | ((pairs << 1) & 0x7f00_7f00))
}

/// `unit` times the odd number that the low `bits` of `half` stand for.
#[inline(always)]
fn odd<S: Simd>(unit: Floats<S>, half: Ints<S>, bits: usize) -> Floats<S> {
    unit * ((half.field(0, bits) << 1) | 1).to_floats()
}

macro_rules! formats {
    ($($name:ident: $bytes:literal, group $size:literal, wide: $wide:literal,
       |$panel:ident, $run:ident| $quads:expr, |$group:ident| $scale:expr;)*) => {$(
        pub(super) struct $name;

        impl FloatScaledFormat for $name {
            type Unpacked = Unpacked<$size, $wide, false>;
            const CODING: Coding = Coding::Offset(OFFSET);
            const BLOCK: (usize, usize) = (256, $bytes);
            const IN_REGISTERS: bool = false;

            #[inline(always)]
            fn quads<S: Simd>($panel: Panel<S>, $run: usize) -> [Ints<S>; 8] {
                $quads
            }

            #[inline(always)]
            fn scale<S: Simd>($panel: Panel<S>, $group: usize) -> Floats<S> {
                $scale
            }
        }
    )*};
}

formats! {
    Iq2Xxs: 66, group 32, wide: true, |panel, run| {
        let low = panel.words(2 + 8 * run);
        IQ2_XXS.quads(&IQ2_XXS.four(low, low, 0), sevens(panel.words(6 + 8 * run)))
    }, |group| odd(panel.f16(0) * 0.125, panel.words(6 + 8 * group) >> 28, 4);

    Iq2Xs: 74, group 16, wide: true, |panel, run| {
        let (first, second) = (panel.words(2 + 8 * run), panel.words(6 + 8 * run));
        let signs = first.field(9, 7) | ((first >> 17) & 0x7f00) | ((second << 7) & 0x007f_0000);
        let signs = with_parity(signs | ((second >> 1) & 0x7f00_0000));
        IQ2_XS.quads([IQ2_XS.nibbles(first), IQ2_XS.nibbles(second)].as_flattened(), signs)
    }, |group| odd(panel.f16(0) * 0.125, fields_from(panel, 66, 4, group), 4);

    Iq2S: 82, group 16, wide: true, |panel, run| {
        IQ2_S.quads(&IQ2_S.four(panel.words(2 + 4 * run), fields_from(panel, 66, 8, run), 2), panel.words(34 + 4 * run))
    }, |group| odd(panel.f16(0) * 0.125, fields_from(panel, 74, 4, group), 4);

    Iq3Xxs: 98, group 32, wide: true, |panel, run| {
        let (first, second) = (panel.words(2 + 8 * run), panel.words(6 + 8 * run));
        let nibbles = [IQ3_XXS.four(first, first, 0), IQ3_XXS.four(second, second, 0)];
        IQ3_XXS.quads(nibbles.as_flattened(), sevens(panel.words(66 + 4 * run)))
    }, |group| odd(panel.f16(0) * 0.25, panel.words(66 + 4 * group) >> 28, 4);

    Iq3S: 110, group 32, wide: false, |panel, run| {
        let (first, second, tops) = (panel.words(2 + 8 * run), panel.words(6 + 8 * run), fields_from(panel, 66, 8, run));
        let nibbles = [IQ3_S.four(first, tops, 1), IQ3_S.four(second, tops >> 4, 1)];
        IQ3_S.quads(nibbles.as_flattened(), panel.words(74 + 4 * run))
    }, |group| odd(panel.f16(0), fields_from(panel, 106, 4, group), 4);

    Iq1S: 50, group 32, wide: false, |panel, run| {
        let rest = fields_from(panel, 34, 16, run);
        IQ1.quads(&IQ1.four(panel.words(2 + 4 * run), rest, 3), rest.signed_field(15, 1))
    }, |group| odd(panel.f16(0) * 0.125, fields_from(panel, 34, 16, group) >> 12, 3);

    Iq1M: 56, group 16, wide: false, |panel, run| {
        let (rest, mut signs) = (fields_from(panel, 32, 16, run), Ints::splat(panel.s, 0));
        unroll!(entry < 4 => signs = signs | (rest.signed_field(4 * entry + 3, 1) & (0xff << (8 * entry))));
        IQ1.quads(&IQ1.four(panel.words(4 * run), rest, 4), signs)
    }, |group| {
        let nibbles = ((panel.words(48) >> 12) & 0x000f_000f) | ((panel.words(52) >> 4) & 0x0f00_0f00);
        let unit = Floats::load_f16(panel.s, &panel.s.narrow_u16((nibbles | (nibbles >> 12)).1));
        odd(unit * 0.125, fields_from(panel, 48, 16, group / 4) >> (group % 4 * 3) as u32, 3)
    };
}
