use std::fs;

use puna_format::Checkpoint;
use serde_json::{Value as Json, json};

use crate::support::*;

/// A safetensors file with a copy of its embeddings as a head.
fn with_stored_head(file: &[u8]) -> Vec<u8> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header: Json = serde_json::from_slice(header).unwrap();
    let mut head = header["model.embed_tokens.weight"].clone();
    let [start, end]: [usize; 2] = serde_json::from_value(head["data_offsets"].clone()).unwrap();
    head["data_offsets"] = json!([data.len(), data.len() + end - start]);
    header["lm_head.weight"] = head;
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data, &data[start..end]].concat()
}

#[test]
fn a_stored_copy_of_a_tied_head_is_left_out_of_gemma_2() {
    let (original, folder) = (fixtures().join("gemma2"), tempfile::tempdir().unwrap());
    fs::copy(original.join("config.json"), folder.path().join("config.json")).unwrap();
    let weights = with_stored_head(&fs::read(original.join("model.safetensors")).unwrap());
    fs::write(folder.path().join("model.safetensors"), weights).unwrap();
    let checkpoint = Checkpoint::open(folder.path()).unwrap();

    let exported = puna_models::export(&checkpoint).unwrap().tensors;
    let mut found: Vec<_> = exported.into_iter().map(|exported| exported.tensor.name).collect();
    let mut expected: Vec<_> = open("gemma2.gguf").tensors().iter().map(|tensor| tensor.name.clone()).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    assert!(error_against(&model(&checkpoint).unwrap(), "gemma2") < TOLERANCE);
}
