//! A sequence's logits depend on its tokens alone.

use proptest::prelude::*;
use puna_cpu::{CpuOptions, Isa, Weights};
use puna_plan::Step;

use crate::random::{Random, VOCABULARY, weight_types};
use crate::support::{SEQUENCES, cpu, fastest, first_difference, options, push, run, run_step, seeded};

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn whatever_the_threads_chunks_and_companions(seed: u64, threads in 1..9usize, batch_threads in 1..9usize) {
        let mut random = Random(seed);
        let plan = random.model(&weight_types().collect::<Vec<_>>());
        let sequences: Vec<_> = (0..SEQUENCES).map(|_| { let length = 1 + random.below(600); random.tokens(length) }).collect();
        let mut alone = cpu(&plan, &options(fastest(), 1));

        let alike = Isa::available().into_iter().filter(|isa| isa.rounds_to_bf16() == fastest().rounds_to_bf16());
        let isa = random.pick(&alike.rev().take(3).collect::<Vec<_>>());
        let weights = random.pick(&[Weights::Deferred, Weights::Loaded, Weights::Mapped]);
        let mut stage = cpu(&plan, &CpuOptions { batch_threads, weights, ..options(isa, threads) });
        let mut logits = vec![vec![]; SEQUENCES];
        let mut done = [0; SEQUENCES];
        while (0..SEQUENCES).any(|index| done[index] < sequences[index].len()) {
            let (mut step, mut owners) = (Step::default(), vec![]);
            let most = random.pick(&[1, 1, 1, 3, 9, 40, 300]);
            for index in (0..SEQUENCES).cycle().skip(random.below(SEQUENCES)).take(1 + random.below(SEQUENCES)) {
                let positions = done[index]..sequences[index].len().min(done[index] + 1 + random.below(most));
                if !positions.is_empty() {
                    done[index] = positions.end;
                    owners.extend(positions.clone().map(|_| index));
                    push(&mut step, &plan, index, &sequences[index], positions);
                }
            }
            for (row, owner) in run_step(&mut stage, &plan, &step).chunks(VOCABULARY).zip(owners) {
                logits[owner].extend_from_slice(row);
            }
        }
        for (tokens, found) in sequences.iter().zip(&logits) {
            prop_assert!(found.iter().all(|logit| logit.is_finite()));
            prop_assert_eq!(first_difference(found, &run(&mut alone, &plan, tokens, tokens.len())), None);
        }
    }
}
