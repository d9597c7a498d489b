//! A megabyte of the worst kinds of text. Each takes about a second at most; quadratic time would take hours.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use puna_text::{ChatOptions, ChatTemplate, DecodeOptions, Message, StopMatcher};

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
fn a_stop_string_that_always_nearly_matches_is_searched() {
    finishes(|| {
        let (mut matcher, mut out) = (StopMatcher::new(["a".repeat(MEGABYTE / 2) + "b"]), String::new());
        (0..MEGABYTE).for_each(|_| assert!(matcher.push("a", &mut out).is_none()));
        assert!(matcher.push("b", &mut out).is_some());
        assert_eq!(out.len(), MEGABYTE / 2);
    });
}
