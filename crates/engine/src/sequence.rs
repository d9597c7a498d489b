//! A request in progress: its tokens, how the next is chosen, and when it ends.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use flume::{Receiver, Sender};
use puna_plan::{Step, Traits, Wanted};
use puna_sample::constraint::Constraint;
use puna_sample::{Sampler, SamplingParams, logprob, top_logprobs};

use crate::draft::Draft;
use crate::engine::Ticket;
use crate::marks::Marks;
use crate::pages::Tables;
use crate::pictures::Pictures;
use crate::pooling::Pool;
use crate::prefix::Key;
use crate::text::TextFilter;
use crate::{
    Answer, Canceller, Choice, Config, EngineError, Event, Finish, Logprobs, Request, Summary, Timings, Totals, Usage,
    Vocabulary,
};

pub(crate) type Message = Result<Event, EngineError>;

enum Source {
    Sampler(Box<(Sampler, Option<Box<dyn Constraint>>)>),
    Known { tokens: Vec<u32>, runs_ahead: bool },
    Embedder(Pool),
}

pub(crate) struct Sequence {
    /// The prompt, then the reply so far, less what shifts have dropped.
    pub tokens: Vec<u32>,
    /// How many of them are in the stage's memory.
    pub computed: usize,
    /// How many more the coming step computes.
    pub rows: usize,
    /// The step in progress that has those rows, once it is launched.
    pub flight: Option<u64>,
    /// It has computed none of them itself.
    pub is_untouched: bool,
    pub tables: Tables,
    pub marks: Marks,
    pub adapter_scales: Arc<[f32]>,
    pub span: usize,
    pub pictures: Pictures,
    second_segment: Option<usize>,
    pub draft: Draft,
    pub use_cache: bool,
    pub barrier: Option<usize>,
    pub canceller: Canceller,
    /// Set once it has ended, for the scheduler to retire it.
    pub outcome: Option<Result<Finish, EngineError>>,
    source: Source,
    usage: Usage,
    max_tokens: usize,
    context: usize,
    keep: Option<usize>,
    logprobs: Option<usize>,
    sends_logits: bool,
    is_steered: bool,
    /// The logits that it has sent, while it waits for an answer.
    held: Option<Vec<f32>>,
    special: bool,
    shown: Arc<[u32]>,
    reports_progress: bool,
    text: TextFilter,
    /// The events so far, if they are not streamed.
    unsent: Option<Vec<Event>>,
    sender: Sender<Message>,
    ticket: Option<Ticket>,
    submitted: Instant,
    started: Option<Instant>,
    prompted: Option<Instant>,
}

impl Sequence {
    pub fn new(
        request: Request,
        config: &Config,
        (ticket, canceller): (Ticket, Canceller),
    ) -> Result<(Self, Receiver<Message>), EngineError> {
        let Config { context, vocabulary_size, .. } = *config;
        request.check(config)?;
        let (span, keep) = (config.layout.span(&request.prompt), request.kept(config));
        let Request { prompt, max_tokens, .. } = request;
        let runs_ahead = matches!(request.choice, Choice::Scored(_));
        let (max_tokens, source) = match request.choice {
            Choice::Sample(params) => {
                (max_tokens, Source::Sampler(Box::new((Sampler::new(params, vocabulary_size)?, request.constraint))))
            }
            Choice::Forced(tokens) | Choice::Scored(tokens) => {
                (max_tokens.min(tokens.len()), Source::Known { tokens, runs_ahead })
            }
            Choice::Embed(pooling) => (0, Source::Embedder(Pool::new(pooling))),
        };
        let (sender, receiver) = flume::unbounded();
        let mut sequence = Self {
            usage: Usage { prompt: prompt.len(), ..Usage::default() },
            barrier: request
                .barrier
                .map(|position| position.min(prompt.len() - 1))
                .filter(|&position| position >= span),
            tokens: prompt,
            computed: 0,
            rows: 0,
            flight: None,
            is_untouched: true,
            tables: Tables::default(),
            marks: Marks::default(),
            adapter_scales: request.adapter_scales.unwrap_or_else(|| Arc::clone(&config.adapter_scales)),
            span,
            pictures: Pictures::new(request.pictures),
            second_segment: request.second_segment,
            draft: Draft::default(),
            use_cache: request.use_cache && !matches!(source, Source::Embedder(_)),
            canceller,
            outcome: None,
            source,
            max_tokens,
            context,
            keep,
            logprobs: request.logprobs.map(|count| count.min(vocabulary_size)),
            sends_logits: request.logits || request.is_steered,
            is_steered: request.is_steered,
            held: None,
            special: request.special,
            shown: request.shown,
            reports_progress: request.progress,
            text: TextFilter::new(request.stop)?,
            unsent: (!request.stream && !request.is_steered).then(Vec::new),
            sender,
            ticket: Some(ticket),
            submitted: Instant::now(),
            started: None,
            prompted: None,
        };
        sequence.shift();
        Ok((sequence, receiver))
    }

