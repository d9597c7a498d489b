//! Runs recurrent layers. A task takes some panels of one sequence's state through all of its rows.
//!
//! Rows that are certain update the state in place. Tentative ones go on in a copy, and their inputs are logged, so that
//! a commit can replay those that are kept.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice_mut;
use puna_kernels::recurrent::{self, Cells, PANEL_COLUMNS};
use puna_kernels::{Grid, Isa, Source};
use puna_plan::{CacheShape, Capacity, PageId, Rule, StageError, Step};

use crate::CpuError;
use crate::cache::Cache;
use crate::pool::Pool;
use crate::program::{Program, Recurrence};
use crate::region::{Region, reserve_list};
use crate::values::Readable;
use crate::worker::Worker;

/// The rows of state that are worth a task.
const TASK_CELLS: usize = 128;
/// Rows that a task takes through all its panels before it goes on, so that their inputs stay in the cache.
const ROWS_AT_ONCE: usize = 32;
const MOST_INPUTS: usize = 5;

/// One sequence's part in a pass.
struct Run {
    /// Its number in the step.
    sequence: usize,
    page: PageId,
    is_fresh: bool,
    certain: Range<usize>,
    /// Where the log has the tentative rows, which follow those.
    logged: Range<usize>,
}

pub(crate) struct Scanner {
    isa: Isa,
    runs: Vec<Run>,
    /// For each layer, the inputs of each tentative row, side by side.
    logs: Vec<Region<f32>>,
}

fn log_width(layer: &Recurrence) -> usize {
    layer.inputs.iter().map(|input| input.width).sum()
}

impl Scanner {
    pub fn new(isa: Isa, program: &Program, capacity: &Capacity) -> Result<Self, CpuError> {
        let logs = program.recurrences().map(|layer| Region::new(capacity.outputs.saturating_mul(log_width(layer))));
        Ok(Self { isa, runs: reserve_list(capacity.rows)?, logs: logs.collect::<Result<_, _>>()? })
    }

    /// Finds the states that a step updates. [`run`](Self::run) may be given that step only if this succeeds.
    pub fn begin(&mut self, step: &Step, program: &Program) -> Result<(), StageError> {
        self.runs.clear();
        let Some(group) = program.recurrences().next().map(|layer| layer.cache.group) else { return Ok(()) };
        for (index, sequence) in step.sequences().iter().enumerate() {
            let (logged, tentative) = (self.runs.last().map_or(0, |run| run.logged.end), sequence.traits.tentative);
            let page = step.table(sequence, group).pages[0];
            if self.runs.iter().any(|run| run.page == page) {
                self.runs.clear();
                return Err(StageError::BadStep("it writes one page twice"));
            }
            let (certain, logged) = (sequence.rows.start..sequence.rows.end - tentative, logged..logged + tentative);
            self.runs.push(Run { sequence: index, page, is_fresh: sequence.start == 0, certain, logged });
        }
        Ok(())
    }

    /// Runs the stage's recurrent layer number `index`.
    pub fn run(
        &mut self,
        pool: &mut Pool<Worker>,
        (index, layer): (usize, &Recurrence),
        (values, cache): (Readable, &mut Cache),
        output: &Grid<f32>,
    ) {
        let inputs = std::array::from_fn(|input| values.get(layer.inputs[input.min(layer.inputs.len() - 1)]));
        let mut log = &mut self.logs[index][..];
        for row in self.runs.iter().flat_map(|run| run.certain.end..run.certain.end + run.logged.len()) {
            for input in &inputs[..layer.inputs.len()] {
                log.split_off_mut(..input.width).unwrap_or_default().copy_from_slice(input.row(row));
            }
        }
        self.pass(pool, (layer, &inputs), cache, Some(output));
    }

    /// Takes into the states those tentative rows of the last step that are among the `kept`.
    pub fn commit(&mut self, pool: &mut Pool<Worker>, program: &Program, caches: &mut [Cache], kept: &[usize]) {
        self.runs.retain_mut(|run| {
            let count =
                kept.get(run.sequence).map_or(0, |kept| kept.saturating_sub(run.certain.len()).min(run.logged.len()));
            (run.is_fresh, run.certain, run.logged) = (false, run.logged.start..run.logged.start + count, 0..0);
            count > 0
        });
        for (layer, log) in program.recurrences().zip(&self.logs).filter(|_| !self.runs.is_empty()) {
            let whole = Source { numbers: log, stride: log_width(layer), width: log_width(layer) };
            let (mut inputs, mut column) = ([whole; MOST_INPUTS], 0);
            for (input, view) in inputs.iter_mut().zip(&layer.inputs) {
                *input = whole.part(0, column, view.width);
                column += view.width;
            }
            self.pass(pool, (layer, &inputs), &mut caches[layer.cache.group], None);
        }
        self.runs.clear();
    }

