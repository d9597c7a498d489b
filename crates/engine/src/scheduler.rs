//! Continuous batching: which rows go into each step.
//!
//! Sequences are served in order of arrival, and only the youngest is ever pre-empted. The oldest has a row in every
//! step and the pool holds a whole context, so it finishes; and every sequence becomes the oldest in its turn.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use puna_plan::{Stage, StageError, Step};

use crate::pages::Pages;
use crate::prefix::PrefixCache;
use crate::sequence::Sequence;
use crate::{Config, EngineError, Finish, Vocabulary};

/// The pages of one memory group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageUse {
    /// Held by anything.
    pub used: usize,
    /// Held by the prefix cache.
    pub cached: usize,
}

pub(crate) struct Scheduler {
    config: Config,
    stage: Box<dyn Stage>,
    vocabulary: Arc<dyn Vocabulary>,
    pages: Pages,
    cache: PrefixCache,
    /// Oldest first, and all older than those waiting.
    running: Vec<Sequence>,
    /// Oldest first. They hold no pages.
    waiting: VecDeque<Sequence>,
    step: Step,
    logits: Vec<f32>,
    kept: Vec<usize>,
}

impl Scheduler {
    pub fn new(stage: Box<dyn Stage>, vocabulary: Arc<dyn Vocabulary>, config: Config) -> Self {
        Self {
            pages: Pages::new(&config),
            cache: PrefixCache::new(config.cached_pages),
            config,
            stage,
            vocabulary,
            running: Vec::new(),
            waiting: VecDeque::new(),
            step: Step::default(),
            logits: Vec::new(),
            kept: Vec::new(),
        }
    }

