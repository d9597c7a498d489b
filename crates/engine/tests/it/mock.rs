//! A stage whose logits are a hash of what its pages hold, so that any mix-up of pages changes the output.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use puna_engine::{Choice, Config, Engine, Event, Generation, Request, Speculation, Summary, Vocabulary, pages_needed};
use puna_plan::{Capacity, Input, Layout, MemoryNeed, PAGE_TOKENS, PageId, Rows, Stage, StageError, Step};
use puna_sample::SamplingParams;

pub const VOCABULARY: usize = 50;
pub const FULL: MemoryNeed = MemoryNeed::FullAttention;
pub const STATE: MemoryNeed = MemoryNeed::Recurrent;

/// Every token is a letter, and none ends a reply.
pub struct Letters;

impl Vocabulary for Letters {
    fn append_bytes(&self, token: u32, _special: bool, bytes: &mut Vec<u8>) {
        bytes.push(b'A' + token as u8);
    }

    fn ends_generation(&self, _token: u32) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Record {
    /// Each step's sequences: their start and their row count.
    pub steps: Vec<Vec<(usize, usize)>>,
    pub highest_page: PageId,
    pub copies: usize,
    pub warm_ups: usize,
}

impl Record {
    pub fn rows(&self) -> usize {
        self.steps.iter().flatten().map(|(_, rows)| rows).sum()
    }
}

type Page = [Option<(usize, u64)>; PAGE_TOKENS];

type Hook = Box<dyn FnMut(usize) -> Result<(), StageError> + Send>;

pub struct Mock {
    config: Config,
    /// A slot holds a position and its token. A state's first holds the next position, and a digest of all tokens.
    pages: HashMap<(usize, PageId), Page>,
    /// The rows that each sequence must and may keep.
    uncommitted: Vec<RangeInclusive<usize>>,
    /// What a state becomes if a sequence keeps so many rows.
    states: HashMap<(usize, usize), ((usize, PageId), Page)>,
    record: Arc<Mutex<Record>>,
    /// Called with the number of steps so far, before each.
    before_step: Hook,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn logits_of(seen: &[u64]) -> [f32; VOCABULARY] {
    let state = hash(seen);
    std::array::from_fn(|token| (hash((state, token)) % 1_000_000) as f32 / 250_000.0)
}

/// The mock's logits after `tokens`, worked out with no pages and no engine.
pub fn expected_logits(tokens: &[u32], needs: &[MemoryNeed]) -> [f32; VOCABULARY] {
    let visible = needs.iter().flat_map(|&need| match need {
        STATE => vec![tokens.iter().copied().fold(0, digest)],
        _ => tokens[need.earliest(tokens.len() - 1)..].iter().map(|&token| token.into()).collect(),
    });
    logits_of(&visible.collect::<Vec<_>>())
}

fn digest(state: u64, token: u32) -> u64 {
    (state * 7 + u64::from(token) + 1) % 251
}

impl Stage for Mock {
    fn run(&mut self, step: &Step, _entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        let steps = self.record.lock().unwrap().steps.len();
        (self.before_step)(steps)?;
        let Capacity { rows, outputs, pages: page_counts } = &self.config.capacity;
        assert!(self.uncommitted.is_empty(), "the last step was not committed");
        assert!((1..=*rows).contains(&step.inputs().len()) && step.count(Rows::Predicted) <= *outputs);
        assert_eq!(leaving.len(), step.count(Rows::Predicted) * VOCABULARY);

        let mut record = self.record.lock().unwrap();
        let mut results = leaving.chunks_mut(VOCABULARY);
        for (index, sequence) in step.sequences().iter().enumerate() {
            for (group, need) in self.config.needs.iter().enumerate() {
                let table = step.table(sequence, group);
                assert_eq!(table.released, need.earliest(sequence.start) / PAGE_TOKENS, "unread pages are released");
                let positions =
                    if *need == STATE { 0..1 } else { sequence.start..sequence.start + sequence.rows.len() };
                assert_eq!(table.released + table.pages.len(), positions.end.div_ceil(32));
                assert!(table.pages.iter().all(|&page| (page as usize) < page_counts[group]));
                record.highest_page = table.pages.iter().copied().fold(record.highest_page, PageId::max);
                let others = step.sequences().iter().filter(|&other| other != sequence);
                let theirs: HashSet<_> = others.flat_map(|other| step.table(other, group).pages).collect();
                let written = &table.pages[positions.start / PAGE_TOKENS - table.released..];
                assert!(written.iter().all(|page| !theirs.contains(page)), "a shared page is written");
            }
            for (row, position) in sequence.rows.clone().zip(sequence.start..) {
                let token = match step.inputs()[row] {
                    Input::Token(token) => token,
                    Input::Embedding(start) => step.embeddings()[start] as u32,
                };
                assert_eq!(step.coordinates()[row], [position as u32; 4]);
                let mut seen = Vec::new();
                for (group, need) in self.config.needs.iter().enumerate() {
                    let table = step.table(sequence, group);
                    if *need == STATE {
                        let (id, kept) = ((group, table.pages[0]), row - sequence.rows.start);
                        let mut page =
                            self.states.get(&(index, kept)).map_or(*self.pages.entry(id).or_default(), |state| state.1);
                        let (reached, state) = if position == 0 { (0, 0) } else { page[0].unwrap() };
                        assert_eq!(reached, position, "a state is used at another position");
                        page[0] = Some((position + 1, digest(state, token)));
                        self.states.insert((index, kept + 1), (id, page));
                        seen.push(digest(state, token));
                        continue;
                    }
                    let page = self.pages.entry((group, table.page_of(position))).or_default();
                    page[position % PAGE_TOKENS] = Some((position, token.into()));
                    if step.rows(Rows::Predicted).contains(&row) {
                        for at in need.earliest(position)..=position {
                            let (stored_at, token) = self.pages[&(group, table.page_of(at))][at % PAGE_TOKENS].unwrap();
                            assert_eq!(stored_at, at);
                            seen.push(token);
                        }
                    }
                }
                if step.rows(Rows::Predicted).contains(&row) {
                    results.next().unwrap().copy_from_slice(&logits_of(&seen));
                }
            }
            self.uncommitted.push(sequence.rows.len() - sequence.traits.tentative..=sequence.rows.len());
        }
        record.steps.push(step.sequences().iter().map(|sequence| (sequence.start, sequence.rows.len())).collect());
        Ok(())
    }

