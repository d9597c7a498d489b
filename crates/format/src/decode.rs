//! One function a tensor type, from a block's bytes to its values.
//!
//! These define what each type means, and the kernels are tested against them. Products are rounded in the order that
//! the `gguf` Python package uses, so the results have the same bits.

use half::f16;

/// Runs a block's decoder over slices whose lengths the caller has checked.
pub(crate) fn blocks<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    out: &mut [f32],
    decoder: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    for (block, values) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        decoder(block, values);
    }
}

fn half_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

/// Value `i` of a run whose first half is in the low nibbles of `bytes` and whose second half is in the high ones.
fn nibble(bytes: &[u8], i: usize) -> u8 {
    if i < bytes.len() { bytes[i] & 15 } else { bytes[i - bytes.len()] >> 4 }
}

pub(crate) fn float32(block: &[u8; 4], out: &mut [f32; 1]) {
    out[0] = f32::from_le_bytes(*block);
}

pub(crate) fn float16(block: &[u8; 2], out: &mut [f32; 1]) {
    out[0] = half_at(block, 0);
}

pub(crate) fn bfloat16(block: &[u8; 2], out: &mut [f32; 1]) {
    out[0] = f32::from_le_bytes([0, 0, block[0], block[1]]);
}

/// An F16 scale, then 32 signed bytes.
pub(crate) fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for (value, quant) in out.iter_mut().zip(&block[2..]) {
        *value = scale * f32::from(quant.cast_signed());
    }
}

/// An F16 scale, then 32 nibbles centred on 8.
pub(crate) fn q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for (i, value) in out.iter_mut().enumerate() {
        *value = scale * (f32::from(nibble(&block[2..], i)) - 8.0);
    }
}

/// An F16 scale, 32 fifth bits, then 32 nibbles; centred on 16.
pub(crate) fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for (i, value) in out.iter_mut().enumerate() {
        let fifth = (block[2 + i / 8] >> (i % 8)) & 1;
        *value = scale * (f32::from(nibble(&block[6..], i) | (fifth << 4)) - 16.0);
    }
}

/// The 16-byte head of [`scaled_groups`], then four runs of 64 nibbles.
pub(crate) fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    scaled_groups(block, out, |group, i| group_nibble(&block[16..], group, i));
}

/// As Q4_K, with 32 bytes of fifth bits (one bit plane a group) before the nibbles.
pub(crate) fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    scaled_groups(block, out, |group, i| group_nibble(&block[48..], group, i) | (((block[16 + i] >> group) & 1) << 4));
}

fn group_nibble(nibbles: &[u8], group: usize, i: usize) -> u8 {
    (nibbles[group / 2 * 32 + i] >> (group % 2 * 4)) & 15
}

/// Eight groups of 32 values, each with a 6-bit scale and a 6-bit minimum.
///
/// The block opens with an F16 unit for the scales, one for the minimums, and 12 bytes. The first eight of those hold
/// groups 0 to 3 in their low six bits, and lend their top two bits to groups 4 to 7, whose nibbles come last.
fn scaled_groups(block: &[u8], out: &mut [f32; 256], quant: impl Fn(usize, usize) -> u8) {
    let (scale_unit, min_unit) = (half_at(block, 0), half_at(block, 2));
    let (scales, mins, nibbles) = (&block[4..8], &block[8..12], &block[12..16]);
    for (group, values) in out.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let six_bits = |bytes: &[u8], shift: u8| match group.checked_sub(4) {
            None => bytes[group] & 63,
            Some(j) => ((bytes[j] >> 6) << 4) | ((nibbles[j] >> shift) & 15),
        };
        let scale = scale_unit * f32::from(six_bits(scales, 0));
        let min = min_unit * f32::from(six_bits(mins, 4));
        for (i, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(quant(group, i)) - min;
        }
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
