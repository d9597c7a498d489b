//! The GPU's [`Stage`].

use std::time::Instant;

use bytemuck::{cast_slice, cast_slice_mut};
use puna_plan::{Operation, PageId, Profile, Rows, Stage, StageError, Step};

use crate::kernel::{Resource, View};
use crate::program::Part;
use crate::resources::{Binder, Bound, Buffers};
use crate::table::{Run, Section, Table, runs};
use crate::timer::Timer;
use crate::{Gpu, GpuError, Program};

/// Some ranges of a plan, ready to run on a GPU.
pub struct GpuStage {
    gpu: Gpu,
    parts: Vec<Part>,
    buffers: Buffers,
    dispatches: Vec<Bound>,
    replay: Vec<Bound>,
    submission_products: usize,
    table: Table,
    /// For each memory group, how many pages it has, and the bytes of one in each of its buffers.
    caches: Vec<(usize, Vec<u64>)>,
    recurrent_group: Option<usize>,
    /// Those of the last step, until it is committed.
    runs: Vec<Run>,
    /// For each part, commands recorded ahead, and the counts that they are good for.
    spares: Vec<Option<(Vec<usize>, Vec<wgpu::CommandBuffer>)>>,
    readback: wgpu::Buffer,
    /// A page on its way, since a buffer cannot be copied into itself.
    transit: wgpu::Buffer,
    profile: Option<(Profile, Option<Timer>)>,
}

impl GpuStage {
    /// Uploads the weights and compiles the shaders. `program` may rely on no more than the device has.
    pub fn new(gpu: &Gpu, program: Program, profile: Option<Profile>) -> Result<Self, GpuError> {
        gpu.guard(|| {
            let buffers = Buffers::new(gpu, &program)?;
            let Program { capacity, shaders, dispatches, parts, replay, sections, values, caches, .. } = program;
            let mut binder = Binder::new(gpu, &buffers, &shaders);
            let [dispatches, replay] = [dispatches, replay]
                .map(|list| list.into_iter().map(|dispatch| binder.bind(dispatch)).collect::<Vec<_>>());
            let largest_page = caches.iter().map(|buffers| buffers.iter().sum::<u64>()).max().unwrap_or(0);
            let results = parts.iter().map(|part| part.leaving.iter().map(|view| values[view.value].bytes).sum());
            let stage = Self {
                gpu: gpu.clone(),
                submission_products: program.submission_products,
                readback: gpu.readback(results.fold(largest_page, u64::max)),
                transit: gpu.storage(largest_page),
                profile: profile.map(|profile| (profile, Timer::new(gpu, dispatches.len()))),
                spares: parts.iter().map(|_| None).collect(),
                recurrent_group: sections.iter().find_map(|section| match section {
                    Section::Runs(group) => Some(*group),
                    _ => None,
                }),
                runs: Vec::with_capacity(capacity.rows),
                table: Table::new(sections, &capacity),
                caches: capacity.pages.into_iter().zip(caches).collect(),
                parts,
                buffers,
                dispatches,
                replay,
            };
            gpu.wait().map(|()| stage)
        })
    }

