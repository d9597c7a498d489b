//! Every bad input ends in exit 1 and one message that names its cause.

use std::fs;
use std::path::{Path, PathBuf};

use puna_format::{Checkpoint, GgufWriter, Metadata, Settings, Tensor, Value};
use tempfile::{TempDir, tempdir};

use crate::{FOLDER, GGUF, fixtures, puna};

#[track_caller]
fn refused(model: &Path, words: &[&str]) {
    puna("run -p Hello -n 1").arg(model).fails(words);
    puna("bench -p 1 -n 0 -m").arg(model).fails(words);
}

fn copy_of(name: &str) -> TempDir {
    let folder = tempdir().unwrap();
    for entry in fs::read_dir(fixtures().join(name)).unwrap().map(Result::unwrap) {
        fs::write(folder.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    folder
}

/// Damages the weights' file in each format.
#[track_caller]
fn damaged(damage: impl Fn(&mut Vec<u8>), words: &[&str]) {
    let folder = copy_of(FOLDER);
    let other = tempdir().unwrap();
    let gguf = other.path().join("model.gguf");
    fs::write(&gguf, fs::read(fixtures().join(GGUF)).unwrap()).unwrap();
    for (file, model) in [(&folder.path().join("model.safetensors"), folder.path()), (&gguf, &gguf)] {
        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
        refused(model, words);
        puna("inspect").arg(model).fails(words);
    }
}

fn rewritten(folder: &TempDir, name: &str, change: impl FnOnce(&mut Metadata, &mut Vec<Tensor>)) -> PathBuf {
    let checkpoint = Checkpoint::open(&fixtures().join(GGUF)).unwrap();
    let Settings::Gguf(mut metadata) = checkpoint.settings().clone() else { panic!("the fixture is GGUF") };
    let mut tensors = checkpoint.tensors().to_vec();
    change(&mut metadata, &mut tensors);
    let mut writer = GgufWriter::new(metadata);
    tensors.into_iter().for_each(|tensor| writer.add_tensor(tensor));
    writer.write(folder.path().join(name)).unwrap();
    folder.path().join(name)
}

#[track_caller]
fn changed(change: impl FnOnce(&mut Metadata, &mut Vec<Tensor>), words: &[&str]) {
    refused(&rewritten(&tempdir().unwrap(), "model.gguf", change), words);
}

#[track_caller]
fn configured(from: &str, to: &str, words: &[&str]) {
    let folder = copy_of(FOLDER);
    let config = folder.path().join("config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace(from, to)).unwrap();
    refused(folder.path(), words);
}

fn replace(bytes: &mut [u8], from: &str, to: &str) {
    if let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
        bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
    }
}

#[test]
fn a_truncated_file() {
    damaged(|bytes| bytes.truncate(bytes.len() - 1000), &["truncated"]);
    damaged(|bytes| bytes.truncate(500), &["truncated"]);
}

#[test]
fn a_tail_of_zeros() {
    damaged(|bytes| bytes[30_000..].fill(0), &["zeros"]);
}

#[test]
fn an_html_page() {
    damaged(|bytes| *bytes = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>".into(), &["HTML"]);
}

#[test]
fn a_git_lfs_pointer() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 148160\n", "0".repeat(64));
    damaged(|bytes| *bytes = pointer.clone().into(), &["Git LFS"]);
}

#[test]
fn an_empty_file() {
    damaged(Vec::clear, &["empty"]);
}

#[test]
fn a_missing_shard() {
    let folder = copy_of("llama-biased");
    fs::remove_file(folder.path().join("model-00002-of-00002.safetensors")).unwrap();
    refused(folder.path(), &["shard 2 of 2 is missing"]);
    let first = rewritten(&folder, "model-00001-of-00002.gguf", |metadata, tensors| {
        metadata.insert("split.no", Value::U16(0));
        metadata.insert("split.count", Value::U16(2));
        metadata.insert("split.tensors.count", Value::I32(tensors.len() as i32));
        tensors.truncate(5);
    });
    refused(&first, &["shard 2 of 2 is missing", "model-00002-of-00002.gguf"]);
}

#[test]
fn a_missing_tensor() {
    let name = "blk.1.ffn_up.weight";
    changed(|_, tensors| tensors.retain(|tensor| tensor.name != name), &[name, "missing"]);
    configured("\"num_hidden_layers\": 2", "\"num_hidden_layers\": 3", &["layers.2.", "missing"]);
}

#[test]
fn a_duplicated_tensor() {
    let duplicate = |bytes: &mut Vec<u8>| {
        replace(bytes, "blk.1.ffn_up", "blk.0.ffn_up");
        replace(bytes, "layers.1.mlp.up_proj", "layers.0.mlp.up_proj");
    };
    damaged(duplicate, &["duplicated"]);
}

#[test]
fn a_misshapen_tensor() {
    let name = "blk.0.attn_k.weight";
    changed(|_, tensors| tensors.iter_mut().find(|it| it.name == name).unwrap().shape.reverse(), &[name, "shape"]);
    configured("\"intermediate_size\": 64", "\"intermediate_size\": 96", &["shape", "96"]);
}

#[test]
fn an_impossible_setting() {
    let key = "llama.attention.head_count";
    changed(|metadata, _| drop(metadata.insert(key, Value::U32(0))), &[key, "0"]);
    configured("\"num_key_value_heads\": 2", "\"num_key_value_heads\": 3", &["num_key_value_heads", "3"]);
}

#[test]
fn an_unknown_architecture() {
    let words = ["unknown architecture", "quagga"];
    changed(|metadata, _| drop(metadata.insert("general.architecture", "quagga".into())), &words);
    configured("LlamaForCausalLM", "quagga", &words);
}

#[test]
fn a_count_beyond_the_file() {
    let folder = tempdir().unwrap();
    let mut bytes = fs::read(fixtures().join(GGUF)).unwrap();
    bytes[8..16].copy_from_slice(&(1u64 << 60).to_le_bytes());
    fs::write(folder.path().join(GGUF), bytes).unwrap();
    refused(&folder.path().join(GGUF), &["1152921504606846976", "tensors"]);
}

#[test]
fn a_prompt_past_the_context() {
    puna(&format!("run {GGUF} -no-cnv -c 32 -p {}", "x".repeat(45))).fails(&["45 tokens", "32"]);
}

#[test]
fn a_cache_past_the_memory() {
    // 256 bytes a token.
    puna(&format!("run {GGUF} -p a -c 1000000000000")).fails(&["1000000000000 tokens", "256000.0 GB"]);
}

#[test]
fn mistakes_on_the_command_line() {
    for (flags, word) in [
        ("--tmep 1", "--temp"),
        ("-pps", "-pps"),
        ("-sysx a", "unknown flag -sysx"),
        ("--temp", "needs a value"),
        ("--temp warm", "warm"),
        ("--top-p 7", "top_p"),
        ("-c -5", "-5"),
        ("-ub 0", "step"),
        ("-ctk f15", "f15"),
        ("-ctk q4_k", "use f16, q8_0 or q4_0"),
        ("-ctv q8_0", "multiple of 32"),
        ("--mlock --no-repack", "choose one"),
        ("--override-kv llama.rope.freq_bass=float:5", "freq_bass"),
        ("--override-kv llama.attention.head_count=int:0", "that you override"),
        ("--override-kv tokenizer.ggml.eos_token_id=int:999999", "that you override"),
        ("--mirostat 3", "0, 1 or 2"),
        ("--samplers top_k;tfs", "tfs"),
        ("--sampler-seq kq", "\"q\""),
        ("--dry-base 0.5", "dry_base"),
        ("--dry-sequence-breaker=", "breakers"),
        ("--grammar root::=a", "line 1, column 8"),
        ("--grammar root::=<[320]>", "not one token"),
        ("--grammar-file nothing.gbnf", "nothing.gbnf"),
        ("-l 999+1", "999"),
        ("-l 5", "15043+1"),
        ("-f nothing.txt", "nothing.txt"),
        ("-m tiny-llama", "2 models"),
        ("-hff a.gguf", "-hf"),
        ("--override-kv a=b", "KEY=TYPE:VALUE"),
        ("--chat-template klingon", "klingon"),
        ("--chat-template-kwargs [1]", "JSON object"),
        ("-no-cnv -sys b", "system prompt"),
        ("-sys b --override-kv tokenizer.chat_template=str:", "no chat template"),
    ] {
        puna(&format!("run {GGUF} -p a {flags}")).fails(&[word]);
    }
    puna("run -p a").fails(&["no model"]);
    puna("run nothing.gguf -p a").fails(&["not found", "nothing.gguf"]);
    puna("tokenise").fails(&["tokenise", "tokenize"]);
    puna(&format!("run {GGUF}")).fails(&["empty"]);
    puna(&format!("run {GGUF}")).input(*b"caf\xe9").fails(&["UTF-8"]);
}

#[test]
fn features_that_puna_lacks() {
    for flags in ["--audio a.wav", "--control-vector a"] {
        puna(&format!("run {GGUF} -p a {flags}")).fails(&["does not support", flags.split(' ').next().unwrap()]);
    }
    for (command, variable) in [("run -p a", "LLAMA_ARG_JINJA"), ("perplexity -f -", "LLAMA_ARG_YARN_ATTN_FACTOR")] {
        puna(command).arg(GGUF).env(variable, "0").fails(&["does not support", variable]);
    }
}
