//! What goes into each step, and what becomes of pages.

use puna_engine::{Choice, Config, Finish, Request};
use puna_plan::MemoryNeed;

use crate::mock::*;

#[test]
fn generations_go_before_prompt_chunks() {
    let (engine, record) = start(config(&[FULL], 256, 16, 8));
    run_together(&engine, [greedy(prompt(0, 4), 4), greedy(prompt(1, 50), 1)]);
    let expected = [[(0, 4), (0, 12)], [(4, 1), (12, 15)], [(5, 1), (27, 15)], [(6, 1), (42, 8)]];
    assert_eq!(record.lock().unwrap().steps, expected);
}

#[test]
fn the_youngest_is_pre_empted_and_recomputed() {
    let (engine, record) = start(config(&[FULL], 128, 64, 0));
    let requests = [0, 1].map(|seed| Request { use_cache: false, ..greedy(prompt(seed, 30), 90) });
    let replies = run_together(&engine, requests.clone());
    // Four pages take both to position 64. The elder then runs to its end, and the younger starts again.
    let steps = std::mem::take(&mut record.lock().unwrap().steps);
    assert_eq!(steps[34..36], [vec![(63, 1), (63, 1)], vec![(64, 1)]]);
    assert_eq!(steps[89..92], [[(118, 1)], [(0, 64)], [(64, 1)]]);
    for (reply, request) in replies.iter().zip(requests) {
        assert_eq!(reply.tokens, run(&engine, request).tokens);
    }
    assert_eq!(engine.settle().unwrap()[0].used, 0);
}

#[test]
fn a_window_reuses_its_pages() {
    let (engine, record) = start(config(&[MemoryNeed::SlidingWindow(40)], 2000, 16, 100));
    assert_eq!(run(&engine, Request { use_cache: false, ..greedy(prompt(0, 500), 500) }).tokens.len(), 500);
    assert_eq!(record.lock().unwrap().highest_page, 2);
}

#[test]
fn a_next_turn_computes_only_what_is_new() {
    for need in [FULL, MemoryNeed::SlidingWindow(40)] {
        let (engine, record) = start(config(&[need], 512, 64, 4));
        let mut history = Vec::new();
        for turn in 0..4 {
            let cached = history.len().saturating_sub(1);
            history.extend(prompt(turn, 50));
            let reply = run(&engine, greedy(history.clone(), 20));
            assert_eq!(reply.summary.usage.cached, cached);
            history.extend(reply.tokens);
        }
        assert_eq!(record.lock().unwrap().rows(), history.len() - 1);
    }
}

#[test]
fn a_branch_copies_the_shared_page_and_leaves_the_original() {
    let (engine, record) = start(config(&[FULL], 128, 64, 8));
    let first = run(&engine, greedy(prompt(0, 60), 4));
    let mut branch = prompt(0, 60);
    branch[40] = (branch[40] + 1) % 50;
    assert_eq!(run(&engine, greedy(branch, 4)).summary.usage.cached, 40);
    assert_eq!(record.lock().unwrap().copies, 1);
    let again = run(&engine, greedy(prompt(0, 60), 4));
    assert_eq!((again.summary.usage.cached, again.tokens), (59, first.tokens));
}

#[test]
fn the_cache_keeps_to_its_budget_and_forgets_the_least_recently_used() {
    let (engine, record) = start(Config { cached_pages: vec![4], ..config(&[FULL], 128, 64, 1000) });
    let cached = |first| run(&engine, greedy([vec![first], prompt(0, 59)].concat(), 1)).summary.usage.cached;
    assert_eq!([0, 1, 0, 2, 0, 1].map(cached), [0, 0, 59, 0, 59, 0]);
    (3..40).for_each(|first| assert_eq!(cached(first), 0));
    assert_eq!(record.lock().unwrap().highest_page, 5);
}

#[test]
fn a_request_can_stay_out_of_the_cache() {
    let (engine, _) = start(config(&[FULL], 128, 64, 8));
    let cached = |use_cache| run(&engine, Request { use_cache, ..greedy(prompt(0, 60), 1) }).summary.usage.cached;
    assert_eq!([false, true, false, true].map(cached), [0, 0, 0, 59]);
}

#[test]
fn a_barrier_lines_sequences_up_for_exactly_the_timed_steps() {
    let (engine, record) = start(config(&[FULL], 64, 16, 8));
    let request = |seed| Request {
        barrier: Some(20),
        use_cache: false,
        stream: false,
        ..Request::new(prompt(seed, 21), Choice::Forced(prompt(9, 5)))
    };
    let replies = run_together(&engine, [0, 1, 2].map(request));
    let steps = &record.lock().unwrap().steps;
    let (filling, timed) = steps.split_at(steps.len() - 5);
    assert_eq!(filling.iter().flatten().map(|(_, rows)| rows).sum::<usize>(), 60);
    assert_eq!(timed, (20..25).map(|at| vec![(at, 1); 3]).collect::<Vec<_>>());
    for reply in &replies {
        assert_eq!((&reply.tokens, &reply.summary.finish), (&prompt(9, 5), &Finish::MaxTokens));
        assert_eq!(reply.summary.timings.started, replies[0].summary.timings.started);
    }
}

#[test]
fn a_scored_text_takes_few_steps_and_has_the_bits_of_a_forced_one() {
    for (need, context, rows) in [(FULL, 256, 16), (MemoryNeed::SlidingWindow(5), 256, 3), (FULL, 70, 64)] {
        let (engine, record) = start(config(&[need], context, rows, 0));
        let request = |choice, seed| Request { logprobs: Some(0), ..Request::new(prompt(seed, 21), choice) };
        let scored = run(&engine, request(Choice::Scored(prompt(9, 100)), 0));
        let steps = record.lock().unwrap().steps.len();
        assert!(steps <= 21usize.div_ceil(rows) + scored.tokens.len().div_ceil(rows.min(8)), "{steps} steps");

        let crowded = run_together(&engine, (0..4).map(|seed| request(Choice::Scored(prompt(9, 100)), seed)));
        for (seed, reply) in [&scored].into_iter().enumerate().chain(crowded.iter().enumerate()) {
            let forced = run(&engine, request(Choice::Forced(prompt(9, 100)), seed));
            assert_eq!(reply.tokens, prompt(9, 100.min(context - 21)));
            assert_eq!(reply.logprob_bits.len(), reply.tokens.len());
            assert_eq!((&reply.logprob_bits, &reply.summary.finish), (&forced.logprob_bits, &forced.summary.finish));
        }
        assert_no_leak(&engine);
    }
}
