use puna_format::{Checkpoint, Metadata, Problem, Tensor};

use crate::support::*;

fn model(last: &[Tensor]) -> Vec<Tensor> {
    [&[tensor("token_embd.weight", &[4, 16])], last].concat()
}

fn verdicts(tensors: &[Tensor]) -> [Option<Problem>; 2] {
    [open_gguf(&gguf(Metadata::new(), tensors)), open_safetensors(&safetensors(tensors))].map(problem)
}

fn vocabulary(ordinary: usize, unused: usize) -> Metadata {
    let tokens: Vec<String> = (0..ordinary + unused).map(|i| format!("token {i}")).collect();
    Metadata::from_iter([
        ("general.architecture", "llama".into()),
        ("tokenizer.ggml.tokens", tokens.into()),
        ("tokenizer.ggml.token_type", [vec![1i32; ordinary], vec![5; unused]].concat().into()),
        ("tokenizer.ggml.bos_token_id", 1u32.into()),
    ])
}

#[test]
fn zeros_from_any_byte_of_header_or_data_are_reported_as_such() {
    let tensors = model(&[tensor("ffn_down.weight", &[4, 16]), tensor("output_norm.weight", &[16])]);
    let files = [
        (gguf(vocabulary(4, 0), &tensors), open_gguf as fn(&[u8]) -> Opened),
        (safetensors(&tensors), open_safetensors),
    ];
    for (whole, open) in files {
        assert!(open(&whole).is_ok());
        for start in 0..=whole.len() - 32 {
            let mut file = whole.clone();
            file[start..].fill(0);
            let found = problem(open(&file));
            assert!(matches!(found, Some(Problem::ZeroTail)), "from {start} of {}: {found:?}", whole.len());
        }
    }
}

#[test]
fn zeros_in_a_vocabulary_file_are_reported_as_such() {
    let whole = gguf(vocabulary(8, 0), &[]);
    for start in 0..whole.len() - 64 {
        let mut file = whole.clone();
        file[start..].fill(0);
        refused!(open_gguf(&file), Problem::ZeroTail);
    }
}

#[test]
fn zeros_that_no_model_has_are_refused() {
    let cases = [
        vec![with_zeros("output.weight", &[8, 64], |_| true)],
        vec![with_zeros("output.weight", &[8, 64], |i| i >= 3 * 64)],
        vec![with_zeros("output.weight", &[100, 64], |i| i >= 98 * 64 + 20)],
        vec![with_zeros("output.weight", &[20_000, 8], |i| i >= 11_000 * 8)],
        vec![with_zeros("q.weight", &[8, 64], |i| i >= 500), with_zeros("q.bias", &[64], |_| true)],
        vec![with_zeros("output_norm.weight", &[64], |_| true), with_zeros("output_norm.bias", &[64], |_| true)],
    ];
    for (i, last) in cases.iter().enumerate() {
        let found = verdicts(&model(last));
        assert!(matches!(found, [Some(Problem::ZeroTail), Some(Problem::ZeroTail)]), "case {i}: {found:?}");
    }
}

#[test]
fn zeros_that_models_do_have_are_accepted() {
    let cases = [
        vec![with_zeros("output_norm.bias", &[4096], |_| true)],
        vec![with_zeros("output.bias", &[4096], |i| i >= 4000)],
        vec![with_zeros("output.weight", &[320, 64], |i| i >= 259 * 64)],
        vec![with_zeros("output.weight", &[320, 64], |i| i >= 259 * 64), with_zeros("output.bias", &[320], |_| true)],
        vec![with_zeros("padded_columns.weight", &[8, 64], |i| i % 64 >= 48)],
        vec![with_zeros("pruned.weight", &[8, 64], |i| i % 23 != 0 || i > 490)],
        vec![with_zeros("q.weight.lora_b", &[64, 8], |_| true)],
        vec![with_zeros("blk.9.ffn_down.weight", &[8, 64], |_| true)],
        vec![with_zeros("gate", &[1], |_| true)],
    ];
    for (i, last) in cases.iter().enumerate() {
        let found = verdicts(&model(last));
        assert!(matches!(found, [None, None]), "case {i}: {found:?}");
    }
}

#[test]
fn many_zero_rows_need_spare_tokens() {
    let open = |unused, zero_rows: usize| {
        let output = with_zeros("output.weight", &[1000, 8], |i| i / 8 >= 1000 - zero_rows);
        open_gguf(&gguf(vocabulary(1000 - unused, unused), &[output]))
    };
    assert!(open(200, 200).is_ok());
    assert!(open(0, 3).is_ok());
    refused!(open(100, 200), Problem::ZeroTail);
}

#[test]
fn a_norm_that_adds_one_may_be_zero() {
    let weights = safetensors(&model(&[with_zeros("model.norm.weight", &[64], |_| true)]));
    let gemma = folder(&[("config.json", br#"{"model_type": "gemma3_text"}"#), ("model.safetensors", &weights)]);
    assert!(Checkpoint::open(gemma.path()).is_ok());
    refused!(open_safetensors(&weights), Problem::ZeroTail);
}
