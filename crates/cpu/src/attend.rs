//! Runs attention: stores the step's keys and values, then lets blocks of queries meet their tiles.
//!
//! A task is usually one head's block with all its tiles. When those are too few to keep every thread busy, as in
//! generation, a task is one tile, and a last phase merges them. Both ways merge the same partial results in order.

#![allow(unsafe_code)]

use std::ops::Range;

use puna_kernels::attention::{Adjustment, Bias, Queries, TILE_KEYS, Tile};
use puna_kernels::{Ahead, Grid, Line};
use puna_plan::{Capacity, MemoryNeed, PAGE_TOKENS, PageId, PositionBias, Rows, StageError, Step};

use crate::CpuError;
use crate::cache::Cache;
use crate::pool::Pool;
use crate::program::Attention;
use crate::region::{Region, reserve_list};
use crate::turns::Tables;
use crate::values::Readable;
use crate::worker::Worker;

/// Queries in a block. More would spread the cost of widening keys, but outgrow a core's first cache.
const BLOCK_QUERIES: usize = 96;
/// With fewer blocks than this for each thread, tiles are shared out.
const BLOCKS_A_THREAD: usize = 8;
/// The room for shared-out tiles' results: 16 MiB.
const PARTIAL_LINES: usize = 1 << 18;

/// Query heads for each key head.
fn group(attention: &Attention) -> usize {
    attention.heads.query / attention.heads.key_value
}

/// The most queries in a block.
pub(crate) fn most_queries(attention: &Attention) -> usize {
    BLOCK_QUERIES.max(group(attention))
}

/// The room that a thread needs.
pub(crate) fn scratch_lines(attention: &Attention) -> usize {
    let (head, count) = (attention.head, most_queries(attention));
    head.query_lines(count) + head.score_lines(count) + 2 * head.partial_lines(count)
}

/// Neighbouring rows of one sequence.
#[derive(Clone)]
struct Block {
    sequence: usize,
    /// Their places in a value.
    rows: Range<usize>,
    /// The step's number for the first.
    first: usize,
    /// Its position.
    position: usize,
}

/// Cuts the rows of a kind into neighbours, taking as many as `length` allows at each position.
fn cut(step: &Step, kind: Rows, blocks: &mut Vec<Block>, length: impl Fn(usize) -> usize) {
    blocks.clear();
    let (rows, mut at) = (step.rows(kind), 0);
    for (index, sequence) in step.sequences().iter().enumerate() {
        while let Some(&first) = rows.get(at).filter(|&&row| row < sequence.rows.end) {
            let position = sequence.position(first);
            let neighbours = first..sequence.rows.end.min(first + length(position));
            let count = neighbours.zip(&rows[at..]).take_while(|(neighbour, row)| neighbour == *row).count();
            blocks.push(Block { sequence: index, rows: at..at + count, first, position });
            at += count;
        }
    }
}

fn to_page_end(position: usize) -> usize {
    PAGE_TOKENS - position % PAGE_TOKENS
}

pub(crate) struct Attender {
    /// The step's rows, cut at the ends of pages.
    page_runs: Vec<Block>,
    written: Vec<PageId>,
    blocks: Vec<Block>,
    /// For each block, the tiles of all blocks up to and including it.
    tile_ends: Vec<usize>,
    partials: Region<Line>,
}

impl Attender {
    pub fn new(capacity: &Capacity) -> Result<Self, CpuError> {
        Ok(Self {
            page_runs: reserve_list(capacity.rows)?,
            written: reserve_list(capacity.rows)?,
            blocks: reserve_list(capacity.rows)?,
            tile_ends: reserve_list(capacity.rows)?,
            partials: Region::new(PARTIAL_LINES)?,
        })
    }

