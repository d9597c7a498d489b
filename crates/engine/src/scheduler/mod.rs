//! Continuous batching: which rows go into each step.
//!
//! Sequences are served in order of arrival, and only the youngest is ever pre-empted. The oldest has a row in every
//! step and the pool holds a whole context, so it finishes; and every sequence becomes the oldest in its turn.

mod flights;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use puna_plan::{MemoryNeed, PAGE_TOKENS, Stage, StageError, Step};

use crate::draft::Drafter;
use crate::marks::Marks;
use crate::memory::Memory;
use crate::sequence::Sequence;
use crate::{Config, EngineError, Finish, PageUse, Status, Totals, Vocabulary};
use flights::Flight;

/// The rows of prompts in a step that a stream waits for. More would be little faster, and make the stream stutter.
const PROMPT_ROWS_BESIDE_STREAMS: usize = 64;

pub(crate) struct Scheduler {
    config: Config,
    pub memory: Memory,
    vocabulary: Arc<dyn Vocabulary>,
    drafter: Drafter,
    /// Oldest first, and all older than those waiting.
    running: Vec<Sequence>,
    /// Oldest first. They hold no pages.
    waiting: VecDeque<Sequence>,
    /// Those that wait for their callers or pictures. They hold up nobody: they have no place in a step, and give up their pages first.
    paused: Vec<Sequence>,
    /// The steps that the stage is working on, oldest first. Most stages take one at a time.
    flights: VecDeque<Flight>,
    /// When the last one landed.
    landed: Instant,
    /// Those that have landed, for their storage.
    spare_steps: Vec<Step>,
    /// A step's embeddings, and then its logits.
    results: Vec<f32>,
    kept: Vec<usize>,
    totals: Totals,
    status: Arc<Mutex<Status>>,
}

impl Scheduler {
    pub fn new(
        stage: Box<dyn Stage>,
        vocabulary: Arc<dyn Vocabulary>,
        config: Config,
        status: Arc<Mutex<Status>>,
    ) -> Self {
        let scheduler = Self {
            memory: Memory::new(stage, &config),
            drafter: Drafter::new(config.speculation.clone(), config.vocabulary_size),
            config,
            vocabulary,
            running: Vec::new(),
            waiting: VecDeque::new(),
            paused: Vec::new(),
            flights: VecDeque::new(),
            landed: Instant::now(),
            spare_steps: Vec::new(),
            results: Vec::new(),
            kept: Vec::new(),
            totals: Totals::default(),
            status,
        };
        scheduler.publish();
        scheduler
    }

    pub fn add(&mut self, mut sequences: Vec<Sequence>) {
        for sequence in sequences.iter_mut().filter(|sequence| sequence.use_cache && self.takes_snapshots()) {
            sequence.marks = Marks::of_prompt(&sequence.tokens, &*self.vocabulary);
        }
        self.waiting.extend(sequences);
    }

    fn takes_snapshots(&self) -> bool {
        let Config { needs, cached_pages, .. } = &self.config;
        needs.iter().any(|&need| need != MemoryNeed::FullAttention) && !cached_pages.contains(&0)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn page_use(&self) -> Vec<PageUse> {
        let Memory { pages, cache, .. } = &self.memory;
        let of_group = |group| PageUse {
            used: pages.used(group),
            cached: cache.held(group),
            capacity: self.config.capacity.pages[group],
        };
        pages.groups().map(of_group).collect()
    }

    pub fn publish(&self) {
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        (status.running, status.pages, status.totals) = (self.running.len(), self.page_use(), self.totals);
    }

    /// Launches a step, lands one, or both. If the stage fails, so do the running requests, and those waiting go on.
    pub fn step(&mut self) {
        self.cancel();
        self.notice_forgetting();
        if let Err(error) = self.schedule().and_then(|()| self.fly()) {
            self.ground();
            self.running.iter_mut().for_each(|sequence| sequence.outcome = Some(Err(error.clone().into())));
        }
        self.retire();
        self.paused.extend(self.running.extract_if(.., |sequence| sequence.is_paused()));
        self.resume();
    }

    /// If the stage has lost its pages, empties the cache, and has every sequence compute its tokens again.
    pub fn notice_forgetting(&mut self) {
        if self.flights.is_empty() && self.memory.stage.has_forgotten() {
            self.running.iter_mut().chain(&mut self.paused).for_each(|sequence| self.memory.set_aside(sequence, false));
            while self.memory.cache.evict(&mut self.memory.pages) {}
        }
    }

    /// Takes up the paused sequences that wait no longer.
    pub fn resume(&mut self) {
        let (vocabulary, totals) = (&*self.vocabulary, &mut self.totals);
        let answered: Vec<_> = self.paused.extract_if(.., |sequence| sequence.resume(vocabulary, totals)).collect();
        for mut sequence in answered {
            if sequence.outcome.is_some() || (sequence.computed > 0 && self.running.len() < self.config.sequences) {
                self.running.push(sequence);
                self.retire();
            } else {
                self.memory.set_aside(&mut sequence, true);
                self.waiting.push_front(sequence);
            }
        }
    }

    /// Fails every request, touching neither the stage nor the pages: after a panic they may be in any state.
    pub fn abandon(&mut self, error: &EngineError) {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).is_stopped = true;
        let all = self.running.drain(..).chain(self.waiting.drain(..)).chain(self.paused.drain(..));
        all.for_each(|sequence| sequence.close(Err(error.clone())));
    }

