//! The sines and cosines of a step's rows, computed once for all layers.

use std::sync::Arc;

use puna_kernels::rows::{self, Turns};
use puna_kernels::{Grid, Isa};
use puna_plan::{Pairing, Rope, Step};

use crate::CpuError;
use crate::pool::Pool;
use crate::region::Region;
use crate::rowwise::fill_rows;

/// A table for each rotation. A row of it has all cosines, then all sines.
pub(crate) struct Tables {
    isa: Isa,
    tables: Vec<(Arc<Rope>, Region<f32>)>,
}

impl Tables {
    pub fn new(isa: Isa, ropes: Vec<Arc<Rope>>, rows: usize) -> Result<Self, CpuError> {
        let table =
            |rope: Arc<Rope>| Region::new(rows.saturating_mul(2 * rope.frequencies.len())).map(|table| (rope, table));
        Ok(Self { isa, tables: ropes.into_iter().map(table).collect::<Result<_, _>>()? })
    }

    pub fn fill<S>(&mut self, pool: &mut Pool<S>, step: &Step) {
        for (rope, table) in &mut self.tables {
            let (pairs, coordinates) = (rope.frequencies.len(), step.coordinates());
            fill_rows(pool, Grid::new(&mut table[..coordinates.len() * 2 * pairs], 2 * pairs), |_, row, turns| {
                for (pair, turn) in rope.turns(coordinates[row]).enumerate() {
                    (turns[pair], turns[pairs + pair]) = turn;
                }
            });
        }
    }

    /// Copies whole heads of row `row`, rotated if there is a table.
    pub fn turn<'a>(&self, table: Option<usize>, row: usize, heads: &[f32], output: &'a mut [f32]) -> &'a [f32] {
        let output = &mut output[..heads.len()];
        output.copy_from_slice(heads);
        if let Some((rope, table)) = table.map(|table| &self.tables[table]) {
            let pairs = rope.frequencies.len();
            let (cosines, sines) = table[row * 2 * pairs..][..2 * pairs].split_at(pairs);
            let turns = Turns { cosines, sines, adjacent: rope.pairing == Pairing::Adjacent };
            output.chunks_mut(rope.head_width).for_each(|head| rows::rotate(self.isa, turns, head));
        }
        output
    }
}
