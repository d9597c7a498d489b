//! Small plans, one for each kind of operation. The GPU's tests use them too.

use std::sync::Arc;

use puna_format::{Tensor, TensorType};
use puna_plan::*;

use crate::random::{Random, VOCABULARY, floats};
use crate::steps::run;

pub const WIDTH: usize = 96;

pub struct Layers {
    pub plan: Builder,
    pub random: Random,
    pub x: ValueId,
}

impl Layers {
    fn project(&mut self, outputs: usize) -> ValueId {
        self.plan.linear(self.x, self.random.linear(&[TensorType::F32], outputs, WIDTH)).unwrap()
    }

    fn mapped(&mut self, outputs: usize, function: Function) -> ValueId {
        let value = self.project(outputs);
        self.plan.map(value, function).unwrap()
    }

    fn numbers(&mut self, count: usize) -> Arc<[f32]> {
        self.random.numbers(count, 1.0).into()
    }

    fn rates(&mut self, count: usize) -> Arc<[f32]> {
        self.numbers(count).iter().map(|rate| -0.05 - rate.abs()).collect()
    }

    fn scan(&mut self, [values, keys]: [usize; 2], scalars: &[(usize, Function)], rule: Rule) -> ValueId {
        let mut inputs = vec![self.project(values), self.mapped(keys, Function::Scale(0.15)), self.project(keys)];
        inputs.extend(scalars.iter().map(|&(count, function)| self.mapped(count, function)));
        self.plan.recur(&inputs, rule).unwrap()
    }

    fn attention(&mut self, scoring: Scoring, mask: Mask) -> ValueId {
        let inputs = [6 * 20, 2 * 20, 2 * 24].map(|width| self.project(width));
        self.plan.attention(inputs, Heads { query: 6, key_value: 2 }, scoring, mask).unwrap()
    }

    fn experts(&mut self, routing: Routing, activation: Function) -> ValueId {
        let mut linear = |rows, columns| self.random.linear(&[TensorType::F32, TensorType::F16], rows, columns);
        let expert =
            |_| FeedForward { gate: Some(linear(70, WIDTH)), up: linear(70, WIDTH), down: linear(50, 70), activation };
        let (experts, logits) = (routing.scales.iter().map(expert).collect(), self.project(routing.scales.len()));
        self.plan.experts(self.x, logits, routing, experts).unwrap()
    }
}

pub type Make = fn(&mut Layers) -> ValueId;

pub const CASES: [(&str, Make); 12] = [
    ("convolution", |layers| {
        let rule = Rule::Convolution { taps: layers.numbers(4 * 1500), bias: layers.numbers(1500) };
        let input = layers.project(1500);
        layers.plan.recur(&[input], rule).unwrap()
    }),
    ("head scan", |layers| {
        let rule = Rule::HeadScan { keys: KeyHeads::Grouped(2), rates: layers.rates(6), skips: layers.numbers(6) };
        layers.scan([6 * 40, 2 * 50], &[(6, Function::Softplus)], rule)
    }),
    ("column scan", |layers| {
        let rule = Rule::ColumnScan { rates: layers.rates(16 * 300), skips: layers.numbers(300) };
        layers.scan([300, 16], &[(300, Function::Softplus)], rule)
    }),
    ("delta rule", |layers| {
        let rule = Rule::Delta { keys: KeyHeads::Tiled(2), rates: layers.rates(4) };
        layers.scan([4 * 70, 2 * 37], &[(4, Function::Softplus), (4, Function::Sigmoid)], rule)
    }),
    ("cap and sinks", |layers| {
        let scoring = Scoring { cap: Some(1.5), sinks: Some(layers.numbers(6)), ..1.0.into() };
        let earlier = layers.attention(scoring, Mask::Window(70));
        let query = layers.project(6 * 20);
        let again = layers.plan.attend_again(query, earlier).unwrap();
        layers.plan.join(earlier, again, 6).unwrap()
    }),
    ("slopes", |layers| {
        let slopes = layers.rates(6).iter().map(|rate| -0.1 * rate).collect();
        layers.attention(Scoring { bias: Some(PositionBias::Slopes(slopes)), ..0.3.into() }, Mask::Causal)
    }),
    ("table of biases", |layers| {
        let bias = PositionBias::Table { reach: 21, biases: layers.numbers(6 * 43) };
        layers.attention(Scoring { bias: Some(bias), ..0.3.into() }, Mask::Causal)
    }),
    ("few experts", |layers| layers.experts(Routing::softmax(3, 2), Function::LimitedSilu(0.5))),
    ("grouped experts", |layers| {
        let (groups, bias) = (Some(Groups { count: 4, open: 2, judged_by: 2 }), Some(layers.numbers(24)));
        layers.experts(Routing { is_sigmoid: true, groups, bias, ..Routing::softmax(24, 5) }, Function::GeluTanh)
    }),
    ("heads", |layers| {
        let [_, part] = layers.plan.split(layers.x, 4, [5, 19]).unwrap();
        let heads = (0..4).map(|_| layers.random.matrix(TensorType::F16, 70, 19)).collect();
        let (mapped, gates) = (layers.plan.head_linear(part, heads).unwrap(), layers.project(4));
        layers.plan.gate(mapped, gates, Function::Sigmoid).unwrap()
    }),
    ("centred norm", |layers| {
        let (input, weight) = (layers.mapped(3 * 77, Function::Relu), layers.numbers(3 * 77));
        let norm = Norm { run: 77, is_centered: true, epsilon: 1e-5, weight, bias: Some(layers.numbers(3 * 77)) };
        layers.plan.norm(input, norm).unwrap()
    }),
    ("no gate", |layers| {
        let [up, down] =
            [(70, WIDTH), (50, 70)].map(|(rows, columns)| layers.random.linear(&[TensorType::F32], rows, columns));
        layers.plan.feed_forward(layers.x, FeedForward { gate: None, up, down, activation: Function::Gelu }).unwrap()
    }),
];

