//! The storage of a program's buffers. Those that are never live together share a slot.

use puna_kernels::{Grid, Source};
use puna_plan::{Capacity, Rows, Slots, Step};

use crate::CpuError;
use crate::program::{Buffer, Program, View};
use crate::region::Region;

pub(crate) struct Values {
    slots: Vec<Region<f32>>,
    /// Each buffer's shape and slot. The last has no slot if it is the last to leave the stage.
    buffers: Vec<(Buffer, Option<usize>)>,
}

impl Values {
    pub fn new(program: &Program, capacity: &Capacity) -> Result<Self, CpuError> {
        let (mut slots, mut buffers) = (Slots::default(), vec![]);
        let leaving = program.stretches.last().map_or(&[][..], |last| &last.leaving);
        for (index, &buffer) in program.buffers.iter().enumerate() {
            let is_result = |view: View| view.buffer == index && view.width == buffer.width;
            if index + 1 == program.buffers.len()
                && matches!(leaving, [others @ .., view] if is_result(*view) && others.iter().all(|other| other.buffer != index))
            {
                buffers.push((buffer, None));
                break;
            }
            let size = most_rows(capacity, buffer.rows).saturating_mul(buffer.width);
            buffers.push((buffer, Some(slots.place(size as u64, index..=buffer.last_use))));
        }
        Ok(Self { slots: slots.sizes().map(|size| Region::new(size as usize)).collect::<Result<_, _>>()?, buffers })
    }

    /// Opens `buffer` for writing, and all the others for reading.
    pub fn open<'a>(&'a mut self, buffer: usize, step: &Step, leaving: &'a mut [f32]) -> (Readable<'a>, Grid<'a, f32>) {
        let (Buffer { rows, width, .. }, slot) = self.buffers[buffer];
        let (before, rest) = self.slots.split_at_mut(slot.unwrap_or(0));
        let (output, after) = match (slot, rest) {
            (Some(_), [output, after @ ..]) => (&mut **output, after),
            (_, all) => (leaving.split_at_mut(leaving.len() - step.count(rows) * width).1, all),
        };
        let readable = Readable { before, after, skipped: slot.iter().len(), buffers: &self.buffers };
        (readable, Grid::new(&mut output[..step.count(rows) * width], width))
    }

    /// Copies out the leaving values, unless they were written in place.
    pub fn leave(&self, views: &[View], step: &Step, mut leaving: &mut [f32]) {
        let readable = Readable { before: &self.slots, after: &[], skipped: 0, buffers: &self.buffers };
        for &view in views {
            let (buffer, Some(_)) = self.buffers[view.buffer] else { return };
            let (value, rest) = leaving.split_at_mut(step.count(buffer.rows) * view.width);
            for (row, numbers) in value.chunks_mut(view.width).enumerate() {
                numbers.copy_from_slice(readable.get(view).row(row));
            }
            leaving = rest;
        }
    }
}

/// The most rows that a value of this kind can have.
pub(crate) fn most_rows(capacity: &Capacity, rows: Rows) -> usize {
    match rows {
        Rows::Predicted => capacity.outputs,
        _ => capacity.rows,
    }
}

/// All buffers but the one being written.
#[derive(Clone, Copy)]
pub(crate) struct Readable<'a> {
    before: &'a [Region<f32>],
    after: &'a [Region<f32>],
    skipped: usize,
    buffers: &'a [(Buffer, Option<usize>)],
}

impl<'a> Readable<'a> {
    pub fn get(&self, view: View) -> Source<'a> {
        let (buffer, Some(slot)) = self.buffers[view.buffer] else { unreachable!("nothing reads the result") };
        let region = self.before.get(slot).unwrap_or_else(|| &self.after[slot - self.before.len() - self.skipped]);
        Source { numbers: &region[view.first..], stride: buffer.width, width: view.width }
    }
}
