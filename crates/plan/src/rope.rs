//! Rotary position embeddings, with any scaling already folded into the frequencies.

use crate::Coordinates;

/// Which two numbers of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Numbers `2i` and `2i + 1`.
    Adjacent,
    /// Numbers `i` and `i + pairs`.
    Halves,
}

/// A rotation of the first `2 * frequencies.len()` numbers of each head. The rest pass through.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Numbers in a head.
    pub head_width: usize,
    /// Which numbers form a pair.
    pub pairing: Pairing,
    /// Radians a position, for each pair.
    pub frequencies: Vec<f32>,
    /// Which of a row's coordinates turns each pair.
    pub axes: Vec<u8>,
    /// Multiplies the rotated numbers (YaRN's attention factor).
    pub magnitude: f32,
}

impl Rope {
    /// A rotation by the text position alone.
    pub fn new(head_width: usize, pairing: Pairing, frequencies: Vec<f32>, magnitude: f32) -> Self {
        Self { head_width, pairing, axes: vec![0; frequencies.len()], frequencies, magnitude }
    }

    /// The scaled cosine and sine of each pair's angle.
    pub fn turns(&self, coordinates: Coordinates) -> impl Iterator<Item = (f32, f32)> {
        self.frequencies.iter().zip(&self.axes).map(move |(&frequency, &axis)| {
            // The platform's sine may differ between machines; libm's does not.
            let (sin, cos) = libm::sincos(f64::from(coordinates[usize::from(axis)]) * f64::from(frequency));
            (cos as f32 * self.magnitude, sin as f32 * self.magnitude)
        })
    }

    /// The places in a head of pair number `pair`.
    pub fn pair(&self, pair: usize) -> (usize, usize) {
        match self.pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + self.frequencies.len()),
        }
    }
}
