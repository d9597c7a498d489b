//! The limits that an engine works within.

use puna_plan::{Capacity, MemoryNeed, PAGE_TOKENS};

use crate::{EngineError, Speculation};

/// What an engine needs to know of its stage, and how much it may keep.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most tokens in one sequence, prompt and reply together.
    pub context: usize,
    /// Logits in a row.
    pub vocabulary_size: usize,
    /// What each memory group reads.
    pub needs: Vec<MemoryNeed>,
    /// What the stage was made with. `rows` is a step's token budget, and `outputs` its most rows of logits.
    pub capacity: Capacity,
    /// The most sequences that run at once.
    pub sequences: usize,
    /// The most pages of each group kept from finished requests.
    pub cached_pages: usize,
    /// The most finished requests kept. A look-up compares its prompt with each.
    pub cached_prefixes: usize,
    /// How tokens are guessed ahead.
    pub speculation: Speculation,
}

impl Config {
    /// Progress rests on this: the oldest sequence can always run, if need be alone.
    pub(crate) fn check(&self) -> Result<(), EngineError> {
        let Capacity { rows, outputs, pages } = &self.capacity;
        if self.sequences == 0 || self.sequences > *outputs || outputs > rows {
            return Err(EngineError::Config("it must allow at least one sequence, and a row for each"));
        }
        let holds_one = |(&need, &pages)| pages >= pages_needed(need, self.context, *rows);
        if pages.len() != self.needs.len() || !self.needs.iter().zip(pages).all(holds_one) {
            return Err(EngineError::Config("its pages must hold one whole context"));
        }
        Ok(())
    }
}

/// The most pages that a sequence of `tokens` holds at once, in steps of up to `rows`.
pub fn pages_needed(need: MemoryNeed, tokens: usize, rows: usize) -> usize {
    let all = tokens.div_ceil(PAGE_TOKENS);
    match need {
        MemoryNeed::FullAttention => all,
        // The span may begin in the middle of a page.
        MemoryNeed::SlidingWindow(size) => all.min(size.saturating_add(rows).div_ceil(PAGE_TOKENS) + 1),
    }
}
