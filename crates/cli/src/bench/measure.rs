//! One timed run: random tokens, all logits for every generated token, and no prefix cache.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use puna_engine::{Choice, Engine, Event, Request, Timings, pages_needed};

/// The counts are for each sequence.
#[derive(Clone, Copy)]
pub struct Test {
    pub prompt: usize,
    pub generate: usize,
    /// Tokens computed before the clock starts.
    pub depth: usize,
    pub sequences: usize,
}

pub struct Times {
    pub started: Instant,
    pub prompt: Duration,
    pub generation: Duration,
}

impl Times {
    pub fn total(&self) -> Duration {
        self.prompt + self.generation
    }
}

impl Test {
    /// As `llama-bench` names it, with `x8` for eight sequences.
    pub fn name(&self) -> String {
        let part = |label: &str, count: usize, least: usize| (count >= least).then(|| format!("{label}{count}"));
        let work: Vec<_> = [part("pp", self.prompt, 1), part("tg", self.generate, 1)].into_iter().flatten().collect();
        [Some(work.join("+")), part(" x", self.sequences, 2), part(" @ d", self.depth, 1)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The last step's token is never computed, but needs its place.
    pub fn context(&self) -> usize {
        self.depth + self.prompt + self.generate + 1
    }

    /// Refuses a test whose sequences would have to take turns, which would be timed as if they had not.
    pub fn check(&self, engine: &Engine) -> Result<()> {
        let (config, sequences) = (engine.config(), self.sequences);
        let rows = config.capacity.rows;
        ensure!(
            sequences <= config.capacity.outputs,
            "{sequences} sequences exceed a step of {rows} tokens; raise -ub"
        );
        for (&need, &pages) in config.needs.iter().zip(&config.capacity.pages) {
            let fitting = pages / pages_needed(need, self.context(), rows);
            let context = self.context();
            ensure!(
                sequences <= fitting,
                "memory holds the cache of {fitting} sequences of {context} tokens, not {sequences}; lower -npl or -d"
            );
        }
        Ok(())
    }

    /// Runs the prompt and a step of generation, untimed, as `llama-bench` does.
    pub fn warm_up(&self, engine: &Engine) -> Result<()> {
        Self { generate: self.generate.min(1), depth: 0, ..*self }.run(engine).map(drop)
    }

    pub fn run(&self, engine: &Engine) -> Result<Times> {
        let vocabulary_size = engine.config().vocabulary_size as u32;
        let random = |count: usize| (0..count).map(|_| fastrand::u32(..vocabulary_size)).collect();
        // Each step ends in a token. With no prompt, the first step of generation plays the part of one.
        let first_rows = self.prompt.max(1);
        let tokens = self.generate + usize::from(self.prompt > 0);
        let request = |_| Request {
            use_cache: false,
            stream: false,
            barrier: Some(self.depth),
            ..Request::new(random(self.depth + first_rows), Choice::Forced(random(tokens)))
        };
        let mut timings = Vec::new();
        // The last to finish comes first, so this thread wakes only when the clock has stopped.
        for event in engine.submit_together((0..self.sequences).map(request))?.into_iter().rev().flatten() {
            if let Event::Finished(summary) = event? {
                timings.push(summary.timings);
            }
        }
        let latest = |time: fn(&Timings) -> Instant| timings.iter().map(time).max().context("no sequence finished");
        let (started, finished) = (latest(|times| times.started)?, latest(|times| times.finished)?);
        let prompted = if self.prompt > 0 { latest(|times| times.prompted)? } else { started };
        Ok(Times { started, prompt: prompted - started, generation: finished - prompted })
    }
}
