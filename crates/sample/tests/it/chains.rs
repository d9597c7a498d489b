//! Whole chains against llama.cpp's, and the samplers with a memory against their definitions.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_sample::{Sampler, SamplingParams, Step};
use serde_json::{Value, from_value};

fn only(order: &[Step]) -> SamplingParams {
    SamplingParams { order: order.into(), ..SamplingParams::default() }
}

fn softmax(logits: &[f64]) -> Vec<f64> {
    let max = logits.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - max).exp()).sum();
    logits.iter().map(|logit| (logit - max).exp() / total).collect()
}

#[test]
fn chains_in_any_order_leave_the_distribution_of_llama_cpp() {
    let cases: Vec<Value> = include_str!("../chains.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert!(cases.len() >= 100);
    for case in cases {
        let number = |name: &str| case[name].as_f64().unwrap() as f32;
        let params = SamplingParams {
            order: case["order"].as_str().unwrap().chars().map(|letter| letter.to_string().parse().unwrap()).collect(),
            temperature: number("temperature"),
            dynatemp_range: number("range"),
            dynatemp_exponent: number("exponent"),
            top_k: number("top_k") as usize,
            top_p: number("top_p"),
            min_p: number("min_p"),
            typical_p: number("typical"),
            top_n_sigma: number("sigma"),
            xtc_probability: 1.0,
            xtc_threshold: number("xtc"),
            repeat_penalty: number("repeat"),
            presence_penalty: number("presence"),
            frequency_penalty: number("frequency"),
            ..SamplingParams::default()
        };
        let (logits, history): (Vec<f32>, Vec<u32>) =
            (from_value(case["logits"].clone()).unwrap(), from_value(case["history"].clone()).unwrap());
        let expected: Vec<(u32, f64)> = from_value(case["expected"].clone()).unwrap();
        let found = Sampler::new(params, logits.len()).unwrap().distribution(&logits, &history).unwrap();
        let agree = |(a, b): (&(u32, f64), &(u32, f64))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-4;
        assert!(found.len() == expected.len() && found.iter().zip(&expected).all(agree), "{found:?} from {case}");
    }
}

#[test]
fn xtc_acts_as_often_as_asked() {
    let mut sampler = Sampler::new(SamplingParams { xtc_probability: 0.3, ..only(&[Step::Xtc]) }, 2).unwrap();
    let acted = (0..4000).filter(|&length| sampler.distribution(&[1.0, 0.0], &[0; 4000][..length]).unwrap().len() == 1);
    assert!(acted.count().abs_diff(1200) < 120);
}

#[test]
fn a_ban_can_end() {
    let params = SamplingParams { banned_tokens: vec![1], banned_until: 3, ..SamplingParams::greedy() };
    let mut sampler = Sampler::new(params, 2).unwrap();
    assert_eq!([2, 3].map(|length| sampler.sample(&[0.0, 1.0], &[0; 3][..length]).unwrap()), [0, 1]);
}

#[test]
fn after_a_shift_only_what_is_left_of_the_prompt_is_spared() {
    // The prompt was 0, 2, 2 and the reply 2, 1. Sparing too much would choose 1, and too little 2.
    let params = SamplingParams { presence_penalty: 9.0, unpenalized: 3, ..SamplingParams::greedy() };
    let mut sampler = Sampler::new(params, 3).unwrap();
    sampler.forget(1..4);
    assert_eq!(sampler.sample(&[1.0, 2.0, 0.0], &[0, 1]).unwrap(), 0);
}

#[test]
fn mirostat_follows_its_paper_and_holds_the_surprise_at_the_target() {
    // Zipf's law holds exactly, so version 1's estimate of the exponent is known.
    let (size, exponent, target, rate) = (3000, 1.1, 3.0, 0.1);
    let logits: Vec<f64> = (1..=size).map(|rank| -exponent * f64::from(rank).ln()).collect();
    let (row, probabilities) = (logits.iter().map(|&logit| logit as f32).collect::<Vec<_>>(), softmax(&logits));
    for mirostat in [1, 2] {
        let params = SamplingParams { mirostat, mirostat_tau: 3.0, temperature: 1.0, ..SamplingParams::default() };
        let mut sampler = Sampler::new(params, row.len()).unwrap();
        let (mut history, mut most, mut total): (_, f64, _) = (vec![], 2.0 * target, 0.0);
        for _ in 0..1000 {
            let excess = exponent - 1.0;
            let expected = match mirostat {
                1 => (excess * most.exp2() / (1.0 - f64::from(size).powf(-excess))).powf(1.0 / exponent) as usize,
                _ => probabilities.iter().filter(|probability| -probability.log2() <= most).count(),
            };
            let kept = sampler.distribution(&row, &history).unwrap().len();
            assert!(kept.abs_diff(expected.max(1)) <= 1, "version {mirostat} kept {kept}, not {expected}");
            let token = sampler.sample(&row, &history).unwrap();
            let surprise = -softmax(&logits[..kept])[token as usize].log2();
            (most, total) = (most - rate * (surprise - target), total + surprise);
            history.push(token);
        }
        assert!((total / 1000.0 - target).abs() < 0.1, "version {mirostat}: {total}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn dry_penalizes_the_longest_repetition_that_each_token_would_extend(
        history in prop::collection::vec(prop_oneof![9 => 0..2u32, 1 => 2..5u32], 0..60),
        allowed in 1..4usize, window in 1..70usize, after_top_k: bool,
    ) {
        let breakers = vec![vec![4], vec![3, 0]];
        let recent = &history[history.len().saturating_sub(window)..];
        let is_unbroken = |run: &[u32]| !run.contains(&4) && !run.windows(2).any(|pair| pair == [3, 0]);
        let penalty = |token: u32| {
            let repeats = |&length: &usize| {
                let (before, end) = recent.split_at(recent.len() - length);
                let splits_a_breaker = before.last() == Some(&3) && end[0] == 0;
                is_unbroken(end) && !splits_a_breaker && recent.windows(length + 1).any(|run| run == [end, &[token]].concat())
            };
            let longest = (allowed..=recent.len()).filter(repeats).max().filter(|_| token != 4);
            longest.map_or(0.0, |length| 0.4 * 1.2f64.powi((length - allowed) as i32))
        };
        let expected = softmax(&(0..5).map(|token| -penalty(token)).collect::<Vec<_>>());

        let order: &[_] = if after_top_k { &[Step::TopK, Step::Dry] } else { &[Step::Dry] };
        let params = SamplingParams {
            dry_multiplier: 0.4, dry_base: 1.2, dry_allowed_length: allowed, dry_last_n: window, dry_breakers: breakers,
            ..only(order)
        };
        let found = Sampler::new(params, 5).unwrap().distribution(&[0.0; 5], &history).unwrap();
        prop_assert!((0..5).all(|token| (found[token].1 - expected[token]).abs() < 1e-5), "{found:?} {expected:?}");
    }
}