    pub fn add(&mut self, sequences: Vec<Sequence>) {
        self.waiting.extend(sequences);
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// See [`Stage::warm_up`].
    pub fn warm_up(&mut self) -> bool {
        self.stage.warm_up()
    }

    pub fn page_use(&self) -> Vec<PageUse> {
        let of_group = |group| PageUse { used: self.pages.used(group), cached: self.cache.held(group) };
        self.pages.groups().map(of_group).collect()
    }

    /// Runs one step. If the stage refuses it, the running requests fail and those waiting go on.
    pub fn step(&mut self) {
        self.cancel();
        if let Err(error) = self.schedule().and_then(|()| self.run()) {
            self.running.iter_mut().for_each(|sequence| sequence.outcome = Some(Err(error.clone().into())));
        }
        self.retire();
    }

    /// Fails every request, touching neither the stage nor the pages: after a panic they may be in any state.
    pub fn abandon(&mut self, error: &EngineError) {
        self.running.drain(..).chain(self.waiting.drain(..)).for_each(|sequence| sequence.close(Err(error.clone())));
    }

    fn cancel(&mut self) {
        while let Some(index) = self.waiting.iter().position(|sequence| sequence.canceller.is_cancelled()) {
            self.waiting.remove(index).into_iter().for_each(|sequence| sequence.close(Ok(Finish::Cancelled)));
        }
        for sequence in self.running.iter_mut().filter(|sequence| sequence.canceller.is_cancelled()) {
            sequence.outcome = Some(Ok(Finish::Cancelled));
        }
        self.retire();
    }

    fn retire(&mut self) {
        for mut sequence in self.running.extract_if(.., |sequence| sequence.outcome.is_some()) {
            let outcome = sequence.outcome.take().unwrap_or(Ok(Finish::Cancelled));
            let tables = mem::take(&mut sequence.tables);
            if outcome.is_ok() && sequence.use_cache && sequence.computed > 0 {
                self.cache.insert(&sequence.tokens[..sequence.computed], tables, &mut self.pages);
            } else {
                self.pages.release(tables);
            }
            sequence.close(outcome);
        }
    }

    /// Sets each running sequence's rows, and reserves their pages.
    fn schedule(&mut self) -> Result<(), StageError> {
        // A row for each generation comes first, so that a long prompt cannot stall a stream.
        let mut budget = self.config.capacity.rows;
        for sequence in &mut self.running {
            sequence.rows = usize::from(sequence.ready() == 1);
            budget -= sequence.rows;
        }
        // Pages go in order of age, so whoever is pre-empted has reserved nothing for this step.
        let mut next = 0;
        let mut may_admit = true;
        while next < self.running.len() || may_admit && budget > 0 && self.admit() {
            let sequence = &mut self.running[next];
            let chunk = (sequence.ready() - sequence.rows).min(budget);
            sequence.rows += chunk;
            budget -= chunk;
            while next < self.running.len() && !self.reserve(next)? {
                self.pre_empt();
                may_admit = false;
            }
            next += 1;
        }
        self.run_ahead(budget.min(self.config.capacity.outputs - self.running.len()))
    }

    /// Gives up to `budget` more rows, each with its logits, to tokens that are known before their turn.
    fn run_ahead(&mut self, mut budget: usize) -> Result<(), StageError> {
        for index in 0..self.running.len() {
            let sequence = &mut self.running[index];
            let extra = sequence.upcoming().len().min(budget);
            if extra > 0 && sequence.computed + sequence.rows == sequence.tokens.len() {
                sequence.rows += extra;
                match self.reserve(index)? {
                    true => budget -= extra,
                    false => self.running[index].rows -= extra,
                }
            }
        }
        Ok(())
    }

    /// Moves the oldest waiting sequence to the running ones, if there is room for all the tokens that it has so far.
    fn admit(&mut self) -> bool {
        let others = self.running.iter().map(|sequence| &sequence.tables);
        let has_place = self.running.len() < self.config.capacity.outputs;
        let fits = |sequence: &mut Sequence| has_place && self.pages.has_room(sequence.tokens.len(), others);
        let Some(mut sequence) = self.waiting.pop_front_if(fits) else { return false };
        // The last token is always computed, for its logits.
        let reusable = &sequence.tokens[..sequence.tokens.len() - 1];
        if let Some(hit) = sequence.use_cache.then(|| self.cache.find(reusable, &mut self.pages)).flatten() {
            (sequence.computed, sequence.tables) = hit;
        }
        sequence.start();
        self.running.push(sequence);
        true
    }

    /// Reserves the pages for a running sequence's rows, at the expense of the prefix cache if need be.
    fn reserve(&mut self, index: usize) -> Result<bool, StageError> {
        let Sequence { tables, computed, rows, .. } = &mut self.running[index];
        while *rows > 0 && !self.pages.reserve(tables, *computed..*computed + *rows, &mut *self.stage)? {
            if !self.cache.evict(&mut self.pages) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes the youngest running sequence's pages. It will compute them again, to the same bits.
    fn pre_empt(&mut self) {
        if let Some(mut sequence) = self.running.pop() {
            self.pages.release(mem::take(&mut sequence.tables));
            (sequence.computed, sequence.rows) = (0, 0);
            self.waiting.push_front(sequence);
        }
    }

    fn run(&mut self) -> Result<(), StageError> {
        self.step.clear();
        for sequence in self.running.iter().filter(|sequence| sequence.rows > 0) {
            let end = (sequence.computed + sequence.rows).min(sequence.tokens.len());
            let ahead = &sequence.upcoming()[..sequence.computed + sequence.rows - end];
            self.step.begin_sequence(sequence.computed, sequence.tables.iter());
            self.step.push_tokens(&sequence.tokens[sequence.computed..end], usize::from(end == sequence.tokens.len()));
            self.step.push_tokens(ahead, ahead.len());
        }
        if self.step.sequences().is_empty() {
            let now = Instant::now();
            self.running.iter_mut().for_each(|sequence| sequence.pass_barrier(now));
            return Ok(());
        }

        let width = self.config.vocabulary_size;
        let length = self.step.selected().len() * width;
        if self.logits.len() < length {
            self.logits.resize(length, 0.0);
        }
        self.stage.run(&self.step, &[], &mut self.logits[..length])?;

        self.kept.clear();
        let mut results = &self.logits[..length];
        for sequence in self.running.iter_mut().filter(|sequence| sequence.rows > 0) {
            let (start, end) = (sequence.computed, sequence.computed + mem::take(&mut sequence.rows));
            let own;
            (own, results) = results.split_at((end + 1).saturating_sub(sequence.tokens.len()) * width);
            sequence.computed = end.min(sequence.tokens.len());
            for logits in own.chunks_exact(width) {
                if sequence.outcome.is_none() {
                    sequence.computed = sequence.tokens.len();
                    sequence.outcome = sequence.extend(logits, &*self.vocabulary).transpose();
                }
            }
            self.kept.push(sequence.computed - start);
            self.pages.advance(&mut sequence.tables, sequence.computed);
        }
        self.stage.commit(&self.kept)
    }
}