    fn commit(&mut self, kept: &[usize]) -> Result<(), StageError> {
        let rows = std::mem::take(&mut self.uncommitted);
        assert!(kept.len() == rows.len() && kept.iter().zip(rows).all(|(kept, rows)| rows.contains(kept)));
        self.pages.extend(kept.iter().enumerate().filter_map(|(index, &kept)| self.states.remove(&(index, kept))));
        self.states.clear();
        Ok(())
    }

    fn copy_page(&mut self, group: usize, from: PageId, to: PageId) -> Result<(), StageError> {
        assert_ne!(from, to);
        self.pages.insert((group, to), self.pages[&(group, from)]);
        self.record.lock().unwrap().copies += 1;
        Ok(())
    }

    fn read_page(&mut self, group: usize, page: PageId) -> Result<Vec<u8>, StageError> {
        let slots = self.pages[&(group, page)].map(|slot| slot.unwrap_or_default());
        Ok(slots.iter().flat_map(|&(position, token)| [position as u8, (position >> 8) as u8, token as u8]).collect())
    }

    fn write_page(&mut self, group: usize, page: PageId, bytes: &[u8]) -> Result<(), StageError> {
        let slot = |at: usize| {
            Some((usize::from(bytes[3 * at]) | usize::from(bytes[3 * at + 1]) << 8, bytes[3 * at + 2].into()))
        };
        self.pages.insert((group, page), std::array::from_fn(slot));
        Ok(())
    }

    fn warm_up(&mut self) -> bool {
        let mut record = self.record.lock().unwrap();
        record.warm_ups += 1;
        record.warm_ups < 5
    }
}

/// The least pages that the engine accepts, and `spare` more.
pub fn config(needs: &[MemoryNeed], context: usize, rows: usize, spare: usize) -> Config {
    let pages = needs.iter().map(|&need| pages_needed(need, context, rows) + spare).collect();
    let capacity = Capacity { rows, outputs: rows.min(8), pages };
    Config {
        context,
        vocabulary_size: VOCABULARY,
        has_logits: true,
        embedding_width: 0,
        layout: Layout::Decoder,
        adapter_scales: Arc::default(),
        step_rows: rows,
        needs: needs.to_vec(),
        capacity,
        sequences: rows.min(8),
        cached_pages: vec![usize::MAX; needs.len()],
        cached_prefixes: 128,
        speculation: Speculation::default(),
    }
}

pub fn stage(config: &Config, before_step: Hook) -> (Box<Mock>, Arc<Mutex<Record>>) {
    let record = Arc::default();
    let (config, pages) = (config.clone(), HashMap::new());
    (
        Box::new(Mock {
            config,
            pages,
            uncommitted: Vec::new(),
            states: HashMap::new(),
            record: Arc::clone(&record),
            before_step,
        }),
        record,
    )
}

pub fn start_with(config: Config, before_step: Hook) -> (Engine, Arc<Mutex<Record>>) {
    let (stage, record) = stage(&config, before_step);
    (Engine::start(stage, Arc::new(Letters), config).unwrap(), record)
}

pub fn start(config: Config) -> (Engine, Arc<Mutex<Record>>) {
    start_with(config, Box::new(|_| Ok(())))
}

pub fn prompt(seed: usize, length: usize) -> Vec<u32> {
    (0..length).map(|at| (hash((seed, at)) % VOCABULARY as u64) as u32).collect()
}

pub fn greedy(prompt: Vec<u32>, max_tokens: usize) -> Request {
    Request { max_tokens, ..Request::new(prompt, Choice::Sample(SamplingParams::greedy())) }
}

pub struct Reply {
    pub tokens: Vec<u32>,
    pub pieces: Vec<String>,
    pub logprob_bits: Vec<u32>,
    pub summary: Summary,
}

pub fn collect(generation: Generation) -> Reply {
    let (mut tokens, mut pieces, mut logprob_bits, mut summary) = (vec![], vec![], vec![], None);
    for event in generation {
        assert!(summary.is_none(), "an event after the last");
        match event.unwrap() {
            Event::Token(token, logprobs) => {
                tokens.push(token);
                logprob_bits.extend(logprobs.iter().map(|all| all.chosen.to_bits()));
                logprob_bits.extend(logprobs.iter().flat_map(|all| &all.top).map(|top| top.logprob.to_bits()));
            }
            Event::Text(text) => pieces.push(text),
            Event::Progress { .. } | Event::Embedding(_) | Event::Logits(_) => {}
            Event::Finished(last) => summary = Some(last),
        }
    }
    Reply { tokens, pieces, logprob_bits, summary: summary.unwrap() }
}

pub fn run(engine: &Engine, request: Request) -> Reply {
    collect(engine.submit(request).unwrap())
}

pub fn run_together(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
    engine.submit_together(requests).unwrap().into_iter().map(collect).collect()
}

pub fn assert_no_leak(engine: &Engine) {
    for group in engine.settle().unwrap() {
        assert_eq!(group.used, group.cached);
    }
}
