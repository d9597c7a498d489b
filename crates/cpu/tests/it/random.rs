//! Seeded tensors and models.

use std::sync::Arc;

use half::{bf16, f16};
use puna_format::{Tensor, TensorType};
use puna_plan::{Builder, FeedForward, Function, Heads, Linear, Lookup, Mask, Norm, Pairing, Plan, Rope, Rows};

pub const VOCABULARY: usize = 150;

pub fn weight_types() -> impl Iterator<Item = TensorType> {
    TensorType::ALL.iter().copied().filter(|ty| ty.can_decode())
}

pub fn tensor(ty: TensorType, shape: &[usize], bytes: Vec<u8>) -> Tensor {
    Tensor { name: ty.to_string(), ty, shape: shape.to_vec(), data: bytes.into() }
}

pub fn floats(shape: &[usize], numbers: &[f32]) -> Tensor {
    Tensor::from_f32("F32", shape, numbers)
}

/// The greatest size in a block, or infinity if a number is not finite.
pub fn peak(ty: TensorType, block: &[u8]) -> f32 {
    let mut numbers = vec![0.0; ty.block_len()];
    ty.decode(block, &mut numbers);
    numbers.iter().map(|number| if number.is_nan() { f32::INFINITY } else { number.abs() }).fold(0.0, f32::max)
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Evenly spread over `±size`.
    pub fn numbers(&mut self, count: usize, size: f32) -> Vec<f32> {
        (0..count).map(|_| (self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0) * size).collect()
    }

    pub fn tokens(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| self.below(VOCABULARY) as u32).collect()
    }

    /// Random bytes, drawn again until the block's peak is near `size`.
    fn block(&mut self, ty: TensorType, size: f32) -> Vec<u8> {
        let number = self.numbers(1, size)[0];
        match ty {
            TensorType::F32 => number.to_le_bytes().into(),
            TensorType::F16 => f16::from_f32(number).to_le_bytes().into(),
            TensorType::BF16 => bf16::from_f32(number).to_le_bytes().into(),
            _ => loop {
                let block: Vec<_> = (0..ty.block_bytes()).map(|_| self.below(256) as u8).collect();
                if (size / 4.0..size).contains(&peak(ty, &block)) {
                    return block;
                }
            },
        }
    }

    /// A matrix that keeps its input's size, roughly.
    pub fn matrix(&mut self, ty: TensorType, rows: usize, columns: usize) -> Tensor {
        let blocks: Vec<_> = (0..200).map(|_| self.block(ty, 2.0 / (columns as f32).sqrt())).collect();
        let picks = (0..rows * columns / ty.block_len()).flat_map(|_| blocks[self.below(blocks.len())].clone());
        tensor(ty, &[rows, columns], picks.collect())
    }

    /// Of any type that fits, and with a bias now and then.
    pub fn linear(&mut self, types: &[TensorType], rows: usize, columns: usize) -> Linear {
        let fitting: Vec<_> = types.iter().copied().filter(|ty| ty.row_bytes(columns).is_some()).collect();
        let ty = self.pick(&fitting);
        let bias = (self.below(3) == 0).then(|| self.numbers(rows, 0.5).into());
        Linear { bias, ..self.matrix(ty, rows, columns).into() }
    }

    /// A two-layer decoder of a random shape, with tied embeddings, and with a window in one layer.
    pub fn model(&mut self, types: &[TensorType]) -> Plan {
        let (width, hidden) = (self.pick(&[50, 96, 256]), self.pick(&[70, 160, 256]));
        let (head, key_value) = (self.pick(&[6, 32, 64, 80]), 1 + self.below(2));
        let heads = Heads { query: key_value * self.pick(&[1, 3, 4]), key_value };
        let frequencies = (0..head / self.pick(&[2, 3])).map(|pair| 0.7f32.powi(pair as i32)).collect();
        let rope = Arc::new(Rope::new(head, self.pick(&[Pairing::Adjacent, Pairing::Halves]), frequencies, 1.1));
        let norm = Norm::rms(self.numbers(width, 1.5), 1e-5);
        let table = self.linear(types, VOCABULARY, width).weight;

        let mut plan = Builder::default();
        let mut x = plan.embed(table.clone(), Lookup::Input).unwrap();
        for mask in [Mask::Window(1 + self.below(300)), Mask::Causal] {
            let normed = plan.norm(x, norm.clone()).unwrap();
            let [query, key, value] = [heads.query, key_value, key_value]
                .map(|count| plan.linear(normed, self.linear(types, count * head, width)).unwrap());
            let [query, key] = [query, key].map(|heads| plan.rope(heads, &rope).unwrap());
            let mut mixed = plan.attention([query, key, value], heads, (head as f32).powf(-0.5), mask).unwrap();
            if mask == Mask::Causal {
                [mixed, x] = [mixed, x].map(|value| plan.select_rows(value, Rows::Predicted).unwrap());
            }
            let change = plan.linear(mixed, self.linear(types, width, heads.query * head)).unwrap();
            x = plan.add(x, change).unwrap();
            let normed = plan.norm(x, norm.clone()).unwrap();
            let [gate, up, down] =
                [(hidden, width), (hidden, width), (width, hidden)].map(|(r, c)| self.linear(types, r, c));
            let change = plan
                .feed_forward(normed, FeedForward { gate: Some(gate), up, down, activation: Function::Silu })
                .unwrap();
            x = plan.add(change, x).unwrap();
        }
        let normed = plan.norm(x, norm.clone()).unwrap();
        plan.linear(normed, table.into()).unwrap();
        plan.finish().unwrap()
    }
}
