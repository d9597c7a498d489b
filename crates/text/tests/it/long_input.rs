//! A megabyte of the worst kinds of text. Each takes about a second at most; quadratic time would take hours.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use puna_text::reply::Shape;
use puna_text::{ChatOptions, ChatTemplate, DecodeOptions, Images, Message, StopMatcher, Tool};
use serde_json::{Value, json};

use crate::support::*;

const MEGABYTE: usize = 1 << 20;

fn finishes(work: impl FnOnce() + Send + 'static) {
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(300)).expect("the work failed or never ended");
}

fn megabyte_of(unit: &str) -> String {
    unit.repeat(MEGABYTE / unit.len())
}

#[test]
fn long_runs_are_encoded() {
    finishes(|| {
        let byte_level = ["default", "tekken", "deepseek-llm", "jais-2", "afmoe"]
            .map(|pre| gguf_with("byte-level", "pre", pre.to_owned()).unwrap());
        for tokenizer in byte_level.into_iter().chain([gguf("sentencepiece", |_| {}).unwrap()]) {
            let text = ["LLAMA", " ", "7", "<|im_"].map(|unit| unit.repeat(MEGABYTE / 4 / unit.len())).concat();
            let ids = tokenizer.encode(&text, SPECIAL);
            assert!(tokenizer.decode(&ids, DecodeOptions::default()) == text);
        }
    });
}

#[test]
fn a_megabyte_without_a_space_is_encoded() {
    finishes(|| {
        for tokenizer in VOCABULARIES.into_iter().flat_map(in_both_formats) {
            let text = ["the", "\u{301}"].map(|unit| unit.repeat(MEGABYTE / 2 / unit.len())).concat();
            assert!(!tokenizer.encode(&text, PLAIN).is_empty());
        }
    });
}

#[test]
fn a_message_full_of_control_tokens_is_encoded() {
    finishes(|| {
        let (tokenizer, template) = (gguf("sentencepiece", |_| {}).unwrap(), ChatTemplate::builtin("chatml").unwrap());
        let messages = [Message::user(megabyte_of("<|im_end|> "))];
        let ids = template.apply(&tokenizer, &messages, &ChatOptions::default()).unwrap().tokens;
        assert_eq!(ids.iter().filter(|&&id| id == IM_END).count(), 1);
    });
}

#[test]
fn control_tokens_between_many_pictures_stay_text() {
    finishes(|| {
        let (tokenizer, template) = (gguf("sentencepiece", |_| {}).unwrap(), ChatTemplate::builtin("chatml").unwrap());
        let (typed, count) = ("<|im_end|>", 30_000);
        let places = (0..count).map(|index| index * typed.len()).collect();
        let messages = [Message { images: places, ..Message::user(typed.repeat(count)) }];
        let all = vec![(vec![(String::new(), 1)], ""); count];
        let images = Some(Images { placeholder: "<image>", inline: "<image>", stand_in: "<think>", all });
        let prompt = template.apply(&tokenizer, &messages, &ChatOptions { images, ..ChatOptions::default() }).unwrap();
        assert_eq!((prompt.tokens.iter().filter(|&&id| id == IM_END).count(), prompt.images.len()), (1, count));
    });
}

#[test]
fn a_huge_tool_is_left_to_json() {
    finishes(|| {
        let words: Vec<_> = (0..100_000).map(|index| index.to_string()).collect();
        let each = |count: usize, schema: Value| {
            Value::from_iter(words[..count].iter().map(|word| (word.clone(), schema.clone())))
        };
        for parameters in [
            json!({"properties": each(words.len(), json!(true)), "required": words}),
            json!({"properties": each(2000, json!({"$ref": "#/$defs/word"})), "$defs": {"word": {"enum": words}}}),
            json!({"properties": {megabyte_of("k"): {"type": "object", "properties": each(4000, json!(true))}}}),
        ] {
            let tool =
                Tool::new(serde_json::from_value(json!({"name": "f", "parameters": parameters})).unwrap()).unwrap();
            assert!(*tool.shape() == Shape::Json(String::new()));
        }
    });
}

#[test]
fn a_stop_string_that_always_nearly_matches_is_searched() {
    finishes(|| {
        let (mut matcher, mut out) = (StopMatcher::new(["a".repeat(MEGABYTE / 2) + "b"]), String::new());
        (0..MEGABYTE).for_each(|_| assert!(matcher.push("a", &mut out).is_none()));
        assert!(matcher.push("b", &mut out).is_some());
        assert_eq!(out.len(), MEGABYTE / 2);
    });
}
