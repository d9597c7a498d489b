//! Work that is shared, saved or dropped.

use puna_engine::{Config, Engine, EngineError, Finish, Request};
use puna_plan::MemoryNeed;

use crate::mock::*;

#[test]
fn requests_that_arrive_together_compute_their_common_prompt_once() {
    let (engine, record) = start(config(&[FULL], 256, 16, 40));
    let requests = [0, 0, 1].map(|seed| greedy([prompt(9, 100), prompt(seed, 5)].concat(), 3));
    let replies = run_together(&engine, requests.clone());
    assert_eq!(replies.iter().map(|reply| reply.summary.usage.cached).collect::<Vec<_>>(), [0, 104, 100]);
    assert_eq!(record.lock().unwrap().rows(), 105 + 1 + 5 + 3 * 2);
    for (reply, request) in replies.iter().zip(requests) {
        assert_eq!(reply.tokens, run(&engine, Request { use_cache: false, ..request }).tokens);
    }
    assert_no_leak(&engine);
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let (engine, record) = start(config(&[FULL], 2000, 512, 40));
    run_together(&engine, [greedy(prompt(0, 1500), 1), greedy(prompt(1, 10), 3)]);
    let steps = &record.lock().unwrap().steps;
    assert_eq!(
        steps[..4],
        [vec![(0, 502), (0, 10)], vec![(502, 64), (10, 1)], vec![(566, 64), (11, 1)], vec![(630, 512)]]
    );
}

#[test]
fn a_sequence_larger_than_the_budget_keeps_its_beginning() {
    let (engine, _) = start(Config { cached_pages: 2, ..config(&[FULL], 256, 64, 8) });
    assert_eq!([0, 0].map(|_| run(&engine, greedy(prompt(0, 200), 1)).summary.usage.cached), [0, 64]);
    assert_eq!(engine.status().pages[0].cached, 2);
}

fn transfer(from: &Engine, to: &Engine, tokens: &[u32]) {
    for first in (0..tokens.len().div_ceil(32)).step_by(2) {
        let prefix = &tokens[..tokens.len().min((first + 2) * 32)];
        assert!(to.import(prefix, first, from.export(prefix, first).unwrap().unwrap()).unwrap());
    }
}

#[test]
fn exported_pages_give_another_engine_the_same_reply() {
    for needs in [vec![FULL], vec![MemoryNeed::SlidingWindow(40), FULL]] {
        let [(from, _), (to, record)] = [0, 1].map(|_| start(config(&needs, 256, 64, 8)));
        run(&from, greedy(prompt(0, 170), 1));
        assert_eq!(from.export(&prompt(0, 171), 0), Ok(None));
        transfer(&from, &to, &prompt(0, 170));
        let [expected, reply] = [&from, &to].map(|engine| run(engine, greedy(prompt(0, 175), 9)));
        assert_eq!(
            (reply.tokens, reply.summary.usage.cached, record.lock().unwrap().rows()),
            (expected.tokens, 170, 13)
        );
        assert_no_leak(&to);

        to.forget(&prompt(0, 170)).unwrap();
        assert_eq!((to.cached_length(&prompt(0, 170)), to.status().pages[0].used), (Ok(0), 0));
        assert_eq!(to.import(&prompt(0, 64), 1, from.export(&prompt(0, 64), 1).unwrap().unwrap()), Ok(false));
    }
}

#[test]
fn a_shifted_reply_is_that_of_the_tokens_that_are_left() {
    for need in [FULL, MemoryNeed::SlidingWindow(20)] {
        let (engine, _) = start(config(&[need], 64, 16, 0));
        let shifted = run(&engine, Request { keep: Some(10), ..greedy(prompt(0, 60), 40) });
        assert_eq!((shifted.summary.finish, shifted.summary.usage.dropped), (Finish::MaxTokens, 54));
        let mut left = [&prompt(0, 60), &shifted.tokens[..4]].concat();
        left.drain(10..37);
        assert_eq!(run(&engine, greedy(left, 27)).tokens, shifted.tokens[4..31]);

        let long = run(&engine, Request { keep: Some(10), ..greedy(prompt(0, 100), 1) });
        let left = [&prompt(0, 10), &prompt(0, 100)[64..]].concat();
        assert_eq!((long.summary.usage.dropped, long.tokens), (54, run(&engine, greedy(left, 1)).tokens));
        assert!(matches!(
            engine.submit(Request { keep: Some(63), ..greedy(prompt(0, 9), 1) }),
            Err(EngineError::KeepsTooMuch { .. })
        ));
        assert_no_leak(&engine);
    }
}
