//! From ids back to text, and stop strings.

use std::sync::LazyLock;

use proptest::prelude::*;
use puna_text::{DecodeOptions, Decoder, StopMatcher, Tokenizer};

use crate::support::*;

static TOKENIZERS: LazyLock<Vec<Tokenizer>> = LazyLock::new(all_tokenizers);
const CONTINUATION: DecodeOptions = DecodeOptions { show_control: false, continuation: true };

/// Any text without SentencePiece's sign for a space, which comes back as a space.
fn text() -> impl Strategy<Value = String> {
    "([^\u{2581}]| |  |\n|the|LLAMA|東京|'s|<s>|<\\|im_end\\|>){0,30}"
}

fn token_of(tokenizer: &Tokenizer, byte: u8) -> u32 {
    (0..tokenizer.len() as u32).find(|&id| tokenizer.piece(id) == [byte]).unwrap()
}

/// The text before the stop string that ends first, and the longest stop string that ends there.
fn naive_stop<'a>(text: &'a str, stops: &'a [String]) -> (&'a str, Option<&'a str>) {
    for head in (0..=text.len()).filter_map(|end| text.get(..end)) {
        let ending = stops.iter().filter(|stop| !stop.is_empty() && head.ends_with(*stop));
        if let Some(stop) = ending.max_by_key(|stop| stop.len()) {
            return (&head[..head.len() - stop.len()], Some(stop));
        }
    }
    (text, None)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn decoding_undoes_encoding(text in text()) {
        for tokenizer in TOKENIZERS.iter() {
            let ids = tokenizer.encode(&text, PLAIN);
            prop_assert!(!ids.iter().any(|&id| tokenizer.is_control(id)));
            prop_assert_eq!(&tokenizer.decode(&ids, DecodeOptions::default()), &text);
        }
    }

    #[test]
    fn a_character_appears_with_its_last_byte(text in text()) {
        for tokenizer in TOKENIZERS.iter() {
            let (mut decoder, mut out) = (Decoder::new(CONTINUATION), String::new());
            for (byte, end) in text.bytes().zip(1..) {
                decoder.push(tokenizer, token_of(tokenizer, byte), &mut out);
                prop_assert_eq!(&out, &text[..text.floor_char_boundary(end)]);
            }
        }
    }

    #[test]
    fn any_ids_decode_as_their_bytes_would(ids in prop::collection::vec(0..920u32, 0..40)) {
        for tokenizer in TOKENIZERS.iter() {
            let shown = ids.iter().filter(|&&id| !tokenizer.is_control(id));
            let bytes: Vec<u8> = shown.flat_map(|&id| tokenizer.piece(id)).copied().collect();
            prop_assert_eq!(tokenizer.decode(&ids, CONTINUATION), String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn stops_match_a_naive_search_and_hold_back_the_least(
        pieces in prop::collection::vec("[abéè]{0,4}", 0..12), stops in prop::collection::vec("[abéè]{0,5}", 0..4),
    ) {
        let (mut matcher, mut seen, mut out) = (StopMatcher::new(&stops), String::new(), String::new());
        for piece in &pieces {
            seen += piece;
            let (before, stop) = naive_stop(&seen, &stops);
            prop_assert_eq!(matcher.push(piece, &mut out), stop);
            let may_stop = |&at: &usize| stop.is_none() && stops.iter().any(|stop| stop.starts_with(&seen[at..]));
            let held_from = before.char_indices().map(|(at, _)| at).find(may_stop).unwrap_or(before.len());
            prop_assert_eq!(&out, &before[..held_from]);
        }
        matcher.finish(&mut out);
        prop_assert_eq!(out, naive_stop(&seen, &stops).0);
    }
}

#[test]
fn control_tokens_and_the_leading_space_show_on_request() {
    let tokenizer = gguf("sentencepiece", |_| {}).unwrap();
    let ids = tokenizer.encode("the<|im_end|>", SPECIAL);
    assert_eq!(tokenizer.decode(&ids, DecodeOptions::default()), "the");
    assert_eq!(tokenizer.decode(&ids, CONTINUATION), " the");
    assert_eq!(tokenizer.decode(&ids, DecodeOptions { show_control: true, ..CONTINUATION }), "<s> the<|im_end|>");
}
