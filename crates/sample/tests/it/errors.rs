#![cfg(test)]

use puna_sample::{SampleError, Sampler, SamplingParams, logprob, top_logprobs};

#[test]
fn a_bad_parameter_is_named() {
    let default = SamplingParams::default;
    for (name, params) in [
        ("temperature", SamplingParams { temperature: f32::NAN, ..default() }),
        ("top_p", SamplingParams { top_p: 1.5, ..default() }),
        ("top_p", SamplingParams { top_p: f32::NAN, ..default() }),
        ("min_p", SamplingParams { min_p: -0.1, ..default() }),
        ("repeat_penalty", SamplingParams { repeat_penalty: 0.0, ..default() }),
        ("presence_penalty", SamplingParams { presence_penalty: f32::INFINITY, ..default() }),
        ("frequency_penalty", SamplingParams { frequency_penalty: f32::NAN, ..default() }),
        ("logit_bias", SamplingParams { logit_bias: vec![(0, f32::NAN)], ..default() }),
        ("token 4", SamplingParams { logit_bias: vec![(4, 1.0)], ..default() }),
        ("token 9", SamplingParams { banned_tokens: vec![9], ..default() }),
    ] {
        let message = Sampler::new(params, 4).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
    assert!(matches!(Sampler::new(default(), 0), Err(SampleError::VocabularySize { .. })));
}

#[test]
fn bad_logits_are_errors_wherever_they_lie() {
    for params in [SamplingParams::default(), SamplingParams::greedy()] {
        let mut sampler = Sampler::new(params, 1000).unwrap();
        for (at, bad) in [(0, f32::NAN), (700, f32::NAN), (999, f32::NAN), (700, f32::INFINITY)] {
            let mut logits = [0.0; 1000];
            logits[at as usize] = bad;
            assert!(
                matches!(sampler.sample(&logits, &[]), Err(SampleError::InvalidLogit { token, .. }) if token == at)
            );
            assert!(top_logprobs(&logits, 3).is_err() && logprob(&logits, 1).is_err());
        }
        assert_eq!(sampler.sample(&[f32::NEG_INFINITY; 1000], &[]), Err(SampleError::NoTokenAllowed));
        assert_eq!(sampler.sample(&[0.0; 3], &[]), Err(SampleError::LogitCount { actual: 3, expected: 1000 }));
    }
    assert_eq!(top_logprobs(&[], 1), Err(SampleError::NoTokenAllowed));
    assert!(matches!(logprob(&[0.0], 1), Err(SampleError::TokenOutOfRange { .. })));
}
