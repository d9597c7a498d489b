//! Refusals, endings, cancellation and failures.

use std::sync::{Arc, mpsc};

use puna_engine::{Config, Engine, EngineError, Event, Finish, Request};
use puna_plan::StageError;

use crate::mock::*;

#[test]
fn bad_requests_are_refused_at_once() {
    let (engine, record) = start(config(&[FULL], 64, 16, 0));
    let refusal = |request| engine.submit_together([greedy(vec![1], 1), request]).err().unwrap();
    assert_eq!(refusal(greedy(vec![], 1)), EngineError::EmptyPrompt);
    assert_eq!(refusal(greedy(prompt(0, 64), 1)), EngineError::PromptTooLong { prompt_tokens: 64, context: 64 });
    assert_eq!(refusal(greedy(vec![50], 1)), EngineError::UnknownToken { token: 50, vocabulary_size: 50 });
    assert_eq!(refusal(Request { stop: vec![String::new()], ..greedy(vec![1], 1) }), EngineError::EmptyStop);
    engine.settle().unwrap();
    assert_eq!(record.lock().unwrap().rows(), 0);
}

#[test]
fn a_pool_smaller_than_the_context_is_refused() {
    let mut config = config(&[FULL], 64, 16, 0);
    config.context += 1;
    let (stage, _) = stage(&config, Box::new(|_| Ok(())));
    assert!(matches!(Engine::start(stage, Arc::new(Letters), config), Err(EngineError::Config(_))));
}

#[test]
fn a_full_context_is_its_own_reason() {
    let (engine, _) = start(config(&[FULL], 64, 16, 0));
    let ending = |max_tokens| {
        let summary = run(&engine, greedy(prompt(0, 60), max_tokens)).summary;
        (summary.finish, summary.usage.generated)
    };
    assert_eq!([0, 4, 5].map(ending), [(Finish::MaxTokens, 0), (Finish::MaxTokens, 4), (Finish::ContextFull, 4)]);
}

#[test]
fn cancelling_or_dropping_ends_a_request_within_a_step() {
    let ((entered, in_step), (proceed, gate)) = (mpsc::channel(), mpsc::channel());
    let pause_in_third_step = move |steps| {
        if steps == 2 {
            entered.send(()).unwrap();
            gate.recv().unwrap()
        }
        Ok(())
    };
    let (engine, record) = start_with(config(&[FULL], 512, 2, 8), Box::new(pause_in_third_step));
    let generations = engine.submit_together([0, 1, 2].map(|token| greedy(vec![token], 500))).unwrap();
    let [dropped, running, waiting] = generations.try_into().ok().unwrap();
    in_step.recv().unwrap();
    drop(dropped);
    running.canceller().cancel();
    waiting.canceller().cancel();
    proceed.send(()).unwrap();
    for (generation, tokens) in [(running, 3), (waiting, 0)] {
        let reply = collect(generation);
        assert_eq!((reply.summary.finish, reply.tokens.len()), (Finish::Cancelled, tokens));
    }
    assert_no_leak(&engine);
    assert_eq!(record.lock().unwrap().steps.len(), 3);
}

#[test]
fn cancelling_some_that_wait_leaves_the_others_in_their_order() {
    let (proceed, gate) = mpsc::channel();
    let pause_in_first_step = move |steps| {
        if steps == 0 {
            gate.recv().unwrap()
        }
        Ok(())
    };
    let config = Config { sequences: 1, ..config(&[FULL], 64, 16, 0) };
    let (engine, record) = start_with(config, Box::new(pause_in_first_step));
    let request = |length| Request { use_cache: false, ..greedy(prompt(0, length), 1) };
    let generations = engine.submit_together((1..=6).map(request)).unwrap();
    generations.iter().skip(1).step_by(2).for_each(|generation| generation.canceller().cancel());
    proceed.send(()).unwrap();
    let replies = generations.into_iter().map(collect);
    assert!(replies.map(|reply| reply.summary.finish == Finish::Cancelled).eq([false, true].repeat(3)));
    assert_eq!(record.lock().unwrap().steps, [[(0, 1)], [(0, 3)], [(0, 5)]]);
}

#[test]
fn a_reader_that_does_not_read_holds_nobody_up() {
    let (engine, _) = start(config(&[FULL], 512, 16, 0));
    let unread = engine.submit(greedy(vec![1], 500)).unwrap();
    assert_eq!(run(&engine, greedy(vec![2], 500)).tokens.len(), 500);
    drop(engine);
    assert_eq!(collect(unread).tokens.len(), 500);
}

#[test]
fn a_refused_step_fails_its_requests_and_the_engine_goes_on() {
    let mut refusal = Some(StageError::BadStep("of a test"));
    let refuse_once = move |steps| refusal.take_if(|_| steps == 1).map_or(Ok(()), Err);
    let (engine, _) = start_with(config(&[FULL], 64, 16, 0), Box::new(refuse_once));
    let events: Vec<_> = engine.submit(greedy(vec![1], 9)).unwrap().collect();
    assert!(matches!(events[..], [Ok(Event::Token(..)), Ok(Event::Text(_)), Err(EngineError::Stage(_))]));
    assert_eq!(engine.settle().unwrap()[0].used, 0);
    assert_eq!(run(&engine, greedy(vec![1], 9)).tokens.len(), 9);
}

#[test]
fn a_panic_becomes_an_error_for_every_request() {
    let (engine, _) = start_with(config(&[FULL], 64, 1, 0), Box::new(|_| panic!("on purpose")));
    let stopped = EngineError::Stopped("on purpose".into());
    for _before_and_after in 0..2 {
        for generation in engine.submit_together([greedy(vec![1], 9), greedy(vec![2], 9)]).unwrap() {
            assert_eq!(generation.collect::<Vec<_>>(), [Err(stopped.clone())]);
        }
    }
    assert_eq!(engine.settle(), Err(stopped));
}

#[test]
fn the_stage_warms_up_once_and_is_freed_with_the_engine() {
    let (engine, record) = start(config(&[FULL], 64, 16, 0));
    engine.settle().unwrap();
    assert_eq!(record.lock().unwrap().warm_ups, 5);
    run(&engine, greedy(vec![1], 3));
    engine.settle().unwrap();
    assert_eq!(record.lock().unwrap().warm_ups, 5);
    drop(engine);
    assert_eq!(Arc::strong_count(&record), 1);
}
