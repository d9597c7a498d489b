//! The rows of one pass through a plan, and where their sequences keep their memory.

use std::ops::Range;

use crate::{Capacity, MemoryNeed, Op, PAGE_TOKENS, PageId, Plan, Rows, StageError};

/// A row's place for RoPE, apart from its place in the cache. Text has its position on every axis.
pub type Coordinates = [u32; 4];

/// What a row starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A token id.
    Token(u32),
    /// A row of [`Step::embeddings`].
    Embedding(u32),
}

/// One sequence's part in a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// Its rows of the step.
    pub rows: Range<usize>,
    /// The cache position of the first of them: how many rows it has committed before.
    pub start: usize,
    first_table: usize,
}

/// A sequence's pages in one memory group.
#[derive(Clone, Copy, Debug)]
pub struct PageTable<'a> {
    /// How many pages have been released from the front: `pages[0]` starts at position `released * PAGE_TOKENS`.
    pub released: usize,
    /// The pages from there on, through the one that this step's last row goes into.
    pub pages: &'a [PageId],
}

impl PageTable<'_> {
    /// The page that holds `position`.
    pub fn page_of(&self, position: usize) -> PageId {
        self.pages[position / PAGE_TOKENS - self.released]
    }
}

/// The work of one pass: any mix of prompt chunks and generated tokens. Clear and refill it to avoid allocation.
#[derive(Clone, Debug, Default)]
pub struct Step {
    inputs: Vec<Input>,
    coordinates: Vec<Coordinates>,
    embeddings: Vec<f32>,
    sequences: Vec<Sequence>,
    selected: Vec<usize>,
    tables: Vec<(usize, Range<usize>)>,
    pages: Vec<PageId>,
}

impl Step {
    /// Empties the step, keeping its storage.
    pub fn clear(&mut self) {
        self.inputs.clear();
        self.coordinates.clear();
        self.embeddings.clear();
        self.sequences.clear();
        self.selected.clear();
        self.tables.clear();
        self.pages.clear();
    }

    /// Adds a sequence with `start` committed rows and a table for each memory group. Rows pushed next belong to it.
    pub fn begin_sequence<'a>(&mut self, start: usize, tables: impl IntoIterator<Item = PageTable<'a>>) {
        let row = self.inputs.len();
        self.sequences.push(Sequence { rows: row..row, start, first_table: self.tables.len() });
        for table in tables {
            let first = self.pages.len();
            self.pages.extend_from_slice(table.pages);
            self.tables.push((table.released, first..self.pages.len()));
        }
    }

    /// Adds text at the current sequence's next positions, asking for the results of its last `wanted` tokens.
    pub fn push_tokens(&mut self, tokens: &[u32], wanted: usize) {
        let next = self.sequences.last().map_or(0, |sequence| sequence.start + sequence.rows.len());
        for (index, &token) in tokens.iter().enumerate() {
            self.push(Input::Token(token), [(next + index) as u32; 4], tokens.len() - index <= wanted);
        }
    }

    /// Adds a ready embedding to the current sequence.
    pub fn push_embedding(&mut self, embedding: &[f32], coordinates: Coordinates, wanted: bool) {
        let index = self.embeddings.len() / embedding.len().max(1);
        self.embeddings.extend_from_slice(embedding);
        self.push(Input::Embedding(index as u32), coordinates, wanted);
    }

    fn push(&mut self, input: Input, coordinates: Coordinates, wanted: bool) {
        if wanted {
            self.selected.push(self.inputs.len());
        }
        self.inputs.push(input);
        self.coordinates.push(coordinates);
        if let Some(sequence) = self.sequences.last_mut() {
            sequence.rows.end += 1;
        }
    }

    /// How many rows a value of this kind has.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.inputs.len(),
            Rows::Selected => self.selected.len(),
        }
    }

    /// What each row starts from.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Each row's RoPE coordinates.
    pub fn coordinates(&self) -> &[Coordinates] {
        &self.coordinates
    }

    /// The ready embeddings, end to end.
    pub fn embeddings(&self) -> &[f32] {
        &self.embeddings
    }

    /// The sequences, in the order of their rows.
    pub fn sequences(&self) -> &[Sequence] {
        &self.sequences
    }

    /// The rows whose result is asked for, ascending.
    pub fn selected(&self) -> &[usize] {
        &self.selected
    }

    /// The pages of `sequence` in a memory group.
    pub fn table(&self, sequence: &Sequence, group: usize) -> PageTable<'_> {
        let (released, pages) = &self.tables[sequence.first_table + group];
        PageTable { released: *released, pages: &self.pages[pages.clone()] }
    }
}

