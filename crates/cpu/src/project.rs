//! Multiplies in two phases: tokens are prepared, and then blocks of them meet the stripes of their banks.

#![allow(unsafe_code)]

use std::ops::Range;

use puna_kernels::matmul::{Inputs, Recipe, STRIPE_ROWS, Sums, Workspace};
use puna_kernels::rows::{self, Biased};
use puna_kernels::{Grid, Isa, Line};
use puna_plan::{Capacity, Norm};

use crate::pool::Pool;
use crate::program::{Bank, Ending, Experts, Program, Projection, kernel_norm};
use crate::region::{Region, reserve_list};
use crate::rowwise::for_rows;
use crate::values::{Readable, most_rows};
use crate::weights::Store;
use crate::worker::Worker;
use crate::{CpuError, CpuOptions, Tally};

/// The most tokens that meet a stripe at once. More would spread the cost of unpacking, but outgrow a core's cache.
pub(crate) const BLOCK_TOKENS: usize = 192;

/// Some rows of the output, from one bank. Prepared, they lie recipe by recipe, then slab by slab, then side by side.
struct Block {
    bank: usize,
    rows: Range<usize>,
    /// Where its results begin in each of those.
    column: usize,
    /// The tokens in all blocks before it.
    tokens_before: usize,
    /// Where its prepared tokens begin.
    line: usize,
}

impl Block {
    /// The lines from one of a token's slabs to its next.
    fn stride(&self, recipe: Recipe) -> usize {
        self.rows.len() * recipe.slab_lines()
    }

    /// Where its tokens begin that follow those prepared by all of `recipes`.
    fn after(&self, recipes: &[Recipe], columns: usize) -> usize {
        self.line + self.rows.len() * token_lines(recipes, columns)
    }
}

fn token_lines(recipes: &[Recipe], columns: usize) -> usize {
    recipes.iter().map(|recipe| recipe.slabs(columns) * recipe.slab_lines()).sum()
}

pub(crate) struct Projector {
    isa: Isa,
    prepared: Region<Line>,
    blocks: Vec<Block>,
    /// Of each token's input.
    columns: usize,
    tally: Option<Tally>,
}

impl Projector {
    pub fn new(options: &CpuOptions, program: &Program, capacity: &Capacity) -> Result<Self, CpuError> {
        let room = |banks: &[Bank], tokens: usize, columns| {
            let lines = banks.iter().map(|bank| token_lines(&bank.recipes, columns)).max().unwrap_or(0);
            (tokens.saturating_mul(lines), banks.len() + tokens / BLOCK_TOKENS)
        };
        let dense = program.projections().map(|Projection { input, banks, .. }| {
            room(banks, most_rows(capacity, input.rows).saturating_mul(banks.len()), input.width / banks.len())
        });
        let routed = program.experts().flat_map(|Experts { input, route, firsts, hidden, downs, .. }| {
            let tokens = most_rows(capacity, input.rows).saturating_mul(route.width / 2);
            [room(firsts, tokens, input.width), room(downs, tokens, *hidden)]
        });
        let (lines, blocks) = dense.chain(routed).fold((0, 0), |most, room| (room.0.max(most.0), room.1.max(most.1)));
        let (isa, tally) = (options.isa, options.tally.clone());
        Ok(Self { isa, tally, prepared: Region::new(lines)?, blocks: reserve_list(blocks)?, columns: 0 })
    }

    /// The first phase of a projection.
    pub fn prepare_dense(
        &mut self,
        pool: &mut Pool<Worker>,
        projection: &Projection,
        values: Readable,
        output: &Grid<f32>,
    ) {
        let (banks, input) = (&projection.banks, values.get(projection.input));
        let (columns, outputs) = (input.width / banks.len(), output.width() / banks.len());
        self.arrange(banks, columns, |bank| (0..output.rows(), bank * outputs));
        self.prepare(pool, banks, projection.norm.as_ref(), |bank, row| &input.row(row)[bank * columns..][..columns]);
    }

    /// Cuts into equal blocks the rows that `place` gives for each bank, with the column where its results go.
    pub fn arrange(&mut self, banks: &[Bank], columns: usize, place: impl Fn(usize) -> (Range<usize>, usize)) {
        self.blocks.clear();
        self.columns = columns;
        let (mut tokens_before, mut line) = (0, 0);
        for (bank, (all, column)) in (0..banks.len()).map(place).enumerate().filter(|(_, (rows, _))| !rows.is_empty()) {
            let size = all.len().div_ceil(all.len().div_ceil(BLOCK_TOKENS));
            for start in all.clone().step_by(size) {
                let block = Block { bank, rows: start..all.end.min(start + size), column, tokens_before, line };
                (tokens_before, line) = (tokens_before + block.rows.len(), block.after(&banks[bank].recipes, columns));
                self.blocks.push(block);
            }
        }
    }

