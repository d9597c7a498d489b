//! Types whose values are a scale times -1, 0 or 1.

use super::{field, fill, half_at, plane};

/// Runs of 32, 16 and 4 bytes, each byte a fraction of five base-3 digits (four in the last run); then an F16 scale.
pub(crate) fn tq1_0(block: &[u8; 54], out: &mut [f32; 256]) {
    let scale = half_at(block, 52);
    for (values, bytes) in [(0..160, &block[..32]), (160..240, &block[32..48]), (240..256, &block[48..52])] {
        fill(&mut out[values], |i| {
            let fraction = bytes[i % bytes.len()].wrapping_mul(3u8.pow((i / bytes.len()) as u32));
            scale * (f32::from(u16::from(fraction) * 3 / 256) - 1.0)
        });
    }
}

/// 256 bit pairs centred on 1, then an F16 scale.
pub(crate) fn tq2_0(block: &[u8; 66], out: &mut [f32; 256]) {
    let scale = half_at(block, 64);
    fill(out, |i| scale * (f32::from(plane(block, 2, i)) - 1.0));
}

/// An F16 scale, then 128 bits that are set for positive values.
pub(crate) fn q1_0(block: &[u8; 18], out: &mut [f32; 128]) {
    let scale = half_at(block, 0);
    fill(out, |i| if field(&block[2..], 1, i) == 1 { scale } else { -scale });
}