    fn guard<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, GpuError>) -> Result<T, StageError> {
        let gpu = self.gpu.clone();
        gpu.guard(|| work(self)).map_err(|_| StageError::Lost(gpu.fault().unwrap_or_default()))
    }

    /// Those that have work in the step that the table describes, with their workgroups.
    fn busy<'a>(&'a self, dispatches: &'a [Bound]) -> impl Iterator<Item = (&'a Bound, usize)> {
        let sized = dispatches.iter().map(|bound| (bound, (bound.dispatch.workgroups)(&self.table.counts)));
        sized.filter(|&(_, workgroups)| workgroups > 0)
    }

    /// An encoder for each submission.
    fn record(&self, dispatches: &[Bound], timer: Option<&Timer>) -> Vec<wgpu::CommandEncoder> {
        let (mut encoders, mut busy) = (Vec::new(), self.busy(dispatches).enumerate().peekable());
        while busy.peek().is_some() {
            let (mut encoder, mut products) = (self.gpu.encoder(), 0);
            let own = std::iter::from_fn(|| {
                let (index, (bound, workgroups)) = busy.next_if(|_| products <= self.submission_products)?;
                products += (bound.dispatch.cost)(&self.table.counts)[1];
                Some((index, bound, workgroups))
            });
            if let Some(timer) = timer {
                for (index, bound, workgroups) in own {
                    let timed =
                        wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(timer.writes(index)) };
                    bound.record(&mut encoder.begin_compute_pass(&timed), workgroups);
                }
            } else {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                own.for_each(|(_, bound, workgroups)| bound.record(&mut pass, workgroups));
            }
            encoders.push(encoder);
        }
        encoders
    }

    /// One at a time, since a driver's watchdog may time all that is submitted together.
    fn submit(&self, commands: impl IntoIterator<Item = wgpu::CommandBuffer>) {
        for own in commands {
            self.gpu.queue.submit([own]);
        }
    }

    fn commands(&self, part: &Part, step: &Step) -> Vec<wgpu::CommandBuffer> {
        let timer = self.profile.as_ref().and_then(|(_, timer)| timer.as_ref());
        let mut encoders = self.record(&self.dispatches[part.dispatches.clone()], timer);
        let (mut encoder, mut offset) = (encoders.pop().unwrap_or_else(|| self.gpu.encoder()), 0);
        for view in part.leaving.iter().filter(|view| step.count(view.rows) > 0) {
            let bytes = 4 * numbers(view, step) as u64;
            encoder.copy_buffer_to_buffer(
                self.buffers.get(Resource::Value(view.value)),
                0,
                &self.readback,
                offset,
                bytes,
            );
            offset += bytes;
        }
        encoders.into_iter().chain([encoder]).map(wgpu::CommandEncoder::finish).collect()
    }

    fn send_table(&self) {
        self.gpu.queue.write_buffer(self.buffers.get(Resource::Table), 0, cast_slice(&self.table.words));
    }

    fn execute(&mut self, index: usize, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), GpuError> {
        let (began, part, mut rest) = (Instant::now(), &self.parts[index], entering);
        if index == 0 {
            self.send_table();
        }
        for view in &part.entering {
            let value = rest.split_off(..numbers(view, step)).unwrap_or_default();
            self.gpu.queue.write_buffer(self.buffers.get(Resource::Value(view.value)), 0, cast_slice(value));
        }
        let spare = self.spares[index].take().filter(|(counts, _)| *counts == self.table.counts);
        self.submit(spare.map_or_else(|| self.commands(part, step), |(_, commands)| commands));
        // In generation the next step is most likely of the same shape, so it is recorded while this one runs.
        if step.count(Rows::All) == step.sequences().len() {
            self.spares[index] = Some((self.table.counts.clone(), self.commands(part, step)));
        }
        self.gpu.read(&self.readback, cast_slice_mut(leaving))?;
        let table = if index == 0 { self.table.words.len() } else { 0 };
        self.log(part, began, [table + entering.len(), leaving.len()].map(|words| 4 * words as u64))
    }

    fn log(&self, part: &Part, began: Instant, [uploaded, downloaded]: [u64; 2]) -> Result<(), GpuError> {
        let Some((profile, timer)) = &self.profile else { return Ok(()) };
        let (mut rest, dispatches) = (began.elapsed(), &self.dispatches[part.dispatches.clone()]);
        let times = timer.as_ref().map(|timer| timer.read(&self.gpu, self.busy(dispatches).count())).transpose()?;
        for (index, (Bound { dispatch, .. }, _)) in self.busy(dispatches).enumerate() {
            let [bytes, products] = (dispatch.cost)(&self.table.counts).map(|amount| amount as u64);
            let (name, time) =
                (format!("GPU {}", dispatch.name), times.as_ref().map(|times| times[index]).unwrap_or_default());
            profile.add(began, Operation { name, time, bytes, products, dispatches: 1, ..Operation::default() });
            rest = rest.saturating_sub(time);
        }
        let name = "GPU submitting and waiting".into();
        profile.add(began, Operation { name, time: rest, uploaded, downloaded, ..Operation::default() });
        Ok(())
    }

    /// Each of a page's pieces: its buffer, its place there, its place in the whole page, and its size.
    fn pieces(&self, group: usize, page: PageId) -> Result<Vec<(wgpu::Buffer, [u64; 3])>, StageError> {
        let sizes = self.caches.get(group).filter(|(pages, _)| (page as usize) < *pages);
        let (sizes, mut end) = (&sizes.ok_or(StageError::BadStep("a page is outside the cache"))?.1, 0);
        let piece = |(index, &bytes): (usize, &u64)| {
            end += bytes;
            (self.buffers.get(Resource::Cache(group, index)).clone(), [u64::from(page) * bytes, end - bytes, bytes])
        };
        Ok(sizes.iter().enumerate().map(piece).collect())
    }
}