    pub fn key(&self) -> Key<'_> {
        Key {
            tokens: &self.tokens,
            adapter_scales: &self.adapter_scales,
            span: self.span,
            stamps: &self.pictures.stamps,
        }
    }

    /// Whether it has rows in the step that is being made up.
    pub fn is_boarding(&self) -> bool {
        self.rows > 0 && self.flight.is_none()
    }

    /// Adds its rows to a step.
    pub fn push_rows(&self, step: &mut Step) {
        let (length, end) = (self.tokens.len(), (self.computed + self.rows).min(self.tokens.len()));
        let ahead = &self.upcoming()[..self.computed + self.rows - end];
        step.begin_sequence(self.computed, self.tables.iter());
        step.describe(
            Traits { span: self.span, second_segment: self.second_segment, tentative: ahead.len() },
            &self.adapter_scales,
        );
        for position in self.computed..end {
            let wanted = match &self.source {
                Source::Embedder(pool) => pool.wants(position, length).then_some(Wanted::Embedding),
                _ => (position + 1 == length).then_some(Wanted::Logits),
            };
            self.pictures.push_row(step, position, self.tokens[position], wanted.unwrap_or(Wanted::Nothing));
        }
        (end..).zip(ahead).for_each(|(position, &token)| self.pictures.push_row(step, position, token, Wanted::Logits));
    }

    /// How many tokens it could compute now.
    pub fn ready(&self) -> usize {
        self.barrier.unwrap_or(self.tokens.len()).saturating_sub(self.computed)
    }

    /// How many of those must go into one step, if they cannot be cut anywhere.
    pub fn indivisible(&self) -> Option<usize> {
        let block = self.pictures.next_block(self.computed).filter(|block| block.start == self.computed);
        (self.computed < self.span).then(|| self.ready()).or(block.map(|block| block.len()))
    }

    /// Asks for the pictures that it has yet to read, and says whether it must pause for them.
    pub fn awaits_pictures(&mut self) -> bool {
        self.pictures.ask(self.computed, &self.canceller)
    }

    /// Whether all that it has left to compute is its reply's last token.
    pub fn is_generating(&self) -> bool {
        self.usage.generated > 0 && self.ready() == 1
    }

    pub fn is_streamed(&self) -> bool {
        self.unsent.is_none()
    }

    /// How its tokens are drawn, if they are.
    pub fn sampling(&self) -> Option<&SamplingParams> {
        if let Source::Sampler(drawing) = &self.source { Some(drawing.0.params()) } else { None }
    }

    /// How many tokens past those that it has could have their logits used.
    pub fn most_ahead(&self) -> usize {
        let room = (self.max_tokens - self.usage.generated).min(self.context - self.tokens.len());
        if self.is_steered { 0 } else { room.saturating_sub(1) }
    }

    /// Tokens that will or may follow those that it has.
    pub fn upcoming(&self) -> &[u32] {
        match &self.source {
            Source::Known { tokens, runs_ahead: true } => &tokens[self.usage.generated..][..self.most_ahead()],
            _ => &self.draft.tokens,
        }
    }

    /// Notes that work begins, unless it is only resuming after pre-emption.
    pub fn start(&mut self) {
        self.started.get_or_insert_with(Instant::now);
    }

    /// Notes that its first `length` tokens need no computing, and returns how many more of its prompt that saves.
    pub fn skip_to(&mut self, length: usize) -> usize {
        self.computed = length;
        let cached = if self.prompted.is_none() { length.max(self.usage.cached) } else { self.usage.cached };
        cached - mem::replace(&mut self.usage.cached, cached)
    }

    pub fn pass_barrier(&mut self, now: Instant) {
        if self.barrier.take().is_some() {
            self.started = Some(now);
        }
    }

    /// Takes the results of its rows. Those after a wrong guess are of no use, and do not count as computed.
    pub fn advance<'a>(
        &mut self,
        (embeddings, results): (impl Iterator<Item = &'a [f32]>, impl ExactSizeIterator<Item = &'a [f32]>),
        vocabulary: &dyn Vocabulary,
        totals: &mut Totals,
    ) {
        let start = self.computed;
        self.computed = (start + mem::take(&mut self.rows)).min(self.tokens.len());
        if let Source::Embedder(pool) = &mut self.source {
            pool.add(start, embeddings);
            if self.computed == self.tokens.len() {
                let embedding = Event::Embedding(pool.finish(self.computed));
                self.emit(embedding);
                self.outcome = Some(Ok(Finish::MaxTokens));
            }
        }
        self.is_untouched = false;
        if self.reports_progress && self.prompted.is_none() {
            self.emit(Event::Progress { computed: self.computed, cached: self.usage.cached });
        }
        let before = self.usage;
        self.draft.tokens.truncate(results.len().saturating_sub(1));
        self.usage.drafted += self.draft.tokens.len();
        for (index, logits) in results.enumerate() {
            self.computed = self.tokens.len();
            self.prompted.get_or_insert_with(Instant::now);
            if self.sends_logits {
                self.emit(Event::Logits(logits.to_vec()));
            }
            if self.is_steered {
                self.held = Some(logits.to_vec());
                break;
            }
            self.outcome = self.extend([logits; 2], vocabulary).transpose();
            let is_guessed = self.outcome.is_none() && self.draft.observe(&self.tokens, index);
            self.usage.accepted += usize::from(is_guessed);
            if self.outcome.is_some() || (!is_guessed && self.sampling().is_some()) {
                break;
            }
        }
        self.draft.tokens.clear();
        totals.generated_tokens += (self.usage.generated - before.generated) as u64;
        totals.drafted_tokens += (self.usage.drafted - before.drafted) as u64;
        totals.accepted_tokens += (self.usage.accepted - before.accepted) as u64;
        totals.longest_sequence = totals.longest_sequence.max(self.tokens.len());
    }

    /// If the context is full and may be shifted, drops halves of what follows the kept tokens until it is not.
    ///
    /// The rest is then computed afresh, so a shifted reply has the bits of a prompt of those tokens.
    pub fn shift(&mut self) -> bool {
        let Some(keep) = self.keep.filter(|_| self.tokens.len() >= self.context && self.outcome.is_none()) else {
            return false;
        };
        let half = (self.context - keep) / 2;
        let dropped = (self.tokens.len() + 1 - self.context).next_multiple_of(half);
        self.tokens.drain(keep..keep + dropped);
        self.computed = self.computed.min(keep);
        self.usage.dropped += dropped;
        (self.draft, self.marks) = Default::default();
        if let Source::Sampler(drawing) = &mut self.source {
            drawing.0.forget(keep..keep + dropped);
        }
        true
    }

    pub fn is_paused(&self) -> bool {
        self.held.is_some() || self.pictures.are_awaited
    }

    /// Goes on from a pause if what it waits for has come or it is cancelled, and says whether it does.
    pub fn resume(&mut self, vocabulary: &dyn Vocabulary, totals: &mut Totals) -> bool {
        if self.pictures.are_awaited {
            match self.pictures.arrival() {
                _ if self.canceller.is_cancelled() => self.outcome = Some(Ok(Finish::Cancelled)),
                None => return false,
                Some(arrival) => self.outcome = arrival.err().map(Err),
            }
            self.pictures.are_awaited = false;
            return true;
        }
        let answer = self.canceller.take_answer();
        let Some(own) = self.held.take_if(|_| answer.is_some() || self.canceller.is_cancelled()) else { return false };
        let before = self.usage.generated;
        self.outcome = match answer {
            None => Some(Ok(Finish::Cancelled)),
            Some(Answer::Stop) => Some(Ok(Finish::Stop(String::new()))),
            Some(Answer::Continue) => self.extend([&own; 2], vocabulary).transpose(),
            Some(Answer::Logits(logits)) => self.extend([&own, &logits], vocabulary).transpose(),
        };
        totals.generated_tokens += (self.usage.generated - before) as u64;
        true
    }

    /// Appends the token that follows from `logits`, and says whether the reply ends there. `own` are the model's.
    fn extend(
        &mut self,
        [own, logits]: [&[f32]; 2],
        vocabulary: &dyn Vocabulary,
    ) -> Result<Option<Finish>, EngineError> {
        if self.max_tokens == 0 {
            return Ok(Some(Finish::MaxTokens));
        }
        let (token, may_end) = match &mut self.source {
            Source::Sampler(drawing) => match &mut **drawing {
                (sampler, Some(constraint)) => (sampler.sample_within(&mut **constraint, logits, &self.tokens)?, true),
                (sampler, None) => (sampler.sample(logits, &self.tokens)?, true),
            },
            Source::Known { tokens, .. } => (tokens[self.usage.generated], false),
            Source::Embedder(_) => return Ok(Some(Finish::MaxTokens)),
        };
        let logprobs = match self.logprobs {
            Some(count) => Some(Logprobs { chosen: logprob(own, token)?, top: top_logprobs(own, count)? }),
            None => None,
        };
        self.tokens.push(token);
        self.usage.generated += 1;
        self.emit(Event::Token(token, logprobs));

        let ends = may_end && vocabulary.ends_generation(token);
        let mut stop = None;
        if !ends || self.special {
            let special = self.special || self.shown.binary_search(&token).is_ok();
            let text;
            (text, stop) = self.text.push(|bytes| vocabulary.append_bytes(token, special, bytes));
            self.emit_text(text);
        }
        Ok(match stop {
            Some(stop) => Some(Finish::Stop(stop)),
            None if ends => Some(Finish::EndToken),
            None if self.usage.generated == self.max_tokens => Some(Finish::MaxTokens),
            None if self.tokens.len() == self.context && self.keep.is_none() => Some(Finish::ContextFull),
            None => None,
        })
    }

    /// Sends whatever is left, and then the outcome.
    pub fn close(mut self, outcome: Result<Finish, EngineError>) {
        let finished = Instant::now();
        self.ticket = None;
        let text = self.text.flush();
        self.emit_text(text);
        let [started, prompted] = [self.started, self.prompted].map(|time| time.unwrap_or(finished));
        let timings = Timings { submitted: self.submitted, started, prompted, finished };
        let last = outcome.map(|finish| Event::Finished(Summary { finish, usage: self.usage, timings }));
        for message in self.unsent.take().into_iter().flatten().map(Ok).chain([last]) {
            self.send(message);
        }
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
