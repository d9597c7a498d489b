use crate::{FOLDER, GGUF, puna};

fn text() -> String {
    (0..60).map(|number| format!("Hello there, {}!\n", number * number)).collect()
}

#[test]
fn the_estimate_is_that_of_llama_perplexity() {
    // From llama.cpp b9222, which rounds activations to BF16.
    let (expected, error) = (927.5600, 104.94418);
    for model in [GGUF, FOLDER] {
        let report = puna(&format!("perplexity {model} -f - -c 64 --chunks 5")).input(text()).stdout();
        let last = report.lines().last().unwrap().strip_prefix("Final estimate: PPL = ").unwrap();
        let found: Vec<f64> = last.split(" +/- ").map(|number| number.parse().unwrap()).collect();
        assert!((found[0] / expected - 1.0).abs() < 0.005 && (found[1] / error - 1.0).abs() < 0.005, "{report}");
        assert!(report.starts_with("[1]") && report.contains(",[5]") && !report.contains("[6]"), "{report}");
    }
}

#[test]
fn too_little_text_is_refused_or_reported() {
    puna(&format!("perplexity {GGUF} -f - -c 64")).input("Hello").fails(&["1 tokens", "64"]);
    puna(&format!("perplexity {GGUF} -f - -c 2")).fails(&["at least 3"]);
    puna(&format!("perplexity {GGUF} -f - --hellaswag")).fails(&["does not support", "--hellaswag"]);
    let (_, notice) = puna(&format!("perplexity {GGUF} -f - -c 200 --chunks 99")).input(text()).streams();
    assert!(notice.contains("has only"), "{notice}");
}
