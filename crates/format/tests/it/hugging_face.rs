use puna_format::{Checkpoint, Problem, Settings};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";
const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";

fn shard(names: &[&str]) -> Vec<u8> {
    safetensors(&names.iter().map(|name| tensor(name, &[2, 2])).collect::<Vec<_>>())
}

fn sharded(second_name: &str, second: &[&str]) -> TempDir {
    let index = json!({"metadata": {"total_size": 32}, "weight_map": {"b": second_name, "a": FIRST}}).to_string();
    folder(&[CONFIG, (INDEX, index.as_bytes()), (FIRST, &shard(&["a"])), (SECOND, &shard(second))])
}

#[test]
fn reads_what_the_safetensors_package_wrote() {
    for path in ["checkpoint", "checkpoint/config.json", "checkpoint/model.safetensors"] {
        let model = Checkpoint::open(&fixture(path)).unwrap();
        let Settings::HuggingFace { folder, config } = model.settings() else { panic!("not Hugging Face") };
        assert_eq!((folder, config), (&fixture("checkpoint"), &json!({"model_type": "llama"})));
        let read = |name| model.tensor(name).map(|tensor| (tensor.shape.clone(), tensor.to_f32())).unwrap();
        assert_eq!(read("cube"), (vec![2, 3, 4], (1..=24u8).map(f32::from).collect()));
        assert_eq!(read("vector"), (vec![3], vec![1.0, 2.0, 3.0]));
        assert_eq!(read("scalar"), (vec![], vec![7.0]));
        assert_eq!(read("empty"), (vec![0, 4], vec![]));
    }
}

#[test]
fn any_part_of_a_sharded_checkpoint_opens_it_all() {
    let folder = sharded(SECOND, &["b"]);
    for part in ["", INDEX, FIRST, SECOND, "config.json"] {
        let model = Checkpoint::open(&folder.path().join(part)).unwrap();
        assert_eq!(model.files(), [FIRST, SECOND].map(|name| folder.path().join(name)));
        assert_eq!(model.tensors().iter().map(|tensor| &tensor.name).collect::<Vec<_>>(), ["a", "b"]);
    }
}

#[test]
fn a_named_file_is_not_swapped_for_the_default() {
    let folder = folder(&[CONFIG, ("model.safetensors", &shard(&["a"])), ("tuned.safetensors", &shard(&["b"]))]);
    assert_eq!(Checkpoint::open(&folder.path().join("tuned.safetensors")).unwrap().tensors()[0].name, "b");
}

#[cfg(unix)]
#[test]
fn follows_the_links_of_the_hugging_face_cache() {
    let (blobs, snapshot) = (sharded(SECOND, &["b"]), folder(&[]));
    for (i, name) in ["config.json", INDEX, FIRST, SECOND].into_iter().enumerate() {
        let blob = blobs.path().join(i.to_string());
        std::fs::rename(blobs.path().join(name), &blob).unwrap();
        std::os::unix::fs::symlink(blob, snapshot.path().join(name)).unwrap();
    }
    assert_eq!(Checkpoint::open(&snapshot.path().join(FIRST)).unwrap().tensors().len(), 2);
    std::fs::remove_file(blobs.path().join("3")).unwrap();
    refused!(Checkpoint::open(snapshot.path()), Problem::MissingShard { number: 2, count: 2 }, SECOND);
}