    fn pass(
        &self,
        pool: &mut Pool<Worker>,
        (layer, inputs): (&Recurrence, &[Source; MOST_INPUTS]),
        cache: &mut Cache,
        output: Option<&Grid<f32>>,
    ) {
        let CacheShape { heads, key_width: depth, value_width: width } = layer.shape;
        let (per_head, per_task) = (width.div_ceil(PANEL_COLUMNS), TASK_CELLS.div_ceil(depth));
        let (tasks, bytes) = ((heads * per_head).div_ceil(per_task), depth * size_of::<Cells>());
        let (start, pages) = (cache.head(layer.cache.layer, 0).start, cache.pages_mut());
        let scan = |panel: usize, rows: Range<usize>, state: &mut [Cells]| {
            let (head, column) = (panel / per_head, panel % per_head * PANEL_COLUMNS);
            let values = inputs[0].part(rows.start, head * width + column, PANEL_COLUMNS.min(width - column));
            let columns = head * width + column..head * width + column + values.width;
            // SAFETY: each task has its own sequence's rows or its own columns.
            let output = output.map(|output| unsafe { output.part(rows.clone(), columns) });
            recurrent::scan(
                self.isa,
                rule(layer, inputs, rows.start, (head, column)),
                (values, rows.len()),
                state,
                output,
            );
        };
        pool.run(self.runs.len() * tasks, |worker, task| {
            let (run, first) = (&self.runs[task.index / tasks], task.index % tasks * per_task);
            let (page, panels) = (run.page as usize, first..(heads * per_head).min(first + per_task));
            // SAFETY: `begin` checked that each sequence has its own page, and each task has its own panels.
            let mut states =
                unsafe { pages.part(page..page + 1, start + panels.start * bytes..start + panels.end * bytes) };
            let states: &mut [Cells] = cast_slice_mut(states.row(0));
            if run.is_fresh {
                states.fill(Cells::default());
            }
            for row in run.certain.clone().step_by(ROWS_AT_ONCE) {
                for (panel, state) in panels.clone().zip(states.chunks_mut(depth)) {
                    scan(panel, row..run.certain.end.min(row + ROWS_AT_ONCE), state);
                }
            }
            for (panel, state) in panels.zip(states.chunks(depth)).filter(|_| !run.logged.is_empty()) {
                worker.state[..depth].copy_from_slice(state);
                scan(panel, run.certain.end..run.certain.end + run.logged.len(), &mut worker.state[..depth]);
            }
        });
    }
}

/// What the kernel needs for one panel of a head, from `row` on.
fn rule<'a>(
    layer: &'a Recurrence,
    inputs: &[Source<'a>],
    row: usize,
    (head, column): (usize, usize),
) -> recurrent::Rule<'a> {
    let CacheShape { heads, key_width: depth, value_width: width } = layer.shape;
    let constant = |numbers: &'a [f32]| Source { numbers, stride: width, width }.part(0, column, PANEL_COLUMNS);
    let shared = match &layer.rule {
        Rule::HeadScan { keys, .. } | Rule::Delta { keys, .. } => keys.of(head, heads),
        _ => 0,
    };
    let ([keys, queries], scalar) =
        ([1, 2].map(|input| inputs[input].part(row, shared * depth, depth)), |input: usize| {
            inputs[input].part(row, head, 1)
        });
    match &layer.rule {
        Rule::Convolution { taps, bias } => recurrent::Rule::Convolution { taps: constant(taps), bias: constant(bias) },
        Rule::HeadScan { rates, skips, .. } => {
            recurrent::Rule::HeadScan { keys, queries, steps: scalar(3), rate: rates[head], skip: skips[head] }
        }
        Rule::ColumnScan { rates, skips } => {
            let steps = inputs[3].part(row, column, PANEL_COLUMNS);
            recurrent::Rule::ColumnScan { keys, queries, steps, rates: constant(rates), skips: constant(skips) }
        }
        Rule::Delta { rates, .. } => {
            recurrent::Rule::Delta { keys, queries, steps: scalar(3), strengths: scalar(4), rate: rates[head] }
        }
    }
}
