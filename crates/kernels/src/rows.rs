//! Work on one row at a time.

use crate::isa::vectorize;
use crate::matmul::Sums;
use crate::simd::{Floats, Simd};
use crate::{Grid, Isa, LANES};

/// `input / sqrt(mean(input²) + epsilon) * weight`.
pub fn rms_norm(isa: Isa, input: &[f32], weight: &[f32], epsilon: f32, output: &mut [f32]) {
    vectorize!(isa, s => {
        // Four sums in turn, so that none waits for the one before.
        let mut squares = [Floats::splat(s, 0.0); 4];
        for numbers in input.chunks(4 * LANES) {
            for index in 0..4 {
                let numbers = Floats::load_padded(s, numbers.get(index * LANES..).unwrap_or_default());
                squares[index] = numbers.mul_add(numbers, squares[index]);
            }
        }
        let total = ((squares[0] + squares[1]) + (squares[2] + squares[3])).sum();
        let scale = 1.0 / (total / input.len() as f32 + epsilon).sqrt();
        for ((output, input), weight) in output.iter_mut().zip(input).zip(weight) {
            *output = input * scale * weight;
        }
    });
}

/// `left + right`.
pub fn add(isa: Isa, left: &[f32], right: &[f32], output: &mut [f32]) {
    vectorize!(isa, _s => for ((output, left), right) in output.iter_mut().zip(left).zip(right) {
        *output = left + right;
    });
}

/// One row's rotation.
#[derive(Clone, Copy)]
pub struct Turns<'a> {
    /// The cosine of each pair's angle.
    pub cosines: &'a [f32],
    /// The sine of each pair's angle.
    pub sines: &'a [f32],
    /// Whether a pair is two neighbours. If not, all first numbers come before all second ones.
    pub adjacent: bool,
}

/// Rotates the pairs at the start of `head`.
pub fn rotate(isa: Isa, turns: Turns, head: &mut [f32]) {
    let angles = turns.cosines.iter().zip(turns.sines);
    let turn =
        |x: &mut f32, y: &mut f32, (cos, sin): (&f32, &f32)| (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
    vectorize!(isa, _s => if turns.adjacent {
        for ([x, y], angle) in head.as_chunks_mut().0.iter_mut().zip(angles) {
            turn(x, y, angle);
        }
    } else {
        let (first, second) = head.split_at_mut(turns.cosines.len());
        for ((x, y), angle) in first.iter_mut().zip(second).zip(angles) {
            turn(x, y, angle);
        }
    });
}

/// A stripe's sums for some tokens, and its part of the bias.
#[derive(Clone, Copy)]
pub struct Biased<'a> {
    /// One entry a token.
    pub sums: &'a [Sums],
    /// From the stripe's first row on.
    pub bias: Option<&'a [f32]>,
}

impl Biased<'_> {
    #[inline(always)]
    fn get<S: Simd>(&self, s: S, token: usize, panel: usize) -> Floats<S> {
        let sum = Floats::load(s, &self.sums[token][panel].0);
        match self.bias {
            Some(bias) => sum + Floats::load_padded(s, &bias[panel * LANES..]),
            None => sum,
        }
    }
}

/// Writes a stripe's results, added to `residual` if there is one: numbers from the same corner on, and their stride.
pub fn store(isa: Isa, results: Biased, residual: Option<(&[f32], usize)>, mut output: Grid<f32>) {
    vectorize!(isa, s => for token in 0..output.rows() {
        for (panel, output) in output.row(token).chunks_mut(LANES).enumerate() {
            let mut result = results.get(s, token, panel);
            if let Some((numbers, stride)) = residual {
                result = result + Floats::load_padded(s, &numbers[token * stride + panel * LANES..]);
            }
            result.store_clipped(output);
        }
    });
}

/// Writes `silu(gate) * up`.
pub fn store_gated(isa: Isa, gate: Biased, up: Biased, mut output: Grid<f32>) {
    vectorize!(isa, s => for token in 0..output.rows() {
        for (panel, output) in output.row(token).chunks_mut(LANES).enumerate() {
            (gate.get(s, token, panel).silu() * up.get(s, token, panel)).store_clipped(output);
        }
    });
}
