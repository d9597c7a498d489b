//! The plainest way to run a plan: F32 throughout, one thread, no fusion. Other back ends are tested against it.

use std::collections::HashMap;
use std::ops::Range;

use puna_format::Tensor;

use crate::{
    Activation, Attention, CacheId, CacheShape, Capacity, Coordinates, Input, Linear, Op, PAGE_TOKENS, PageId, Plan,
    Rope, Stage, StageError, Step, StepLimits, ValueId,
};

type Row = Vec<f32>;

/// A page's keys and values, a pair of rows a position.
type Page = [(Row, Row); PAGE_TOKENS];

/// The reference interpreter.
pub struct Reference {
    plan: Plan,
    range: Range<usize>,
    limits: StepLimits,
    pages: HashMap<(CacheId, PageId), Page>,
}

impl Reference {
    /// A stage for operations `range` of `plan`.
    pub fn new(plan: &Plan, range: Range<usize>, capacity: Capacity) -> Self {
        Self { plan: plan.clone(), limits: StepLimits::new(plan, &range, capacity), range, pages: HashMap::new() }
    }

    fn evaluate(&mut self, op: &Op, step: &Step, values: &HashMap<ValueId, Vec<Row>>) -> Vec<Row> {
        match op {
            Op::Embed { table } => step.inputs().iter().map(|&input| embed(table, input, step)).collect(),
            Op::RmsNorm { input, weight, epsilon } => values[input]
                .iter()
                .map(|row| row.chunks(weight.len()).flat_map(|head| rms_norm(head, weight, *epsilon)).collect())
                .collect(),
            Op::Linear { input, linear } => apply(linear, &values[input]),
            Op::GatedFeedForward { input, layers, activation } => {
                let [gate, up, down] = &**layers;
                let (gates, ups) = (apply(gate, &values[input]), apply(up, &values[input]));
                apply(down, &combine(&gates, &ups, |gate, up| activate(*activation, gate) * up))
            }
            Op::Rope { input, rope } => {
                values[input].iter().zip(step.coordinates()).map(|(row, &at)| rotate(row, rope, at)).collect()
            }
            Op::Attention(attention) => self.attend(attention, step, values),
            Op::Add(left, right) => combine(&values[left], &values[right], |left, right| left + right),
            Op::SelectRows(input) => step.selected().iter().map(|&row| values[input][row].clone()).collect(),
        }
    }

    /// Goes through a page of each layer in a group.
    fn visit_numbers(&mut self, group: usize, page: PageId, mut visit: impl FnMut(&mut f32)) {
        for (layer, &shape) in self.plan.memory().get(group).into_iter().flat_map(|group| &group.layers).enumerate() {
            let page = self
                .pages
                .entry((CacheId { group, layer }, page))
                .or_insert_with(|| std::array::from_fn(|_| blank(shape)));
            page.iter_mut().flat_map(|(keys, values)| keys.iter_mut().chain(values)).for_each(&mut visit);
        }
    }

    fn attend(&mut self, attention: &Attention, step: &Step, values: &HashMap<ValueId, Vec<Row>>) -> Vec<Row> {
        let Attention { query, key, value, heads, scale, mask, cache } = *attention;
        let shape = self.plan.memory()[cache.group].layers[cache.layer];
        let blank = blank(shape);
        let mut result = Vec::new();
        for sequence in step.sequences() {
            let table = step.table(sequence, cache.group);
            for (row, position) in sequence.rows.clone().zip(sequence.start..) {
                let page = self.pages.entry((cache, table.page_of(position)));
                let page = page.or_insert_with(|| std::array::from_fn(|_| blank.clone()));
                page[position % PAGE_TOKENS] = (values[&key][row].clone(), values[&value][row].clone());

                let stored = |at| self.pages.get(&(cache, table.page_of(at))).map(|page| &page[at % PAGE_TOKENS]);
                let seen: Vec<_> = mask.visible(position).map(|at| stored(at).unwrap_or(&blank)).collect();
                let mut mixed = vec![0.0; heads.query * shape.value_width];
                let queries = values[&query][row].chunks(shape.key_width);
                for (head, (query, mixed)) in queries.zip(mixed.chunks_mut(shape.value_width)).enumerate() {
                    let shared = head / (heads.query / heads.key_value);
                    let scores = seen.iter().map(|(keys, _)| dot(query, &keys[shared * shape.key_width..]) * scale);
                    for (weight, (_, values)) in softmax(scores.collect()).into_iter().zip(&seen) {
                        for (sum, value) in mixed.iter_mut().zip(&values[shared * shape.value_width..]) {
                            *sum += weight * value;
                        }
                    }
                }
                result.push(mixed);
            }
        }
        result
    }
}

