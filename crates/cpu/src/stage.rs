//! The CPU's [`Stage`].

use std::ops::Range;
use std::time::{Duration, Instant};

use puna_kernels::{Isa, rows};
use puna_plan::{Capacity, Input, PageId, Plan, Rows, Stage, StageError, Step, StepLimits};

use crate::attend::{Attender, Layer};
use crate::cache::Cache;
use crate::denormals::DefaultMode;
use crate::lower::{Lowered, lower};
use crate::pool::Pool;
use crate::profile::{Stopwatch, describe};
use crate::program::{Instruction, Program};
use crate::project::Projector;
use crate::rowwise::fill_rows;
use crate::turns::Tables;
use crate::values::Values;
use crate::weights::Store;
use crate::worker::Worker;
use crate::{CpuError, CpuOptions, Weights};

/// The longest that a step waits for deferred packing.
const MOST_PACKING: Duration = Duration::from_millis(100);

/// A range of a plan, ready to run on this CPU.
pub struct CpuStage {
    options: CpuOptions,
    limits: StepLimits,
    program: Program,
    store: Store,
    values: Values,
    caches: Vec<Cache>,
    tables: Tables,
    projector: Projector,
    attender: Attender,
    pool: Pool<Worker>,
    /// How long the last step took, while weights are left to pack.
    packing_time: Option<Duration>,
}

impl CpuStage {
    /// Lowers operations `range` of `plan`, and reserves the memory for `capacity`.
    pub fn new(plan: &Plan, range: Range<usize>, capacity: Capacity, options: &CpuOptions) -> Result<Self, CpuError> {
        let Lowered { program, matrices, ropes } = lower(plan, range.clone(), options)?;
        let pages = |group: usize| capacity.pages.get(group).copied().unwrap_or(0);
        let caches =
            plan.memory().iter().enumerate().map(|(index, group)| Cache::new(group, pages(index), options.cache));
        let mut stage = Self {
            caches: caches.collect::<Result<_, _>>()?,
            values: Values::new(&program, &capacity)?,
            tables: Tables::new(options.isa, ropes, capacity.rows)?,
            projector: Projector::new(options.isa, &program, &capacity)?,
            attender: Attender::new(&capacity)?,
            pool: Pool::new(options.threads.max(options.batch_threads), || Worker::new(&program, &matrices))?,
            store: Store::new(matrices, options)?,
            limits: StepLimits::new(plan, &range, capacity),
            options: options.clone(),
            program,
            packing_time: Some(Duration::ZERO),
        };
        while options.weights == Weights::Loaded && stage.warm_up() {}
        if options.lock_memory {
            stage.store.lock()?;
        }
        Ok(stage)
    }

    fn cache(&mut self, group: usize) -> Result<&mut Cache, StageError> {
        self.caches.get_mut(group).ok_or(StageError::BadStep("a memory group does not exist"))
    }

    fn execute(&mut self, step: &Step, mut entering: &[f32], leaving: &mut [f32]) {
        let Self { pool, store, tables, .. } = self;
        let isa: Isa = self.options.isa;
        let mut stopwatch = Stopwatch::start(self.options.profile.as_ref());
        tables.fill(pool, step);
        stopwatch.lap(|| ("rope angles".into(), 0, 0));
        for (index, instruction) in self.program.instructions.iter().enumerate() {
            let (values, output) = self.values.open(index, step, leaving);
            let rows = output.rows();
            if rows == 0 {
                continue;
            }
            match instruction {
                Instruction::Enter => {
                    let (value, rest) = entering.split_at(output.rows() * output.width());
                    fill_rows(pool, output, |_, row, to| to.copy_from_slice(&value[row * to.len()..][..to.len()]));
                    entering = rest;
                }
                Instruction::Embed(matrix) => fill_rows(pool, output, |worker, row, to| match step.inputs()[row] {
                    Input::Token(token) => store.decode_row(*matrix, token as usize, &mut worker.stripe, to),
                    Input::Embedding(index) => {
                        to.copy_from_slice(&step.embeddings()[index as usize * to.len()..][..to.len()]);
                    }
                }),
                Instruction::Norm(input, norm) => fill_rows(pool, output, |_, row, to| {
                    let heads =
                        values.get(*input).row(row).chunks(norm.weight.len()).zip(to.chunks_mut(norm.weight.len()));
                    heads.for_each(|(head, to)| rows::rms_norm(isa, head, &norm.weight, norm.epsilon, to));
                }),
                Instruction::Add(left, right) => fill_rows(pool, output, |_, row, to| {
                    rows::add(isa, values.get(*left).row(row), values.get(*right).row(row), to);
                }),
                Instruction::Select(input) => fill_rows(pool, output, |_, row, to| {
                    to.copy_from_slice(values.get(*input).row(step.selected()[row]));
                }),
                Instruction::Rope(input) => fill_rows(pool, output, |_, row, to| {
                    tables.turn(input.table, row, values.get(input.view).row(row), to);
                }),
                Instruction::Project(projection) => {
                    self.projector.prepare(pool, projection, values, rows);
                    stopwatch.lap(|| ("norm and quantize".into(), 0, 0));
                    self.projector.multiply(pool, (projection, store), values, &output);
                }
                Instruction::Attend(attention) => {
                    let cache = &mut self.caches[attention.cache.group];
                    self.attender.run(pool, Layer { attention, step, values, tables }, cache, &output);
                }
            }
            stopwatch.lap(|| describe(instruction, &store.matrices, step, rows));
        }
        self.values.leave(&self.program.leaving, step, leaving);
    }
}

impl Stage for CpuStage {
    fn run(&mut self, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        self.limits.check(step, entering, leaving)?;
        self.attender.begin(step, self.caches.len())?;
        let _mode = DefaultMode::enter();

        // An engine that is never idle must still come up to speed, so each step packs for as long as the last one ran.
        let began = Instant::now();
        while self.packing_time.is_some_and(|time| began.elapsed() < time) && self.warm_up() {}

        let began = Instant::now();
        let generating = step.count(Rows::All) == step.sequences().len();
        self.pool.use_threads(if generating { self.options.threads } else { self.options.batch_threads });
        self.execute(step, entering, leaving);
        self.packing_time = self.packing_time.map(|_| began.elapsed().min(MOST_PACKING));
        Ok(())
    }

    fn copy_page(&mut self, group: usize, from: PageId, to: PageId) -> Result<(), StageError> {
        self.cache(group)?.copy_page(from, to)
    }

    fn read_page(&mut self, group: usize, page: PageId) -> Result<Vec<u8>, StageError> {
        Ok(self.cache(group)?.stored(page)?.to_vec())
    }

    fn write_page(&mut self, group: usize, page: PageId, bytes: &[u8]) -> Result<(), StageError> {
        let stored = Some(self.cache(group)?.stored(page)?).filter(|stored| stored.len() == bytes.len());
        stored.map(|stored| stored.copy_from_slice(bytes)).ok_or(StageError::BadStep("a saved page has the wrong size"))
    }

    fn warm_up(&mut self) -> bool {
        self.packing_time = self.packing_time.filter(|_| self.store.pack_some(&mut self.pool));
        self.packing_time.is_some()
    }
}
