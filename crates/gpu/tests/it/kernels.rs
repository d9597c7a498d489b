//! Every operation and tensor type, at sizes that leave remainders everywhere.

use puna_format::TensorType;
use puna_gpu::Abilities;
use puna_plan::*;

use crate::cases::{CASES, WIDTH, adapted, assert_functions_are_close, plan_of, product};
use crate::random::{Random, weight_types};
use crate::steps::{assert_close, first_difference, guessing, push, reference, run, run_step};
use crate::{MODEST, adapter, gpu, gpu_with};

/// Every token's results, from steps of these lengths.
fn run_in(stage: &mut impl Stage, plan: &Plan, tokens: &[u32], lengths: &[usize]) -> Vec<f32> {
    let mut results = Vec::new();
    for length in lengths {
        let (mut step, start) = (Step::default(), results.len() / plan.output_width());
        push(&mut step, plan, 0, tokens, start..start + length);
        results.extend(run_step(stage, plan, &step));
    }
    results
}

#[test]
#[ignore = "needs an adapter"]
fn every_type_decodes_and_multiplies_as_the_reference_does() {
    let mut random = Random(1);
    for ty in weight_types() {
        let columns = 611usize.next_multiple_of(ty.block_len());
        let weight = random.matrix(ty, 83, columns);
        // These need no rounding to become bytes.
        let mut inputs: Vec<_> = (0..78 * columns).map(|_| (random.below(111) as f32 - 55.0) / 64.0).collect();
        for run in inputs.chunks_mut(columns).flat_map(|row| row.chunks_mut(16)) {
            run[random.below(run.len())] = random.pick(&[-127.0, 127.0]) / 64.0;
        }
        let (plan, tokens) = product(&weight, &inputs);
        let (expected, mut stage) = (run(&mut reference(&plan), &plan, &tokens, 70), gpu(&plan));
        let found = run_in(&mut stage, &plan, &tokens, &[1, 7, 70]);
        let tiled = if ty == TensorType::F16 && adapter().abilities.has_f16 { 6e-3 } else { 3e-5 };
        for (results, tolerance) in [(0..8 * 83, 3e-5), (8 * 83..found.len(), tiled)] {
            assert_close(&found[results.clone()], &expected[results], tolerance, ty.name());
        }

        let mut table = Builder::default();
        let rows = table.embed(weight.clone(), Lookup::Input).unwrap();
        table.select_rows(rows, Rows::Predicted).unwrap();
        let (table, tokens) = (table.finish().unwrap(), Vec::from_iter(0..83));
        assert_close(&run(&mut gpu(&table), &table, &tokens, 83), &weight.to_f32(), 1e-7, &format!("a table of {ty}"));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn every_operation_matches_the_reference() {
    let tokens = Random(1).tokens(306);
    for (name, make) in CASES {
        let plan = plan_of(make);
        let (expected, mut stage) = (run(&mut reference(&plan), &plan, &tokens, 100), gpu(&plan));
        // Short steps come late too, when attention has several tiles to divide.
        assert_close(&run_in(&mut stage, &plan, &tokens, &[1, 5, 47, 130, 100, 16, 5, 1, 1]), &expected, 6e-3, name);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn tentative_rows_that_are_not_kept_leave_no_trace() {
    let texts = [4, 5].map(|seed| Random(seed).tokens(30));
    for (name, make) in &CASES[..4] {
        let plan = plan_of(make);
        for (found, text) in guessing(&mut gpu(&plan), &plan, &texts).iter().zip(&texts) {
            assert_close(found, &run(&mut reference(&plan), &plan, text, 60)[..found.len()], 1e-3, name);
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn an_adapter_follows_each_sequence_s_scale() {
    let (plan, mut step) = (adapted(3), Step::default());
    for (index, scales) in [[0.0, 0.0], [1.0, 0.0], [-0.5, 0.25]].iter().enumerate() {
        push(&mut step, &plan, index, &[7, 8], 0..2);
        step.describe(Traits::default(), scales);
    }
    assert_close(
        &run_step(&mut gpu(&plan), &plan, &step),
        &run_step(&mut reference(&plan), &plan, &step),
        0.03,
        "adapters",
    );
}

#[test]
#[ignore = "needs an adapter"]
fn ready_embeddings_and_bound_rows_match_the_reference() {
    let plan = plan_of(|layers| {
        let extra = layers.plan.ready(WIDTH..2 * WIDTH).unwrap();
        let x = layers.plan.add(layers.x, extra).unwrap();
        layers.plan.attention([x; 3], Heads { query: 3, key_value: 3 }, 0.2, Mask::Causal).unwrap()
    });
    let (mut step, mut random) = (Step::default(), Random(6));
    step.begin_sequence(0, [PageTable { released: 0, pages: &[3, 1] }]);
    step.push_tokens(&[1, 2, 3], 3);
    (3..40).for_each(|at| step.push_embedding(&random.numbers(2 * WIDTH, 1.0), [at; 4], Wanted::Logits));
    step.bind(30);
    step.push_tokens(&[4], 1);
    assert_close(
        &run_step(&mut gpu(&plan), &plan, &step),
        &run_step(&mut reference(&plan), &plan, &step),
        3e-3,
        "a picture",
    );
}

#[test]
#[ignore = "needs an adapter"]
fn functions_are_close_over_their_whole_range() {
    assert_functions_are_close(gpu, 20, 3e-6);
}

#[test]
#[ignore = "needs an adapter"]
fn a_tensor_larger_than_a_binding_is_sharded() {
    let mut random = Random(4);
    let mut plan = Builder::default();
    let table = random.matrix(TensorType::F32, 150, 1024);
    let x = plan.embed(table.clone(), Lookup::Input).unwrap();
    let x = plan.select_rows(x, Rows::Predicted).unwrap();
    let mut linear = |rows, columns| random.linear(&[TensorType::F32], rows, columns);
    let logits = plan.linear(x, linear(3, 1024)).unwrap();
    let expert = |_| FeedForward {
        gate: Some(linear(33, 1024)),
        up: linear(33, 1024),
        down: linear(1024, 33),
        activation: Function::Silu,
    };
    let x = plan.experts(x, logits, Routing::softmax(3, 2), (0..3).map(expert).collect()).unwrap();
    plan.linear(x, table.into()).unwrap();
    let (plan, tokens) = (plan.finish().unwrap(), random.tokens(20));

    let capacity = Capacity { rows: 20, outputs: 20, pages: vec![] };
    let stage = |buffer_bytes| {
        let abilities = Abilities { buffer_bytes, ..adapter().abilities };
        let program =
            puna_gpu::Program::new(&plan, std::slice::from_ref(&(0..plan.nodes().len())), capacity.clone(), abilities);
        program.and_then(|program| puna_gpu::GpuStage::new(&crate::GPU, program, None))
    };
    let (mut whole, mut sharded) = (stage(1 << 24).unwrap(), stage(300_000).unwrap());
    for chunk in [3, 20] {
        let found = run(&mut sharded, &plan, &tokens, chunk);
        assert_close(&found, &run(&mut reference(&plan), &plan, &tokens, 20), 1e-4, "shards");
        assert_eq!(first_difference(&found, &run(&mut whole, &plan, &tokens, chunk)), None);
    }
    assert!(matches!(stage(50_000), Err(puna_gpu::GpuError::TooLarge { most: 50_000, .. })));
}

#[test]
#[ignore = "needs an adapter"]
fn models_match_the_reference_with_and_without_the_adapter_s_extras() {
    let all: Vec<_> = weight_types().collect();
    for (seed, types, tolerance) in [(0, &[TensorType::F32][..], 0.003), (1, &[TensorType::F16], 0.02), (2, &all, 0.12)]
    {
        let mut random = Random(seed);
        let (plan, tokens) = (random.model(types), random.tokens(40));
        let expected = run(&mut reference(&plan), &plan, &tokens, 40);
        for abilities in [adapter().abilities, MODEST] {
            let found = run(&mut gpu_with(&plan, abilities), &plan, &tokens, 33);
            assert_close(&found, &expected, tolerance, &format!("model {seed} with {abilities:?}"));
        }
    }
}
