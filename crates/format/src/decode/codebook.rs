//! The IQ types of three bits or fewer, in which an index chooses four or eight values from a [`Codebook`].
//!
//! All but IQ1_M open with an F16 unit, which an odd multiple turns into a group's scale.

use super::{field, fill, half_at};
use crate::tables::{self, Codebook};

fn u16_at(block: &[u8], offset: usize) -> usize {
    usize::from(u16::from_le_bytes([block[offset], block[offset + 1]]))
}

fn u32_at(block: &[u8], offset: usize) -> usize {
    u16_at(block, offset) | u16_at(block, offset + 2) << 16
}

fn odd(half: impl Into<usize>) -> f32 {
    (2 * half.into() + 1) as f32
}

/// Completes seven sign bits with an eighth that makes their count even.
fn with_parity(bits: usize) -> u8 {
    let bits = bits as u8 & 127;
    bits | (bits.count_ones() as u8) << 7
}

/// Fills a block, given the scale and the sign bits of every eight values, and the index of every entry.
fn signed<const N: usize>(
    book: &Codebook<N>,
    out: &mut [f32; 256],
    eight: impl Fn(usize) -> (f32, u8),
    index: impl Fn(usize) -> usize,
) {
    fill(out, |i| {
        let (scale, signs) = eight(i / 8);
        let size = scale * f32::from(book.value(index(i / book.width), i % book.width));
        if signs >> (i % 8) & 1 == 1 { -size } else { size }
    });
}

/// The scale and signs of eight values, from a word that has four times seven sign bits under a 4-bit scale.
fn from_word(unit: f32, word: usize, eight: usize) -> (f32, u8) {
    (unit * odd(word >> 28), with_parity(word >> (eight % 4 * 7)))
}

/// For every 32 values, four indices and a word of signs and scale.
pub(crate) fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let eight = |eight| from_word(half_at(block, 0) / 8.0, u32_at(block, 6 + eight / 4 * 8), eight);
    signed(&tables::IQ2_XXS, out, eight, |entry| block[2 + entry / 4 * 8 + entry % 4].into());
}

/// For every eight values, a 9-bit index under seven sign bits; then a 4-bit scale for every 16.
pub(crate) fn iq2_xs(block: &[u8; 74], out: &mut [f32; 256]) {
    let code = |entry: usize| u16_at(block, 2 + 2 * entry);
    let eight =
        |eight| (half_at(block, 0) / 8.0 * odd(field(&block[66..], 4, eight / 2)), with_parity(code(eight) >> 9));
    signed(&tables::IQ2_XS, out, eight, |entry| code(entry) % 512);
}

/// The low bytes of 32 indices, 256 signs, the indices' top bit pairs, and a 4-bit scale for every 16 values.
pub(crate) fn iq2_s(block: &[u8; 82], out: &mut [f32; 256]) {
    let eight = |eight| (half_at(block, 0) / 8.0 * odd(field(&block[74..], 4, eight / 2)), block[34 + eight]);
    let index = |entry| usize::from(block[2 + entry]) | usize::from(field(&block[66..], 2, entry)) << 8;
    signed(&tables::IQ2_S, out, eight, index);
}

/// 64 indices, then a word of signs and scale for every 32 values.
pub(crate) fn iq3_xxs(block: &[u8; 98], out: &mut [f32; 256]) {
    let eight = |eight| from_word(half_at(block, 0) / 4.0, u32_at(block, 66 + eight / 4 * 4), eight);
    signed(&tables::IQ3_XXS, out, eight, |entry| block[2 + entry].into());
}

/// The low bytes of 64 indices, their ninth bits, 256 signs, and a 4-bit scale for every 32 values.
pub(crate) fn iq3_s(block: &[u8; 110], out: &mut [f32; 256]) {
    let eight = |eight| (half_at(block, 0) * odd(field(&block[106..], 4, eight / 4)), block[74 + eight]);
    let index = |entry| usize::from(block[2 + entry]) | usize::from(field(&block[66..], 1, entry)) << 8;
    signed(&tables::IQ3_S, out, eight, index);
}

/// Fills a block, given for every eight values their scale, their index's top bits, and whether they move down by ⅛
/// rather than up. The low bytes of the indices are `low`.
fn shifted(low: &[u8], out: &mut [f32; 256], eight: impl Fn(usize) -> (f32, usize, bool)) {
    for (entry, values) in out.chunks_mut(8).enumerate() {
        let (scale, top, down) = eight(entry);
        let (index, shift) = (usize::from(low[entry]) | (top % 8) << 8, if down { -0.125 } else { 0.125 });
        fill(values, |i| scale * (f32::from(tables::IQ1.value(index, i)) + shift));
    }
}

/// The low bytes of 32 indices; then for every 32 values, four times three top bits, a 3-bit scale and a direction.
pub(crate) fn iq1_s(block: &[u8; 50], out: &mut [f32; 256]) {
    shifted(&block[2..], out, |entry| {
        let rest = u16_at(block, 34 + entry / 4 * 2);
        (half_at(block, 0) * odd(rest >> 12 & 7), rest >> (entry % 4 * 3), rest >> 15 == 1)
    });
}

/// The low bytes of 32 indices; a nibble each of top bits and direction; then four times 16 bits, each with four 3-bit
/// scales under a nibble of the F16 unit.
pub(crate) fn iq1_m(block: &[u8; 56], out: &mut [f32; 256]) {
    let scales = |index: usize| u16_at(block, 48 + 2 * index);
    let unit: usize = (0..4).map(|index| scales(index) >> 12 << (4 * index)).sum();
    let unit = half_at(&unit.to_le_bytes(), 0);
    shifted(block, out, |entry| {
        let rest = usize::from(field(&block[32..], 4, entry));
        (unit * odd(scales(entry / 8) >> (entry / 2 % 4 * 3) & 7), rest, rest >= 8)
    });
}
