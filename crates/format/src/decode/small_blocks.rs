//! Types with a float scale for every 16 or 32 values.

use super::{field, fill, half_at, nibble};
use crate::tables::{FP4_DOUBLED, IQ4_LEVELS};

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
    fill(out, |i| scale * (f32::from(nibble(&block[2..], i)) - 8.0));
}

/// An F16 scale, 32 fifth bits, then 32 nibbles; centred on 16.
pub(crate) fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(out, |i| scale * (five_bits(&block[2..], i) - 16.0));
}

fn five_bits(bytes: &[u8], i: usize) -> f32 {
    f32::from(nibble(&bytes[4..], i) | (field(bytes, 1, i) << 4))
}

/// An F16 scale, an F16 minimum, then 32 nibbles.
pub(crate) fn q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    let (scale, min) = (half_at(block, 0), half_at(block, 2));
    fill(out, |i| scale * f32::from(nibble(&block[4..], i)) + min);
}

/// As Q4_1, with 32 fifth bits before the nibbles.
pub(crate) fn q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    let (scale, min) = (half_at(block, 0), half_at(block, 2));
    fill(out, |i| scale * five_bits(&block[4..], i) + min);
}

/// An F16 scale, then 32 nibbles that choose a level.
pub(crate) fn iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    levels(&IQ4_LEVELS, half_at(block, 0), &block[2..], out);
}

/// An F16 unit, the top two bits of eight scales centred on 32, their nibbles, then eight runs as in IQ4_NL.
pub(crate) fn iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    for (group, (nibbles, out)) in block[8..].chunks(16).zip(out.chunks_mut(32)).enumerate() {
        let scale = f32::from(field(&block[4..], 4, group) | (field(&block[2..], 2, group) << 4)) - 32.0;
        levels(&IQ4_LEVELS, half_at(block, 0) * scale, nibbles, out);
    }
}

/// A power of two with a bias of 127, then 32 E2M1 numbers.
pub(crate) fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    levels(&FP4_DOUBLED, power_of_two(i32::from(block[0]) - 128), &block[1..], out);
}

/// Four unsigned E4M3 scales, whose NaN counts as zero, then four runs of 16 E2M1 numbers.
pub(crate) fn nvfp4(block: &[u8; 36], out: &mut [f32; 64]) {
    for ((&scale, nibbles), out) in block.iter().zip(block[4..].chunks(8)).zip(out.chunks_mut(16)) {
        let (exponent, fraction) = (i32::from(scale >> 3 & 15), f32::from(scale & 7));
        let half_scale = match exponent {
            _ if scale == 0x7f => 0.0,
            0 => fraction * power_of_two(-10),
            _ => (8.0 + fraction) * power_of_two(exponent - 11),
        };
        levels(&FP4_DOUBLED, half_scale, nibbles, out);
    }
}

fn levels(table: &[i8; 16], scale: f32, nibbles: &[u8], out: &mut [f32]) {
    fill(out, |i| scale * f32::from(table[usize::from(nibble(nibbles, i))]));
}

fn power_of_two(exponent: i32) -> f32 {
    f64::from_bits(((exponent + 1023) as u64) << 52) as f32
}
