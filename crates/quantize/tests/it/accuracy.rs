use puna_format::TensorType::{self, *};
use puna_kernels::Isa;

use crate::{bell, draws, encode, errors, round, types};

const COLUMNS: usize = 512;

fn uneven() -> Vec<f32> {
    draws(2, COLUMNS).iter().map(|draw| (draw + 1.25).powi(4)).collect()
}

#[test]
fn no_type_has_more_error_than_in_llama_cpp() {
    let (numbers, mut recorded, mut worse) = (bell(1, 32 * COLUMNS), Vec::new(), Vec::new());
    for line in include_str!("../fixtures/errors.txt").lines().skip(1) {
        let mut words = line.split(' ');
        let ty: TensorType = words.next().unwrap().parse().unwrap();
        for (importance, theirs) in [uneven(), vec![1.0; COLUMNS]].iter().zip(words) {
            let [error, whole] = errors(&numbers, &round(ty, &numbers, importance), importance);
            let ratio = error / whole / theirs.parse::<f64>().unwrap();
            // Q1_0 has only its scale to choose, and without importance llama.cpp's is the best that there is.
            // The two are then equal, to the six digits that are recorded.
            let limit = if ty == Q1_0 { 1.000_01 } else { 1.0 };
            worse.extend((ratio > limit || ratio.is_nan()).then_some((ty, ratio)));
        }
        recorded.push(ty);
    }
    recorded.sort();
    assert_eq!((recorded, worse), (types().collect(), vec![]));
}

#[test]
fn importance_moves_the_error_to_the_columns_that_matter_least() {
    let numbers = bell(4, 16 * COLUMNS);
    for ty in types() {
        let error = |told: &[f32]| errors(&numbers, &round(ty, &numbers, told), &uneven())[0];
        assert!(error(&uneven()) < error(&[1.0; COLUMNS]), "{ty}");
    }
}

#[test]
fn every_instruction_set_writes_the_same_bytes() {
    let (mut numbers, importance) = (bell(5, 5 * 256), &uneven()[..256]);
    numbers[..300].fill(0.0);
    numbers[512..768].fill(-0.25);
    numbers[800] = 3e4;
    numbers[1024..].iter_mut().for_each(|number| *number *= 1e-6);
    for ty in types() {
        let expected = encode(Isa::detect().unwrap(), ty, &numbers, importance);
        for isa in Isa::available() {
            assert!(encode(isa, ty, &numbers, importance) == expected, "{ty} on {isa:?}");
        }
    }
}

#[test]
fn a_row_does_not_depend_on_its_neighbours() {
    let (isa, numbers, importance) = (Isa::detect().unwrap(), bell(6, 19 * 256), &uneven()[..256]);
    for ty in types() {
        let apart: Vec<_> = numbers.chunks(7 * 256).flat_map(|rows| encode(isa, ty, rows, importance)).collect();
        assert!(apart == encode(isa, ty, &numbers, importance), "{ty}");
    }
}

#[test]
fn numbers_that_a_type_can_hold_come_back_exactly() {
    let nibbles: Vec<_> = (-8..8_i8).map(f32::from).collect();
    let fp4 = [6.0, -6.0, 4.0, -4.0, 3.0, -3.0, 2.0, -2.0, 1.5, -1.5, 1.0, -1.0, 0.5, -0.5, 0.0];
    let (ternary, halves) = ([1.0, 0.0, -1.0], [0.0123, -0.3, 7.7].map(|scale| half::f16::from_f32(scale).to_f32()));
    for (ty, levels, scales) in [
        (TQ1_0, &ternary[..], halves),
        (TQ2_0, &ternary, halves),
        (Q1_0, &[1.0, -1.0], halves),
        (Q4_0, &nibbles, halves),
        (MXFP4, &fp4, [0.25, 1.0 / 4096.0, 8.0]),
    ] {
        let number = |(index, draw): (usize, &f32)| {
            // Each block has its farthest level, as after any quantizer.
            let level = if index % 32 == 5 { 0 } else { ((draw + 1.0) / 2.0 * levels.len() as f32) as usize };
            levels[level] * scales[index / ty.block_len() % 3]
        };
        let numbers: Vec<_> = draws(7, 18 * COLUMNS).iter().enumerate().map(number).collect();
        for importance in [uneven(), vec![1.0; COLUMNS]] {
            assert!(round(ty, &numbers, &importance) == numbers, "{ty}");
        }
    }
}
