//! The merges that a word still has to try, as ranks and places, lowest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// A heap of more entries than this no longer fits the first-level cache.
const LARGEST_HEAP: usize = 1024;

/// A heap, which in a very long word holds only the lowest ranks. The others wait their turn unsorted.
#[derive(Default)]
pub(super) struct MergeQueue {
    near: BinaryHeap<Reverse<(u32, usize)>>,
    /// Ranks above this go to `far`.
    horizon: Option<u32>,
    far: BTreeMap<u32, Vec<usize>>,
}

impl MergeQueue {
    pub fn begin_word(&mut self, symbols: usize) {
        self.horizon = (symbols > LARGEST_HEAP).then_some(0);
    }

    pub fn push(&mut self, rank: u32, place: usize) {
        if self.horizon.is_some_and(|horizon| rank > horizon) {
            self.far.entry(rank).or_default().push(place);
        } else {
            self.near.push(Reverse((rank, place)));
        }
    }

    /// The place of the lowest entry that is still current.
    pub fn pop(&mut self, is_current: impl Fn(u32, usize) -> bool) -> Option<usize> {
        loop {
            match self.near.pop() {
                Some(Reverse((rank, place))) if is_current(rank, place) => return Some(place),
                Some(_) => {}
                None => {
                    let (rank, places) = self.far.pop_first()?;
                    self.horizon = Some(rank);
                    // Checking all at once lets their cache misses overlap.
                    let current = places.into_iter().filter(|&place| is_current(rank, place));
                    self.near.extend(current.map(|place| Reverse((rank, place))));
                }
            }
        }
    }
}
