//! Where a stage's time goes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use puna_plan::Step;

use crate::program::{Ending, Instruction};
use crate::weights::Matrices;

/// A log of what a stage has run. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Profile(Arc<Mutex<Vec<(Instant, Operation)>>>);

/// The cost of a kind of operation.
#[derive(Clone, Debug, Default)]
pub struct Operation {
    /// Its kind, with the types and shape of its weights.
    pub name: String,
    /// How long it took.
    pub time: Duration,
    /// The weights or the cache that it had to read.
    pub bytes: u64,
    /// Its multiply-adds.
    pub products: u64,
}

impl Profile {
    fn log(&self) -> MutexGuard<'_, Vec<(Instant, Operation)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Empties the log, and returns the totals of what began after `start`, the slowest first.
    pub fn take_since(&self, start: Instant) -> Vec<Operation> {
        let mut totals: Vec<Operation> = vec![];
        for (_, operation) in self.log().drain(..).filter(|(began, _)| *began >= start) {
            match totals.iter_mut().find(|total| total.name == operation.name) {
                Some(total) => {
                    total.time += operation.time;
                    total.bytes += operation.bytes;
                    total.products += operation.products;
                }
                None => totals.push(operation),
            }
        }
        totals.sort_by_key(|total| std::cmp::Reverse(total.time));
        totals
    }
}

/// An operation's name, bytes and products.
type Description = (String, usize, usize);

/// Times the operations of a step, if there is a profile.
pub(crate) struct Stopwatch<'a>(Option<(&'a Profile, Instant)>);

impl<'a> Stopwatch<'a> {
    pub fn start(profile: Option<&'a Profile>) -> Self {
        Self(profile.map(|profile| (profile, Instant::now())))
    }

    /// Logs the operation that has just ended.
    pub fn lap(&mut self, describe: impl FnOnce() -> Description) {
        if let Some((profile, began)) = &mut self.0 {
            let (time, (name, bytes, products)) = (began.elapsed(), describe());
            profile.log().push((*began, Operation { name, time, bytes: bytes as u64, products: products as u64 }));
            *began = Instant::now();
        }
    }
}

pub(crate) fn describe(instruction: &Instruction, matrices: &Matrices, step: &Step, rows: usize) -> Description {
    match instruction {
        Instruction::Project(projection) => {
            let tensors = projection.parts.iter().map(|part| &matrices.get(part.matrix).tensor);
            let mut types: Vec<_> = tensors.clone().map(|tensor| tensor.ty.name()).collect();
            types.dedup();
            let kind = if matches!(projection.ending, Ending::Gate) { "gate and up" } else { "linear" };
            let (outputs, inputs) =
                (tensors.clone().map(|tensor| tensor.shape[0]).sum::<usize>(), projection.input.width);
            let bytes = tensors.map(|tensor| tensor.data.len()).sum();
            (format!("{kind} {} {outputs}x{inputs}", types.join("+")), bytes, rows * outputs * inputs)
        }
        Instruction::Attend(attention) => {
            let (layout, heads) = (attention.head.layout, attention.heads);
            let positions =
                step.sequences().iter().map(|sequence| sequence.start..sequence.start + sequence.rows.len());
            let seen = |position| attention.mask.visible(position);
            let keys: usize = positions.clone().map(|run| run.end - seen(run.start).start).sum();
            let pairs: usize = positions.flatten().map(|position| seen(position).len()).sum();
            let bytes = keys * heads.key_value * layout.bytes() / puna_plan::PAGE_TOKENS;
            ("attention".into(), bytes, pairs * heads.query * (layout.key_width + layout.value_width))
        }
        Instruction::Embed(_) => ("embed".into(), 0, 0),
        _ => ("other".into(), 0, 0),
    }
}
