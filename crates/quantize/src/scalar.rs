//! The search for types in which each number has a level of its own.
//!
//! The error is a rugged function of the scale, so no descent finds its least. Each group first tries a spread of scales,
//! and refits each by least squares. Where scales are small integers, every integer near the winner is then tried as it
//! will be stored.

use puna_kernels::simd::{Floats, Simd};

use crate::lanes::{Best, Fit, MOST_GROUPS, MOST_NUMBERS, Panel, integers, inverse, to_half, within};
use crate::levels::{Group, LeastSquares, Levels};

pub(crate) struct Scalar {
    /// Numbers that share a scale.
    pub group: usize,
    pub levels: Levels,
    pub has_minimum: bool,
    /// How far a group's extremes are to reach, where 1 is the end of the levels.
    pub reaches: Vec<f32>,
    pub scales: Scales,
}

/// How a type stores its scales, and its minimums likewise.
#[derive(Clone, Copy)]
pub(crate) enum Scales {
    Half,
    PowerOfTwo,
    /// Multiples of an F16, of which so many are tried on each side of the nearest.
    Integers {
        low: f32,
        high: f32,
        tried: i8,
    },
}

/// An F16 whose multiples reach as far as those of `unit`, even where F16's steps are too coarse for it.
#[inline(always)]
fn to_unit<S: Simd>(unit: Floats<S>) -> Floats<S> {
    const NEARLY_HALF_A_STEP: f32 = 2.9e-8;
    to_half(unit + (unit * 1e20).clamp(NEARLY_HALF_A_STEP))
}

impl Scalar {
    #[inline(always)]
    pub fn search<S: Simd>(&self, s: S, panel: Panel, fit: &mut Fit) {
        // Most types have small blocks, and are spared the clearing of large arrays.
        if panel.weights.len() == 32 {
            self.search_within::<S, 32>(s, panel, fit);
        } else {
            self.search_within::<S, MOST_NUMBERS>(s, panel, fit);
        }
    }

    #[inline(always)]
    fn search_within<S: Simd, const ROOM: usize>(&self, s: S, panel: Panel, fit: &mut Fit) {
        let (zero, one, length) = (Floats::splat(s, 0.0), Floats::splat(s, 1.0), panel.weights.len());
        let (mut numbers, mut weights) = ([zero; ROOM], [zero; ROOM]);
        // With only signs to choose, no large number can be spared.
        let emphasis = if matches!(&self.levels, Levels::Table(levels) if levels.len() == 2) { 0.0 } else { 0.1 };
        panel.load(s, emphasis, &mut numbers[..length], &mut weights[..length]);
        let (count, size) = (length / self.group, self.group);
        let all = Group { numbers: &numbers, weights: &weights, levels: &self.levels };

        // Each group's scale and offset, as multiples of `units`.
        let mut multiples = [[one, Floats::splat(s, f32::from(self.has_minimum))]; MOST_GROUPS];
        let units = match self.scales {
            Scales::Half => {
                let line = self.best_line(all.part(0, size));
                [to_half(line[0]), to_half(line[1])]
            }
            Scales::PowerOfTwo => [self.best_power(all.part(0, size)), zero],
            Scales::Integers { low, high, tried } => {
                let (mut peak, mut lowest) = (zero, zero);
                for index in 0..count {
                    let [scale, offset] = self.best_line(all.part(index, size));
                    multiples[index] = [scale, offset];
                    (peak, lowest) = (peak.abs().choose(scale.abs(), scale, peak), lowest.min(offset));
                }
                let units = [to_unit(peak / if low < 0.0 { low } else { high }), to_unit(lowest / high)];
                for index in 0..count {
                    multiples[index] =
                        self.best_multiples(all.part(index, size), multiples[index], units, [low, high], tried);
                }
                units
            }
        };

        let (mut best, mut units) = (Best::new(s), units);
        for _ in 0..if matches!(self.scales, Scales::PowerOfTwo) || self.reaches.len() == 1 { 1 } else { 3 } {
            let mut squares = LeastSquares::new(s);
            for index in 0..count {
                let [scale, offset] = multiples[index];
                all.part(index, size).add_to(&mut squares, [scale * units[0], offset * units[1]], [scale, offset]);
            }
            best.offer(squares.error, units);
            let changes = squares.solve().0;
            units = [to_half(units[0] + changes[0]), to_half(units[1] + changes[1])];
        }

        let units = best.choices;
        (fit.unit, fit.minimum_unit) = (units[0].line().0, (zero - units[1]).line().0);
        for index in 0..count {
            let [scale, offset] = multiples[index];
            (fit.scales[index], fit.minimums[index]) = (integers(scale), integers(offset));
            let (line, levels) = ([scale * units[0], offset * units[1]], &mut fit.levels[index * size..]);
            all.part(index, size).round(
                line,
                #[inline(always)]
                |place, level, _| levels[place] = integers(level),
            );
        }
    }

