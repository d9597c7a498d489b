//! Guessing with a smaller model. It has an engine of its own, whose prefix cache remembers each sequence.

use std::time::Instant;

use super::{Average, Costs};
use crate::sequence::Sequence;
use crate::{Choice, Engine, Event, Request};

/// How much of a prompt the smaller model reads between two steps, so that it holds no reply up for long.
const CATCH_UP_TOKENS: usize = 256;
/// While drafting does not pay it is tried again after ever more tokens, up to this many.
const LONGEST_PAUSE: usize = 256;

/// How one sequence has fared.
#[derive(Debug)]
pub(crate) struct Record {
    /// How many of its tokens the smaller model has read.
    known: usize,
    right: f32,
    checked: f32,
    /// The length of the sequence at which to try again, and the pause that leads there.
    retry: (usize, usize),
}

impl Default for Record {
    fn default() -> Self {
        Self { known: 0, right: 1.5, checked: 2.0, retry: (0, 8) }
    }
}

impl Record {
    pub fn observe(&mut self, is_right: bool) {
        (self.right, self.checked) = (0.95 * self.right + f32::from(is_right), 0.95 * self.checked + 1.0);
    }

    /// The number of guesses that gives the most tokens for the time, where each costs this share of a plain token.
    fn best_count(&mut self, length: usize, cost: f32, most: usize) -> usize {
        let odds = self.right / self.checked;
        let rate =
            |count: usize| (0..=count as i32).map(|power| odds.powi(power)).sum::<f32>() / (1.0 + count as f32 * cost);
        match (0..=most).max_by(|&a, &b| rate(a).total_cmp(&rate(b))) {
            Some(0) if cost < 0.9 && length >= self.retry.0 => {
                let pause = (2 * self.retry.1).min(LONGEST_PAUSE);
                self.retry = (length + pause, pause);
                most.min(2)
            }
            count => count.unwrap_or(0),
        }
    }
}

pub(super) struct DraftModel {
    engine: Engine,
    /// The seconds for one guess in each sequence.
    guess_time: Average,
}

impl DraftModel {
    pub fn new(engine: Engine) -> Self {
        Self { engine, guess_time: Average::default() }
    }

    /// Drafts for each sequence up to the count beside it. If the smaller model fails, there is simply no draft.
    pub fn guess(&mut self, wanted: Vec<(&mut Sequence, usize)>, costs: &Costs, vocabulary_size: usize) {
        let cost = costs.of_row(wanted.len()) + costs.in_steps(self.guess_time.get());
        let (mut requests, mut sequences, mut is_timed) = (Vec::new(), Vec::new(), true);
        for (sequence, most) in wanted {
            let (record, length) = (&mut sequence.draft.record, sequence.tokens.len());
            let count = record.best_count(length, cost, most);
            let Some(params) = sequence.sampling().filter(|_| count > 0).cloned() else { continue };
            let record = &mut sequence.draft.record;
            is_timed &= length.abs_diff(record.known) <= most + 1;
            record.known = length.min(record.known + CATCH_UP_TOKENS);
            // The same random draws make the two models agree as often as they can.
            let request = Request::new(sequence.tokens[..record.known].to_vec(), Choice::Sample(params));
            requests.push(Request {
                max_tokens: if record.known == length { count } else { 0 },
                stream: false,
                ..request
            });
            sequences.push(sequence);
        }
        let (began, mut steps) = (Instant::now(), 0);
        for (sequence, events) in sequences.into_iter().zip(self.engine.submit_together(requests).unwrap_or_default()) {
            let tokens =
                events.filter_map(|event| if let Ok(Event::Token(token, _)) = event { Some(token) } else { None });
            let tokens: Vec<_> = tokens.collect();
            steps = steps.max(tokens.len());
            sequence.draft.tokens.extend(tokens.into_iter().take_while(|&token| (token as usize) < vocabulary_size));
            sequence.draft.is_from_model = true;
        }
        if is_timed && steps > 0 {
            self.guess_time.add(began.elapsed().as_secs_f32() / steps as f32);
        }
    }
}
