//! Turns operations into instructions, fusing those whose values nothing else needs.
//!
//! A fused instruction does the same arithmetic as its parts, so where a plan is cut makes no difference to the bits.

use std::ops::Range;
use std::sync::Arc;

use puna_kernels::Isa;
use puna_kernels::attention::Head;
use puna_plan::{Activation, Linear, Op, Plan, Rope, Rows, ValueId};

use crate::program::{Attention, Buffer, Ending, Instruction, Norm, Part, Program, Projection, Turned, View};
use crate::weights::Matrices;
use crate::{CacheTypes, CpuError, CpuOptions, cache};

/// A program, and the things that it refers to by index.
pub(crate) struct Lowered {
    pub program: Program,
    pub matrices: Matrices,
    pub ropes: Vec<Arc<Rope>>,
}

/// Lowers operations `range` of `plan`.
pub(crate) fn lower(plan: &Plan, range: Range<usize>, options: &CpuOptions) -> Result<Lowered, CpuError> {
    let mut readers = vec![vec![]; plan.nodes().len()];
    for (index, node) in plan.nodes().iter().enumerate() {
        node.op.inputs().into_iter().for_each(|input| readers[input.0].push(index));
    }
    let mut lowering = Lowering {
        plan,
        end: range.end,
        isa: options.isa,
        cache: options.cache,
        readers,
        views: vec![None; plan.nodes().len()],
        out: Lowered { program: Program::default(), matrices: Matrices::new(options.isa), ropes: vec![] },
    };
    for value in plan.live_at(range.start) {
        lowering.define(value, Instruction::Enter);
    }
    for index in range.clone() {
        if lowering.views[index].is_none() && !lowering.is_fused_into_readers(ValueId(index)) {
            lowering.lower(ValueId(index))?;
        }
    }
    lowering.out.program.leaving = plan.live_at(range.end).into_iter().map(|value| lowering.read(value)).collect();
    Ok(lowering.out)
}

struct Lowering<'a> {
    plan: &'a Plan,
    end: usize,
    isa: Isa,
    cache: CacheTypes,
    /// The operations that read each value.
    readers: Vec<Vec<usize>>,
    /// Where each value is, if it has been stored.
    views: Vec<Option<View>>,
    out: Lowered,
}

