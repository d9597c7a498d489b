//! A reply does not depend on its companions, chunking, pre-emption or the prefix cache.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_engine::{Choice, Config, Engine, Request, Speculation};
use puna_format::Tensor;
use puna_plan::{Builder, Heads, Lookup, Mask, MemoryNeed, Plan, Reference, Rows};
use puna_sample::{Sampler, SamplingParams};

use crate::mock::*;

const CONTEXT: usize = 160;

fn params(seed: u64) -> SamplingParams {
    SamplingParams { seed, repeat_penalty: 1.1, ..SamplingParams::default() }
}

/// Prompts branch off a few stems, so that prefixes are shared up to any position.
fn requests() -> impl Strategy<Value = Vec<Request>> {
    let request = (0..2usize, 0..100usize, 1..30usize, 0..70usize, 0..3u64, prop::bool::weighted(0.8));
    let request = request.prop_map(|(stem, shared, own, max_tokens, seed, use_cache)| {
        let prompt = [prompt(stem, shared), prompt(10 + seed as usize, own)].concat();
        Request { max_tokens, use_cache, logprobs: Some(3), ..Request::new(prompt, Choice::Sample(params(seed))) }
    });
    prop::collection::vec(request, 1..7)
}

fn expected_tokens(request: &Request, needs: &[MemoryNeed]) -> Vec<u32> {
    let Choice::Sample(params) = &request.choice else { unreachable!() };
    let mut sampler = Sampler::new(params.clone(), VOCABULARY).unwrap();
    let mut tokens = request.prompt.clone();
    while tokens.len() < CONTEXT.min(request.prompt.len() + request.max_tokens) {
        tokens.push(sampler.sample(&expected_logits(&tokens, needs), &tokens).unwrap());
    }
    tokens.split_off(request.prompt.len())
}

fn matrix(seed: usize, rows: usize, columns: usize) -> Tensor {
    let numbers: Vec<_> = prompt(seed, rows * columns).into_iter().map(|n| n as f32 / 50.0 - 0.5).collect();
    Tensor::from_f32(format!("matrix {seed}"), &[rows, columns], &numbers)
}

/// A layer of full attention and one with a window.
fn plan() -> Plan {
    let mut plan = Builder::default();
    let mut hidden = plan.embed(matrix(0, VOCABULARY, 8), Lookup::Input).unwrap();
    for (layer, mask) in [Mask::Causal, Mask::Window(40)].into_iter().enumerate() {
        let inputs = [1, 2, 3].map(|part| plan.linear(hidden, matrix(layer * 3 + part, 8, 8).into()).unwrap());
        let mixed = plan.attention(inputs, Heads { query: 2, key_value: 2 }, 2.0, mask).unwrap();
        hidden = plan.add(hidden, mixed).unwrap();
    }
    let last = plan.select_rows(hidden, Rows::Predicted).unwrap();
    plan.linear(last, matrix(9, VOCABULARY, 8).into()).unwrap();
    plan.finish().unwrap()
}

fn on_reference(rows: usize, spare: usize) -> Engine {
    let plan = plan();
    let config = config(&plan.memory().iter().map(|group| group.need).collect::<Vec<_>>(), CONTEXT, rows, spare);
    let stage = Reference::new(&plan, 0..plan.nodes().len(), config.capacity.clone());
    Engine::start(Box::new(stage), Arc::new(Letters), config).unwrap()
}

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn replies_match_a_plain_loop_and_no_page_leaks(
        waves in prop::collection::vec(requests(), 1..4),
        (window, groups) in (1..80usize, 0..6usize),
        (rows, spare, cached_pages) in (1..70usize, 0..8usize, 0..12usize),
        (lookup, has_draft, sequences) in (any::<bool>(), any::<bool>(), 1..9usize),
    ) {
        let window = MemoryNeed::SlidingWindow(window);
        let needs = [vec![FULL], vec![window], vec![window, FULL], vec![STATE], vec![STATE, FULL], vec![window, STATE]][groups].clone();
        // This draft model is right only while the sequence is short.
        let model = has_draft.then(|| start(config(&[MemoryNeed::SlidingWindow(60)], CONTEXT, 64, 20)).0);
        let (usual, speculation) = (config(&needs, CONTEXT, rows, spare), Speculation { lookup, model, most_tokens: 5 });
        let (engine, _) = start(Config { cached_pages: vec![cached_pages; needs.len()], speculation, sequences: sequences.min(usual.sequences), ..usual });
        for requests in waves {
            // Its cancellation lands at an arbitrary step, and must disturb nobody.
            let abandoned = engine.submit(requests[0].clone()).unwrap();
            let generations = engine.submit_together(requests.clone()).unwrap();
            drop(abandoned);
            for (request, generation) in requests.iter().zip(generations) {
                prop_assert_eq!(collect(generation).tokens, expected_tokens(request, &needs));
            }
            assert_no_leak(&engine);
        }
    }
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn the_reference_gives_the_same_bits_alone_and_in_company(
        requests in requests(), rows in 1..70usize, spare in 0..4usize,
    ) {
        let (alone, shared) = (on_reference(CONTEXT, 0), on_reference(rows, spare));
        let expected: Vec<_> =
            requests.iter().map(|request| run(&alone, Request { use_cache: false, ..request.clone() })).collect();
        for _cold_then_cached in 0..2 {
            for (reply, expected) in run_together(&shared, requests.clone()).iter().zip(&expected) {
                prop_assert_eq!(&reply.tokens, &expected.tokens);
                prop_assert_eq!(&reply.logprob_bits, &expected.logprob_bits);
            }
        }
        assert_no_leak(&shared);
    }
}
