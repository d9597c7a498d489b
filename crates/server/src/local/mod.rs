//! OpenAI's two generating routes for a caller in this process, such as Python or C. There is no HTTP and no runtime.

mod options;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub use puna::internal::Answer;
use puna::internal::{self, Prepared, with};
use puna::{Canceller, Event, Finish, Model};
use puna_engine::Choice;
use puna_text::ChatTemplate;
use serde_json::Value;

use crate::app::App;
pub use crate::error::ApiError;
use crate::error::Result;
use crate::fields::Field;
use crate::job::{Job, Order};
use crate::respond::{Events, Writer, score_prompts};
use crate::routes::{chat, completions};
use crate::{Access, Config};
pub use options::load_options;

/// A model behind those routes. Clones share it.
#[derive(Clone)]
pub struct Local(Arc<App>);

/// What is asked, besides what a body can say.
#[derive(Clone, Default)]
pub struct Ask {
    /// The body of `/v1/chat/completions` if it has `messages`, and otherwise of `/v1/completions`.
    pub body: Value,
    /// In place of the model's.
    pub template: Option<Arc<ChatTemplate>>,
    /// Whether each token waits for an [answer](Call::answer) to its [logits](Output::Logits).
    pub is_steered: bool,
    /// Whether the prompt's tokens are spared the repetition penalties, as in llama-cpp-python.
    pub spares_prompt: bool,
}

/// News of a call. A number is the index of one of its replies.
pub enum Output {
    /// A chunk of a stream, or the whole response.
    Json(Value),
    /// A token of a steered reply.
    Token(usize, u32),
    /// What its next token would be drawn from.
    Logits(usize, Vec<f32>),
}

impl Local {
    /// Responses call the model `name`.
    pub fn new(model: Model, name: String) -> Self {
        let config = Config {
            names: vec![name.clone()],
            model_path: name,
            defaults: Arc::new(|request, _| request),
            adapters: vec![String::new(); model.lora_scales().len()],
            norm: None,
            keep: None,
            max_queue: usize::MAX,
            access: Access::default(),
            media: Default::default(),
            api_prefix: String::new(),
            has_page: false,
            has_metrics: false,
            shows_slots: false,
            slot_folder: None,
            timeout: Duration::ZERO,
            grace: Duration::ZERO,
        };
        Self(Arc::new(App::new(model, config, true)))
    }

    /// The model itself.
    pub fn model(&self) -> &Model {
        &self.0.model
    }

    /// Checks and lays out one request for each reply.
    pub fn prepare(&self, ask: &Ask) -> Result<Vec<Prepared>> {
        Ok(self.translate(ask)?.0)
    }

    fn translate(&self, ask: &Ask) -> Result<(Vec<Prepared>, Order, Box<dyn Writer>)> {
        fn boxed((order, writer): (Order, impl Writer)) -> (Order, Box<dyn Writer>) {
            (order, Box::new(writer))
        }
        let (app, body) = (&*self.0, Field::root(&ask.body));
        if !app.model.generates() {
            return Err(ApiError::invalid(
                "this model is an encoder, which generates no text; embed or rerank with it",
            ));
        }
        let (mut order, writer) = match body.get("messages").is_given() {
            true => boxed(chat::translate(app, &body)?),
            false => boxed(completions::translate(app, &body)?),
        };
        let lay_out = |request| with(request, ask.template.clone(), internal::with_template);
        order.requests = order.requests.into_iter().map(lay_out).collect();
        let mut requests = order.prepare(app, || false)?;
        for Prepared { work, .. } in &mut requests {
            work.is_steered = ask.is_steered;
            if let Choice::Sample(params) = &mut work.choice {
                params.unpenalized = if ask.spares_prompt { work.prompt.len() } else { 0 };
            }
        }
        Ok((requests, order, writer))
    }

    /// Starts the replies, once any prompts that are to be scored have been.
    pub async fn start(&self, ask: &Ask) -> Result<Call> {
        let (requests, order, mut writer) = self.translate(ask)?;
        if order.scores_prompts {
            writer.take_scores(score_prompts(&self.0, &order, &requests).await?);
        }
        let (job, mut out) = (Job::start(&self.0, &order, requests)?, Events::of_values());
        if order.is_streamed {
            writer.begin(&job, &mut out);
        }
        let tokens = job.strands.iter().map(|strand| strand.prompt.clone()).collect();
        Ok(Call {
            job,
            writer,
            out,
            tokens,
            is_streamed: order.is_streamed,
            is_steered: ask.is_steered,
            is_over: false,
        })
    }
}

/// Replies in progress. Dropping this cancels them.
pub struct Call {
    job: Job,
    writer: Box<dyn Writer>,
    out: Events,
    tokens: Vec<Vec<u32>>,
    is_streamed: bool,
    is_steered: bool,
    is_over: bool,
}

impl Call {
    /// Nothing is lost if this is dropped before it is ready.
    pub async fn next(&mut self) -> Option<Result<Output>> {
        loop {
            if let Some(chunk) = self.out.values.as_mut().and_then(|values| values.pop_front()) {
                return Some(Ok(Output::Json(chunk)));
            }
            if self.is_over {
                return None;
            }
            let next = self.job.next().await;
            self.is_over = !matches!(next, Some(Ok(_)));
            match next {
                Some(Ok((index, Event::Logits(logits)))) => return Some(Ok(Output::Logits(index, logits))),
                Some(Ok((index, event))) => {
                    if self.is_streamed {
                        self.writer.event(&self.job, index, &event, &mut self.out);
                    }
                    if let Event::Token(token) = event {
                        self.tokens[index].push(token.id);
                        if self.is_steered {
                            return Some(Ok(Output::Token(index, token.id)));
                        }
                    }
                }
                Some(Err(error)) => return Some(Err(error)),
                None if self.is_streamed => self.writer.end(&self.job, &mut self.out),
                None => return Some(Ok(Output::Json(self.whole()))),
            }
        }
    }

    /// The response that is not streamed, of the replies that have ended.
    pub fn whole(&mut self) -> Value {
        self.writer.whole(&self.job)
    }

    /// Lets a steered reply go on.
    pub fn answer(&self, index: usize, answer: Answer) {
        if let Some(strand) = self.job.strands.get(index) {
            internal::answer(&strand.canceller, answer);
        }
    }

    /// Each reply's prompt, and its tokens so far.
    pub fn tokens(&self) -> &[Vec<u32>] {
        &self.tokens
    }

    /// Ways to end the replies from another thread.
    pub fn cancellers(&self) -> Vec<Canceller> {
        self.job.strands.iter().map(|strand| strand.canceller.clone()).collect()
    }

    /// Why each reply that has ended did.
    pub fn finishes(&self) -> impl Iterator<Item = &Finish> {
        self.job.replies().map(|(_, reply)| &reply.summary.finish)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks until `future` is ready, or for at most `patience`.
pub fn wait<T>(mut future: Pin<&mut (impl Future<Output = T> + ?Sized)>, patience: Duration) -> Option<T> {
    let (waker, began) = (Waker::from(Arc::new(Unpark(thread::current()))), Instant::now());
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        thread::park_timeout(patience.checked_sub(began.elapsed())?);
    }
}
