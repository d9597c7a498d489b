//! One function a tensor type, from a block's bytes to its values.
//!
//! These define what each type means, and the kernels are tested against them. Products are rounded in the order that
//! the `gguf` Python package uses, so the results have the same bits.

mod codebook;
mod k_quants;
mod small_blocks;
mod ternary;

use half::f16;

pub(crate) use self::{codebook::*, k_quants::*, small_blocks::*, ternary::*};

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

/// Field `i` of `bytes`, counting fields of `bits` from the low end of the first byte.
fn field(bytes: &[u8], bits: usize, i: usize) -> u8 {
    (bytes[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1)
}

/// Field `i` of runs of 32 bytes, each of which is read a plane of `bits` at a time.
fn plane(bytes: &[u8], bits: usize, i: usize) -> u8 {
    let (plane, planes) = (i / 32, 8 / bits);
    field(&bytes[plane / planes * 32 + i % 32..], bits, plane % planes)
}

fn fill(out: &mut [f32], value: impl Fn(usize) -> f32) {
    out.iter_mut().enumerate().for_each(|(i, place)| *place = value(i));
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