    fn cancel(&mut self) {
        let is_cancelled = |sequence: &Sequence| sequence.canceller.is_cancelled();
        if self.waiting.iter().any(is_cancelled) {
            let cancelled: VecDeque<_>;
            (cancelled, self.waiting) = mem::take(&mut self.waiting).into_iter().partition(is_cancelled);
            cancelled.into_iter().for_each(|sequence| sequence.close(Ok(Finish::Cancelled)));
        }
        let landed = self.running.iter_mut().filter(|sequence| sequence.flight.is_none());
        for sequence in landed.filter(|sequence| is_cancelled(sequence)) {
            sequence.outcome = Some(Ok(Finish::Cancelled));
        }
        self.retire();
    }

    /// Closes the sequences that have ended, last of all, so that whoever hears of it finds the status up to date.
    fn retire(&mut self) {
        let mut ended: Vec<_> = self.running.extract_if(.., |sequence| sequence.outcome.is_some()).collect();
        for sequence in &mut ended {
            let is_sound = matches!(sequence.outcome, Some(Ok(_)));
            self.memory.set_aside(sequence, is_sound);
        }
        self.publish();
        for mut sequence in ended {
            let outcome = sequence.outcome.take().unwrap_or(Ok(Finish::Cancelled));
            sequence.close(outcome);
        }
    }

    /// Sets each running sequence's rows, and reserves their pages.
    fn schedule(&mut self) -> Result<(), StageError> {
        while self.admit() {}
        let mut prompts: Vec<_> = (0..self.running.len())
            .filter(|&index| {
                self.running[index].flight.is_none()
                    && !self.reuse_or_wait(index)
                    && !self.running[index].awaits_pictures()
            })
            .collect();
        // Steps that are in progress together get equal shares of the sequences.
        let depth = self.memory.stage.depth();
        prompts.retain(|&index| self.running[index].ready() > 0);
        prompts.truncate(self.running.len().div_ceil(depth));
        // A row for each generation comes first, so that a long prompt cannot stall a stream.
        let mut budget = self.config.step_rows;
        for &index in &prompts {
            self.running[index].rows = usize::from(self.running[index].ready() == 1);
            budget -= self.running[index].rows;
        }
        // A span or a bound picture goes in whole or not at all, and the oldest always does.
        let mut is_oldest = true;
        prompts.retain(|&index| {
            let sequence = &mut self.running[index];
            let Some(whole) = sequence.indivisible() else { return true };
            let lacking = whole - sequence.rows;
            if mem::take(&mut is_oldest) || lacking <= budget {
                (sequence.rows, budget) = (whole, budget.saturating_sub(lacking));
            }
            false
        });
        if self.running.iter().any(|sequence| sequence.is_generating() && sequence.is_streamed()) {
            budget = budget.min(PROMPT_ROWS_BESIDE_STREAMS);
        }
        // Half of the rest goes to the shortest prompts, so that a long one cannot stall those either.
        prompts.sort_by_key(|&index| self.running[index].ready());
        budget -= self.give_rows(&prompts, budget / 2);
        prompts.sort_unstable();
        self.give_rows(&prompts, budget);

        // Pages go in order of age, so whoever is pre-empted has reserved nothing for this step.
        let mut next = 0;
        while next < self.running.len() {
            if !self.running[next].is_boarding() || self.reserve(next)? {
                next += 1;
            } else if self.flights.is_empty() {
                self.pre_empt();
            } else {
                // Nobody is pre-empted in flight, so this one and all younger ones wait for the landing.
                self.running[next..]
                    .iter_mut()
                    .filter(|sequence| sequence.is_boarding())
                    .for_each(|sequence| sequence.rows = 0);
            }
        }
        self.publish();
        let Config { capacity, step_rows, needs, .. } = &self.config;
        // A recurrent layer can take back the rows of only its latest step.
        if depth > 1 && self.running.len() > 1 && needs.contains(&MemoryNeed::Recurrent) {
            return Ok(());
        }
        let rows: usize =
            self.running.iter().filter(|sequence| sequence.is_boarding()).map(|sequence| sequence.rows).sum();
        let budget = step_rows.saturating_sub(rows).min(capacity.outputs - self.running.len());
        // A step with prompts in it has no arithmetic to spare.
        if self.running.iter().all(Sequence::is_generating) {
            self.drafter.guess(&mut self.running, budget);
        }
        self.run_ahead(budget)
    }

