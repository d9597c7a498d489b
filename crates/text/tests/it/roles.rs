//! Which tokens begin a text and end a generation.

use serde_json::json;

use crate::support::*;

#[test]
fn gguf_flags_decide_what_surrounds_a_text() {
    let around_nothing = |vocabulary, key, flag: bool| gguf_with(vocabulary, key, flag).unwrap().encode("", SPECIAL);
    assert_eq!(around_nothing("byte-level", "add_bos_token", true), [BOS]);
    assert_eq!(around_nothing("byte-level", "add_eos_token", true), [EOS]);
    assert_eq!(around_nothing("sentencepiece", "add_eos_token", true), [BOS, EOS]);
    assert!(around_nothing("sentencepiece", "add_bos_token", false).is_empty());
}

#[test]
fn declared_and_well_known_tokens_end_a_generation() {
    let tokenizer = gguf_with("byte-level", "eot_token_id", 9u32).unwrap();
    assert_eq!(tokenizer.end_of_generation(), [EOS, IM_END, 9]);
    assert!(tokenizer.is_end_of_generation(9) && !tokenizer.is_end_of_generation(IM_START));

    let folder = Folder::of("byte-level", &json!({})).with("generation_config.json", json!({"eos_token_id": [0, 9]}));
    assert_eq!(folder.tokenizer().unwrap().end_of_generation(), [0, EOS, IM_END, 9]);
}

#[test]
fn tokenizer_config_names_and_adds_the_ends() {
    let config = json!({"bos_token": {"content": "<|im_start|>"}, "eos_token": "<|im_end|>", "add_bos_token": true});
    let tokenizer = Folder::of("byte-level", &json!({})).with("tokenizer_config.json", config).tokenizer().unwrap();
    assert_eq!((tokenizer.bos(), tokenizer.eos(), tokenizer.adds_bos()), (Some(IM_START), Some(IM_END), true));
    assert_eq!(tokenizer.encode("", SPECIAL), [IM_START]);
}