    /// The first phase. `input` gives the numbers for a bank and a row of the output.
    pub fn prepare<'a>(
        &mut self,
        pool: &mut Pool<Worker>,
        banks: &[Bank],
        norm: Option<&Norm>,
        input: impl Fn(usize, usize) -> &'a [f32] + Sync,
    ) {
        let Self { isa, columns, ref blocks, .. } = *self;
        let lines = self.prepared.len();
        let prepared = Grid::new(&mut self.prepared, lines);
        let tokens = blocks.last().map_or(0, |block| block.tokens_before + block.rows.len());
        for_rows(pool, tokens, columns, |worker, token| {
            let block = &blocks[blocks.partition_point(|block| block.tokens_before <= token) - 1];
            let (place, recipes) = (token - block.tokens_before, &banks[block.bank].recipes);
            let mut numbers = input(block.bank, block.rows.start + place);
            if let Some(norm) = norm {
                rows::normalise(isa, kernel_norm(norm), numbers, &mut worker.row);
                numbers = &worker.row[..columns];
            }
            for (index, &recipe) in recipes.iter().enumerate() {
                let start = block.after(&recipes[..index], columns) + place * recipe.slab_lines();
                // SAFETY: blocks and recipes have their own lines, and a token its own place in each of their slabs.
                let slabs =
                    unsafe { prepared.fold(start, (recipe.slabs(columns), recipe.slab_lines()), block.stride(recipe)) };
                recipe.prepare(isa, numbers, slabs);
            }
        });
        for (tally, block) in self.tally.iter().flat_map(|tally| blocks.iter().map(move |block| (tally, block))) {
            let (mut sums, mut normed) = (vec![0.0; columns], vec![0.0; columns]);
            for row in block.rows.clone() {
                match norm {
                    Some(norm) => rows::normalise(isa, kernel_norm(norm), input(block.bank, row), &mut normed),
                    None => normed.copy_from_slice(input(block.bank, row)),
                }
                sums.iter_mut().zip(&normed).for_each(|(sum, number)| *sum += number * number);
            }
            tally.add(banks, block.bank, &sums, block.rows.len());
        }
    }

    /// The second phase. All of `banks` have matrices of the same shapes.
    pub fn multiply(
        &self,
        pool: &mut Pool<Worker>,
        (banks, ending): (&[Bank], Ending),
        (store, values): (&Store, Readable),
        output: &Grid<f32>,
    ) {
        let together = if matches!(ending, Ending::Gate(_)) { 2 } else { 1 };
        let per_block = banks[0].stripes.len() / together;
        pool.run(self.blocks.len() * per_block, |worker, task| {
            let (block, done) = (&self.blocks[task.index / per_block], task.index / per_block * per_block);
            let bank = &banks[block.bank];
            let stripe_of = |index: usize| bank.stripes.start + (index - done).min(per_block) * together;
            let (first, end) = (stripe_of(task.index), stripe_of(task.until));
            let stripe = store.matrices.stripe(first);
            let part = &bank.parts[stripe.part];
            let rows = STRIPE_ROWS.min(store.matrices.get(part.matrix).rows() - stripe.row);
            let column = block.column + part.first + stripe.row;
            // SAFETY: each task has its own rows or its own columns.
            let output = unsafe { output.part(block.rows.clone(), column..column + rows) };

            let Worker { workspace, stripe: spare, sums, .. } = worker;
            let (sums, other_sums) = sums.split_at_mut(BLOCK_TOKENS);
            let mut multiply = |stripes, sums| self.products((store, bank, stripes), block, sums, (workspace, spare));
            let results = multiply(first..end, sums);
            match ending {
                Ending::Activate(curve) => rows::store_activated(self.isa, curve, results, None, output),
                Ending::Gate(curve) => {
                    rows::store_activated(self.isa, curve, results, Some(multiply(first + 1..end, other_sums)), output);
                }
                Ending::Store(residual) => {
                    let corner = residual.map(|view| values.get(view).part(block.rows.start, column, rows));
                    rows::store(self.isa, results, corner.map(|corner| (corner.numbers, corner.stride)), output);
                }
            }
        });
    }

    /// Multiplies the first of `stripes` by a block of tokens.
    fn products<'a>(
        &self,
        (store, bank, stripes): (&Store, &'a Bank, Range<usize>),
        block: &Block,
        sums: &'a mut [Sums],
        (workspace, spare): (&mut Workspace, &mut [u8]),
    ) -> Biased<'a> {
        let stripe = store.matrices.stripe(stripes.start);
        let part = &bank.parts[stripe.part];
        let [start, end] =
            [part.recipe, part.recipe + 1].map(|count| block.after(&bank.recipes[..count], self.columns));
        let inputs = Inputs { lines: &self.prepared[start..end], stride: block.stride(bank.recipes[part.recipe]) };
        let sums = &mut sums[..block.rows.len()];
        let packed = store.read(stripes, &mut workspace.ahead, spare);
        store.matrices.get(part.matrix).matmul.multiply(packed, inputs, sums, workspace);
        Biased { sums, bias: part.bias.as_ref().map(|bias| &bias[stripe.row..]) }
    }
}