impl<'a> Lowering<'a> {
    fn op(&self, value: ValueId) -> &'a Op {
        &self.plan.node(value).op
    }

    /// Whether every reader of `value` is in this stage and passes `test`.
    fn read_only_by(&self, value: ValueId, test: impl Fn(&Op) -> bool) -> bool {
        let readers = &self.readers[value.0];
        !readers.is_empty() && readers.iter().all(|&reader| reader < self.end && test(self.op(ValueId(reader))))
    }

    fn is_fused_into_readers(&self, value: ValueId) -> bool {
        match self.op(value) {
            Op::RmsNorm { weight, .. } if weight.len() == self.plan.node(value).width => {
                self.read_only_by(value, |op| matches!(op, Op::Linear { .. } | Op::GatedFeedForward { .. }))
            }
            Op::Rope { rope, .. } => self.read_only_by(value, |op| match op {
                Op::Attention(attention) => {
                    let width = self.plan.node(attention.key).width / attention.heads.key_value;
                    attention.value != value && rope.head_width == width
                }
                _ => false,
            }),
            _ => false,
        }
    }

    fn lower(&mut self, value: ValueId) -> Result<(), CpuError> {
        let instruction = match self.op(value) {
            Op::Embed { table } => Instruction::Embed(self.out.matrices.add(table)?),
            Op::RmsNorm { input, weight, epsilon } => {
                Instruction::Norm(self.read(*input), Norm { weight: Arc::clone(weight), epsilon: *epsilon })
            }
            Op::Linear { input, .. } => return self.lower_linears(value, *input),
            Op::GatedFeedForward { input, layers, activation: Activation::Silu } => {
                let [gate, up, down] = &**layers;
                let source = self.read_normed(*input);
                let gated = self.project(source, &[gate, up], Ending::Gate)?;
                let hidden = self.emit(gated, self.plan.node(value).rows, gate.weight.shape[0]);
                self.mark_read(hidden);
                return self.lower_with_residual(value, (hidden, None), down);
            }
            Op::Rope { input, rope } => {
                Instruction::Rope(Turned { view: self.read(*input), table: Some(self.table(rope)) })
            }
            Op::Attention(attention) => Instruction::Attend(Attention {
                query: self.read_turned(attention.query),
                key: self.read_turned(attention.key),
                value: self.read(attention.value),
                heads: attention.heads,
                head: Head {
                    isa: self.isa,
                    layout: cache::layout(
                        self.plan.memory()[attention.cache.group].layers[attention.cache.layer],
                        self.cache,
                    ),
                },
                scale: attention.scale,
                mask: attention.mask,
                cache: attention.cache,
            }),
            Op::Add(left, right) => Instruction::Add(self.read(*left), self.read(*right)),
            Op::SelectRows(input) => Instruction::Select(self.read(*input)),
        };
        self.define(value, instruction);
        Ok(())
    }

    /// Lowers `first` with the linear operations right after it that have the same input.
    fn lower_linears(&mut self, first: ValueId, input: ValueId) -> Result<(), CpuError> {
        let alike = |index| match self.op(ValueId(index)) {
            Op::Linear { input: other, linear } if *other == input => Some(linear),
            _ => None,
        };
        let linears: Vec<_> = (first.0..self.end).map_while(alike).collect();
        let source = self.read_normed(input);
        if let [linear] = linears[..] {
            return self.lower_with_residual(first, source, linear);
        }
        let instruction = self.project(source, &linears, Ending::Store(None))?;
        let widths = linears.iter().map(|linear| linear.weight.shape[0]);
        let mut view = self.emit(instruction, self.plan.node(first).rows, widths.clone().sum());
        for (place, width) in self.views[first.0..].iter_mut().zip(widths) {
            *place = Some(View { width, ..view });
            view.first += width;
        }
        Ok(())
    }

    /// Makes `value`, or straight away the sum that the next operation makes of it.
    fn lower_with_residual(
        &mut self,
        value: ValueId,
        source: (View, Option<Norm>),
        linear: &Linear,
    ) -> Result<(), CpuError> {
        let next = ValueId(value.0 + 1);
        let (made, residual) = match (next.0 < self.end && self.readers[value.0] == [next.0]).then(|| self.op(next)) {
            Some(&Op::Add(left, right)) => (next, Some(self.read(if left == value { right } else { left }))),
            _ => (value, None),
        };
        let instruction = self.project(source, &[linear], Ending::Store(residual))?;
        self.define(made, instruction);
        Ok(())
    }

    fn project(
        &mut self,
        (input, norm): (View, Option<Norm>),
        linears: &[&Linear],
        ending: Ending,
    ) -> Result<Instruction, CpuError> {
        let (mut recipes, mut parts, mut first) = (vec![], vec![], 0);
        for linear in linears {
            let matrix = self.out.matrices.add(&linear.weight)?;
            let recipe = index_in(&mut recipes, self.out.matrices.get(matrix).matmul.recipe());
            parts.push(Part { matrix, recipe, bias: linear.bias.clone(), first });
            first += linear.weight.shape[0];
        }
        let matrices: Vec<_> = parts.iter().map(|part| part.matrix).collect();
        let stripes = self.out.matrices.line_up(&matrices, matches!(ending, Ending::Gate));
        Ok(Instruction::Project(Projection { input, norm, recipes, parts, stripes, ending }))
    }

    fn table(&mut self, rope: &Arc<Rope>) -> usize {
        index_in(&mut self.out.ropes, Arc::clone(rope))
    }

    /// Where `value` is, for the next instruction to read.
    fn read(&mut self, value: ValueId) -> View {
        let Some(view) = self.views[value.0] else {
            unreachable!("only readers that can fuse a value find it unstored")
        };
        self.mark_read(view)
    }

    fn mark_read(&mut self, view: View) -> View {
        self.out.program.buffers[view.buffer].last_use = self.out.program.instructions.len();
        view
    }

    fn read_normed(&mut self, value: ValueId) -> (View, Option<Norm>) {
        match self.op(value) {
            Op::RmsNorm { input, weight, epsilon } if self.views[value.0].is_none() => {
                (self.read(*input), Some(Norm { weight: Arc::clone(weight), epsilon: *epsilon }))
            }
            _ => (self.read(value), None),
        }
    }

    fn read_turned(&mut self, value: ValueId) -> Turned {
        match self.op(value) {
            Op::Rope { input, rope } if self.views[value.0].is_none() => {
                Turned { view: self.read(*input), table: Some(self.table(rope)) }
            }
            _ => Turned { view: self.read(value), table: None },
        }
    }

    fn define(&mut self, value: ValueId, instruction: Instruction) {
        let node = self.plan.node(value);
        self.views[value.0] = Some(self.emit(instruction, node.rows, node.width));
    }

    fn emit(&mut self, instruction: Instruction, rows: Rows, width: usize) -> View {
        let Program { instructions, buffers, .. } = &mut self.out.program;
        let output = buffers.len();
        buffers.push(Buffer { rows, width, last_use: instructions.len() });
        instructions.push(instruction);
        View { buffer: output, first: 0, width }
    }
}

/// The place of `item` in `items`, to which it is added if new.
fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
