//! Tests of the public API.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod families;
mod generation;
mod loading;
mod replies;
mod smollm2;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn ids(list: &serde_json::Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).unwrap()
}
