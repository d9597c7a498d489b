//! A reply, as it arrives and when it is whole.

use std::fmt;
use std::iter::FusedIterator;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// A request in progress: an iterator that blocks for each [`Event`], and ends after [`Event::Finished`] or an error.
///
/// The model works ahead whether or not events are read. Dropping this cancels the request.
#[must_use = "dropping a generation cancels it"]
pub struct Generation(pub(crate) puna_engine::Generation);

/// One piece of news about a request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The next token. Any text that it completes follows.
    Token(Token),
    /// More of the reply: whole characters, and no part of a stop string.
    Text(String),
    /// The last event.
    Finished(Summary),
}

/// A generated token. Log-probabilities are the model's own, before any sampling setting changes them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id.
    pub id: u32,
    /// Its log-probability, if the request asked for [`logprobs`](crate::Request::logprobs).
    pub logprob: Option<f32>,
    /// As many of the likeliest tokens in its place as were asked for, likeliest first.
    pub top: Vec<Logprob>,
}

/// A token that the model considered.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// Its id.
    pub id: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

/// Why a reply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    EndToken,
    /// It reached this stop string.
    Stop(String),
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// Prompt and reply fill the context.
    ContextFull,
    /// A [`Canceller`] ended it.
    Cancelled,
}

/// The account of a finished request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub finish: Finish,
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// Of those, how many an earlier request had already computed.
    pub cached_tokens: usize,
    /// Tokens in the reply, with any that ended it.
    pub generated_tokens: usize,
    /// From the start of work to the first token.
    pub prompt_time: Duration,
    /// From the first token to the last.
    pub generation_time: Duration,
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// Its text.
    pub text: String,
    /// Its tokens, with any that ended it.
    pub tokens: Vec<Token>,
    /// Its account.
    pub summary: Summary,
}

/// Ends a request from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(puna_engine::Canceller);

impl Canceller {
    /// Ends the request with [`Finish::Cancelled`] after the current step, unless it has ended already.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl Generation {
    /// Waits for the end, and gathers the events not yet read.
    pub fn wait(self) -> Result<Reply> {
        let (mut text, mut tokens) = (String::new(), Vec::new());
        for event in self {
            match event? {
                Event::Token(token) => tokens.push(token),
                Event::Text(more) => text.push_str(&more),
                Event::Finished(summary) => return Ok(Reply { text, tokens, summary }),
            }
        }
        Err(Error::new(ErrorKind::InvalidInput, "the generation was already read to its end; either iterate or wait"))
    }

    /// A way to cancel while another thread waits for events.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.0.canceller())
    }
}

impl Iterator for Generation {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(publish).map_err(Error::engine))
    }
}

impl FusedIterator for Generation {}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").finish_non_exhaustive()
    }
}

fn publish(event: puna_engine::Event) -> Event {
    use puna_engine as inner;
    match event {
        inner::Event::Token(id, logprobs) => {
            let top = logprobs.iter().flat_map(|logprobs| &logprobs.top);
            let top = top.map(|other| Logprob { id: other.token, logprob: other.logprob }).collect();
            Event::Token(Token { id, logprob: logprobs.map(|logprobs| logprobs.chosen), top })
        }
        inner::Event::Text(text) => Event::Text(text),
        inner::Event::Finished(inner::Summary { finish, usage, timings }) => Event::Finished(Summary {
            finish: match finish {
                inner::Finish::EndToken => Finish::EndToken,
                inner::Finish::Stop(text) => Finish::Stop(text),
                inner::Finish::MaxTokens => Finish::MaxTokens,
                inner::Finish::ContextFull => Finish::ContextFull,
                inner::Finish::Cancelled => Finish::Cancelled,
            },
            prompt_tokens: usage.prompt,
            cached_tokens: usage.cached,
            generated_tokens: usage.generated,
            prompt_time: timings.prompted - timings.started,
            generation_time: timings.finished - timings.prompted,
        }),
    }
}
