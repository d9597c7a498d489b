use std::path::PathBuf;

use puna_format::{Checkpoint, read_json};

use crate::support::*;

fn path_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}

fn log_probabilities(logits: &[f32]) -> Vec<f64> {
    let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - log_total).collect()
}

fn agrees_with_transformers(variable: &str) {
    let model = model(&Checkpoint::open(&path_in(variable)).unwrap()).unwrap();
    let cases = read_json(&path_in("PUNA_SHARED").join("data/reference/smollm2-135m.json")).unwrap();
    let mut errors = Vec::new();
    for case in cases.as_array().unwrap() {
        let (prompt, greedy) = (tokens(&case["tokens"]), tokens(&case["greedy"]));
        let rows = run(&model, &[&prompt[..], &greedy].concat(), greedy.len() + 1);
        let likeliest = |row: &Vec<f32>| (0..).zip(row).max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0;
        assert_eq!(rows[..greedy.len()].iter().map(likeliest).collect::<Vec<u32>>(), greedy, "{}", case["prompt"]);

        let found = log_probabilities(&rows[0]);
        for (token, expected) in case["next"].as_object().unwrap() {
            errors.push((found[token.parse::<usize>().unwrap()] - expected.as_f64().unwrap()).abs());
        }
    }
    let largest = errors.into_iter().reduce(f64::max).unwrap();
    println!("{variable}: the likeliest log-probabilities are within {largest:.6}");
    assert!(largest < 0.002);
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_FOLDER"]
fn smollm2_from_safetensors_agrees_with_transformers() {
    agrees_with_transformers("PUNA_SMOLLM2_FOLDER");
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_GGUF"]
fn smollm2_from_gguf_agrees_with_transformers() {
    agrees_with_transformers("PUNA_SMOLLM2_GGUF");
}
