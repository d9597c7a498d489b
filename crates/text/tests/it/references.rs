//! Ids on the small vocabularies, as llama.cpp and `tokenizers` gave them.

use serde_json::Value;

use crate::support::*;

fn llama_cpp() -> (String, Value) {
    let expected = read_json(&data("llama-cpp.json"));
    (expected["text"].as_str().unwrap().into(), expected)
}

#[test]
fn gguf_pre_tokenizers_agree_with_llama_cpp() {
    let (text, expected) = llama_cpp();
    for group in expected["byte_level"].as_array().unwrap() {
        for name in group["names"].as_array().unwrap() {
            let tokenizer = gguf_with("byte-level", "pre", name.as_str().unwrap().to_owned()).unwrap();
            assert_eq!(tokenizer.encode(&text, SPECIAL), ids(&group["ids"]), "{name}");
        }
    }
}

#[test]
fn gguf_sentencepiece_agrees_with_llama_cpp() {
    let (text, expected) = llama_cpp();
    let expected = &expected["sentencepiece"];
    let tokenizer = gguf("sentencepiece", |_| {}).unwrap();
    assert_eq!(tokenizer.encode(&text, SPECIAL), ids(&expected["parsed"]));
    assert_eq!(tokenizer.encode(&text, PLAIN), ids(&expected["plain"]));
    let tokenizer = gguf_with("sentencepiece", "add_space_prefix", false).unwrap();
    assert_eq!(tokenizer.encode(&text, SPECIAL), ids(&expected["no_space_prefix"]));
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
            assert_eq!(tokenizer.encode(&texts[0], PLAIN), ids(&case["plain"]), "{name}, controls as text");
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