pub fn plan_of(make: impl FnOnce(&mut Layers) -> ValueId) -> Plan {
    let (mut plan, mut random) = (Builder::default(), Random(3));
    let x = plan.embed(floats(&[VOCABULARY, WIDTH], &random.numbers(VOCABULARY * WIDTH, 1.0)), Lookup::Input).unwrap();
    let mut layers = Layers { plan, random, x };
    let result = make(&mut layers);
    layers.plan.select_rows(result, Rows::Predicted).unwrap();
    layers.plan.finish().unwrap()
}

/// A block whose gate has so many adapters.
pub fn adapted(count: usize) -> Plan {
    plan_of(|layers| {
        let [mut gate, up, down] =
            [(64, WIDTH), (64, WIDTH), (50, 64)].map(|(r, c)| layers.random.linear(&[TensorType::Q8_0], r, c));
        let mut matrix = |rows, columns| layers.random.matrix(TensorType::F32, rows, columns);
        gate.changes = (0..count)
            .map(|adapter| LowRank { adapter, down: matrix(3, WIDTH), up: matrix(64, 3), scale: 2.0 })
            .collect();
        layers
            .plan
            .feed_forward(layers.x, FeedForward { gate: Some(gate), up, down, activation: Function::Silu })
            .unwrap()
    })
}

/// Token `i` gives `weight` times row `i` of `inputs`.
pub fn product(weight: &Tensor, inputs: &[f32]) -> (Plan, Vec<u32>) {
    let tokens = inputs.len() / weight.shape[1];
    let mut plan = Builder::default();
    let rows = plan.embed(floats(&[tokens, weight.shape[1]], inputs), Lookup::Input).unwrap();
    let rows = plan.select_rows(rows, Rows::Predicted).unwrap();
    plan.linear(rows, weight.clone().into()).unwrap();
    (plan.finish().unwrap(), (0..tokens as u32).collect())
}

/// Checks every function far out, and from -20 to 20 at `density` inputs to the unit. Past ±1 the tolerance is relative.
pub fn assert_functions_are_close<S: Stage>(stage: impl Fn(&Plan) -> S, density: i32, tolerance: f32) {
    use Function::*;
    let near = (-20 * density..=20 * density).map(|step| step as f32 / density as f32);
    let inputs: Vec<_> = near.chain([-1e30, -1e4, -90.0, 1e-20, 90.0, 1e4, 1e30]).collect();
    for function in
        [Silu, LimitedSilu(7.0), Gelu, GeluTanh, Relu, Sigmoid, Softplus, SoftCap(3.0), Clamp(2.0), Scale(0.3)]
    {
        let mut plan = Builder::default();
        let x = plan.embed(floats(&[1, inputs.len()], &inputs), Lookup::Input).unwrap();
        let x = plan.select_rows(x, Rows::Predicted).unwrap();
        plan.map(x, function).unwrap();
        let plan = plan.finish().unwrap();
        for (found, &input) in run(&mut stage(&plan), &plan, &[0], 1).into_iter().zip(&inputs) {
            assert!(
                (found - function.of(input)).abs() <= tolerance * input.abs().max(1.0),
                "{function:?} of {input} is not {found}"
            );
        }
    }
}
