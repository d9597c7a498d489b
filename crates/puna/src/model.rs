//! Wires a checkpoint, a back end and the engine together.

use std::fmt;
use std::sync::Arc;

use puna_cpu::{CpuStage, Isa, Weights, machine, page_bytes};
use puna_engine::{Config, Engine};
use puna_format::Settings;
use puna_plan::PAGE_TOKENS;
use puna_sample::SamplingParams;
use puna_sample::constraint::Compiler;
use puna_text::ChatTemplate;

use crate::internal::Size;
use crate::memory::Demand;
use crate::prepare::{lay_out, prepare};
use crate::tokenizer::Pieces;
use crate::{Error, ErrorKind, Generation, LoadOptions, Request, Result, Source, Tokenizer, defaults};

/// How much of finished requests is kept for later ones that begin alike, besides all of the latest.
const PREFIX_CACHE_TOKENS: usize = 4096;

/// Assumed where the system does not say how much memory it has.
const ASSUMED_MEMORY_BYTES: u64 = 1 << 37;

/// A loaded model. Clones share it, and it is freed with the last clone and the last [`Generation`].
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub engine: Engine,
    pub size: Size,
    pub isa: Isa,
    tokenizer: Tokenizer,
    pub constraints: Compiler,
    /// A broken template fails only the requests that need it.
    template: Option<Result<ChatTemplate>>,
    pub sampling: SamplingParams,
    architecture: String,
    trained_context: usize,
}

impl Model {
    /// Loads a model from a path, a URL or `owner/repo[:TYPE]`, downloading it if need be.
    pub fn load(source: impl Into<Source>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::new())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(source: impl Into<Source>, options: &LoadOptions) -> Result<Self> {
        let mut cpu = options.for_cpu()?;
        let chosen_template = options.chat_template.as_deref().map(ChatTemplate::from_name_or_source);
        let chosen_template = chosen_template.transpose().map_err(Error::template)?;

        let checkpoint = options.open(source.into())?;
        let puna_models::Model { plan, architecture, trained_context } =
            puna_models::build(&checkpoint, &options.overrides).map_err(|error| options.blame(Error::model(error)))?;
        let tokenizer = Tokenizer::of(&checkpoint).map_err(|error| options.blame(error))?;
        let template = chosen_template.map(Ok).or_else(|| ChatTemplate::load(&checkpoint).transpose());
        let sampling = defaults::sampling(checkpoint.settings())?;
        if let Settings::Gguf(metadata) = checkpoint.settings()
            && let Some(key) = metadata.unread().next()
        {
            let cure = "check its spelling against `puna inspect`";
            return Err(Error::invalid(format!("overriding {key:?} has no effect on this model; {cure}")));
        }
        let size = Size::of(&checkpoint);
        drop(checkpoint);

        let demand = Demand {
            weight_bytes: size.bytes,
            must_hold_weights: cpu.weights == Weights::Loaded,
            groups: plan.memory().iter().map(|group| (group.need, page_bytes(group, cpu.cache) as u64)).collect(),
            trained_context,
            context: options.overrides.context,
            parallel: options.parallel,
            step_tokens: options.step_tokens,
        };
        let grant = demand.grant(machine::usable_memory().unwrap_or(ASSUMED_MEMORY_BYTES))?;
        if !grant.holds_weights {
            cpu.weights = Weights::Mapped;
        }
        let stage = CpuStage::new(&plan, 0..plan.nodes().len(), grant.capacity.clone(), &cpu)
            .map_err(|error| Error::new(ErrorKind::Unsupported, error))?;
        let config = Config {
            context: grant.context,
            vocabulary_size: plan.output_width(),
            needs: plan.memory().iter().map(|group| group.need).collect(),
            capacity: grant.capacity,
            cached_pages: PREFIX_CACHE_TOKENS / PAGE_TOKENS,
        };
        let pieces = Arc::new(Pieces(tokenizer.0.clone()));
        Ok(Self(Arc::new(Loaded {
            engine: Engine::start(Box::new(stage), pieces, config).map_err(Error::engine)?,
            size,
            isa: cpu.isa,
            constraints: Compiler::new(tokenizer.0.clone(), plan.output_width()),
            tokenizer,
            template: template.map(|template| template.map_err(Error::template)),
            sampling,
            architecture,
            trained_context,
        })))
    }

    /// Starts a request and returns at once. All requests in progress are batched together.
    ///
    /// ```no_run
    /// # let model = puna::Model::load("model.gguf")?;
    /// let reply = model.generate(puna::Request::text("2, 3, 5, 7,").max_tokens(20))?.wait()?;
    /// println!("{}", reply.text);
    /// # Ok::<(), puna::Error>(())
    /// ```
    pub fn generate(&self, request: Request) -> Result<Generation> {
        let prepared = prepare(self, request)?;
        let reader = prepared.reader();
        Ok(Generation::new(self.0.engine.submit(prepared.work).map_err(Error::engine)?, reader))
    }

    /// The tokens that the model would be given for `request`, after any chat template.
    pub fn prompt_tokens(&self, request: &Request) -> Result<Vec<u32>> {
        Ok(lay_out(self, request)?.tokens)
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The most tokens in one request, prompt and reply together.
    pub fn context(&self) -> usize {
        self.0.engine.config().context
    }

    /// The longest sequence that the model was made for, after any RoPE scaling.
    pub fn trained_context(&self) -> usize {
        self.0.trained_context
    }

    /// The model's family by its GGUF name, such as `llama`.
    pub fn architecture(&self) -> &str {
        &self.0.architecture
    }

    /// Whether there is a template for [`Request::chat`]. Base models often have none.
    pub fn has_chat_template(&self) -> bool {
        self.0.template.is_some()
    }

    pub(crate) fn template(&self) -> Result<&ChatTemplate> {
        let missing = || Error::template("the model has no chat template; give it one, or continue raw text instead");
        self.0.template.as_ref().ok_or_else(missing)?.as_ref().map_err(Error::clone)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("architecture", &self.architecture())
            .field("context", &self.context())
            .finish_non_exhaustive()
    }
}