/// Everything that a stage assumes of a step. Checking it first is what lets the operations run without checks.
#[derive(Clone, Debug)]
pub struct StepLimits {
    capacity: Capacity,
    needs: Vec<MemoryNeed>,
    vocabulary: usize,
    embedding_width: usize,
    /// The shapes of the values that enter the stage, and of those that leave it.
    boundaries: [Vec<(Rows, usize)>; 2],
}

impl StepLimits {
    /// The limits of a stage that runs operations `range` of `plan`.
    pub fn new(plan: &Plan, range: &Range<usize>, capacity: Capacity) -> Self {
        let tables = plan.nodes().iter().filter_map(|node| match &node.op {
            Op::Embed { table } => Some((table.shape[0], node.width)),
            _ => None,
        });
        let (vocabulary, embedding_width) = tables.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let needs = plan.memory().iter().map(|group| group.need).collect();
        let boundaries = [range.start, range.end].map(|cut| {
            plan.live_at(cut).into_iter().map(|value| plan.node(value)).map(|node| (node.rows, node.width)).collect()
        });
        Self { capacity, needs, vocabulary, embedding_width, boundaries }
    }

    /// Checks the arguments of [`Stage::run`](crate::Stage::run).
    pub fn check(&self, step: &Step, entering: &[f32], leaving: &[f32]) -> Result<(), StageError> {
        let require = |holds: bool, problem| if holds { Ok(()) } else { Err(StageError::BadStep(problem)) };
        require(step.inputs.len() <= self.capacity.rows, "it has too many rows")?;
        require(step.selected.len() <= self.capacity.outputs, "it asks for too many results")?;
        let owned: usize = step.sequences.iter().map(|sequence| sequence.rows.len()).sum();
        require(owned == step.inputs.len(), "a row belongs to no sequence")?;
        for (shapes, numbers) in self.boundaries.iter().zip([entering, leaving]) {
            let expected: usize = shapes.iter().map(|&(rows, width)| step.count(rows) * width).sum();
            require(numbers.len() == expected, "a buffer has the wrong length")?;
        }
        let embeddings = step.embeddings.len() / self.embedding_width.max(1);
        let known = |input: &Input| match *input {
            Input::Token(token) => (token as usize) < self.vocabulary,
            Input::Embedding(index) => (index as usize) < embeddings,
        };
        require(step.inputs.iter().all(known), "a token is outside the vocabulary, or an embedding is too short")?;
        require(step.tables.len() == step.sequences.len() * self.needs.len(), "a page table is missing")?;
        for (index, sequence) in step.sequences.iter().enumerate() {
            require(!sequence.rows.is_empty(), "a sequence has no rows")?;
            require(sequence.first_table == index * self.needs.len(), "a page table is missing")?;
            for (group, need) in self.needs.iter().enumerate() {
                let PageTable { released, pages } = step.table(sequence, group);
                let end = sequence.start.saturating_add(sequence.rows.len()).div_ceil(PAGE_TOKENS);
                let covered = end <= released.saturating_add(pages.len())
                    && released <= need.earliest(sequence.start) / PAGE_TOKENS;
                require(covered, "a sequence lacks a page that it needs")?;
                let count = self.capacity.pages.get(group).copied().unwrap_or(0);
                require(pages.iter().all(|&page| (page as usize) < count), "a page is outside the cache")?;
            }
        }
        Ok(())
    }
}