    /// Finds the pages that a step writes. [`run`](Self::run) may be given that step only if this succeeds.
    pub fn begin(&mut self, step: &Step, caches: &[Cache]) -> Result<(), StageError> {
        cut(step, Rows::All, &mut self.page_runs, to_page_end);
        for group in (0..caches.len()).filter(|&group| caches[group].need != MemoryNeed::Recurrent) {
            self.written.clear();
            self.written.extend(self.page_runs.iter().map(|run| run.page(step, group, run.position)));
            self.written.sort_unstable();
            if self.written.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(StageError::BadStep("it writes one page twice"));
            }
        }
        Ok(())
    }

    pub fn run(&mut self, pool: &mut Pool<Worker>, layer: Layer, cache: &mut Cache, output: &Grid<f32>) {
        self.store(pool, layer, cache);
        let Attention { heads, head, .. } = *layer.attention;
        let group = group(layer.attention);
        cut(layer.step, layer.attention.query.view.rows, &mut self.blocks, |_| most_queries(layer.attention) / group);
        self.tile_ends.clear();
        for block in &self.blocks {
            self.tile_ends.push(self.tile_ends.last().unwrap_or(&0) + layer.tiles(block).len());
        }
        let (blocks, tile_ends, cache) = (&self.blocks, &self.tile_ends, &*cache);
        let job = |index: usize| Job { layer, cache, head: index / blocks.len(), block: &blocks[index % blocks.len()] };
        let (jobs, tiles) = (heads.key_value * blocks.len(), *tile_ends.last().unwrap_or(&0));
        let lines = head.partial_lines(group * blocks.iter().map(|block| block.rows.len()).max().unwrap_or(0));
        let enough = jobs >= BLOCKS_A_THREAD * pool.threads() || pool.threads() == 1 || tiles == blocks.len();

        if enough || heads.key_value * tiles * lines > PARTIAL_LINES {
            return pool.run(jobs, |worker, task| {
                let next = (task.index + 1 < task.until).then(|| job(task.index + 1));
                // SAFETY: each job is one task.
                job(task.index).attend_to_all(worker, next, unsafe { job(task.index).output(output) });
            });
        }

        let tile_of = |index: usize| {
            let block = tile_ends.partition_point(|&end| end <= index % tiles);
            let job = job(index / tiles * blocks.len() + block);
            (job, layer.tiles(job.block).end - (tile_ends[block] - index % tiles))
        };
        let partials = Grid::new(&mut self.partials, lines);
        pool.run(heads.key_value * tiles, |worker, task| {
            let (job, tile) = tile_of(task.index);
            let next = (task.index + 1 < task.until).then(|| tile_of(task.index + 1));
            let next = next.map_or_else(Tile::default, |(job, tile)| job.tile(tile));
            // SAFETY: each task has its own row.
            let mut partial = unsafe { partials.part(task.index..task.index + 1, 0..lines) };
            let (queries, scores, _) = job.load_queries(&mut worker.attention, &mut worker.row, &mut worker.visible);
            head.attend(queries, (&job.tile(tile), &next), (scores, partial.row(0)), &mut worker.workspace);
        });
        pool.run(jobs, |worker, task| {
            let job = job(task.index);
            let end = job.head * tiles + tile_ends[task.index % blocks.len()];
            let partials = &self.partials[(end - layer.tiles(job.block).len()) * lines..end * lines];
            let merged = &mut worker.attention[..lines];
            merged.copy_from_slice(&partials[..lines]);
            partials.chunks(lines).skip(1).for_each(|partial| head.merge(job.queries(), merged, partial));
            // SAFETY: each job is one task.
            job.finish(merged, unsafe { job.output(output) });
        });
    }

    fn store(&mut self, pool: &mut Pool<Worker>, layer: Layer, cache: &mut Cache) {
        let Attention { stored: Some((key, value)), heads, head: kernels, cache: id, .. } = *layer.attention else {
            return;
        };
        cut(layer.step, value.rows, &mut self.page_runs, to_page_end);
        let (keys, values) = (layer.values.get(key.view), layer.values.get(value));
        let (key_width, value_width) = (kernels.layout.key_width, kernels.layout.value_width);
        let first = cache.head(id.layer, 0);
        let pages = cache.pages_mut();
        let place = |index: usize| {
            let (head, run) = (index / self.page_runs.len(), &self.page_runs[index % self.page_runs.len()]);
            let (page, start) =
                (run.page(layer.step, id.group, run.position) as usize, first.start + head * first.len());
            (head, run, page, start)
        };
        pool.run(heads.key_value * self.page_runs.len(), |worker, task| {
            let (head, run, page, start) = place(task.index);
            // A key touches a line for each of its numbers, and the next phase reads the whole page.
            for (_, _, page, start) in (task.index + 1..task.until).take(1).map(place) {
                Ahead::fetch(pages.address(page, start), first.len());
            }
            // SAFETY: `begin` checked that each run of all rows has its own page, these are no more, and heads do not overlap.
            let mut page = unsafe { pages.part(page..page + 1, start..start + first.len()) };
            for (index, row) in run.rows.clone().enumerate() {
                let slot = run.position % PAGE_TOKENS + index;
                let unturned = &keys.row(row)[head * key_width..][..key_width];
                let turned = layer.tables.turn(key.table, run.first + index, unturned, &mut worker.row);
                kernels.store(page.row(0), slot, turned, &values.row(row)[head * value_width..][..value_width]);
            }
        });
    }
}

impl Block {
    fn page(&self, step: &Step, group: usize, position: usize) -> PageId {
        step.table(&step.sequences()[self.sequence], group).page_of(position)
    }
}

/// One attention instruction in one step.
#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    pub attention: &'a Attention,
    pub step: &'a Step,
    pub values: Readable<'a>,
    pub tables: &'a Tables,
}

impl Layer<'_> {
    /// The positions that any row of `block` sees.
    fn seen(&self, block: &Block) -> Range<usize> {
        self.visible(block, 0).start..self.visible(block, block.rows.len() - 1).end
    }

    fn visible(&self, block: &Block, index: usize) -> Range<usize> {
        self.step.visible(self.attention.mask, block.first + index)
    }

    fn tiles(&self, block: &Block) -> Range<usize> {
        let seen = self.seen(block);
        seen.start / TILE_KEYS..seen.end.div_ceil(TILE_KEYS)
    }
}

