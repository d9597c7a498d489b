//! The index of a sharded checkpoint, which says what file holds each tensor.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Component, Path},
};

use serde::Deserialize;

use super::{read_object, safetensors::Members};
use crate::{
    FormatError, Problem,
    error::{At, excerpt},
    read_text,
};

#[derive(Deserialize)]
struct Index {
    weight_map: Members<String>,
}

/// The tensors of each shard, by the shard's path within the folder.
pub(super) type Shards = BTreeMap<String, Vec<String>>;

pub(super) fn read(path: &Path) -> Result<Shards, FormatError> {
    crate::bytes::require_regular_file(path).at(path)?;
    let index: Index = match serde_json::from_str(&read_text(path)?) {
        Ok(index) => index,
        Err(error) => {
            // This names the cause if the file is not a JSON object at all.
            read_object(path)?;
            return Err(Problem::Malformed(format!("the index is invalid: {}", excerpt(&error.to_string()))).at(path));
        }
    };
    group(index).at(path)
}

fn group(index: Index) -> Result<Shards, Problem> {
    let mut shards = Shards::new();
    let mut seen = HashSet::new();
    for (tensor, shard) in index.weight_map.0 {
        if !seen.insert(tensor.clone()) {
            return Err(Problem::DuplicateTensor(excerpt(&tensor)));
        }
        shards.entry(shard).or_default().push(tensor);
    }
    if let Some(name) = shards.keys().find(|name| !stays_inside(name)) {
        return Err(Problem::ShardOutsideFolder { name: excerpt(name) });
    }
    if shards.is_empty() { Err(Problem::Malformed("the index lists no tensors".to_owned())) } else { Ok(shards) }
}

/// Applies Windows' separators everywhere, so that a checkpoint is accepted on all systems or on none.
fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && !name.contains(|c: char| c == '\\' || c == ':' || c.is_control())
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
