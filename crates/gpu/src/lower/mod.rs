//! Turns operations into dispatches, fusing those whose values nothing else needs.

mod attention;
mod matrices;
mod product;
mod recurrence;
mod rows;

use std::collections::HashMap;
use std::ops::Range;

use puna_plan::{Capacity, Fusion, Op, Plan, Rows, StepLimits, ValueId};

use crate::kernel::{Kernel, Resource, View};
use crate::program::{Dispatch, Part, Value, page_buffers};
use crate::table::Section;
use crate::{Abilities, GpuError, Program};

type Result<T = ()> = std::result::Result<T, GpuError>;

pub(crate) fn lower(plan: &Plan, ranges: &[Range<usize>], capacity: Capacity, abilities: Abilities) -> Result<Program> {
    let out = Program {
        capacity,
        submission_products: abilities.submission_products,
        shaders: Vec::new(),
        dispatches: Vec::new(),
        parts: Vec::new(),
        replay: Vec::new(),
        sections: Vec::new(),
        values: Vec::new(),
        constants: Vec::new(),
        shards: Vec::new(),
        caches: plan.memory().iter().map(page_buffers).collect(),
    };
    let (views, fusion) = (vec![None; plan.nodes().len()], Fusion::new(plan));
    let mut lowering = Lowering { plan, abilities, fusion, views, shaders: HashMap::new(), out };
    ranges.iter().try_for_each(|range| lowering.part(range))?;
    Ok(lowering.out)
}

struct Lowering<'a> {
    plan: &'a Plan,
    abilities: Abilities,
    fusion: Fusion<'a>,
    /// Where each value is, if it has been stored.
    views: Vec<Option<View>>,
    /// Each shader's index, by its text.
    shaders: HashMap<String, usize>,
    out: Program,
}

impl<'a> Lowering<'a> {
    fn part(&mut self, range: &Range<usize>) -> Result {
        let first = self.out.dispatches.len();
        self.fusion.end = range.end;
        let entering = self.plan.live_at(range.start).into_iter().map(|value| self.define(value)).collect();
        for value in range.clone().map(ValueId) {
            if self.views[value.0].is_none() && !self.fusion.is_fused_into_readers(value) {
                self.lower(value)?;
            }
        }
        let leaving: Vec<_> =
            self.plan.live_at(range.end).into_iter().map(|value| self.whole(self.view(value))).collect();
        let dispatches = first..self.out.dispatches.len();
        leaving.iter().for_each(|view| self.keep(view.value, dispatches.end));
        let limits = StepLimits::new(self.plan, range, self.out.capacity.clone());
        self.out.parts.push(Part { limits, dispatches, entering, leaving });
        Ok(())
    }

    fn lower(&mut self, value: ValueId) -> Result {
        match self.op(value) {
            Op::Embed { table, lookup } => self.embed(value, table, *lookup),
            Op::Ready { first } => self.ready(value, *first),
            Op::Norm { input, norm } => self.views[value.0] = Some(self.norm(self.view(*input), norm)),
            Op::Linear { input, .. } => self.linears(value, *input),
            Op::HeadLinear { input, heads } => self.head_linear(value, *input, heads),
            Op::Adapt { base, input, change } => self.adapt(value, [*base, *input], change),
            Op::FeedForward { input, block } => self.feed_forward(value, *input, block),
            Op::Route { input, routing } => self.route(value, *input, routing)?,
            Op::Experts { input, route, experts } => self.experts(value, [*input, *route], experts)?,
            Op::Rope { .. } => self.rope(value),
            Op::Attention(attention) => self.attention(value, attention)?,
            Op::Recur(recurrence) => self.recurrence(value, recurrence),
            Op::Map { input, function } => self.map(value, *input, *function),
            Op::Gate { input, gate, function } => {
                self.views[value.0] = Some(self.gate([*input, *gate].map(|value| self.view(value)), *function));
            }
            Op::Add(left, right) => self.add(value, [*left, *right]),
            Op::Columns { input, heads, columns } => self.columns(value, *input, *heads, columns),
            Op::Join { left, right, heads } => self.join(value, [*left, *right], *heads),
            Op::SelectRows(input) => self.select(value, *input),
        }
        Ok(())
    }

    fn op(&self, value: ValueId) -> &'a Op {
        &self.plan.node(value).op
    }

    fn view(&self, value: ValueId) -> View {
        self.views[value.0].unwrap_or_else(|| unreachable!("only readers that can fuse a value find it unstored"))
    }

    fn most_rows(&self, rows: Rows) -> usize {
        if rows == Rows::Predicted { self.out.capacity.outputs } else { self.out.capacity.rows }
    }

    /// Room for so many words, from the next dispatch on.
    fn scratch(&mut self, words: usize) -> usize {
        let now = self.out.dispatches.len();
        self.out.values.push(Value { bytes: (words as u64).saturating_mul(4), first_use: now, last_use: now });
        self.out.values.len() - 1
    }

    fn keep(&mut self, value: usize, until: usize) {
        self.out.values[value].last_use = self.out.values[value].last_use.max(until);
    }

    fn matrix(&mut self, rows: Rows, width: usize) -> View {
        View { value: self.scratch(self.most_rows(rows).saturating_mul(width)), rows, stride: width, first: 0, width }
    }

    fn define(&mut self, value: ValueId) -> View {
        let node = self.plan.node(value);
        let view = self.matrix(node.rows, node.width);
        *self.views[value.0].insert(view)
    }

    fn constant(&mut self, words: &[impl bytemuck::Pod]) -> Resource {
        let (words, constants) = (bytemuck::cast_slice::<_, u32>(words), &mut self.out.constants);
        Resource::Constant(constants.iter().position(|known| known == words).unwrap_or_else(|| {
            constants.push(words.to_vec());
            constants.len() - 1
        }))
    }

    fn section(&mut self, section: Section) -> usize {
        self.out.sections.iter().position(|known| *known == section).unwrap_or_else(|| {
            self.out.sections.push(section);
            self.out.sections.len() - 1
        })
    }

    fn dispatch(
        &mut self,
        name: &str,
        kernel: Kernel,
        workgroups: impl Fn(&[usize]) -> usize + Send + 'static,
    ) -> Dispatch {
        for &(resource, _) in &kernel.bindings {
            if let Resource::Value(value) = resource {
                self.keep(value, self.out.dispatches.len());
            }
        }
        let shader = *self.shaders.entry(kernel.text()).or_insert_with_key(|text| {
            self.out.shaders.push(text.clone());
            self.out.shaders.len() - 1
        });
        let (workgroups, cost) = (Box::new(workgroups), Box::new(|_: &[usize]| [0, 0]));
        Dispatch { name: name.into(), shader, bindings: kernel.bindings, workgroups, cost }
    }

    fn emit(&mut self, name: &str, kernel: Kernel, workgroups: impl Fn(&[usize]) -> usize + Send + 'static) {
        let dispatch = self.dispatch(name, kernel, workgroups);
        self.out.dispatches.push(dispatch);
    }

    /// Fails unless a workgroup can share so many bytes.
    fn require_shared(&self, bytes: usize, what: impl FnOnce() -> String) -> Result {
        if bytes <= self.abilities.workgroup_bytes { Ok(()) } else { Err(GpuError::Unsupported(what())) }
    }
}
