//! `tokenize`, `inspect` and help.

use serde_json::{Value, json};

use crate::{FOLDER, GGUF, puna};

#[test]
fn tokenize_prints_as_llama_tokenize_does() {
    for model in [GGUF, FOLDER] {
        let tokenize = |flags: &str| puna(&format!("tokenize -m {model} {flags}"));
        let listed = tokenize("--show-count --stdin").input("Hello there").stdout();
        assert_eq!(listed, "   305 -> 'Hello'\n   280 -> ' there'\nTotal number of tokens: 2\n");
        assert_eq!(tokenize("-p é").stdout(), "   130 -> '\\xc3'\n   105 -> '\\xa9'\n");
        assert_eq!(tokenize(r"--ids -p \n<|im_end|>").stdout(), "[201, 2]\n");
        assert_eq!(tokenize(r"--ids --no-escape --log-disable -p \n").stdout(), "[62, 80]\n");
        assert!(tokenize("--ids --no-parse-special -p <|im_end|>").stdout().starts_with("[30, 94, "));
        assert_eq!(tokenize("--ids").stdout(), "[]\n");
        tokenize("-p a --stdin").fails(&["--stdin"]);
    }
}

#[test]
fn inspect_describes_both_formats() {
    // The embedding, two layers of five square matrices, two half ones and two norms, and the last norm.
    let parameters = 320 * 64 + 2 * (6 * 64 * 64 + 2 * 64) + 64;
    for (model, setting) in [(GGUF, "llama.block_count"), (FOLDER, "num_hidden_layers")] {
        let report: Value = puna(&format!("inspect {model} --json")).stdout().parse().unwrap();
        let found = json!([report["architecture"], report["parameters"], report["context"], report["problem"]]);
        assert_eq!(found, json!(["llama", parameters, 256, null]));
        assert_eq!((&report["settings"][setting], report["tensors"].as_array().unwrap().len()), (&json!(2), 20));
        let text = puna(&format!("inspect {model} --tensors")).stdout();
        assert!(["69,952", setting, "[320, 64]"].iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn inspect_says_why_a_model_cannot_run() {
    let report: Value = puna("inspect llama-yarn --json").stdout().parse().unwrap();
    assert!(report["problem"].as_str().unwrap().contains("tokenizer.json"), "{report}");
}

#[test]
fn every_command_has_help() {
    assert!(puna("").stdout().contains("tokenize"));
    assert_eq!(puna("--version").stdout(), format!("puna {}\n", env!("CARGO_PKG_VERSION")));
    for command in ["run", "tokenize", "inspect", "bench", "pull", "list", "rm"] {
        assert!(puna(&format!("{command} -h")).stdout().contains(&format!("Usage: puna {command}")));
    }
}