fn numbers(view: &View, step: &Step) -> usize {
    step.count(view.rows) * view.width
}

impl Stage for GpuStage {
    fn run(&mut self, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        self.run_part(0, step, entering, leaving)
    }

    fn run_part(&mut self, part: usize, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        self.parts.get(part).ok_or(StageError::NO_SUCH_PART)?.limits.check(step, entering, leaving)?;
        if part == 0 {
            self.table.describe(step)?;
            self.runs.clear();
            self.runs.extend(self.recurrent_group.into_iter().flat_map(|group| runs(step, group)));
        }
        self.guard(|stage| stage.execute(part, step, entering, leaving))
    }

    fn commit(&mut self, kept: &[usize]) -> Result<(), StageError> {
        let (mut logged, mut kept) = (0, kept.iter());
        self.runs.retain_mut(|run| {
            let [page, _, first, certain_end, end] = *run;
            let count =
                kept.next().map_or(0, |&kept| (kept as u32).saturating_sub(certain_end - first).min(end - certain_end));
            *run = [page, 0, logged, logged + count, logged + count];
            logged += end - certain_end;
            count > 0
        });
        if self.runs.is_empty() {
            return Ok(());
        }
        self.table.describe_replay(&self.runs);
        self.runs.clear();
        self.guard(|stage| {
            stage.send_table();
            stage.submit(stage.record(&stage.replay, None).into_iter().map(wgpu::CommandEncoder::finish));
            Ok(())
        })
    }

    fn copy_page(&mut self, group: usize, from: PageId, to: PageId) -> Result<(), StageError> {
        let (from, to) = (self.pieces(group, from)?, self.pieces(group, to)?);
        self.guard(|Self { gpu, transit, .. }| {
            let mut encoder = gpu.encoder();
            for (buffer, [at, offset, bytes]) in &from {
                encoder.copy_buffer_to_buffer(buffer, *at, transit, *offset, *bytes);
            }
            for (buffer, [at, offset, bytes]) in &to {
                encoder.copy_buffer_to_buffer(transit, *offset, buffer, *at, *bytes);
            }
            gpu.queue.submit([encoder.finish()]);
            Ok(())
        })
    }

    fn read_page(&mut self, group: usize, page: PageId) -> Result<Vec<u8>, StageError> {
        let pieces = self.pieces(group, page)?;
        let mut whole = vec![0; self.caches[group].1.iter().sum::<u64>() as usize];
        self.guard(|Self { gpu, readback, .. }| {
            let mut encoder = gpu.encoder();
            for (buffer, [at, offset, bytes]) in &pieces {
                encoder.copy_buffer_to_buffer(buffer, *at, readback, *offset, *bytes);
            }
            gpu.queue.submit([encoder.finish()]);
            gpu.read(readback, &mut whole)
        })?;
        Ok(whole)
    }

    fn write_page(&mut self, group: usize, page: PageId, whole: &[u8]) -> Result<(), StageError> {
        let pieces = self.pieces(group, page)?;
        if whole.len() as u64 != self.caches[group].1.iter().sum::<u64>() {
            return Err(StageError::BadStep("a saved page has the wrong size"));
        }
        self.guard(|Self { gpu, .. }| {
            for (buffer, [at, offset, bytes]) in &pieces {
                gpu.queue.write_buffer(buffer, *at, &whole[*offset as usize..][..*bytes as usize]);
            }
            gpu.queue.submit([]);
            Ok(())
        })
    }
}
