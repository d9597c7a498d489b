//! Stop strings, whole characters and end tokens.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_engine::{Choice, Engine, Finish, Request, Vocabulary};
use puna_sample::SamplingParams;

use crate::mock::*;

/// Token 0 is a control token that ends a reply.
struct Pieces(Vec<Vec<u8>>);

impl Vocabulary for Pieces {
    fn append_bytes(&self, token: u32, special: bool, bytes: &mut Vec<u8>) {
        match token {
            0 if special => bytes.extend(b"<end>"),
            0 => {}
            _ => bytes.extend(&self.0[token as usize - 1]),
        }
    }

    fn ends_generation(&self, token: u32) -> bool {
        token == 0
    }
}

fn with_pieces(pieces: Vec<Vec<u8>>) -> Engine {
    let config = config(&[FULL], 64, 16, 0);
    Engine::start(stage(&config, Box::new(|_| Ok(()))).0, Arc::new(Pieces(pieces)), config).unwrap()
}

fn say(pieces: &[&[u8]], stop: &[&str]) -> Reply {
    let request = Request::new(vec![1], Choice::Forced((1..=pieces.len() as u32).collect()));
    let engine = with_pieces(pieces.iter().map(|piece| piece.to_vec()).collect());
    run(&engine, Request { stop: stop.iter().map(|&stop| stop.into()).collect(), ..request })
}

#[test]
fn text_is_held_back_no_longer_than_it_must_be() {
    assert_eq!(say(&[b"a\xf0\x9f", b"\xa6", b"\x99b", b"\xe6"], &[]).pieces, ["a", "🦙b", "\u{fffd}"]);
    assert_eq!(say(&[b"one E", b"N", b"! EN"], &["END"]).pieces, ["one ", "EN! ", "EN"]);
    let stopped = say(&[b"one E", b"ND two", b"three"], &["END"]);
    assert_eq!((stopped.pieces, stopped.tokens.len()), (vec!["one ".to_owned()], 2));
    assert_eq!(stopped.summary.finish, Finish::Stop("END".into()));
}

#[test]
fn an_end_token_ends_a_reply_and_is_shown_only_on_request() {
    let params = SamplingParams { logit_bias: vec![(0, 100.0)], ..SamplingParams::greedy() };
    for (special, text) in [(false, ""), (true, "<end>")] {
        let request = Request { special, ..Request::new(vec![1], Choice::Sample(params.clone())) };
        let reply = run(&with_pieces(vec![]), request);
        assert_eq!((reply.tokens, reply.summary.finish), (vec![0], Finish::EndToken));
        assert_eq!(reply.pieces.concat(), text);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn streamed_text_is_the_whole_text_up_to_its_first_stop(
        parts in prop::collection::vec(
            prop::sample::select(vec![&b"a"[..], b"b", "é".as_bytes(), "🦙".as_bytes(), b"\xff", b"\xf0\x9f"]), 1..12),
        piece_length in 1..6usize,
        stop in prop::collection::vec("[abé🦙]{2,3}", 0..3),
    ) {
        let bytes = parts.concat();
        let stop: Vec<_> = stop.iter().map(String::as_str).collect();
        let whole = String::from_utf8_lossy(&bytes);
        let mut prefixes = whole.char_indices().map(|(at, character)| &whole[..at + character.len_utf8()]);
        let cut = prefixes.find_map(|prefix| stop.iter().filter_map(|stop| prefix.strip_suffix(stop)).min());
        let reply = say(&bytes.chunks(piece_length).collect::<Vec<_>>(), &stop);
        prop_assert_eq!(reply.pieces.concat(), cut.unwrap_or(&whole));
        prop_assert_eq!(matches!(reply.summary.finish, Finish::Stop(_)), cut.is_some());
    }
}