/// A block's queries for one key head.
#[derive(Clone, Copy)]
struct Job<'a> {
    layer: Layer<'a>,
    cache: &'a Cache,
    head: usize,
    block: &'a Block,
}

impl<'a> Job<'a> {
    fn queries(&self) -> usize {
        self.block.rows.len() * group(self.layer.attention)
    }

    fn tile(&self, index: usize) -> Tile<'a> {
        let (id, seen) = (self.layer.attention.cache, self.layer.seen(self.block));
        let mut tile = Tile { start: index * TILE_KEYS, ..Tile::default() };
        for (position, page) in (tile.start..seen.end).step_by(PAGE_TOKENS).zip(&mut tile.pages) {
            if position + PAGE_TOKENS > seen.start {
                let whole = self.cache.page(self.block.page(self.layer.step, id.group, position));
                *page = &whole[self.cache.head(id.layer, self.head)];
            }
        }
        tile
    }

    /// Returns the queries, room for their scores, and the rest of `scratch`.
    fn load_queries<'w>(
        &self,
        scratch: &'w mut [Line],
        spare_row: &mut [f32],
        visible: &'w mut Vec<Range<usize>>,
    ) -> (Queries<'w>, &'w mut [Line], &'w mut [Line])
    where
        'a: 'w,
    {
        let Attention { query, head, scale, .. } = *self.layer.attention;
        let (count, width) = (self.queries(), group(self.layer.attention) * head.layout.key_width);
        let (lines, rest) = scratch.split_at_mut(head.query_lines(count));
        visible.clear();
        for (index, row) in self.block.rows.clone().enumerate() {
            let heads = &self.layer.values.get(query.view).row(row)[self.head * width..][..width];
            for query in self
                .layer
                .tables
                .turn(query.table, self.block.first + index, heads, spare_row)
                .chunks(head.layout.key_width)
            {
                head.set_query(lines, (visible.len(), count), query, scale);
                visible.push(self.layer.visible(self.block, index));
            }
        }
        let (scores, rest) = rest.split_at_mut(head.score_lines(count));
        (Queries { lines, visible, adjustment: self.adjustment() }, scores, rest)
    }

    fn adjustment(&self) -> Option<Adjustment<'a>> {
        let (Attention { cap, bias, .. }, heads) = (self.layer.attention, group(self.layer.attention));
        let bias = bias.as_ref().map(|bias| match bias {
            PositionBias::Slopes(slopes) => Bias::Slopes(&slopes[self.head * heads..]),
            PositionBias::Table { reach, biases } => {
                Bias::Tables(&biases[self.head * heads * Bias::table_len(*reach)..], *reach)
            }
        });
        (cap.is_some() || bias.is_some()).then_some(Adjustment {
            position: self.block.position,
            heads,
            cap: *cap,
            bias,
        })
    }

    fn attend_to_all(&self, worker: &mut Worker, next_job: Option<Job>, output: Grid<f32>) {
        let (head, tiles) = (self.layer.attention.head, self.layer.tiles(self.block));
        let (queries, scores, rest) = self.load_queries(&mut worker.attention, &mut worker.row, &mut worker.visible);
        let (merged, partial) = rest.split_at_mut(head.partial_lines(self.queries()));
        let mut tile = self.tile(tiles.start);
        for index in tiles.clone() {
            let next = match next_job {
                _ if index + 1 < tiles.end => self.tile(index + 1),
                Some(job) => job.tile(job.layer.tiles(job.block).start),
                None => Tile::default(),
            };
            if index == tiles.start {
                head.attend(queries, (&tile, &next), (scores, merged), &mut worker.workspace);
            } else {
                head.attend(queries, (&tile, &next), (scores, partial), &mut worker.workspace);
                head.merge(self.queries(), merged, partial);
            }
            tile = next;
        }
        self.finish(merged, output);
    }

    /// # Safety
    ///
    /// No other part of `output` for this job may be alive. Different jobs' parts do not overlap.
    unsafe fn output<'o>(&self, output: &'o Grid<f32>) -> Grid<'o, f32> {
        let width = group(self.layer.attention) * self.layer.attention.head.layout.value_width;
        // SAFETY: passed on to the caller.
        unsafe { output.part(self.block.rows.clone(), self.head * width..(self.head + 1) * width) }
    }

    fn finish(&self, merged: &[Line], mut output: Grid<f32>) {
        let (head, group) = (self.layer.attention.head, group(self.layer.attention));
        for row in 0..output.rows() {
            for (member, output) in output.row(row).chunks_mut(head.layout.value_width).enumerate() {
                let sink = self.layer.attention.sinks.as_ref().map(|sinks| sinks[self.head * group + member]);
                head.finish(merged, (row * group + member, self.queries()), sink, output);
            }
        }
    }
}