#[test]
fn shards_and_index_must_agree() {
    refused!(Checkpoint::open(sharded(SECOND, &["c"]).path()), Problem::ShardMismatch(_), SECOND, "\"b\"");
    refused!(Checkpoint::open(sharded(SECOND, &["a", "b"]).path()), Problem::DuplicateTensor(_), SECOND, "\"a\"");
    for name in ["../x.safetensors", "/x.safetensors", "sub/../../x", "..\\x", "C:x", ""] {
        refused!(Checkpoint::open(sharded(name, &["b"]).path()), Problem::ShardOutsideFolder { .. });
    }
    let open = |index: &str| Checkpoint::open(folder(&[CONFIG, (INDEX, index.as_bytes())]).path());
    refused!(open(r#"{"weight_map": {"a": "x", "a": "y"}}"#), Problem::DuplicateTensor(_), INDEX);
    refused!(open(r#"{"weight_map": {}}"#), Problem::Malformed(_), "no tensors");
    refused!(open("{}"), Problem::Malformed(_), "weight_map");
    refused!(open("<!DOCTYPE html>"), Problem::Html, INDEX);
}

#[test]
fn an_incomplete_folder_says_what_it_lacks() {
    let open = |files: &[(&str, &[u8])]| Checkpoint::open(folder(files).path());
    let weights = shard(&["a"]);
    refused!(open(&[("README.md", b"")]), Problem::NoModel);
    refused!(open(&[CONFIG]), Problem::MissingFile { name: "model.safetensors" });
    refused!(open(&[("model.safetensors", &weights)]), Problem::MissingFile { name: "config.json" });
    refused!(open(&[CONFIG, (FIRST, &weights)]), Problem::MissingFile { name: INDEX });
    refused!(open(&[CONFIG, ("pytorch_model-00001-of-00002.bin", b"")]), Problem::Pickle);
    refused!(open(&[("m-Q8_0.gguf", b"")]), Problem::ChooseFile { .. }, "m-Q8_0.gguf");
    let lone_shard = folder(&[CONFIG, (FIRST, &weights)]);
    refused!(Checkpoint::open(&lone_shard.path().join(FIRST)), Problem::MissingFile { name: INDEX });

    let with_config = |config: &[u8]| open(&[("config.json", config), ("model.safetensors", &weights)]);
    refused!(with_config(b"[]"), Problem::Malformed(_), "config.json");
    refused!(with_config(b"{\n\"a\": }"), Problem::Json(_), "config.json", "line 2");
    refused!(with_config(br#"{"error": "Invalid credentials"}"#), Problem::ErrorReply { .. }, "Invalid credentials");
}

#[test]
fn bad_headers_are_named() {
    let entry = |name: &str, dtype: &str, shape: &str, start: u64, end: u64| {
        format!(r#""{name}": {{"dtype": "{dtype}", "shape": {shape}, "data_offsets": [{start}, {end}]}}"#)
    };
    let open = |second: String| {
        open_safetensors(&raw_safetensors(&format!("{{{}, {second}}}", entry("a", "F32", "[2]", 0, 8)), &[1; 16]))
    };
    assert!(open(entry("b", "BF16", "[4]", 8, 16)).is_ok());
    refused!(open(entry("a", "F32", "[2]", 8, 16)), Problem::DuplicateTensor(_), "\"a\"");
    refused!(open(entry("b", "F32", "[3]", 4, 16)), Problem::Overlap { .. });
    refused!(open(entry("b", "F32", "[3]", 8, 16)), Problem::SizeMismatch { found: 8, needed: 12, .. });
    refused!(open(entry("b", "F32", "[2]", 16, 8)), Problem::OutOfRange { .. });
    refused!(open(entry("b", "F32", "[2]", u64::MAX - 8, u64::MAX)), Problem::OutOfRange { .. });
    refused!(open(entry("b", "F32", "[1]", 8, 12)), Problem::Malformed(_), "4 bytes");
    refused!(open(entry("b", "F8_E4M3", "[8]", 8, 16)), Problem::UnknownTensorType { .. }, "F8_E4M3");
    refused!(open(entry("b", "F32", "[2147483648, 2147483648]", 8, 16)), Problem::SizeOverflow { .. });
    refused!(open(entry("b", "F32", "[-2]", 8, 16)), Problem::Malformed(_));
    refused!(open_safetensors(&[&(1u64 << 40).to_le_bytes()[..], b"{}"].concat()), Problem::ImpossibleCount { .. });
}
