//! A request in progress: its tokens, how the next is chosen, and when it ends.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use puna_sample::constraint::Constraint;
use puna_sample::{Sampler, logprob, top_logprobs};

use crate::pages::Tables;
use crate::text::TextFilter;
use crate::{
    Canceller, Choice, Config, EngineError, Event, Finish, Logprobs, Request, Summary, Timings, Usage, Vocabulary,
};

pub(crate) type Message = Result<Event, EngineError>;

enum Source {
    Sampler(Box<(Sampler, Option<Box<dyn Constraint>>)>),
    Known { tokens: Vec<u32>, runs_ahead: bool },
}

pub(crate) struct Sequence {
    /// The prompt, then the reply so far.
    pub tokens: Vec<u32>,
    /// How many of them are in the stage's memory.
    pub computed: usize,
    /// How many more the coming step computes.
    pub rows: usize,
    pub tables: Tables,
    pub use_cache: bool,
    pub barrier: Option<usize>,
    pub canceller: Canceller,
    /// Set once it has ended, for the scheduler to retire it.
    pub outcome: Option<Result<Finish, EngineError>>,
    source: Source,
    prompt_tokens: usize,
    cached_tokens: usize,
    max_tokens: usize,
    context: usize,
    logprobs: Option<usize>,
    special: bool,
    shown: Arc<[u32]>,
    text: TextFilter,
    /// The events so far, if they are not streamed.
    unsent: Option<Vec<Event>>,
    sender: Sender<Message>,
    submitted: Instant,
    started: Option<Instant>,
    prompted: Option<Instant>,
}

impl Sequence {
    /// Checks a request, so that nothing in it can fail a step that it shares with others.
    pub fn new(request: Request, config: &Config) -> Result<(Self, Receiver<Message>), EngineError> {
        let Request {
            prompt,
            choice,
            constraint,
            max_tokens,
            stop,
            logprobs,
            special,
            shown,
            use_cache,
            stream,
            barrier,
        } = request;
        let Config { context, vocabulary_size, .. } = *config;
        let check_ids = |tokens: &[u32]| match tokens.iter().find(|&&token| token as usize >= vocabulary_size) {
            Some(&token) => Err(EngineError::UnknownToken { token, vocabulary_size }),
            None => Ok(()),
        };
        check_ids(&prompt)?;
        let runs_ahead = matches!(choice, Choice::Scored(_));
        let (max_tokens, source) = match choice {
            Choice::Sample(params) => {
                (max_tokens, Source::Sampler(Box::new((Sampler::new(params, vocabulary_size)?, constraint))))
            }
            Choice::Forced(tokens) | Choice::Scored(tokens) => {
                check_ids(&tokens)?;
                (max_tokens.min(tokens.len()), Source::Known { tokens, runs_ahead })
            }
        };
        if prompt.is_empty() {
            return Err(EngineError::EmptyPrompt);
        }
        if prompt.len() + max_tokens.min(1) > context {
            return Err(EngineError::PromptTooLong { prompt_tokens: prompt.len(), context });
        }
        if stop.iter().any(String::is_empty) {
            return Err(EngineError::EmptyStop);
        }
        let (sender, receiver) = mpsc::channel();
        let sequence = Self {
            prompt_tokens: prompt.len(),
            barrier: barrier.map(|position| position.min(prompt.len() - 1)),
            tokens: prompt,
            computed: 0,
            rows: 0,
            tables: Tables::default(),
            use_cache,
            canceller: Canceller::default(),
            outcome: None,
            source,
            cached_tokens: 0,
            max_tokens,
            context,
            logprobs: logprobs.map(|count| count.min(vocabulary_size)),
            special,
            shown,
            text: TextFilter::new(stop),
            unsent: (!stream).then(Vec::new),
            sender,
            submitted: Instant::now(),
            started: None,
            prompted: None,
        };
        Ok((sequence, receiver))
    }

    /// How many tokens it could compute now.
    pub fn ready(&self) -> usize {
        self.barrier.unwrap_or(self.tokens.len()).saturating_sub(self.computed)
    }

    /// Tokens that will follow those that it has, and whose logits it will need.
    pub fn upcoming(&self) -> &[u32] {
        let Source::Known { tokens, runs_ahead: true } = &self.source else { return &[] };
        let end = self.max_tokens.min(self.context - self.prompt_tokens).saturating_sub(1);
        tokens.get(self.generated()..end).unwrap_or_default()
    }

    /// Notes that work begins, unless it is only resuming after pre-emption.
    pub fn start(&mut self) {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.cached_tokens = self.computed;
        }
    }

    pub fn pass_barrier(&mut self, now: Instant) {
        if self.barrier.take().is_some() {
            self.started = Some(now);
        }
    }

    /// Appends the token that follows from `logits`, and says whether the reply ends there.
    pub fn extend(&mut self, logits: &[f32], vocabulary: &dyn Vocabulary) -> Result<Option<Finish>, EngineError> {
        self.prompted.get_or_insert_with(Instant::now);
        if self.max_tokens == 0 {
            return Ok(Some(Finish::MaxTokens));
        }
        let generated = self.generated();
        let (token, may_end) = match &mut self.source {
            Source::Sampler(drawing) => match &mut **drawing {
                (sampler, Some(constraint)) => (sampler.sample_within(&mut **constraint, logits, &self.tokens)?, true),
                (sampler, None) => (sampler.sample(logits, &self.tokens)?, true),
            },
            Source::Known { tokens, .. } => (tokens[generated], false),
        };
        let logprobs = match self.logprobs {
            Some(count) => Some(Logprobs { chosen: logprob(logits, token)?, top: top_logprobs(logits, count)? }),
            None => None,
        };
        self.tokens.push(token);
        self.emit(Event::Token(token, logprobs));

        let ends = may_end && vocabulary.ends_generation(token);
        let mut stop = None;
        if !ends || self.special {
            let (text, special);
            special = self.special || self.shown.binary_search(&token).is_ok();
            (text, stop) = self.text.push(|bytes| vocabulary.append_bytes(token, special, bytes));
            self.emit_text(text);
        }
        Ok(match stop {
            Some(stop) => Some(Finish::Stop(stop)),
            None if ends => Some(Finish::EndToken),
            None if self.generated() == self.max_tokens => Some(Finish::MaxTokens),
            None if self.tokens.len() == self.context => Some(Finish::ContextFull),
            None => None,
        })
    }

    /// Sends whatever is left, and then the outcome.
    pub fn close(mut self, outcome: Result<Finish, EngineError>) {
        let finished = Instant::now();
        let text = self.text.flush();
        self.emit_text(text);
        let usage = Usage { prompt: self.prompt_tokens, cached: self.cached_tokens, generated: self.generated() };
        let [started, prompted] = [self.started, self.prompted].map(|time| time.unwrap_or(finished));
        let timings = Timings { submitted: self.submitted, started, prompted, finished };
        let last = outcome.map(|finish| Event::Finished(Summary { finish, usage, timings }));
        for message in self.unsent.take().into_iter().flatten().map(Ok).chain([last]) {
            self.send(message);
        }
    }

    fn generated(&self) -> usize {
        self.tokens.len() - self.prompt_tokens
    }

    fn emit_text(&mut self, text: String) {
        if !text.is_empty() {
            self.emit(Event::Text(text));
        }
    }

    fn emit(&mut self, event: Event) {
        match &mut self.unsent {
            Some(events) => events.push(event),
            None => self.send(Ok(event)),
        }
    }

    /// Never blocks. A reader that has gone has also cancelled, so there is nothing to do about one.
    fn send(&self, message: Message) {
        let _ = self.sender.send(message);
    }
}