    /// The best scale and offset, if they could be any numbers.
    #[inline(always)]
    fn best_line<S: Simd>(&self, group: Group<S>) -> [Floats<S>; 2] {
        let (s, [low, high]) = (group.numbers[0].0, self.levels.ends());
        let (zero, one) = (Floats::splat(s, 0.0), Floats::splat(s, 1.0));
        // Integer minimums share a sign.
        let highest_offset = Floats::splat(s, if matches!(self.scales, Scales::Half) { f32::MAX } else { 0.0 });
        let (mut least, mut most) = (group.numbers[0].min(highest_offset), group.numbers[0]);
        for &number in group.numbers {
            (least, most) = (least.min(number), most.max(number));
        }
        let peak = most.choose(least.abs(), least, most);

        // With a minimum, the levels start from either extreme. Without, either end of them may take the peak.
        let ways = if self.has_minimum || low != -high { 2 } else { 1 };
        let mut best = Best::new(s);
        for trial in 0..ways * self.reaches.len() {
            let (reach, is_second) = (self.reaches[trial / ways], trial % ways == 1);
            let line = if self.has_minimum {
                let scale = (most - least) / (high * reach);
                [scale, if is_second { (most - scale * high).min(highest_offset) } else { least }]
            } else if ways == 1 {
                [peak.abs() / (high * reach), zero]
            } else {
                [peak / (reach * if is_second { high } else { low }), zero]
            };
            let mut squares = LeastSquares::new(s);
            group.add_to(&mut squares, line, [one, Floats::splat(s, f32::from(self.has_minimum))]);
            best.offer(squares.error, line);
            let (changes, error) = squares.solve();
            let refitted = [line[0] + changes[0], line[1] + changes[1]];
            best.offer(highest_offset.choose(refitted[1], squares.error, error), refitted);
        }
        best.choices
    }

    #[inline(always)]
    fn best_power<S: Simd>(&self, group: Group<S>) -> Floats<S> {
        const EXPONENT: u32 = 0x7f80_0000;
        let s = group.numbers[0].0;
        let mut peak = Floats::splat(s, 1e-25);
        for &number in group.numbers {
            peak = peak.max(number.abs());
        }
        let (power, mut best) = (((peak / self.levels.ends()[1]).bits() & EXPONENT).as_floats(), Best::new(s));
        for factor in [2.0, 1.0, 0.5, 4.0] {
            best.offer(group.error([power * factor, Floats::splat(s, 0.0)]), [power * factor]);
        }
        best.choices[0]
    }

    /// The multiples of `units` near `line` that do best.
    #[inline(always)]
    fn best_multiples<S: Simd>(
        &self,
        group: Group<S>,
        line: [Floats<S>; 2],
        units: [Floats<S>; 2],
        [low, high]: [f32; 2],
        tried: i8,
    ) -> [Floats<S>; 2] {
        let (inverses, half) = ([inverse(units[0]), inverse(units[1])], self.levels.ends()[1] / 2.0);
        let nearest = within(line[0] * inverses[0], low + f32::from(tried), high - f32::from(tried)).round();
        let (mut best, offsets) = (Best::new(nearest.0), if self.has_minimum { (tried + 1) / 2 } else { 0 });
        for step in -tried..tried + 1 {
            let scale = nearest + f32::from(step);
            // As the scale changes, the middle of the levels stays where it was.
            let centred = ((line[0] - scale * units[0]) * half + line[1]) * inverses[1];
            let centred = within(centred, f32::from(offsets), high - f32::from(offsets)).round();
            for step in -offsets..offsets + 1 {
                let offset = centred + f32::from(step);
                best.offer(group.error([scale * units[0], offset * units[1]]), [scale, offset]);
            }
        }
        best.choices
    }
}
