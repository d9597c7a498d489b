#![cfg(test)]

use puna_sample::{Sampler, SamplingParams};

const DRAWS: usize = 20_000;
const LOGITS: [f32; 6] = [0.5, 2.0, -1.0, 1.0, 0.0, 1.5];

fn sampler(temperature: f32, seed: u64) -> Sampler {
    let params = SamplingParams { temperature, seed, top_k: 0, top_p: 1.0, min_p: 0.0, ..SamplingParams::default() };
    Sampler::new(params, LOGITS.len()).unwrap()
}

fn softmax(temperature: f32) -> [f64; 6] {
    let odds = LOGITS.map(|logit| f64::from(logit / temperature).exp());
    odds.map(|one| one / odds.iter().sum::<f64>())
}

fn chi_squared(probabilities: &[f64], draws: impl Iterator<Item = u32>) -> f64 {
    let mut counts = vec![0.0; probabilities.len()];
    draws.for_each(|draw| counts[draw as usize] += 1.0);
    let total: f64 = counts.iter().sum();
    counts.iter().zip(probabilities).map(|(count, p)| (count - p * total).powi(2) / (p * total)).sum()
}

#[test]
fn draws_follow_the_softmax_over_positions_and_over_seeds() {
    // The 99.9th percentile for 5 degrees of freedom.
    const LIMIT: f64 = 20.52;
    let history = vec![0; DRAWS];
    for temperature in [0.6, 1.0, 2.5] {
        let mut one = sampler(temperature, 7);
        let over_positions = (0..DRAWS).map(|length| one.sample(&LOGITS, &history[..length]).unwrap());
        assert!(chi_squared(&softmax(temperature), over_positions) < LIMIT);
        let over_seeds = (0..DRAWS as u64).map(|seed| sampler(temperature, seed).sample(&LOGITS, &[]).unwrap());
        assert!(chi_squared(&softmax(temperature), over_seeds) < LIMIT);
    }
}

#[test]
fn neighbouring_seeds_and_positions_are_independent() {
    // The 99.9th percentile for 35 degrees of freedom.
    const LIMIT: f64 = 66.62;
    let joint: Vec<f64> = softmax(2.0).iter().flat_map(|a| softmax(2.0).map(|b| a * b)).collect();
    let draw = |seed, length| sampler(2.0, seed).sample(&LOGITS, &[0; 2][..length]).unwrap();
    for (seed_step, length) in [(0, 2), (1, 1), (1, 0)] {
        let pairs = (0..DRAWS as u64).map(|n| 6 * draw(2 * n, 1) + draw(2 * n + seed_step, length));
        assert!(chi_squared(&joint, pairs) < LIMIT);
    }
}

#[test]
fn a_draw_depends_on_the_position_and_not_on_earlier_calls() {
    let mut one = sampler(1.0, 3);
    let forwards: Vec<u32> = (0..100).map(|length| one.sample(&LOGITS, &[1; 100][..length]).unwrap()).collect();
    for length in (0..100).rev() {
        assert_eq!(one.sample(&LOGITS, &[4; 100][..length]).unwrap(), forwards[length]);
    }
}
