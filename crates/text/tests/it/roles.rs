//! Which tokens begin a text and end a generation.

use serde_json::json;

use crate::support::*;

#[test]
fn gguf_flags_decide_what_surrounds_a_text() {
    let around_nothing = |vocabulary, key, flag: bool| gguf_with(vocabulary, key, flag).unwrap().encode("", SPECIAL);
    assert_eq!(around_nothing("byte-level", "add_bos_token", true), [BOS]);
    assert_eq!(around_nothing("byte-level", "add_eos_token", true), [EOS]);
    assert_eq!(around_nothing("sentencepiece", "add_eos_token", true), [BOS, EOS]);
    assert_eq!(around_nothing("unigram", "add_bos_token", false), [EOS]);
    assert_eq!(around_nothing("wordpiece", "add_bos_token", false), [BOS, EOS]);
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

#[test]
fn an_encoder_has_a_separator() {
    let separators = VOCABULARIES.map(|vocabulary| in_both_formats(vocabulary).map(|tokenizer| tokenizer.sep()));
    assert_eq!(separators, [[None; 2], [None; 2], [Some(EOS); 2], [None; 2]]);
}

#[test]
fn gguf_flags_decide_what_surrounds_a_pair() {
    for (add_eos, add_sep, between, after) in
        [(false, true, 1, 0), (true, false, 1, 1), (true, true, 2, 1), (false, false, 0, 0)]
    {
        let tokenizer = gguf("wordpiece", |metadata| {
            metadata.insert("tokenizer.ggml.add_eos_token", add_eos.into());
            metadata.insert("tokenizer.ggml.add_sep_token", add_sep.into());
        });
        let tokenizer = tokenizer.unwrap();
        let [first, second] = ["the", "a x"].map(|text| tokenizer.encode(text, PLAIN));
        let ids = [&[BOS][..], &first, &vec![EOS; between], &second, &vec![EOS; after]].concat();
        let type_ids = vec![0; ids.len()];
        assert_eq!(tokenizer.encode_pair("the", "a x", SPECIAL), (ids, type_ids));
        assert_eq!(tokenizer.encode_pair("the", "a x", PLAIN).0, [first, second].concat());
    }
}
