//! Guessing ahead saves steps where it can, and stops where it cannot.

use std::thread;
use std::time::Duration;

use puna_engine::{Config, Engine, Speculation, Usage};
use puna_plan::MemoryNeed;

use crate::mock::*;

/// With a window of one, each token follows from the last, so a greedy reply soon goes round in a circle.
const CIRCLING: MemoryNeed = MemoryNeed::SlidingWindow(1);

/// The steps and the account of 300 tokens, which must be those of an engine that does not guess.
fn guess(need: MemoryNeed, lookup: bool, model: Option<Engine>) -> (usize, Usage) {
    let usual = Config { sequences: 1, ..config(&[need], 400, 64, 4) };
    // As with real weights, a step costs about the same whatever its rows.
    let slow = Box::new(|_| {
        thread::sleep(Duration::from_millis(4));
        Ok(())
    });
    let (engine, record) =
        start_with(Config { speculation: Speculation { lookup, model, most_tokens: 7 }, ..usual.clone() }, slow);
    let reply = run(&engine, greedy(prompt(0, 10), 300));
    assert_eq!(reply.tokens, run(&start(usual).0, greedy(prompt(0, 10), 300)).tokens);
    assert_no_leak(&engine);
    let steps = record.lock().unwrap().steps.len();
    assert_eq!(steps + reply.summary.usage.accepted, 300);
    (steps, reply.summary.usage)
}

#[test]
fn lookup_follows_a_repetition_and_gives_up_on_noise() {
    assert!(guess(CIRCLING, true, None).0 < 100);
    assert!(guess(FULL, true, None).1.drafted < 50);
}

#[test]
fn a_draft_model_is_used_while_it_is_right() {
    let draft = |need| Some(start(config(&[need], 400, 64, 20)).0);
    let (_, twin) = guess(FULL, false, draft(FULL));
    assert!(twin.accepted > 0 && twin.accepted == twin.drafted);
    assert!(guess(FULL, false, draft(CIRCLING)).1.drafted < 150);
}
