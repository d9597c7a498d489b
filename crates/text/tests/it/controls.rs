//! Which spellings become added tokens, under every algorithm and normalizer.

use std::sync::LazyLock;

use proptest::prelude::*;
use puna_text::{ChatOptions, ChatTemplate, EncodeOptions, Message, Tokenizer};
use serde_json::json;

use crate::support::*;

const PARSED: EncodeOptions = EncodeOptions { add_special: false, parse_special: true };

/// Every vocabulary, and some whose `<|im_end|>` is looked for after normalizing.
static TOKENIZERS: LazyLock<Vec<Tokenizer>> = LazyLock::new(|| {
    let normalized = [
        ("wordpiece", json!({"added_tokens/4/normalized": true})),
        ("unigram", json!({"added_tokens/4/normalized": true})),
        ("byte-level", json!({"added_tokens/4/normalized": true, "normalizer": {"type": "NFKC"}})),
    ];
    let normalized = normalized.map(|(vocabulary, changes)| Folder::of(vocabulary, &changes).tokenizer().unwrap());
    VOCABULARIES.into_iter().flat_map(in_both_formats).chain(normalized).collect()
});

/// Control tokens, spellings that normalize to one, and text that normalizers lengthen or shorten.
fn message() -> impl Strategy<Value = String> {
    let ends = r"<\|im_end\|>|＜\|im_end\|＞|<\|IM_END\|>|<\x{200D}\|im_end\|>|<\|ím_end\|>";
    let pattern = format!(r"({ends}|<s>|</s>|the|½|ﬁ|東|É|e\x{{301}}|\x{{200D}}|   |\n){{0,8}}");
    prop::string::string_regex(&pattern).unwrap()
}

fn controls(tokenizer: &Tokenizer, ids: Vec<u32>) -> Vec<u32> {
    ids.into_iter().filter(|&id| tokenizer.is_control(id) && id != UNKNOWN).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn plain_text_has_no_control_tokens(text in message()) {
        for tokenizer in TOKENIZERS.iter() {
            prop_assert_eq!(controls(tokenizer, tokenizer.encode(&text, PLAIN)), Vec::<u32>::new());
        }
    }

    #[test]
    fn a_chat_has_only_its_templates_control_tokens(first in message(), second in message()) {
        let source = "<s>{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}";
        let (template, messages) = (ChatTemplate::from_source(source).unwrap(), [first, second].map(Message::user));
        for tokenizer in TOKENIZERS.iter() {
            let ids = template.apply(tokenizer, &messages, &ChatOptions::default()).unwrap().tokens;
            prop_assert_eq!(controls(tokenizer, ids), [BOS, IM_START, IM_END, IM_START, IM_END]);
        }
    }
}

/// The pieces of `text` under the byte-level vocabulary, with these as its tokens 3 to 5.
fn pieces_with(added: [&str; 3], name: &str, text: &str) -> Vec<String> {
    let tokenizer = gguf("byte-level", |metadata| {
        let mut tokens = metadata.strings("tokenizer.ggml.tokens").unwrap().unwrap().to_vec();
        tokens.splice(3..6, added.map(String::from));
        metadata.insert("tokenizer.ggml.tokens", tokens.into());
        metadata.insert("general.name", name.to_owned().into());
    });
    let tokenizer = tokenizer.unwrap();
    tokenizer.encode(text, PARSED).into_iter().map(|id| String::from_utf8_lossy(tokenizer.piece(id)).into()).collect()
}

#[test]
fn in_gguf_the_longer_of_two_overlapping_tokens_wins() {
    assert_eq!(pieces_with(["qr", "qrs", "stuv"], "", "qrstuvqrs"), ["qr", "stuv", "qrs"]);
}

#[test]
fn in_gguf_a_models_name_decides_which_tokens_swallow_ascii_whitespace() {
    let text = |name| pieces_with(["[MASK]", "<a>", "<b>"], name, "x \n[MASK]\t\u{B}<a> y").concat();
    assert_eq!(text("Phi-3 Mini"), "x \n[MASK]<a>y");
    assert_eq!(text("modern-bert-base"), "x[MASK]\t\u{B}<a> y");
    assert_eq!(text("other"), "x \n[MASK]\t\u{B}<a> y");
}
