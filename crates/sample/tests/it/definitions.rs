#![cfg(test)]

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_sample::{Sampler, SamplingParams, logprob, top_logprobs};

/// Every token that 600 seeds choose. A huge temperature comes after the filters and makes the survivors equally likely.
fn survivors(params: SamplingParams, logits: &[f32]) -> BTreeSet<u32> {
    let mut sampler = Sampler::new(SamplingParams { temperature: 1e9, ..params }, logits.len()).unwrap();
    let history = [0; 600];
    (0..history.len()).map(|length| sampler.sample(logits, &history[..length]).unwrap()).collect()
}

fn unfiltered() -> SamplingParams {
    SamplingParams { top_k: 0, top_p: 1.0, min_p: 0.0, ..SamplingParams::default() }
}

fn choose(params: SamplingParams, logits: &[f32], history: &[u32]) -> u32 {
    Sampler::new(params, logits.len()).unwrap().sample(logits, history).unwrap()
}

fn ranked(logits: &[f32]) -> Vec<u32> {
    let mut tokens: Vec<u32> = (0..logits.len() as u32).collect();
    tokens.sort_by(|&a, &b| logits[b as usize].partial_cmp(&logits[a as usize]).unwrap());
    tokens
}

/// Coarse steps, so that ties are common.
fn logits(length: std::ops::Range<usize>) -> impl Strategy<Value = Vec<f32>> {
    prop::collection::vec((-40..40).prop_map(|step| step as f32 / 8.0), length)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn filters_keep_what_a_full_sort_would(
        logits in logits(1..400), top_k in 0..20usize, top_p in 0.0..1.2f32, min_p in -0.2..1.0f32,
    ) {
        let logits = if top_k == 0 { &logits[..logits.len().min(20)] } else { &logits[..] };
        let (top_p, min_p) = (top_p.min(1.0), min_p.max(0.0));
        let odds = |token: &u32| f64::from(logits[*token as usize]).exp();
        let mut expected = ranked(logits);
        if top_k > 0 {
            expected.truncate(top_k);
        }
        let needed = expected.iter().map(odds).sum::<f64>() * f64::from(top_p);
        let count = (1..expected.len()).find(|&count| expected[..count].iter().map(odds).sum::<f64>() >= needed);
        expected.truncate(count.unwrap_or(usize::MAX));
        let floor = odds(&expected[0]) * f64::from(min_p);
        expected.retain(|token| odds(token) >= floor);

        let actual = survivors(SamplingParams { top_k, top_p, min_p, ..unfiltered() }, logits);
        prop_assert_eq!(actual, BTreeSet::from_iter(expected));
    }

    #[test]
    fn greedy_takes_the_first_maximum(logits in logits(1..1000), temperature in -1..=0) {
        let params = SamplingParams { temperature: temperature as f32, ..SamplingParams::default() };
        prop_assert_eq!(choose(params, &logits, &[]), ranked(&logits)[0]);
    }

    #[test]
    fn bias_then_penalties(
        logits in logits(8..9),
        history in prop::collection::vec(0..10u32, 0..20),
        repeat_last_n in 0..24usize,
        repeat_penalty in 0.5..3.0f32,
        (presence_penalty, frequency_penalty, bias) in (-2.0..2.0f32, -2.0..2.0f32, -4.0..4.0f32),
    ) {
        let mut adjusted = logits.clone();
        adjusted[3] += bias;
        for (logit, token) in adjusted.iter_mut().zip(0..) {
            let count = history.iter().rev().take(repeat_last_n).filter(|&&seen| seen == token).count();
            if count > 0 {
                *logit = if *logit <= 0.0 { *logit * repeat_penalty } else { *logit / repeat_penalty };
                *logit -= count as f32 * frequency_penalty + presence_penalty;
            }
        }
        // Banning each winner in turn reveals the whole order.
        let expected = ranked(&adjusted);
        for rank in 0..expected.len() {
            let params = SamplingParams {
                logit_bias: vec![(3, bias)],
                banned_tokens: expected[..rank].to_vec(),
                repeat_last_n, repeat_penalty, presence_penalty, frequency_penalty,
                ..SamplingParams::greedy()
            };
            let mut sampler = Sampler::new(params, logits.len()).unwrap();
            sampler.sample(&logits, &[1, 2, 2]).unwrap();
            prop_assert_eq!(sampler.sample(&logits, &history).unwrap(), expected[rank]);
        }
    }

    #[test]
    fn logprobs_are_the_log_softmax(logits in logits(1..500), n in 0..40usize) {
        let log_sum = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        let top = top_logprobs(&logits, n).unwrap();
        prop_assert!(top.iter().map(|entry| entry.token).eq(ranked(&logits).into_iter().take(n)));
        for entry in top {
            prop_assert!((f64::from(entry.logprob - logits[entry.token as usize]) + log_sum).abs() < 1e-5);
            prop_assert_eq!(logprob(&logits, entry.token).unwrap(), entry.logprob);
        }
    }
}

#[test]
fn filters_at_their_limits_keep_the_likeliest() {
    let logits = [1.0, 2.0, 2.0, 0.0];
    assert_eq!(survivors(SamplingParams { top_p: 0.0, ..unfiltered() }, &logits), [1].into());
    assert_eq!(survivors(SamplingParams { min_p: 1.0, ..unfiltered() }, &logits), [1, 2].into());
    assert_eq!(survivors(SamplingParams { top_k: usize::MAX, ..unfiltered() }, &logits).len(), 4);
    assert_eq!(survivors(SamplingParams { top_p: 0.5, ..unfiltered() }, &[0.0; 4]), [0, 1].into());
}

#[test]
fn a_ban_outweighs_any_bias() {
    let logit_bias = vec![(0, f32::NEG_INFINITY), (0, 100.0), (1, f32::MAX)];
    let params = SamplingParams { logit_bias, banned_tokens: vec![1], ..unfiltered() };
    assert_eq!(survivors(params, &[9.0, 9.0, 0.0, f32::NEG_INFINITY]), [2].into());
}

#[test]
fn extreme_parameters_still_choose() {
    assert_eq!(choose(SamplingParams { temperature: 1e-44, ..unfiltered() }, &[1.0, 3.0, 2.0], &[]), 1);
    assert_eq!(choose(SamplingParams { repeat_penalty: 1e-44, ..unfiltered() }, &[1.0, 3.0, 2.0], &[0]), 0);
    assert_eq!(choose(SamplingParams { frequency_penalty: f32::MAX, ..unfiltered() }, &[1.0], &[0, 0]), 0);
}