impl Stage for Reference {
    fn run(&mut self, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        self.limits.check(step, entering, leaving)?;
        let mut values = HashMap::new();
        let mut numbers = entering.iter().copied();
        for value in self.plan.live_at(self.range.start) {
            let node = self.plan.node(value);
            let rows = (0..step.count(node.rows)).map(|_| numbers.by_ref().take(node.width).collect());
            values.insert(value, rows.collect());
        }
        for index in self.range.clone() {
            let op = self.plan.nodes()[index].op.clone();
            let result = self.evaluate(&op, step, &values);
            values.insert(ValueId(index), result);
            let live = self.plan.live_at(index + 1);
            values.retain(|value, _| live.contains(value));
        }
        let live = self.plan.live_at(self.range.end);
        for (place, number) in leaving.iter_mut().zip(live.iter().flat_map(|value| &values[value]).flatten()) {
            *place = *number;
        }
        Ok(())
    }

    fn copy_page(&mut self, group: usize, from: PageId, to: PageId) -> Result<(), StageError> {
        let sources = self.pages.iter().filter(|((cache, page), _)| cache.group == group && *page == from);
        let copies: Vec<_> = sources.map(|((cache, _), page)| ((*cache, to), page.clone())).collect();
        self.pages.extend(copies);
        Ok(())
    }

    fn read_page(&mut self, group: usize, page: PageId) -> Result<Vec<u8>, StageError> {
        let mut bytes = Vec::new();
        self.visit_numbers(group, page, |number| bytes.extend(number.to_le_bytes()));
        Ok(bytes)
    }

    fn write_page(&mut self, group: usize, page: PageId, bytes: &[u8]) -> Result<(), StageError> {
        if bytes.len() != self.read_page(group, page)?.len() {
            return Err(StageError::BadStep("a saved page has the wrong size"));
        }
        let mut numbers = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        self.visit_numbers(group, page, |number| *number = numbers.next().unwrap_or_default());
        Ok(())
    }
}

fn blank(shape: CacheShape) -> (Row, Row) {
    (vec![0.0; shape.heads * shape.key_width], vec![0.0; shape.heads * shape.value_width])
}

fn decode_row(matrix: &Tensor, row: usize) -> Row {
    let bytes = matrix.data.len() / matrix.shape[0];
    let mut numbers = vec![0.0; matrix.shape[1]];
    matrix.ty.decode(&matrix.data[row * bytes..][..bytes], &mut numbers);
    numbers
}

fn embed(table: &Tensor, input: Input, step: &Step) -> Row {
    match input {
        Input::Token(token) => decode_row(table, token as usize),
        Input::Embedding(index) => step.embeddings()[index as usize * table.shape[1]..][..table.shape[1]].to_vec(),
    }
}

/// The dot product of `left` with the start of `right`, in several running sums so that real models run in seconds.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_tail), (right, right_tail)) = (left.as_chunks::<16>(), right[..left.len()].as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..16 {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.into_iter().chain(left_tail.iter().zip(right_tail).map(|(left, right)| left * right)).sum()
}

fn rms_norm(row: &[f32], weight: &[f32], epsilon: f32) -> Row {
    let root = (dot(row, row) / row.len() as f32 + epsilon).sqrt();
    row.iter().zip(weight).map(|(number, weight)| number / root * weight).collect()
}

fn apply(linear: &Linear, inputs: &[Row]) -> Vec<Row> {
    let mut outputs = vec![Row::new(); inputs.len()];
    for row in 0..linear.weight.shape[0] {
        let weights = decode_row(&linear.weight, row);
        let bias = linear.bias.as_ref().map_or(0.0, |bias| bias[row]);
        for (output, input) in outputs.iter_mut().zip(inputs) {
            output.push(dot(input, &weights) + bias);
        }
    }
    outputs
}

fn combine(left: &[Row], right: &[Row], each: impl Fn(f32, f32) -> f32) -> Vec<Row> {
    left.iter().zip(right).map(|(left, right)| left.iter().zip(right).map(|(&a, &b)| each(a, b)).collect()).collect()
}

fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Silu => x / (1.0 + (-x).exp()),
    }
}

fn rotate(row: &[f32], rope: &Rope, coordinates: Coordinates) -> Row {
    let mut row = row.to_vec();
    for (pair, (cos, sin)) in rope.turns(coordinates).enumerate() {
        let (x, y) = rope.pair(pair);
        for head in row.chunks_mut(rope.head_width) {
            (head[x], head[y]) = (head[x] * cos - head[y] * sin, head[x] * sin + head[y] * cos);
        }
    }
    row
}

fn softmax(scores: Row) -> Row {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights: Row = scores.iter().map(|score| (score - highest).exp()).collect();
    let total: f32 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
