//! A reply, as it arrives and when it is whole.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;
use std::time::Duration;

use crate::reader::Reader;
use crate::state::Keeper;
use crate::{Error, ErrorKind, Message, Result, ToolCall};

/// A request in progress: an iterator that blocks for each [`Event`], and ends after [`Event::Finished`] or an error.
///
/// The model works ahead whether or not events are read. Dropping this cancels the request.
#[must_use = "dropping a generation cancels it"]
pub struct Generation {
    source: puna_engine::Generation,
    reader: Reader,
    ready: VecDeque<Event>,
    /// The tokens so far, if a cache folder is to get them.
    keeping: Option<(Keeper, Vec<u32>)>,
}

/// One piece of news about a request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The next token. Any text that it completes follows.
    Token(Token),
    /// More of the answer: whole characters, and no part of a stop string.
    Text(String),
    /// More of the reasoning that comes before it.
    Reasoning(String),
    /// A call begins. Its arguments are empty here, and follow.
    ToolCall(ToolCall),
    /// More of the latest call's arguments.
    ToolArguments(String),
    /// How much of the prompt is ready, if the request asked for [`progress`](crate::Request::progress).
    #[non_exhaustive]
    Progress {
        /// Its tokens that are.
        computed: usize,
        /// Those of them that an earlier request had computed.
        cached: usize,
    },
    /// The last event.
    Finished(Summary),
    /// Only for puna's own front ends, and not stable.
    #[doc(hidden)]
    Logits(Vec<f32>),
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
    /// The model ended it, and awaits the results of its calls.
    ToolCalls,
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
#[derive(Clone, Debug, PartialEq)]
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
    /// Tokens that were guessed ahead.
    pub drafted_tokens: usize,
    /// Of those, how many were right.
    pub accepted_tokens: usize,
    /// Tokens that [context shifts](crate::Request::context_shift) dropped.
    pub dropped_tokens: usize,
    /// How long it waited for its turn.
    pub queue_time: Duration,
    /// From the start of work to the first token.
    pub prompt_time: Duration,
    /// From the first token to the last.
    pub generation_time: Duration,
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// Its answer.
    pub text: String,
    /// What the model thought first.
    pub reasoning: String,
    /// Its calls.
    pub tool_calls: Vec<ToolCall>,
    /// Its tokens, with any that ended it.
    pub tokens: Vec<Token>,
    /// Its account.
    pub summary: Summary,
}

impl Reply {
    /// The reply as a turn of the conversation.
    pub fn to_message(&self) -> Message {
        Message::assistant(&self.text).with_reasoning(&self.reasoning).with_tool_calls(self.tool_calls.clone())
    }
}

/// What has arrived of a reply.
#[derive(Debug, Default)]
pub struct Gatherer {
    text: String,
    reasoning: String,
    tool_calls: Vec<ToolCall>,
    tokens: Vec<Token>,
}

impl Gatherer {
    /// Returns the reply at its last event.
    pub fn add(&mut self, event: Event) -> Option<Reply> {
        match event {
            Event::Progress { .. } | Event::Logits(_) => {}
            Event::Token(token) => self.tokens.push(token),
            Event::Text(more) => self.text.push_str(&more),
            Event::Reasoning(more) => self.reasoning.push_str(&more),
            Event::ToolCall(call) => self.tool_calls.push(call),
            Event::ToolArguments(more) => self.tool_calls.last_mut()?.arguments.push_str(&more),
            Event::Finished(summary) => {
                let Self { text, reasoning, tool_calls, tokens } = std::mem::take(self);
                return Some(Reply { text, reasoning, tool_calls, tokens, summary });
            }
        }
        None
    }
}

/// Ends a request from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(pub(crate) puna_engine::Canceller);

impl Canceller {
    /// Ends the request with [`Finish::Cancelled`] after the current step, unless it has ended already.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl Generation {
    pub(crate) fn new(source: puna_engine::Generation, reader: Reader, keeping: Option<(Keeper, Vec<u32>)>) -> Self {
        Self { source, reader, ready: VecDeque::new(), keeping }
    }

    /// Like [`next`](Iterator::next), without blocking the thread. It works on any async runtime.
    pub async fn next_async(&mut self) -> Option<Result<Event>> {
        while self.ready.is_empty() {
            let event = self.source.next_async().await?;
            if let Err(error) = self.take(event) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }

    fn take(&mut self, event: Result<puna_engine::Event, puna_engine::EngineError>) -> Result<()> {
        let event = event.map_err(Error::engine)?;
        match (&event, &mut self.keeping) {
            (puna_engine::Event::Token(token, _), Some((_, tokens))) => tokens.push(*token),
            (puna_engine::Event::Finished(_), Some((keeper, tokens))) => keeper.keep(std::mem::take(tokens)),
            _ => {}
        }
        self.reader.read(event, &mut self.ready);
        Ok(())
    }

    /// Waits for the end, and gathers the events not yet read.
    pub fn wait(self) -> Result<Reply> {
        let mut gatherer = Gatherer::default();
        for event in self {
            if let Some(reply) = gatherer.add(event?) {
                return Ok(reply);
            }
        }
        Err(Error::new(ErrorKind::InvalidInput, "the generation was already read to its end; either iterate or wait"))
    }

    /// A way to cancel while another thread waits for events.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.source.canceller())
    }
}

impl Iterator for Generation {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let event = self.source.next()?;
            if let Err(error) = self.take(event) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl FusedIterator for Generation {}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").finish_non_exhaustive()
    }
}
