//! For puna's own front ends. Nothing here is stable.

use std::sync::Arc;

pub use puna_cpu::Isa;
pub use puna_cpu::machine::{cpu_name, default_threads};
pub use puna_engine::Answer;
use puna_engine::{Choice, Engine};
pub use puna_gpu::{Kind as GpuKind, adapters};
pub use puna_plan::{Operation, Profile};
pub use puna_remote::{Settings as WorkerSettings, Worker};
use puna_sample::Sampler;

pub use crate::conversion::{calibrates, convert, type_label};
pub use crate::embedding::Pending;
pub use crate::generation::Gatherer;
pub use crate::memory::{Room, usable_memory};
pub use crate::options::MOST_THREADS;
use crate::options::{Opaque, Projector};
pub use crate::prepare::{IMAGE_MARK, Prepared};
pub use crate::worker::Machine;
use crate::{Canceller, EmbedRequest, Error, Generation, LoadOptions, Model, Request, Result, Source, Tokenizer};

/// Applies a builder's method if there is a value for it.
pub fn with<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

/// Checks whatever needs no model, before one is downloaded.
pub fn check(options: &LoadOptions) -> Result<()> {
    options.for_cpu().map(drop)
}

/// For a model that is only timed, and needs no tokenizer. It logs every operation if there is a `profile`.
pub fn timed(mut options: LoadOptions, profile: Option<Profile>) -> LoadOptions {
    (options.is_textless, options.profile) = (true, profile);
    options
}

/// For a model that takes its memory from what several share.
pub fn within(mut options: LoadOptions, room: Room) -> LoadOptions {
    options.room = Some(Opaque(room));
    options
}

/// The same use of the machine, for a model that is to run exactly as its files say.
pub fn for_comparison(options: &LoadOptions, context: usize) -> LoadOptions {
    options.for_draft(context)
}

/// Names the model's own vision projector, which need not be of a family that puna runs.
pub fn with_found_projector(mut options: LoadOptions, path: std::path::PathBuf) -> LoadOptions {
    options.projector = Projector::Found(path);
    options
}

/// Fails with the reason why the model sees no images.
pub fn need_sight(model: &Model) -> Result<()> {
    model.sight().map(drop)
}

/// The engine that serves the model's requests.
pub fn engine(model: &Model) -> &Engine {
    &model.0.engine
}

/// Has a chat laid out by this template, whatever the model's is.
pub fn with_template(request: Request, template: Arc<puna_text::ChatTemplate>) -> Request {
    Request { template: Some(template), ..request }
}

/// Lets a steered request go on.
pub fn answer(request: &Canceller, answer: Answer) {
    request.0.answer(answer);
}

/// A model's files, after any download and with any overrides.
pub fn open(source: Source, options: &LoadOptions) -> Result<puna_format::Checkpoint> {
    options.open(source)
}

/// A tokenizer, with all that it can do.
pub fn unwrap_tokenizer(tokenizer: &Tokenizer) -> &puna_text::Tokenizer {
    &tokenizer.0
}

/// The logits after each of `tokens` from number `first` on, end to end.
pub async fn logits(model: &Model, tokens: &[u32], first: usize) -> Result<Vec<f32>> {
    let (prompt, rest) = tokens.split_at(tokens.len().min(first.saturating_add(1)));
    let scored = (!rest.is_empty()).then(|| puna_engine::Request::new(prompt.to_vec(), Choice::Scored(rest.to_vec())));
    // The last needs no room for a token after it.
    let last = puna_engine::Request::new(tokens.to_vec(), Choice::Forced(Vec::new()));
    last.check(engine(model).config()).map_err(Error::engine)?;
    let mut all = Vec::new();
    for request in scored.into_iter().chain([last]) {
        let mut events =
            engine(model).submit(puna_engine::Request { logits: true, ..request }).map_err(Error::engine)?;
        while let Some(event) = events.next_async().await {
            if let puna_engine::Event::Logits(logits) = event.map_err(Error::engine)? {
                all.extend(logits);
            }
        }
    }
    Ok(all)
}

/// The token that a request would begin with, if its prompt gave these logits.
pub fn draw(request: Prepared, logits: &[f32]) -> Result<u32> {
    let puna_engine::Request { prompt, choice: Choice::Sample(params), constraint, .. } = request.work else {
        return Err(Error::invalid("this request draws no token"));
    };
    let mut sampler = Sampler::new(params, logits.len()).map_err(Error::invalid)?;
    let token = match constraint {
        Some(mut constraint) => sampler.sample_within(&mut *constraint, logits, &prompt),
        None => sampler.sample(logits, &prompt),
    };
    token.map_err(Error::invalid)
}

/// Checks a request and lays out its prompt, which can take a while.
pub fn prepare(model: &Model, request: Request) -> Result<Prepared> {
    crate::prepare::prepare(model, request)
}

/// Checks a request's settings, and runs nothing.
pub fn check_request(model: &Model, request: Request) -> Result<()> {
    let Choice::Sample(params) = prepare(model, request)?.work.choice else { return Ok(()) };
    Sampler::new(params, engine(model).config().vocabulary_size).map(drop).map_err(Error::invalid)
}

/// A chat's prompt, for display.
pub fn prompt_text(model: &Model, request: &Request) -> Result<String> {
    Ok(crate::prepare::lay_out(model, request)?.text)
}

/// Starts all of the requests, or none.
pub fn submit(model: &Model, requests: Vec<Prepared>) -> Result<Vec<Generation>> {
    model.submit(requests)
}

/// Tokenizes, which can take a while, and starts all of the inputs or none.
pub fn start_embedding(model: &Model, request: EmbedRequest) -> Result<Pending> {
    model.start_embedding(request)
}

/// The same for a reranker, with pairs of a query and a document. Each embedding is one score.
pub fn start_reranking(model: &Model, pairs: &[(&str, &str)], lora_scales: Option<&[f32]>) -> Result<Pending> {
    model.start_reranking(pairs, lora_scales)
}

/// Waits until the cache folder, if there is one, has all finished requests.
pub fn flush(model: &Model) {
    model.0.folder.iter().for_each(|folder| folder.flush());
}

/// The source of the chat template, if it has a sound one.
pub fn template_source(model: &Model) -> Option<&str> {
    model.template().ok().map(puna_text::ChatTemplate::source)
}

/// How large the model is.
pub fn size(model: &Model) -> Size {
    model.0.size
}

/// The name of the instruction set that the model's kernels use.
pub fn instruction_set(model: &Model) -> String {
    model.0.isa.to_string()
}

/// The kinds of devices that the model runs on, such as `Vulkan,CPU`.
pub fn backends(model: &Model) -> &str {
    &model.0.report.backends
}

/// What was asked of the model's placement and has no effect, or was done in another way.
pub fn notices(model: &Model) -> &[String] {
    &model.0.report.notices
}

/// How large a model is.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// Of all tensors, as stored.
    pub bytes: u64,
    /// Numbers in all tensors.
    pub parameters: u64,
}

impl Size {
    /// Adds up a checkpoint's tensors.
    pub fn of(checkpoint: &puna_format::Checkpoint) -> Self {
        let tensors = checkpoint.tensors().iter();
        Self {
            bytes: tensors.clone().map(|tensor| tensor.data.len() as u64).sum(),
            parameters: tensors.map(|tensor| tensor.numbers() as u64).sum(),
        }
    }
}