    /// Gives out up to `budget` rows in the order of `indexes`, and returns how many.
    fn give_rows(&mut self, indexes: &[usize], budget: usize) -> usize {
        // A recurrent state has a snapshot only where a step ends.
        let stops_at_marks = self.config.needs.contains(&MemoryNeed::Recurrent);
        indexes.iter().fold(0, |given, &index| {
            let sequence = &mut self.running[index];
            let mark = sequence.marks.after(sequence.computed).filter(|_| stops_at_marks).unwrap_or(usize::MAX);
            let stop = sequence.pictures.next_block(sequence.computed).map_or(mark, |block| mark.min(block.start));
            let chunk = (sequence.ready().min(stop - sequence.computed) - sequence.rows).min(budget - given);
            sequence.rows += chunk;
            given + chunk
        })
    }

    /// Gives up to `budget` more rows, each with its logits, to tokens that are known or guessed before their turn.
    fn run_ahead(&mut self, mut budget: usize) -> Result<(), StageError> {
        for index in 0..self.running.len() {
            let sequence = &mut self.running[index];
            let extra = sequence.upcoming().len().min(budget);
            if extra > 0 && sequence.is_boarding() && sequence.computed + sequence.rows == sequence.tokens.len() {
                sequence.rows += extra;
                match self.reserve(index)? {
                    true => budget -= extra,
                    false => self.running[index].rows -= extra,
                }
            }
        }
        Ok(())
    }

    /// Moves the oldest waiting sequence to the running ones, if there is room for all the tokens that they have so far.
    fn admit(&mut self) -> bool {
        let lengths = self.running.iter().map(|sequence| sequence.tokens.len());
        let has_place = self.running.len() < self.config.sequences;
        let fits =
            |sequence: &mut Sequence| has_place && self.memory.pages.has_room(lengths.chain([sequence.tokens.len()]));
        let Some(mut sequence) = self.waiting.pop_front_if(fits) else { return false };
        sequence.start();
        self.running.push(sequence);
        true
    }

    /// Lets a sequence that has yet to compute anything begin with what the cache or an older sequence has of it.
    /// Returns true if it should wait, because an older one is about to have more.
    fn reuse_or_wait(&mut self, index: usize) -> bool {
        let takes_snapshots = self.takes_snapshots();
        let (Memory { pages, cache, .. }, (older, rest)) = (&mut self.memory, self.running.split_at_mut(index));
        let sequence = &mut rest[0];
        if !sequence.use_cache || !sequence.is_untouched {
            return false;
        }
        // The last token is always computed, for its logits.
        let reusable = sequence.tokens.len() - 1;
        let (mut best, mut coming) = (cache.find(sequence.key(), sequence.computed + 1..reusable + 1, pages), 0);
        for other in older.iter_mut().filter(|other| other.use_cache) {
            let common = sequence.key().common_length(other.key()).min(reusable);
            if takes_snapshots {
                other.marks.add(common.min(other.tokens.len() - 1), other.computed + other.rows);
            }
            // Its pages are being written.
            if other.flight.is_some() {
                let is_of_use = common > other.computed || pages.can_resume(&other.tables, common);
                coming = coming.max(if is_of_use { common } else { 0 });
                continue;
            }
            let length = common.min(other.computed);
            if length > best.as_ref().map_or(sequence.computed, |best| best.0)
                && pages.can_resume(&other.tables, length)
            {
                let shared = (length, pages.share(&other.tables, length));
                best.replace(shared).into_iter().for_each(|(_, tables)| pages.release(tables));
            }
            coming = coming.max(if common > other.computed { common } else { 0 });
        }
        if let Some((length, tables)) = best {
            pages.release(mem::replace(&mut sequence.tables, tables));
            self.totals.cached_tokens += sequence.skip_to(length) as u64;
        }
        if takes_snapshots {
            // Where it parts from an earlier sequence, a later one may well part too.
            sequence.marks.add(cache.seen(sequence.key()).min(reusable), sequence.computed);
        }
        coming > sequence.computed.max(PAGE_TOKENS / 2)
    }

    fn reserve(&mut self, index: usize) -> Result<bool, StageError> {
        let Sequence { tables, computed, rows, .. } = &mut self.running[index];
        self.memory.reserve(tables, *computed..*computed + *rows)
    }

    /// Takes a paused sequence's pages, or else the youngest running one's. It will compute them again, to the same bits.
    fn pre_empt(&mut self) {
        if let Some(sequence) = self.paused.iter_mut().find(|sequence| sequence.computed > 0) {
            self.memory.set_aside(sequence, false);
            self.totals.pre_emptions += 1;
        } else if let Some(mut sequence) = self.running.pop() {
            self.memory.set_aside(&mut sequence, false);
            self.waiting.push_front(sequence);
            self.totals.pre_emptions += 1;
        }
    }
}
