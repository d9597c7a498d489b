//! Malformed and unsupported tokenizers are errors that name the cause.

use proptest::prelude::*;
use proptest::sample::Index;
use puna_text::{DecodeOptions, Tokenizer, TokenizerError};
use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn assert_invalid(result: Result<Tokenizer, TokenizerError>, cause: &str) {
    assert!(matches!(&result, Err(TokenizerError::Invalid(why)) if why.contains(cause)), "{cause}: {result:?}");
}

#[track_caller]
fn assert_unsupported(result: Result<Tokenizer, TokenizerError>, cause: &str) {
    assert!(matches!(&result, Err(TokenizerError::Unsupported(why)) if why.contains(cause)), "{cause}: {result:?}");
}

fn changed(path: &str, value: Value) -> Result<Tokenizer, TokenizerError> {
    Folder::of("byte-level", &json!({path: value})).tokenizer()
}

#[test]
fn damaged_gguf_metadata() {
    for key in ["model", "tokens", "merges"].map(|name| format!("tokenizer.ggml.{name}")) {
        assert_invalid(gguf("byte-level", |metadata| _ = metadata.remove(&key)), &key);
    }
    assert_invalid(gguf_with("byte-level", "merges", vec!["ab".to_owned()]), "\"ab\"");
    assert_invalid(gguf_with("byte-level", "token_type", vec![1i32]), "token_type has 1 entries");
    assert_invalid(gguf_with("byte-level", "token_type", vec![6i32; 1000]), "byte token 0");
    assert_invalid(gguf_with("byte-level", "eos_token_id", 5000u32), "eos_token_id is 5000");
    assert_invalid(gguf_with("sentencepiece", "scores", vec![0f32]), "scores has 1 entries");
    assert!(matches!(gguf_with("byte-level", "tokens", 7u32), Err(TokenizerError::Format(_))));
}

fn charsmap() -> Vec<u8> {
    let mut bytes = Vec::new();
    gguf("unigram", |metadata| bytes = metadata.ints("tokenizer.ggml.precompiled_charsmap").unwrap().unwrap()).unwrap();
    bytes.into_iter().map(|byte| byte as u8).collect()
}

#[test]
fn damaged_charsmaps() {
    let (whole, with) = (charsmap(), |bytes: &[u8]| gguf_with("unigram", "precompiled_charsmap", bytes.to_vec()));
    let trie_end = 4 + u32::from_le_bytes(whole[..4].try_into().unwrap()) as usize;
    assert_invalid(with(&whole[..3]), "cut short");
    assert_invalid(with(&whole[..trie_end - 1]), "cut short");
    assert_invalid(with(&whole[..whole.len() - 1]), "out of bounds");
    assert_invalid(with(&[&whole[..trie_end], &[0]].concat()), "out of bounds");
    assert_invalid(with(&[&whole[..], &[0xFF, 0]].concat()), "UTF-8");
    let garbled = json!({"normalizer/normalizers/0/precompiled_charsmap": "?"});
    assert_invalid(Folder::of("unigram", &garbled).tokenizer(), "Base64");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_spoilt_charsmap_is_refused_or_harmless(changes in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = charsmap();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        match gguf_with("unigram", "precompiled_charsmap", bytes) {
            Ok(tokenizer) => prop_assert_ne!(tokenizer.encode("the ½ﬁ＜\te\u{301}कि\u{200D}\0", PLAIN).len(), 0),
            Err(error) => prop_assert!(error.to_string().contains("precompiled_charsmap")),
        }
    }
}

#[test]
fn missing_tokens_that_an_algorithm_needs() {
    let few_tokens = gguf("wordpiece", |metadata| {
        metadata.insert("tokenizer.ggml.tokens", ["a", "b", "c"].map(String::from).to_vec().into());
        metadata.remove("tokenizer.ggml.seperator_token_id");
    });
    assert_invalid(few_tokens, "seperator_token_id");
    for (vocabulary, changes, cause) in [
        ("wordpiece", json!({"model/unk_token": "[UNK]"}), "[UNK]"),
        ("wordpiece", json!({"post_processor/sep/1": 5000}), "token 5000"),
        ("unigram", json!({"model/unk_id": 5000}), "unk_id is 5000"),
    ] {
        assert_invalid(Folder::of(vocabulary, &changes).tokenizer(), cause);
    }
}

#[test]
fn unsupported_gguf_tokenizers() {
    assert_unsupported(gguf_with("byte-level", "model", "rwkv".to_owned()), "\"rwkv\"");
    assert_unsupported(gguf_with("byte-level", "pre", "alpaca-9".to_owned()), "\"alpaca-9\"");
}

#[test]
fn damaged_tokenizer_json() {
    assert!(matches!(Folder::empty().tokenizer(), Err(TokenizerError::NoTokenizerFile(_))));
    for content in ["{\"model\": {\"vocab\": {", "[]", "{}"] {
        assert_invalid(Folder::empty().with("tokenizer.json", content).tokenizer(), "tokenizer.json");
    }
    assert_invalid(changed("model/vocab/a", json!(4_000_000_000u32)), "far past");
    assert_invalid(changed("model/vocab/a", json!(7)), "two tokens have the id 7");
    assert_invalid(changed("model/merges/0", json!(["a", "nowhere"])), "\"nowhere\"");
    assert_invalid(changed("added_tokens/0", json!({"content": "<x>", "special": true})), "missing field `id`");
    assert_invalid(changed("post_processor", json!({"type": "TemplateProcessing"})), "post-processor");
    let broken_config = Folder::of("byte-level", &json!({})).with("tokenizer_config.json", "{");
    assert!(matches!(broken_config.tokenizer(), Err(TokenizerError::Format(_))));
}

#[test]
fn unsupported_tokenizer_json() {
    assert_unsupported(changed("model/type", json!("WordLevel")), "WordLevel");
    let other_prefix = json!({"model/continuing_subword_prefix": "@@"});
    assert_unsupported(Folder::of("wordpiece", &other_prefix).tokenizer(), "@@");
    assert_unsupported(changed("model/dropout", json!(0.1)), "dropout");
    for stage in ["normalizer", "pre_tokenizer", "post_processor", "decoder"] {
        assert_unsupported(changed(stage, json!({"type": "Novel"})), "Novel");
    }
    for pattern in ["(?<=a)b", "a++", "a*", "("] {
        let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"});
        assert_unsupported(changed("pre_tokenizer", split), pattern);
    }
}

/// The paths of `value` and all within it, but only the start of a long list.
fn paths(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().take(2).enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter().take(10).map(|(key, field)| (key.replace('/', "~1"), field)).collect(),
        _ => Vec::new(),
    };
    let inner = children.into_iter().flat_map(|(key, child)| paths(child, &format!("{path}/{key}")));
    inner.chain([path.to_owned()]).collect()
}

#[test]
fn any_wrong_field_is_refused_or_harmless() {
    ["sentencepiece.json", "wordpiece.json", "unigram.json"].into_iter().for_each(spoil_each_field);
}

fn spoil_each_field(name: &str) {
    let file = read_json(&data(name));
    for path in paths(&file, "") {
        for wrong in [json!(null), json!(""), json!(u32::MAX)] {
            let mut file = file.clone();
            *file.pointer_mut(&path).unwrap() = wrong;
            if let Ok(tokenizer) = Folder::empty().with("tokenizer.json", file).tokenizer() {
                let ids = tokenizer.encode("<s>the<s> ☃", SPECIAL);
                assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()), "{name}{path}");
                assert!(tokenizer.decode(&ids, DecodeOptions::default()).contains("the"), "{name}{path}");
            }
        }
    }
}
