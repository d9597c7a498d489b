//! Ids on the small vocabularies, as llama.cpp and `tokenizers` gave them.

use puna_text::{DecodeOptions, Tokenizer};
use serde_json::Value;

use crate::support::*;

fn gguf_variant(vocabulary: &str, changes: &Value) -> Tokenizer {
    let changed = gguf(vocabulary, |metadata| {
        for (name, value) in changes.as_object().unwrap() {
            let value = value.as_bool().map_or_else(|| value.as_str().unwrap().to_owned().into(), Into::into);
            metadata.insert(format!("tokenizer.ggml.{name}"), value);
        }
    });
    changed.unwrap()
}

#[test]
fn gguf_tokenizers_agree_with_llama_cpp() {
    let expected = read_json(&data("llama-cpp.json"));
    let [text, markup] = ["text", "markup"].map(|key| expected[key].as_str().unwrap());
    for vocabulary in VOCABULARIES {
        for group in expected["cases"][vocabulary].as_array().unwrap() {
            for changes in group["variants"].as_array().unwrap() {
                let tokenizer = gguf_variant(vocabulary, changes);
                assert_eq!(tokenizer.encode(text, SPECIAL), ids(&group["parsed"]), "{vocabulary}, {changes}");
                assert_eq!(tokenizer.encode(markup, PLAIN), ids(&group["plain"]), "{vocabulary}, {changes}");
            }
        }
    }
}

#[test]
fn gguf_tekken_agrees_with_mistrals_pattern() {
    let expected = read_json(&data("tokenizers.json"));
    let tokenizer = gguf_with("byte-level", "pre", "tekken".to_owned()).unwrap();
    let text = expected["texts"][1].as_str().unwrap();
    assert_eq!(tokenizer.encode(text, PLAIN), ids(&expected["cases"]["byte-level"]["tekken"]["parsed"][1]));
}

#[test]
fn pipelines_agree_with_tokenizers() {
    let expected = read_json(&data("tokenizers.json"));
    let texts: Vec<String> = serde_json::from_value(expected["texts"].clone()).unwrap();
    for vocabulary in VOCABULARIES {
        for (name, case) in expected["cases"][vocabulary].as_object().unwrap() {
            let tokenizer = Folder::of(vocabulary, &case["changes"]).tokenizer().unwrap();
            for (index, text) in texts.iter().enumerate() {
                assert_eq!(tokenizer.encode(text, SPECIAL), ids(&case["parsed"][index]), "{name}, text {index}");
            }
            let [first, second] = [0, 1].map(|index| expected["pair"][index].as_str().unwrap());
            let pair = (ids(&case["pair"][0]), ids(&case["pair"][1]));
            assert_eq!(tokenizer.encode_pair(first, second, SPECIAL), pair, "{name}, a pair");
            if let Some(plain) = case.get("plain") {
                assert_eq!(tokenizer.encode(&texts[0], PLAIN), ids(plain), "{name}, controls as text");
            }
            if let Some(decoded) = case["decoded"].as_str() {
                assert_eq!(tokenizer.decode(&ids(&case["parsed"][1]), DecodeOptions::default()), decoded, "{name}");
            }
        }
    }
}

#[test]
fn merges_may_be_pairs_or_joined() {
    let pairs: Vec<[String; 2]> =
        serde_json::from_value(read_json(&data("byte-level.json"))["model"]["merges"].take()).unwrap();
    let joined: Vec<_> = pairs.iter().map(|pair| pair.join(" ")).collect();
    let tokenizer = Folder::of("byte-level", &serde_json::json!({"model/merges": joined})).tokenizer().unwrap();
    let expected = read_json(&data("tokenizers.json"));
    let text = expected["texts"][1].as_str().unwrap();
    assert_eq!(tokenizer.encode(text, PLAIN), ids(&expected["cases"]["byte-level"]["gpt2"]["parsed"][1]));
}

#[test]
fn the_normalizer_keys_of_later_gguf_files_are_obeyed() {
    let encode = |name, key, value: bool, text| gguf_with(name, key, value).unwrap().encode(text, PLAIN);
    for is_on in [false, true] {
        let is_alike =
            |name, key, [a, b]: [&'static str; 2]| encode(name, key, is_on, a) == encode(name, key, is_on, b);
        assert_eq!(is_alike("byte-level", "normalizer.nfc", ["e\u{301}", "é"]), is_on);
        assert_eq!(is_alike("wordpiece", "normalizer.lowercase", ["The", "the"]), is_on);
        assert_eq!(is_alike("wordpiece", "normalizer.strip_accents", ["thé", "the"]), is_on);
    }
}
