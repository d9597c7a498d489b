//! How a model is loaded.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use puna_cpu::{CacheTypes, CpuOptions, Isa, Weights};
use puna_format::{Checkpoint, Settings, TensorType, Value};
use puna_models::Overrides;
use puna_plan::Profile;

use crate::memory::Room;
use crate::placement::Wishes;
use crate::{Conversion, Download, Error, ErrorKind, Pooling, Result, Source};

/// More than any machine has, and few enough that a slip of the keyboard cannot exhaust the system.
pub const MOST_THREADS: usize = 1024;

/// Settings for [`Model::load_with`](crate::Model::load_with). They are checked when the model loads.
///
/// ```no_run
/// let options = puna::LoadOptions::new().context(4096).threads(4);
/// let model = puna::Model::load_with("model.gguf", &options)?;
/// # Ok::<(), puna::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    pub(crate) overrides: Overrides,
    pub(crate) parallel: usize,
    pub(crate) step_tokens: usize,
    pub(crate) preload: bool,
    repack: bool,
    pub(crate) chat_template: Option<String>,
    pub(crate) offline: bool,
    pub(crate) download_folder: Option<PathBuf>,
    pub(crate) hub_token: Option<Opaque<String>>,
    pub(crate) on_download: Option<Opaque<Listener>>,
    pub(crate) on_conversion: Option<Opaque<ConversionListener>>,
    pub(crate) prefix_cache_bytes: Option<u64>,
    pub(crate) cache_folder: Option<(PathBuf, u64)>,
    pub(crate) on_cache_fault: Option<Opaque<FaultListener>>,
    pub(crate) lookup: bool,
    pub(crate) draft_model: Option<Source>,
    pub(crate) draft_tokens: usize,
    pub(crate) adapters: Vec<(Source, f32)>,
    pub(crate) pooling: Option<Pooling>,
    pub(crate) projector: Projector,
    pub(crate) image_min_tokens: Option<usize>,
    pub(crate) image_max_tokens: Option<usize>,
    pub(crate) wishes: Wishes,
    threads: Option<usize>,
    prompt_threads: Option<usize>,
    lock_memory: bool,
    pub(crate) profile: Option<Profile>,
    /// Whether only token ids will be used, so that a model without a tokenizer will do.
    pub(crate) is_textless: bool,
    pub(crate) room: Option<Opaque<Room>>,
    key_type: Option<String>,
    value_type: Option<String>,
    metadata: Vec<(String, MetadataValue)>,
}

/// Where the vision tower comes from.
#[derive(Clone, Debug)]
pub(crate) enum Projector {
    /// From the model's own files, if they have one.
    Own,
    /// From this one of them, which a front end has fetched.
    Found(PathBuf),
    Given(Source),
    Off,
}

