//! What an engine is doing and has done, as of its last step.

use std::time::Duration;

/// The pages of one memory group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageUse {
    /// Held by anything.
    pub used: usize,
    /// Held by the prefix cache.
    pub cached: usize,
    /// In the pool.
    pub capacity: usize,
}

/// Counts since the engine started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Steps run.
    pub steps: u64,
    /// Sequences in each of them, summed.
    pub sequences: u64,
    /// Tokens computed that were not the last of a reply.
    pub prompt_tokens: u64,
    /// Tokens of prompts that did not need computing.
    pub cached_tokens: u64,
    /// Tokens of replies.
    pub generated_tokens: u64,
    /// Tokens guessed ahead.
    pub drafted_tokens: u64,
    /// Those of them that were right.
    pub accepted_tokens: u64,
    /// Times that a sequence lost its pages.
    pub pre_emptions: u64,
    /// The prompts' share of the steps' time, by rows.
    pub prompt_time: Duration,
    /// The rest of it.
    pub generation_time: Duration,
    /// The most tokens that a sequence has had.
    pub longest_sequence: usize,
}

/// A view of an engine that waits for no step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Requests that are being worked on.
    pub running: usize,
    /// Requests that were submitted and have not ended, running or not.
    pub unfinished: usize,
    /// For each memory group.
    pub pages: Vec<PageUse>,
    /// Its work so far.
    pub totals: Totals,
    /// It has failed for good.
    pub is_stopped: bool,
}

impl Totals {
    pub(crate) fn add_step(&mut self, sequences: usize, (prompt_rows, rows): (usize, usize), elapsed: Duration) {
        let prompt_time = elapsed.mul_f64(prompt_rows as f64 / rows as f64);
        self.steps += 1;
        self.sequences += sequences as u64;
        self.prompt_tokens += prompt_rows as u64;
        self.prompt_time += prompt_time;
        self.generation_time += elapsed.saturating_sub(prompt_time);
    }
}
