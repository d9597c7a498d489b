//! Sharing storage between values that are never live together.

use std::ops::RangeInclusive;

/// Stores that each hold one value at a time.
#[derive(Default)]
pub struct Slots {
    /// Each one's size, and the last use of what it holds.
    slots: Vec<(u64, usize)>,
}

impl Slots {
    /// The slot for a value of `size` that is needed during `uses`: the free one nearest in size, or else a new one.
    pub fn place(&mut self, size: u64, uses: RangeInclusive<usize>) -> usize {
        let slots = &mut self.slots;
        let free = (0..slots.len()).filter(|&slot| slots[slot].1 < *uses.start());
        let slot = free.min_by_key(|&slot| slots[slot].0.abs_diff(size)).unwrap_or_else(|| {
            slots.push((0, 0));
            slots.len() - 1
        });
        slots[slot] = (slots[slot].0.max(size), *uses.end());
        slot
    }

    /// The size that each slot needs.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().map(|slot| slot.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_nearest_slot_that_is_no_longer_read() {
        let mut slots = Slots::default();
        let values = [(10, 0..=1), (90, 1..=2), (80, 3..=3), (20, 3..=4), (5, 3..=4)];
        assert_eq!(values.map(|(size, uses)| slots.place(size, uses)), [0, 1, 1, 0, 2]);
        assert!(slots.sizes().eq([20, 90, 5]));
    }
}
