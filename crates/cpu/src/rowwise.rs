//! Shares out work that treats each row on its own.

#![allow(unsafe_code)]

use puna_kernels::Grid;

use crate::pool::Pool;

/// The numbers that are worth a task. A step with no more stays on one thread.
const TASK_NUMBERS: usize = 8192;

/// Calls `work` once for each of `rows` rows of about `width` numbers.
pub(crate) fn for_rows<S>(pool: &mut Pool<S>, rows: usize, width: usize, work: impl Fn(&mut S, usize) + Sync) {
    let per_task = (TASK_NUMBERS / width.max(1)).max(1);
    pool.run(rows.div_ceil(per_task), |state, task| {
        (task.index * per_task..rows.min((task.index + 1) * per_task)).for_each(|row| work(state, row));
    });
}

/// Has `fill` write each row of `output`.
pub(crate) fn fill_rows<S>(pool: &mut Pool<S>, output: Grid<f32>, fill: impl Fn(&mut S, usize, &mut [f32]) + Sync) {
    for_rows(pool, output.rows(), output.width(), |state, row| {
        // SAFETY: each row is visited once.
        fill(state, row, unsafe { output.part(row..row + 1, 0..output.width()) }.row(0));
    });
}