type Listener = Arc<dyn Fn(Download<'_>) + Send + Sync>;
type ConversionListener = Arc<dyn Fn(Conversion<'_>) + Send + Sync>;
pub(crate) type FaultListener = Arc<dyn Fn(&Error) + Send + Sync>;

/// Something that cannot be printed, or must not be.
#[derive(Clone)]
pub(crate) struct Opaque<T>(pub T);

impl<T> fmt::Debug for Opaque<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// How positions are stretched beyond the context that a model was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// Not at all.
    None,
    /// All frequencies alike.
    Linear,
    /// By YaRN.
    Yarn,
}

/// A value for [`LoadOptions::override_metadata`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue {
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// A string.
    Text(String),
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            overrides: Overrides::default(),
            parallel: 16,
            step_tokens: 512,
            preload: false,
            repack: true,
            chat_template: None,
            offline: false,
            download_folder: None,
            hub_token: None,
            on_download: None,
            on_conversion: None,
            prefix_cache_bytes: None,
            cache_folder: None,
            on_cache_fault: None,
            lookup: true,
            draft_model: None,
            draft_tokens: 16,
            adapters: Vec::new(),
            pooling: None,
            projector: Projector::Own,
            image_min_tokens: None,
            image_max_tokens: None,
            wishes: Wishes::default(),
            threads: None,
            prompt_threads: None,
            lock_memory: false,
            profile: None,
            is_textless: false,
            room: None,
            key_type: None,
            value_type: None,
            metadata: Vec::new(),
        }
    }
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens in one request, prompt and reply together. Memory is taken only as tokens arrive.
    ///
    /// The default is the context that the model was trained on, or as much of it as fits in memory. A model that has
    /// learnt its positions, as GPT-2 and BERT have, gets no more than those: see [`Model::context`](crate::Model::context).
    pub fn context(mut self, tokens: usize) -> Self {
        self.overrides.context = Some(tokens);
        self
    }

    /// The most requests that run at once; the others wait their turn. The default is 16.
    pub fn parallel(self, requests: usize) -> Self {
        Self { parallel: requests, ..self }
    }

    /// The most tokens in one step, over all requests. The default is 512.
    pub fn step_tokens(self, tokens: usize) -> Self {
        Self { step_tokens: tokens, ..self }
    }

    /// Threads to compute on. The default is one for each physical core that affinity and quotas allow.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Threads for steps of many tokens, if not the same as [`threads`](Self::threads).
    pub fn prompt_threads(self, threads: usize) -> Self {
        Self { prompt_threads: Some(threads), ..self }
    }

    /// Reads all weights into memory before returning. By default the model answers at once from its mapped files,
    /// and reaches full speed a little later.
    pub fn preload(self, preload: bool) -> Self {
        Self { preload, ..self }
    }

    /// Whether weights are rearranged in memory for speed, as they are by default if they fit. Otherwise they stay in
    /// the mapped files, which processes can share.
    pub fn repack(self, repack: bool) -> Self {
        Self { repack, ..self }
    }

    /// Keeps the weights from being swapped out. They are [preloaded](Self::preload) for that.
    pub fn lock_memory(self, lock_memory: bool) -> Self {
        Self { lock_memory, ..self }
    }

    /// How the attention cache stores keys, by the type's GGUF name: `f16` (the default), `q8_0` or `q4_0`.
    pub fn cache_key_type(self, name: impl Into<String>) -> Self {
        Self { key_type: Some(name.into()), ..self }
    }

    /// How the attention cache stores values, by the type's GGUF name. The default is `f16`.
    pub fn cache_value_type(self, name: impl Into<String>) -> Self {
        Self { value_type: Some(name.into()), ..self }
    }

    /// The most memory for what finished requests computed, which later ones that begin alike reuse.
    ///
    /// By default it is 2 GiB or one context, whichever is more, out of the pool that requests share.
    pub fn prefix_cache_bytes(self, bytes: u64) -> Self {
        Self { prefix_cache_bytes: Some(bytes), ..self }
    }

    /// Also keeps prefixes in this folder, in up to `most_bytes`, so that they outlive the process.
    ///
    /// Loading then reads all the weights once, to tie the files to the model.
    pub fn cache_folder(self, folder: impl Into<PathBuf>, most_bytes: u64) -> Self {
        Self { cache_folder: Some((folder.into(), most_bytes)), ..self }
    }

    /// Is told when a file of the cache folder is damaged or cannot be written, which fails no request.
    pub fn on_cache_fault(self, listener: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self { on_cache_fault: Some(Opaque(Arc::new(listener))), ..self }
    }

    /// Whether to guess tokens ahead where a reply repeats earlier text, as by default. It never changes a reply.
    pub fn prompt_lookup(self, lookup: bool) -> Self {
        Self { lookup, ..self }
    }

    /// A smaller model with the same vocabulary, to guess tokens ahead. It never changes a reply.
    pub fn draft_model(self, source: impl Into<Source>) -> Self {
        Self { draft_model: Some(source.into()), ..self }
    }

    /// The most tokens guessed ahead for a request in one step. The default is 16.
    pub fn draft_tokens(self, tokens: usize) -> Self {
        Self { draft_tokens: tokens, ..self }
    }

    /// Adds a LoRA adapter: a GGUF file, a PEFT folder or a repository. It has this `scale` in requests that
    /// [give none](crate::Request::lora_scales); with 0 it is loaded but off.
    pub fn lora(mut self, source: impl Into<Source>, scale: f32) -> Self {
        self.adapters.push((source.into(), scale));
        self
    }

    /// The vision tower of a GGUF model: its `mmproj` file. That of a repository is found without this, and so is
    /// `mmproj-NAME` beside a file `NAME`, or any beside the only model in a folder.
    pub fn projector(self, source: impl Into<Source>) -> Self {
        Self { projector: Projector::Given(source.into()), ..self }
    }

    /// Whether the model's own vision tower is found, downloaded and used, as by default. Replaces any [`projector`](Self::projector).
    pub fn vision(self, is_on: bool) -> Self {
        Self { projector: if is_on { Projector::Own } else { Projector::Off }, ..self }
    }

    /// Enlarges a small image to about this many tokens. Only Qwen's towers can.
    pub fn image_min_tokens(self, tokens: usize) -> Self {
        Self { image_min_tokens: Some(tokens), ..self }
    }

    /// Shrinks an image to at most this many tokens, which is quicker and loses detail. Qwen's towers and SmolVLM's can.
    pub fn image_max_tokens(self, tokens: usize) -> Self {
        Self { image_max_tokens: Some(tokens), ..self }
    }

    /// Replaces the pooling that the model's files ask for.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Some(pooling), ..self }
    }

    /// Replaces the model's chat template with Jinja source, or with one of llama.cpp's names, such as `chatml`.
    pub fn chat_template(self, template: impl Into<String>) -> Self {
        Self { chat_template: Some(template.into()), ..self }
    }

    /// Replaces the model's kind of RoPE scaling.
    pub fn rope_scaling(mut self, scaling: RopeScaling) -> Self {
        self.overrides.rope_scaling = Some(match scaling {
            RopeScaling::None => puna_models::RopeScaling::None,
            RopeScaling::Linear => puna_models::RopeScaling::Linear,
            RopeScaling::Yarn => puna_models::RopeScaling::Yarn,
        });
        self
    }

    /// Stretches the context by this factor: linearly, unless the model or these options name another way.
    pub fn rope_scale(mut self, factor: f32) -> Self {
        self.overrides.rope_scale = Some(factor);
        self
    }

    /// Replaces the base of the RoPE frequencies.
    pub fn rope_freq_base(mut self, base: f32) -> Self {
        self.overrides.rope_freq_base = Some(base);
        self
    }

    /// Replaces the context that YaRN stretches.
    pub fn yarn_original_context(mut self, tokens: usize) -> Self {
        self.overrides.yarn_original_context = Some(tokens);
        self
    }

    /// Sets a key of a GGUF file's metadata. The file is not changed. A new key that nothing reads is refused.
    pub fn override_metadata(mut self, key: impl Into<String>, value: MetadataValue) -> Self {
        self.metadata.push((key.into(), value));
        self
    }

    /// Uses only what is already downloaded, as `HF_HUB_OFFLINE` does.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Keeps downloads in this folder, in place of the Hugging Face cache.
    pub fn download_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { download_folder: Some(folder.into()), ..self }
    }

    /// Signs in to the hub with this token, in place of `HF_TOKEN` or the stored one.
    pub fn hub_token(self, token: impl Into<String>) -> Self {
        Self { hub_token: Some(Opaque(token.into())), ..self }
    }

    /// Calls `listener`, on the loading thread, as a download advances.
    pub fn on_download(self, listener: impl Fn(Download<'_>) + Send + Sync + 'static) -> Self {
        Self { on_download: Some(Opaque(Arc::new(listener))), ..self }
    }

    /// Calls `listener`, on the loading thread, as a checkpoint is converted to the type in `owner/repo:TYPE`.
    pub fn on_conversion(self, listener: impl Fn(Conversion<'_>) + Send + Sync + 'static) -> Self {
        Self { on_conversion: Some(Opaque(Arc::new(listener))), ..self }
    }

    /// Finds the model's files and applies the metadata overrides.
    pub(crate) fn open(&self, source: Source) -> Result<Checkpoint> {
        let mut checkpoint = Checkpoint::open(&source.fetch(self)?).map_err(Error::format)?;
        for (key, value) in &self.metadata {
            let Settings::Gguf(metadata) = checkpoint.settings_mut() else {
                let cure = "edit a copy of its config.json instead";
                return Err(Error::invalid(format!("{key:?} cannot be overridden in a safetensors model; {cure}")));
            };
            let value = match value.clone() {
                MetadataValue::Int(number) => Value::I64(number),
                MetadataValue::Float(number) => Value::F64(number),
                MetadataValue::Bool(flag) => Value::Bool(flag),
                MetadataValue::Text(text) => Value::String(text),
            };
            if metadata.insert(key, value).is_none() {
                metadata.watch(key);
            }
        }
        Ok(checkpoint)
    }

    /// Blames the caller, not the file, for a fault that their overrides may have caused.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let sets_rope = self.overrides.rope_scale.is_some() || self.overrides.rope_freq_base.is_some();
        if error.kind() != ErrorKind::BadModel || !sets_rope && self.metadata.is_empty() {
            return error;
        }
        let message = error.to_string();
        let cause = message.rsplit_once("; ").map_or(&*message, |(cause, _)| cause);
        Error::invalid(format!("{cause}; check the settings that you override"))
    }

    pub(crate) fn cache_types(&self) -> Result<[TensorType; 2]> {
        let parse = |name: &Option<String>| {
            let parsed = name.as_deref().map_or(Ok(TensorType::F16), str::parse);
            parsed.map_err(|error| Error::invalid(format!("cache type: {error}")))
        };
        Ok([parse(&self.key_type)?, parse(&self.value_type)?])
    }

    /// The options for the draft model of one that has this context. Nothing that was meant for that model applies.
    pub(crate) fn for_draft(&self, context: usize) -> Self {
        let plain = Self {
            overrides: Overrides::default(),
            metadata: Vec::new(),
            adapters: Vec::new(),
            pooling: None,
            projector: Projector::Off,
            prefix_cache_bytes: None,
            key_type: None,
            value_type: None,
            wishes: self.wishes.for_companion(),
            ..self.clone()
        };
        plain.context(context).prompt_lookup(false)
    }

    /// Checks whatever needs no model, and gives the back end's share of the settings.
    pub(crate) fn for_cpu(&self) -> Result<CpuOptions> {
        let counts = [
            ("context", self.overrides.context, usize::MAX),
            ("number of parallel requests", Some(self.parallel), usize::MAX),
            ("number of tokens in a step", Some(self.step_tokens), usize::MAX),
            ("number of threads", self.threads, MOST_THREADS),
            ("number of prompt threads", self.prompt_threads, MOST_THREADS),
        ];
        for (what, count, most) in counts {
            match count {
                Some(0) => return Err(Error::invalid(format!("the {what} is 0; give at least 1"))),
                Some(count) if count > most => {
                    return Err(Error::invalid(format!("the {what} is {count}; give at most {most}")));
                }
                _ => {}
            }
        }
        if let Some((_, scale)) = self.adapters.iter().find(|(_, scale)| !scale.is_finite()) {
            return Err(Error::invalid(format!("an adapter's scale is {scale}; give a finite number")));
        }
        self.wishes.check()?;
        let mut cpu = CpuOptions::new(Isa::detect().map_err(Error::invalid)?);
        cpu.threads = self.threads.unwrap_or(cpu.threads);
        cpu.batch_threads = self.prompt_threads.or(self.threads).unwrap_or(cpu.batch_threads);
        cpu.lock_memory = self.lock_memory;
        cpu.weights = match (self.preload || self.lock_memory, self.repack) {
            (false, true) => Weights::Deferred,
            (true, true) => Weights::Loaded,
            (false, false) => Weights::Mapped,
            (true, false) => {
                return Err(Error::invalid("weights cannot be preloaded or locked without repacking; choose one"));
            }
        };
        let [keys, values] = self.cache_types()?;
        cpu.cache = CacheTypes::new(keys, values).map_err(Error::invalid)?;
        cpu.profile = self.profile.clone();
        Ok(cpu)
    }
}
