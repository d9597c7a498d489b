use puna_format::{Checkpoint, Problem};

use crate::support::*;

#[test]
fn what_was_saved_in_place_of_a_model_is_named() {
    for open in [open_gguf, open_safetensors] {
        refused!(open(b""), Problem::Empty);
        refused!(open(&[0; 10_000]), Problem::ZeroTail);
        refused!(open(b"\xef\xbb\xbf\n  <!DOCTYPE HTML>\n<title>Sign in</title>"), Problem::Html);
        refused!(open(b"<!-- proxy --><html lang=\"en\">"), Problem::Html);
        refused!(open(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"), Problem::LfsPointer);
        refused!(open(br#"{"error":"Access is\nrestricted"}"#), Problem::ErrorReply { .. }, "restricted");
        refused!(open(br#"{"error":{"message":"No quota"}}"#), Problem::ErrorReply { .. }, "No quota");
        refused!(open(b"<Error><Message>Expired</Message></Error>"), Problem::ErrorReply { .. }, "Expired");
        refused!(open(b"Entry not found\n"), Problem::NotAModel { .. }, "Entry not found");
        refused!(open(b"PK\x03\x04\0\0\x08\x08 archive/data.pkl"), Problem::Pickle);
        refused!(open(b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."), Problem::Pickle);
        refused!(open(b"PK\x03\x04\x14\0\0\0 model.gguf"), Problem::Zip);
    }
}

#[test]
fn old_and_foreign_versions_are_named() {
    for (magic, name) in [(0x6767_6d6c, "GGML"), (0x6767_6d66, "GGMF"), (0x6767_6a74, "GGJT")] {
        refused!(Raw(Vec::new()).u32(magic).open(), Problem::Legacy { .. }, name);
    }
    let version = |number| Raw(b"GGUF".to_vec()).u32(number).open();
    refused!(version(1), Problem::GgufVersion(1));
    refused!(version(4), Problem::GgufVersion(4));
    refused!(version(3u32.swap_bytes()), Problem::BigEndian);
}

#[test]
fn a_missing_path_is_named() {
    refused!(Checkpoint::open(&folder(&[]).path().join("absent.gguf")), Problem::NotFound, "absent.gguf");
}

#[cfg(unix)]
#[test]
fn a_fifo_is_refused_without_waiting_for_a_writer() {
    for name in ["config.json", "model.safetensors"] {
        let folder = folder(&[CONFIG, ("model.safetensors", &safetensors(&[tensor("a", &[2])]))]);
        let fifo = folder.path().join(name);
        std::fs::remove_file(&fifo).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        refused!(Checkpoint::open(&fifo), Problem::NotRegularFile, name);
        refused!(Checkpoint::open(folder.path()), Problem::NotRegularFile, name);
    }
}
