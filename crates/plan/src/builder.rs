//! Builds a plan, checking every shape so that a step never has to.

use std::sync::Arc;

use puna_format::{Tensor, TensorType};

use crate::{
    Activation, Attention, CacheId, CacheShape, Heads, Linear, Mask, MemoryGroup, MemoryNeed, Node, Op, Plan, Rope,
    Rows, ValueId,
};

/// Why tensors and settings do not make a plan.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum PlanError {
    #[error("tensor {name} has shape {found:?} where the model needs {expected}; convert or download the model again")]
    Shape { name: String, found: Vec<usize>, expected: String },
    #[error("tensor {name} has type {ty}, which puna cannot run; use another quantization of the model")]
    Type { name: String, ty: TensorType },
    #[error("the model's settings do not fit together: {0}; convert or download the model again")]
    Settings(String),
}

type Result<T> = std::result::Result<T, PlanError>;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(PlanError::Settings(problem())) }
}

fn misshapen(tensor: &Tensor, expected: String) -> PlanError {
    PlanError::Shape { name: tensor.name.clone(), found: tensor.shape.clone(), expected }
}

fn decodable(tensor: &Tensor) -> Result<()> {
    if tensor.ty.can_decode() { Ok(()) } else { Err(PlanError::Type { name: tensor.name.clone(), ty: tensor.ty }) }
}

/// The rows and columns of a matrix whose bytes match its shape.
fn matrix_shape(tensor: &Tensor) -> Result<(usize, usize)> {
    decodable(tensor)?;
    match tensor.shape[..] {
        [rows @ (1..), columns @ (1..)]
            if tensor.ty.row_bytes(columns).and_then(|bytes| bytes.checked_mul(rows)) == Some(tensor.data.len()) =>
        {
            Ok((rows, columns))
        }
        _ => Err(misshapen(tensor, "a matrix".into())),
    }
}

/// The outputs of `linear`, given that it reads `inputs` numbers.
fn linear_outputs(linear: &Linear, inputs: usize) -> Result<usize> {
    let (rows, columns) = matrix_shape(&linear.weight)?;
    if columns != inputs {
        return Err(misshapen(&linear.weight, format!("{inputs} columns")));
    }
    require(linear.bias.as_ref().is_none_or(|bias| bias.len() == rows), || {
        format!("the bias of {} does not have {rows} numbers", linear.weight.name)
    })?;
    Ok(rows)
}

/// Appends operations to a plan. Each method returns the value that its operation makes.
#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
    memory: Vec<MemoryGroup>,
}

impl Builder {
    /// Columns of `value`.
    pub fn width(&self, value: ValueId) -> usize {
        self.nodes[value.0].width
    }

    fn rows(&self, value: ValueId) -> Rows {
        self.nodes[value.0].rows
    }

    fn push(&mut self, op: Op, rows: Rows, width: usize) -> Result<ValueId> {
        self.nodes.push(Node { op, rows, width });
        Ok(ValueId(self.nodes.len() - 1))
    }

    /// See [`Op::Embed`].
    pub fn embed(&mut self, table: Tensor) -> Result<ValueId> {
        let (_, width) = matrix_shape(&table)?;
        self.push(Op::Embed { table }, Rows::All, width)
    }

    /// See [`Op::RmsNorm`].
    pub fn rms_norm(&mut self, input: ValueId, weight: &Tensor, epsilon: f32) -> Result<ValueId> {
        if weight.shape != [self.width(input)] {
            return Err(misshapen(weight, format!("[{}]", self.width(input))));
        }
        self.head_norm(input, weight, epsilon)
    }

    /// The same for each head of a row, all with one weight.
    pub fn head_norm(&mut self, input: ValueId, weight: &Tensor, epsilon: f32) -> Result<ValueId> {
        let width = self.width(input);
        decodable(weight)?;
        if !matches!(weight.shape[..], [head] if width.is_multiple_of(head)) {
            return Err(misshapen(weight, format!("a divisor of {width}")));
        }
        require(epsilon.is_finite() && epsilon >= 0.0, || format!("the norm's epsilon is {epsilon}"))?;
        self.push(Op::RmsNorm { input, weight: weight.to_f32().into(), epsilon }, self.rows(input), width)
    }

    /// See [`Op::Linear`].
    pub fn linear(&mut self, input: ValueId, linear: Linear) -> Result<ValueId> {
        let width = linear_outputs(&linear, self.width(input))?;
        self.push(Op::Linear { input, linear }, self.rows(input), width)
    }

