//! Experts, recurrent layers, adjusted scores, adapters and functions, at sizes that leave remainders everywhere.

use puna_cpu::Isa;
use puna_plan::*;

use crate::cases::{CASES, adapted, assert_functions_are_close, plan_of};
use crate::random::Random;
use crate::support::{assert_close, cpu, fastest, first_difference, guessing, options, push, reference, run, run_step};

#[test]
fn each_matches_the_reference_and_has_the_same_bits_everywhere() {
    let tokens = Random(1).tokens(330);
    for (name, make) in CASES {
        let plan = plan_of(make);
        let whole = run(&mut cpu(&plan, &options(fastest(), 1)), &plan, &tokens, tokens.len());
        assert_close(&whole, &run(&mut reference(&plan), &plan, &tokens, 100), 3e-3, name);
        for (isa, (threads, chunk)) in Isa::available().into_iter().rev().zip([(3, 1), (2, 47)].into_iter().cycle()) {
            let found = run(&mut cpu(&plan, &options(isa, threads)), &plan, &tokens, chunk);
            assert_eq!(first_difference(&found, &whole), None, "{name} on {isa}");
        }
    }
}

#[test]
fn tentative_rows_that_are_not_kept_leave_no_trace() {
    let texts = [4, 5].map(|seed| Random(seed).tokens(60));
    for (name, make) in &CASES[..4] {
        let plan = plan_of(make);
        let (mut stage, mut plain) = (cpu(&plan, &options(fastest(), 2)), reference(&plan));
        let found = [guessing(&mut stage, &plan, &texts), guessing(&mut plain, &plan, &texts)];
        for (index, text) in texts.iter().enumerate() {
            let expected = [run(&mut stage, &plan, text, 60), run(&mut plain, &plan, text, 60)];
            for (found, expected) in found.iter().map(|found| &found[index]).zip(expected) {
                assert_eq!(first_difference(found, &expected[..found.len()]), None, "{name}");
            }
        }
    }
}

#[test]
fn an_adapter_follows_each_sequence_s_scale_and_at_zero_changes_no_bit() {
    let (plan, mut step) = (adapted(3), Step::default());
    for (index, scales) in [[0.0, 0.0], [1.0, 0.0], [-0.5, 0.25]].iter().enumerate() {
        push(&mut step, &plan, index, &[7, 8], 0..2);
        step.describe(Traits::default(), scales);
    }
    let [found, base] = [&plan, &adapted(0)].map(|plan| run_step(&mut cpu(plan, &options(fastest(), 2)), plan, &step));
    assert_close(&found, &run_step(&mut reference(&plan), &plan, &step), 0.03, "adapters");
    assert!(first_difference(&found, &base).is_some_and(|(index, ..)| index == 2 * 50));
}

#[test]
fn functions_are_close_over_their_whole_range() {
    assert_functions_are_close(|plan| cpu(plan, &options(fastest(), 1)), 200, 1e-6);
}
