//! A real model against transformers' answers in F32.

use std::path::PathBuf;

use puna::{Model, Request};

use crate::{ids, read_json};

fn path_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}

fn check(variable: &str) {
    let model = Model::load(path_in(variable)).unwrap();
    let cases = read_json(&path_in("PUNA_SHARED").join("data/reference/smollm2-135m.json"));
    let cases = cases.as_array().unwrap();
    assert!(!cases.is_empty());
    for (number, case) in cases.iter().enumerate() {
        let greedy = ids(&case["greedy"]);
        let request = Request::text(case["prompt"].as_str().unwrap()).temperature(0.0).logprobs(20);
        assert_eq!(model.prompt_tokens(&request).unwrap(), ids(&case["tokens"]), "case {number}");

        // The reference stops before its first near tie, which may be the first token.
        let reply = model.generate(request.max_tokens(greedy.len().max(1))).unwrap().wait().unwrap();
        if !greedy.is_empty() {
            assert_eq!(reply.tokens.iter().map(|token| token.id).collect::<Vec<_>>(), greedy, "case {number}");
            assert_eq!(reply.text, case["text"], "case {number}");
        }

        let next = case["next"].as_object().unwrap().iter();
        let mut likeliest: Vec<(u32, f64)> = next.map(|(id, p)| (id.parse().unwrap(), p.as_f64().unwrap())).collect();
        likeliest.sort_by(|a, b| b.1.total_cmp(&a.1));
        for &(id, expected) in &likeliest[..5] {
            let found = f64::from(reply.tokens[0].top.iter().find(|other| other.id == id).unwrap().logprob);
            println!("case {number}, token {id}: off by {:.4}", found - expected);
            assert!((found - expected).abs() <= 0.15, "case {number}, token {id}: {found} against {expected}");
        }
    }
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_FOLDER"]
fn safetensors_match_transformers() {
    check("PUNA_SMOLLM2_FOLDER");
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_GGUF"]
fn gguf_matches_transformers() {
    check("PUNA_SMOLLM2_GGUF");
}
