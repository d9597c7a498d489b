//! Runs a projection in two phases: tokens are prepared, and then blocks of them meet the stripes.

#![allow(unsafe_code)]

use std::ops::Range;

use puna_kernels::matmul::{Inputs, Recipe, STRIPE_ROWS, Sums, Workspace};
use puna_kernels::rows::{self, Biased};
use puna_kernels::{Grid, Isa, Line};
use puna_plan::Capacity;

use crate::CpuError;
use crate::pool::Pool;
use crate::program::{Ending, Program, Projection};
use crate::region::Region;
use crate::rowwise::for_rows;
use crate::values::{Readable, most_rows};
use crate::weights::Store;
use crate::worker::Worker;

/// The most tokens that meet a stripe at once. More would spread the cost of unpacking, but outgrow a core's cache.
pub(crate) const BLOCK_TOKENS: usize = 192;

/// A step's tokens, cut into equal blocks. Prepared, they lie block by block, then slab by slab, then side by side.
#[derive(Clone, Copy)]
struct Blocks {
    tokens: usize,
    count: usize,
    size: usize,
    columns: usize,
}

impl Blocks {
    fn new(tokens: usize, columns: usize) -> Self {
        let count = tokens.div_ceil(BLOCK_TOKENS);
        Self { tokens, count, size: tokens.div_ceil(count.max(1)), columns }
    }

    fn tokens(self, block: usize) -> Range<usize> {
        block * self.size..self.tokens.min((block + 1) * self.size)
    }

    /// The lines from one of a token's slabs to its next.
    fn stride(self, recipe: Recipe) -> usize {
        self.size * recipe.slab_lines()
    }

    /// The size of a block.
    fn lines(self, recipe: Recipe) -> usize {
        recipe.slabs(self.columns) * self.stride(recipe)
    }

    /// Where the tokens begin that follow those prepared by all of `recipes`.
    fn after(self, recipes: &[Recipe]) -> usize {
        recipes.iter().map(|&recipe| self.count * self.lines(recipe)).sum()
    }
}

pub(crate) struct Projector {
    isa: Isa,
    prepared: Region<Line>,
}

impl Projector {
    pub fn new(isa: Isa, program: &Program, capacity: &Capacity) -> Result<Self, CpuError> {
        let lines = |projection: &Projection| {
            let tokens = most_rows(capacity, program.buffers[projection.input.buffer].rows);
            let blocks = Blocks::new(tokens.next_multiple_of(BLOCK_TOKENS), projection.input.width);
            blocks.after(&projection.recipes)
        };
        Ok(Self { isa, prepared: Region::new(program.projections().map(lines).max().unwrap_or(0))? })
    }

    /// The second phase.
    pub fn multiply(
        &self,
        pool: &mut Pool<Worker>,
        (projection, store): (&Projection, &Store),
        values: Readable,
        output: &Grid<f32>,
    ) {
        let blocks = Blocks::new(output.rows(), projection.input.width);
        let products = Products { projection, store, blocks, prepared: &self.prepared };
        let together = if matches!(projection.ending, Ending::Gate) { 2 } else { 1 };
        let per_block = projection.stripes.len() / together;
        pool.run(blocks.count * per_block, |worker, task| {
            let block = task.index / per_block;
            let stripe_of =
                |index: usize| projection.stripes.start + (index - block * per_block).min(per_block) * together;
            let (first, end) = (stripe_of(task.index), stripe_of(task.until));
            let (tokens, stripe) = (blocks.tokens(block), store.matrices.stripe(first));
            let part = &projection.parts[stripe.part];
            let rows = STRIPE_ROWS.min(store.matrices.get(part.matrix).rows() - stripe.row);
            let column = part.first + stripe.row;
            // SAFETY: each task has its own block of tokens or its own columns.
            let output = unsafe { output.part(tokens.clone(), column..column + rows) };

            let Worker { workspace, stripe: spare, sums, .. } = worker;
            let (sums, other_sums) = sums.split_at_mut(BLOCK_TOKENS);
            let mut multiply = |stripes, sums| products.multiply(stripes, block, sums, (workspace, spare));
            let results = multiply(first..end, sums);
            match projection.ending {
                Ending::Gate => rows::store_gated(self.isa, results, multiply(first + 1..end, other_sums), output),
                Ending::Store(residual) => {
                    let residual = residual.map(|view| values.get(view));
                    let corner =
                        residual.map(|rows| (&rows.numbers[tokens.start * rows.stride + column..], rows.stride));
                    rows::store(self.isa, results, corner, output);
                }
            }
        });
    }

    /// The first phase.
    pub fn prepare(&mut self, pool: &mut Pool<Worker>, projection: &Projection, values: Readable, tokens: usize) {
        let blocks = Blocks::new(tokens, projection.input.width);
        let (isa, input) = (self.isa, values.get(projection.input));
        for (index, &recipe) in projection.recipes.iter().enumerate() {
            let place = &mut self.prepared[blocks.after(&projection.recipes[..index])..];
            let prepared = Grid::new(place, blocks.stride(recipe));
            let (slabs, lines) = (recipe.slabs(input.width), recipe.slab_lines());
            for_rows(pool, blocks.tokens, input.width, |worker, token| {
                let mut numbers = input.row(token);
                if let Some(norm) = &projection.norm {
                    rows::rms_norm(isa, numbers, &norm.weight, norm.epsilon, &mut worker.row);
                    numbers = &worker.row[..input.width];
                }
                let (block, place) = (token / blocks.size, token % blocks.size);
                // SAFETY: each token has its own columns of its block's rows.
                let slabs =
                    unsafe { prepared.part(block * slabs..(block + 1) * slabs, place * lines..(place + 1) * lines) };
                recipe.prepare(isa, numbers, slabs);
            });
        }
    }
}

/// What the tasks of the second phase read.
struct Products<'a> {
    projection: &'a Projection,
    store: &'a Store,
    blocks: Blocks,
    prepared: &'a [Line],
}

impl<'a> Products<'a> {
    /// Multiplies the first of `stripes` by a block of tokens.
    fn multiply(
        &self,
        stripes: Range<usize>,
        block: usize,
        sums: &'a mut [Sums],
        (workspace, spare): (&mut Workspace, &mut [u8]),
    ) -> Biased<'a> {
        let Self { projection: Projection { parts, recipes, .. }, store, blocks, .. } = *self;
        let stripe = store.matrices.stripe(stripes.start);
        let part = &parts[stripe.part];
        let recipe = recipes[part.recipe];
        let start = blocks.after(&recipes[..part.recipe]) + block * blocks.lines(recipe);
        let inputs = Inputs { lines: &self.prepared[start..][..blocks.lines(recipe)], stride: blocks.stride(recipe) };
        let sums = &mut sums[..blocks.tokens(block).len()];
        let packed = store.read(stripes, &mut workspace.ahead, spare);
        store.matrices.get(part.matrix).matmul.multiply(packed, inputs, sums, workspace);
        Biased { sums, bias: part.bias.as_ref().map(|bias| &bias[stripe.row..]) }
    }
}