    /// See [`Op::GatedFeedForward`].
    pub fn gated_feed_forward(
        &mut self,
        input: ValueId,
        [gate, up, down]: [Linear; 3],
        activation: Activation,
    ) -> Result<ValueId> {
        let hidden = linear_outputs(&gate, self.width(input))?;
        if linear_outputs(&up, self.width(input))? != hidden {
            return Err(misshapen(&up.weight, format!("{hidden} rows")));
        }
        let width = linear_outputs(&down, hidden)?;
        let layers = Box::new([gate, up, down]);
        self.push(Op::GatedFeedForward { input, layers, activation }, self.rows(input), width)
    }

    /// See [`Op::Rope`]. Pass every layer the same `Arc`, so that a step works out the angles once.
    pub fn rope(&mut self, input: ValueId, rope: &Arc<Rope>) -> Result<ValueId> {
        let (width, head, pairs) = (self.width(input), rope.head_width, rope.frequencies.len());
        require(pairs > 0 && 2 * pairs <= head && width.is_multiple_of(head), || {
            format!("RoPE turns {} numbers in heads of {head}, in rows of {width}", 2 * pairs)
        })?;
        require(rope.axes.len() == pairs && rope.axes.iter().all(|&axis| axis < 4), || {
            "RoPE needs one of four axes for each pair".into()
        })?;
        require(rope.frequencies.iter().chain([&rope.magnitude]).all(|number| number.is_finite()), || {
            "RoPE's frequencies are not finite".into()
        })?;
        require(self.rows(input) == Rows::All, || "RoPE comes after rows are selected".into())?;
        self.push(Op::Rope { input, rope: Arc::clone(rope) }, Rows::All, width)
    }

    /// See [`Op::Attention`]. The layer joins the memory group that its mask calls for.
    pub fn attention(
        &mut self,
        [query, key, value]: [ValueId; 3],
        heads: Heads,
        scale: f32,
        mask: Mask,
    ) -> Result<ValueId> {
        let widths = [query, key, value].map(|value| self.width(value));
        let whole_heads = heads.query > 0
            && heads.query.is_multiple_of(heads.key_value)
            && widths[1].is_multiple_of(heads.key_value)
            && widths[2].is_multiple_of(heads.key_value)
            && heads.query.checked_mul(widths[1] / heads.key_value) == Some(widths[0]);
        require(whole_heads, || {
            format!("{} query heads and {} key heads do not divide the widths {widths:?}", heads.query, heads.key_value)
        })?;
        require(scale.is_finite() && scale > 0.0, || format!("the attention scale is {scale}"))?;
        require(mask != Mask::Window(0), || "the sliding window is empty".into())?;
        require([query, key, value].iter().all(|&value| self.rows(value) == Rows::All), || {
            "attention comes after rows are selected".into()
        })?;

        let [_, key_width, value_width] = widths.map(|width| width / heads.key_value);
        let cache = self.add_cache(mask.into(), CacheShape { heads: heads.key_value, key_width, value_width });
        let attention = Attention { query, key, value, heads, scale, mask, cache };
        self.push(Op::Attention(attention), Rows::All, heads.query * value_width)
    }

    fn add_cache(&mut self, need: MemoryNeed, shape: CacheShape) -> CacheId {
        let group = self.memory.iter().position(|group| group.need == need).unwrap_or_else(|| {
            self.memory.push(MemoryGroup { need, layers: Vec::new() });
            self.memory.len() - 1
        });
        self.memory[group].layers.push(shape);
        CacheId { group, layer: self.memory[group].layers.len() - 1 }
    }

    /// See [`Op::Add`].
    pub fn add(&mut self, left: ValueId, right: ValueId) -> Result<ValueId> {
        let [shape, other] = [left, right].map(|value| (self.rows(value), self.width(value)));
        require(shape == other, || format!("values of shapes {shape:?} and {other:?} are added"))?;
        self.push(Op::Add(left, right), shape.0, shape.1)
    }

    /// See [`Op::SelectRows`].
    pub fn select_rows(&mut self, input: ValueId) -> Result<ValueId> {
        require(self.rows(input) == Rows::All, || "rows are selected twice".into())?;
        self.push(Op::SelectRows(input), Rows::Selected, self.width(input))
    }

    /// The plan whose result is the last value made.
    pub fn finish(self) -> Result<Plan> {
        require(self.nodes.last().is_some_and(|node| node.rows == Rows::Selected), || {
            "the result is not made from selected rows".into()
        })?;
        Ok(Plan { nodes: self.nodes, memory: self.memory })
    }
}
