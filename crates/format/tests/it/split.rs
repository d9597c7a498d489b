use std::fs;

use puna_format::{Checkpoint, Metadata, Problem};

use crate::support::*;

const FIRST: &str = "m-00001-of-00002.gguf";
const SECOND: &str = "m-00002-of-00002.gguf";

fn shard(index: u16, count: u16, total: i32, names: &[&str]) -> Vec<u8> {
    let keys = [("split.no", index.into()), ("split.count", count.into()), ("split.tensors.count", total.into())];
    gguf(Metadata::from_iter(keys), &names.iter().map(|name| tensor(name, &[4, 8])).collect::<Vec<_>>())
}

fn open_with_second(second: &[u8]) -> Opened {
    Checkpoint::open(&folder(&[(FIRST, &shard(0, 2, 2, &["a"])), (SECOND, second)]).path().join(FIRST))
}

#[test]
fn joins_shards_even_if_the_first_has_no_tensors() {
    let folder = folder(&[(FIRST, &shard(0, 2, 2, &[])), (SECOND, &shard(1, 2, 2, &["b", "a"]))]);
    let model = Checkpoint::open(&folder.path().join(FIRST)).unwrap();
    assert_eq!(model.files(), [FIRST, SECOND].map(|name| folder.path().join(name)));
    assert_eq!(model.tensors().iter().map(|tensor| &tensor.name).collect::<Vec<_>>(), ["b", "a"]);
    assert_eq!(*model.tensor("a").unwrap().data, *tensor("a", &[4, 8]).data);
}

#[test]
fn a_merged_file_is_not_a_shard() {
    assert_eq!(open_gguf(&shard(0, 0, 1, &["a"])).unwrap().files().len(), 1);
}

#[test]
fn the_shard_to_fetch_or_name_is_named() {
    let folder = folder(&[(FIRST, &shard(0, 2, 2, &["a"])), (SECOND, &shard(1, 2, 2, &["b"]))]);
    refused!(Checkpoint::open(&folder.path().join(SECOND)), Problem::LaterShard { number: 2, count: 2, .. }, FIRST);
    fs::remove_file(folder.path().join(SECOND)).unwrap();
    refused!(Checkpoint::open(&folder.path().join(FIRST)), Problem::MissingShard { number: 2, count: 2 }, SECOND);
    refused!(open_gguf(&shard(0, 2, 2, &["a"])), Problem::RenamedShard { .. }, "-00001-of-00002.gguf");
    refused!(open_gguf(&shard(1, 2, 2, &["b"])), Problem::LaterShard { .. }, "-00001-of-00002.gguf");
}

#[test]
fn shards_must_agree() {
    refused!(open_with_second(&shard(0, 2, 2, &["b"])), Problem::ShardMismatch(_), SECOND, "1 of 2");
    refused!(open_with_second(&shard(1, 3, 2, &["b"])), Problem::ShardMismatch(_), "2 of 3");
    refused!(open_with_second(&shard(1, 2, 9, &["b"])), Problem::ShardMismatch(_), "split.tensors.count");
    refused!(open_with_second(&shard(1, 2, 2, &["b", "c"])), Problem::ShardMismatch(_), "3 tensors");
    refused!(open_with_second(&gguf(Metadata::new(), &[])), Problem::ShardMismatch(_), "not a shard");
    refused!(open_with_second(&shard(1, 2, 2, &["a"])), Problem::DuplicateTensor(_), SECOND);
}

#[test]
fn a_later_shard_is_checked_like_the_first() {
    let mut second = shard(1, 2, 2, &["b"]);
    let len = second.len();
    refused!(open_with_second(&second[..len - 1]), Problem::Truncated { .. }, SECOND);
    refused!(open_with_second(b"<html>"), Problem::Html, SECOND);
    second[len - 128..].fill(0);
    refused!(open_with_second(&second), Problem::ZeroTail, SECOND);
}
