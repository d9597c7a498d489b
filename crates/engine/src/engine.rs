//! The handles that other threads hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use puna_plan::Stage;

use crate::scheduler::Scheduler;
use crate::sequence::{Message, Sequence};
use crate::worker::{Command, work};
use crate::{Config, EngineError, Event, PageUse, Request, Vocabulary};

/// A handle on an engine's thread. Dropping the last handle, and the last [`Generation`], frees the stage.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    config: Config,
    /// Declared before the thread, so that it is dropped first: that is what ends the thread.
    commands: Sender<Command>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

fn thread_gone() -> EngineError {
    EngineError::Stopped("its thread is gone".into())
}

impl Engine {
    /// Starts a thread that runs `stage`, which covers a whole plan.
    pub fn start(stage: Box<dyn Stage>, vocabulary: Arc<dyn Vocabulary>, config: Config) -> Result<Self, EngineError> {
        config.check()?;
        let scheduler = Scheduler::new(stage, vocabulary, config.clone());
        let (commands, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("puna-engine".into()).spawn(move || work(scheduler, &inbox));
        let thread = thread.map_err(|error| EngineError::Thread(error.to_string()))?;
        Ok(Self(Arc::new(Shared { config, commands, _thread: JoinOnDrop(Some(thread)) })))
    }

    /// What it was started with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Queues a request, or refuses it at once.
    pub fn submit(&self, request: Request) -> Result<Generation, EngineError> {
        Ok(self.submit_together([request])?.remove(0))
    }

    /// Queues requests so that no step sees some without the others. If one is refused, none is queued.
    pub fn submit_together(&self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Generation>, EngineError> {
        let prepare = |request| {
            let (sequence, events) = Sequence::new(request, self.config())?;
            let canceller = sequence.canceller.clone();
            Ok((sequence, Generation { events: Some(events), canceller, _engine: self.clone() }))
        };
        let (sequences, generations) = requests.into_iter().map(prepare).collect::<Result<_, EngineError>>()?;
        self.0.commands.send(Command::Submit(sequences)).map_err(|_| thread_gone())?;
        Ok(generations)
    }

    /// Waits until no request is left and the stage has warmed up, and returns the use of each group's pages then.
    pub fn settle(&self) -> Result<Vec<PageUse>, EngineError> {
        let (reply, answer) = mpsc::channel();
        self.0.commands.send(Command::Settle(reply)).map_err(|_| thread_gone())?;
        answer.recv().map_err(|_| thread_gone())?
    }
}

/// Ends a request, from any thread, before the next step.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Ends the request with [`Finish::Cancelled`](crate::Finish::Cancelled), unless it has ended already.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A request's events, ending with [`Event::Finished`] or an error. Dropping it cancels the request.
pub struct Generation {
    /// `None` after the last event.
    events: Option<Receiver<Message>>,
    canceller: Canceller,
    _engine: Engine,
}

impl Generation {
    /// A way to cancel while another thread waits for events.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Iterator for Generation {
    type Item = Result<Event, EngineError>;

    fn next(&mut self) -> Option<Self::Item> {
        let message = self.events.as_ref()?.recv().unwrap_or_else(|_| Err(thread_gone()));
        if matches!(message, Ok(Event::Finished(_)) | Err(_)) {
            self.events = None;
        }
        Some(message)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}
