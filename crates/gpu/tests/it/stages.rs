//! The rest of the stage's contract.

use std::time::Instant;

use puna_format::TensorType;
use puna_gpu::{Abilities, Gpu, GpuStage, Program, page_buffers};
use puna_plan::{Chain, Link, PageTable, Profile, Reference, Stage, StageError, Step};

use crate::random::{Random, VOCABULARY};
use crate::steps::{SEQUENCES, assert_close, capacity, first_difference, push, reference, run, run_step};
use crate::{GPU, adapter, gpu, gpu_with, program};

#[test]
#[ignore = "needs an adapter"]
fn it_takes_turns_with_another_stage() {
    let mut random = Random(7);
    let (plan, tokens) = (random.model(&[TensorType::F32]), random.tokens(20));
    let (end, expected) = (plan.nodes().len(), run(&mut reference(&plan), &plan, &tokens, 20));
    for away in [1..4, 5..7, 9..16] {
        let ranges = vec![0..away.start, away.end..end];
        let own = plan.keeping(&ranges);
        let program = Program::new(&own, &ranges, capacity(&plan), adapter().abilities).unwrap();
        let page_bytes = own.memory().iter().map(|group| page_buffers(group).iter().sum::<u64>() as usize).collect();
        let near = Link { stage: Box::new(GpuStage::new(&GPU, program, None).unwrap()), ranges, page_bytes };
        let stage = Box::new(Reference::new(&plan, away.clone(), capacity(&plan)));
        let mut chain =
            Chain::new(&plan, vec![near, Link { stage, ranges: Vec::from([away.clone()]), page_bytes: vec![] }]);
        assert_close(&run(&mut chain, &plan, &tokens, 7), &expected, 0.003, &format!("{away:?} elsewhere"));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn sequences_share_a_step() {
    let mut random = Random(5);
    let plan = random.model(&[TensorType::F32]);
    let (texts, mut stages) = ([(); SEQUENCES].map(|()| random.tokens(200)), (gpu(&plan), reference(&plan)));
    let mut starts = [0; SEQUENCES];
    for lengths in [[150, 3, 40, 1], [1, 1, 1, 1], [1, 1, 1, 1], [2, 100, 1, 5]] {
        let mut step = Step::default();
        for (index, (start, length)) in starts.iter_mut().zip(lengths).enumerate() {
            push(&mut step, &plan, index, &texts[index], *start..*start + length);
            *start += length;
        }
        assert_close(&run_step(&mut stages.0, &plan, &step), &run_step(&mut stages.1, &plan, &step), 0.003, "a batch");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_step_in_many_submissions_has_the_bits_of_one() {
    let mut random = Random(6);
    let (plan, tokens) = (random.model(&[TensorType::F32]), random.tokens(20));
    let (mut whole, mut cut) =
        (gpu(&plan), gpu_with(&plan, Abilities { submission_products: 0, ..adapter().abilities }));
    // Steps of one row are recorded ahead.
    for chunk in [1, 20] {
        let found = run(&mut cut, &plan, &tokens, chunk);
        assert_eq!(first_difference(&found, &run(&mut whole, &plan, &tokens, chunk)), None);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn pages_are_copied_read_and_written() {
    let mut random = Random(8);
    let (plan, tokens) = (random.model(&[TensorType::F32]), random.tokens(20));
    let (mut first, mut second, mut step) = (gpu(&plan), gpu(&plan), Step::default());
    step.begin_sequence(0, [PageTable { released: 0, pages: &[5] }; 2]);
    step.push_tokens(&tokens[..19], 0);
    first.run(&step, &[], &mut []).unwrap();
    for group in 0..2 {
        first.copy_page(group, 5, 0).unwrap();
        second.write_page(group, 0, &first.read_page(group, 5).unwrap()).unwrap();
    }
    step.clear();
    push(&mut step, &plan, 0, &tokens, 19..20);
    let found = run_step(&mut first, &plan, &step);
    assert_eq!(first_difference(&found, &run_step(&mut second, &plan, &step)), None);
    assert_close(&found, &run(&mut reference(&plan), &plan, &tokens, 20)[19 * VOCABULARY..], 0.003, "a copied page");
    assert!(
        first.copy_page(0, 0, 1 << 20).is_err()
            && first.read_page(2, 0).is_err()
            && first.write_page(0, 0, &[0]).is_err()
    );
}

#[test]
#[ignore = "needs an adapter"]
fn only_the_rows_asked_for_come_back_and_a_lost_device_is_an_error() {
    let (plan, own, profile) = (Random(9).model(&[TensorType::F32]), Gpu::open(adapter()).unwrap(), Profile::default());
    let mut stage = GpuStage::new(&own, program(&plan, adapter().abilities), Some(profile.clone())).unwrap();
    let (mut step, began) = (Step::default(), Instant::now());
    step.begin_sequence(0, [PageTable { released: 0, pages: &[0] }; 2]);
    step.push_tokens(&[1, 2, 3], 1);
    run_step(&mut stage, &plan, &step);
    let operations = profile.take_since(began);
    assert_eq!(operations.iter().map(|operation| operation.downloaded).sum::<u64>(), 4 * VOCABULARY as u64);
    assert!(operations.iter().any(|operation| operation.name == "GPU attention" && operation.dispatches == 2));

    own.lose();
    let Err(StageError::Lost(message)) = stage.run(&step, &[], &mut [0.0; VOCABULARY]) else { panic!("it ran") };
    assert!(message.starts_with("gpu0 (") && message.contains("lost"), "{message}");
}
