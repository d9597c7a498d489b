//! The K types: blocks of 256, whose groups have integer scales.

use super::{field, fill, half_at, nibble, plane};

/// For every 16 values a byte with a scale under a minimum, 256 bit pairs, and the F16 units of scales and minimums.
pub(crate) fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (scale_unit, min_unit) = (half_at(block, 80), half_at(block, 82));
    fill(out, |i| {
        let (scale, min) = (f32::from(block[i / 16] & 15), f32::from(block[i / 16] >> 4));
        scale_unit * scale * f32::from(plane(&block[16..], 2, i)) - min_unit * min
    });
}

/// 256 third bits and 256 bit pairs, centred on 4; the nibbles and top bit pairs of 16 scales, centred on 32; their unit.
pub(crate) fn q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    for (group, values) in out.chunks_mut(16).enumerate() {
        let scale = nibble(&block[96..104], group) | (field(&block[104 + group % 4..], 2, group / 4) << 4);
        let scale = half_at(block, 108) * (f32::from(scale) - 32.0);
        let quant = |i| plane(&block[32..], 2, i) | (plane(block, 1, i) << 2);
        fill(values, |i| scale * (f32::from(quant(16 * group + i)) - 4.0));
    }
}

/// The 16-byte head of [`scaled_groups`], then four runs of 64 nibbles.
pub(crate) fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    scaled_groups(block, out, |i| plane(&block[16..], 4, i));
}

/// As Q4_K, with 32 bytes of fifth bits (one bit plane a group) before the nibbles.
pub(crate) fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    scaled_groups(block, out, |i| plane(&block[48..], 4, i) | (plane(&block[16..], 1, i) << 4));
}

/// Eight groups of 32 values, each with a 6-bit scale and a 6-bit minimum.
///
/// The block opens with an F16 unit for the scales, one for the minimums, and 12 bytes. The first eight of those hold
/// groups 0 to 3 in their low six bits, and lend their top two bits to groups 4 to 7, whose nibbles come last.
fn scaled_groups(block: &[u8], out: &mut [f32; 256], quant: impl Fn(usize) -> u8) {
    let (scale_unit, min_unit) = (half_at(block, 0), half_at(block, 2));
    let (scales, mins, nibbles) = (&block[4..8], &block[8..12], &block[12..16]);
    for (group, values) in out.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let six_bits = |bytes: &[u8], shift: u8| match group.checked_sub(4) {
            None => bytes[group] & 63,
            Some(j) => ((bytes[j] >> 6) << 4) | ((nibbles[j] >> shift) & 15),
        };
        let scale = scale_unit * f32::from(six_bits(scales, 0));
        let min = min_unit * f32::from(six_bits(mins, 4));
        fill(values, |i| scale * f32::from(quant(32 * group + i)) - min);
    }
}

/// Two runs of 128 nibbles, two of 128 top bit pairs, a signed scale for every 16 values and their F16 unit; centred
/// on 32.
pub(crate) fn q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let unit = half_at(block, 208);
    for (group, values) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let scale = unit * f32::from(block[192 + group].cast_signed());
        let (run, first) = (group / 8, group % 8 * 16);
        let (nibbles, pairs) = (&block[run * 64..][..64], &block[128 + run * 32..][..32]);
        for (i, value) in (first..).zip(values) {
            let top = (pairs[i % 32] >> (i / 32 * 2)) & 3;
            *value = scale * (f32::from(nibble(nibbles, i) | (top << 4)) - 32.0);
        }
    }
}
