//! The IQ types of three bits or fewer. Indices are looked up two to a lane, and each entry is then spread to bytes.

use puna_format::tables::{self, Codebook};

use super::bits::{fields_from, raised, spread};
use crate::matmul::dot::Coding;
use crate::matmul::float_scaled::{FloatScaledFormat, Unpacked};
use crate::matmul::layout::Panel;
use crate::matmul::{PANELS, Sums};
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
}

/// Indices 0 and 2, then 1 and 3, in the halves of two words. `low` has their low bytes, and `tops` a field of `step`
/// bits for each, which begins with their other `bits`.
#[inline(always)]
fn four<S: Simd>(low: Ints<S>, tops: Ints<S>, step: usize, bits: usize) -> [Ints<S>; 2] {
    let mut pairs = [low; 2];
    unroll!(first < 2 => {
        let tops = (tops.field(first * step, bits) << 8) | (tops.field((first + 2) * step, bits) << 24);
        pairs[first] = ((low >> (8 * first as u32)) & 0x00ff_00ff) | tops;
    });
    pairs
}

/// The low halves of two words, then their high halves.
#[inline(always)]
fn transposed<S: Simd>(first: Ints<S>, second: Ints<S>) -> [Ints<S>; 2] {
    [(first & 0xffff) | (second << 16), (first >> 16) | (second & 0xffff_0000)]
}

/// The choices of quad `quad`, a byte each, from the entries of a run in pairs as [`four`] makes them.
#[inline(always)]
fn choices<S: Simd>(s: S, pairs: &[S::V], quad: usize) -> Ints<S> {
    let entry = quad * pairs.len() / 4;
    let nibbles = Ints(s, pairs[entry / 4 * 2 + entry % 2]).field(entry % 4 / 2 * 16, 16);
    let nibbles = nibbles | (nibbles << 12);
    if pairs.len() == 2 { nibbles.byte_fields(quad % 2 * 2, 2, 0) } else { nibbles.byte_fields(0, 3, 0) }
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

/// Each format gives the index pairs of a run, the sign bits of a quad of it, and a group's scale.
macro_rules! formats {
    ($($name:ident: $bytes:literal, $book:ident, group $size:literal, wide: $wide:literal,
       |$panel:ident, $run:ident| $pairs:expr, |$quad:ident| $signs:expr, |$group:ident| $scale:expr;)*) => {$(
        pub(super) struct $name;

        impl FloatScaledFormat for $name {
            type Unpacked = Unpacked<$size, $wide, false>;
            const CODING: Coding = Coding::Offset(OFFSET);
            const BLOCK: (usize, usize) = (256, $bytes);
            const IN_REGISTERS: bool = false;

            #[inline(always)]
            fn unpack_quads<S: Simd>(s: S, block: &[u8], $run: usize, lines: &mut [Sums]) {
                let (mut pairs, mut count) = ([s.splat(0); 4 * PANELS], 0);
                unroll!(index < PANELS => {
                    let $panel = Panel::new(s, block, index);
                    let found = $pairs;
                    count = found.len();
                    unroll!(pair < 4 => if pair < count { pairs[index * count + pair] = found[pair].1 });
                });
                s.lookup_halves(&$book.entries, &mut pairs[..PANELS * count]);
                for index in 0..PANELS {
                    let ($panel, mut quads) = (Panel::new(s, block, index), [Ints::splat(s, 0); 8]);
                    unroll!($quad < 8 => quads[$quad] = choices(s, &pairs[index * count..][..count], $quad) | $signs);
                    unroll!(quad < 8 => {
                        lines[quad][index] = Self::SHAPE.ready(Self::CODING, quads[quad].lookup($book.weights)).line();
                    });
                }
            }

            #[inline(always)]
            fn scale<S: Simd>($panel: Panel<S>, $group: usize) -> Floats<S> {
                $scale
            }
        }
    )*};
}

formats! {
    Iq2Xxs: 66, IQ2_XXS, group 32, wide: true,
        |panel, run| [panel.words(2 + 8 * run), panel.words(2 + 8 * run) >> 8],
        |quad| spread(sevens(panel.words(6 + 8 * run)), quad, 3),
        |group| odd(panel.f16(0) * 0.125, panel.words(6 + 8 * group) >> 28, 4);

    Iq2Xs: 74, IQ2_XS, group 16, wide: true,
        |panel, run| transposed(panel.words(2 + 8 * run), panel.words(6 + 8 * run)),
        |quad| {
            let [even, odd] = transposed(panel.words(2 + 8 * run), panel.words(6 + 8 * run));
            spread(with_parity(((even >> 9) & 0x007f_007f) | ((odd >> 1) & 0x7f00_7f00)), quad, 3)
        },
        |group| odd(panel.f16(0) * 0.125, fields_from(panel, 66, 4, group), 4);

    Iq2S: 82, IQ2_S, group 16, wide: true,
        |panel, run| four(panel.words(2 + 4 * run), fields_from(panel, 66, 8, run), 2, 2),
        |quad| spread(panel.words(34 + 4 * run), quad, 3),
        |group| odd(panel.f16(0) * 0.125, fields_from(panel, 74, 4, group), 4);

    Iq3Xxs: 98, IQ3_XXS, group 32, wide: true,
        |panel, run| {
            let (first, second) = (panel.words(2 + 8 * run), panel.words(6 + 8 * run));
            [first, first >> 8, second, second >> 8]
        },
        |quad| spread(sevens(panel.words(66 + 4 * run)), quad, 3),
        |group| odd(panel.f16(0) * 0.25, panel.words(66 + 4 * group) >> 28, 4);

    Iq3S: 110, IQ3_S, group 32, wide: false,
        |panel, run| {
            let tops = fields_from(panel, 66, 8, run);
            let [a, b] = four(panel.words(2 + 8 * run), tops, 1, 1);
            let [c, d] = four(panel.words(6 + 8 * run), tops >> 4, 1, 1);
            [a, b, c, d]
        },
        |quad| spread(panel.words(74 + 4 * run), quad, 3),
        |group| odd(panel.f16(0), fields_from(panel, 106, 4, group), 4);

    Iq1S: 50, IQ1, group 32, wide: false,
        |panel, run| four(panel.words(2 + 4 * run), fields_from(panel, 34, 16, run), 3, 3),
        |_quad| fields_from(panel, 34, 16, run).signed_field(15, 1) & 0x0808_0808,
        |group| odd(panel.f16(0) * 0.125, fields_from(panel, 34, 16, group) >> 12, 3);

    Iq1M: 56, IQ1, group 16, wide: false,
        |panel, run| four(panel.words(4 * run), fields_from(panel, 32, 16, run), 4, 3),
        |quad| fields_from(panel, 32, 16, run).signed_field(quad / 2 * 4 + 3, 1) & 0x0808_0808,
        |group| {
            let nibbles = ((panel.words(48) >> 12) & 0x000f_000f) | ((panel.words(52) >> 4) & 0x0f00_0f00);
            let unit = Floats::load_f16(panel.s, &panel.s.narrow_u16((nibbles | (nibbles >> 12)).1));
            odd(unit * 0.125, fields_from(panel, 48, 16, group / 4) >> (group % 4 * 3) as u32, 3)
        };
}
