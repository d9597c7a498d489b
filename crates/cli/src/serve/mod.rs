//! `serve`: the HTTP server.

mod access;
mod catalog;
mod ini;
mod preset;
mod recipe;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use puna::internal::with;
use puna::{LoadOptions, Request};
use puna_hub::Reference;
use puna_server::{Defaults, Dialect, Models, Offer, Server};
use tracing::Level;

use crate::args::embedding::EmbeddingArgs;
use crate::args::is_off;
use crate::args::load::LoadArgs;
use crate::args::reply::{FormatArgs, ReasoningArgs};
use crate::args::reuse::{DraftArgs, ShiftArgs};
use crate::args::sampling::SamplingArgs;
use crate::args::source::SourceArgs;
use crate::args::template::TemplateArgs;
use crate::args::vision::VisionArgs;
use crate::{interrupt, output};
use access::AccessArgs;
use catalog::CatalogArgs;
use recipe::Recipe;

#[derive(clap::Args)]
pub struct Args {
    /// Requests that run at once, each with the whole context; -1 is the default [default: 16]
    #[arg(long, visible_alias = "np", env = "LLAMA_ARG_N_PARALLEL", value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    parallel: Option<i64>,
    /// Requests that may wait for their turn; more get 429
    #[arg(long, env = "PUNA_MAX_QUEUE", value_name = "N", default_value = "512")]
    max_queue: usize,
    /// The model's names in the API; by default, that of its file or repository
    #[arg(short, long, env = "LLAMA_ARG_ALIAS", value_name = "NAME,...", value_delimiter = ',')]
    alias: Vec<String>,
    /// Do not serve GET /slots
    #[arg(long)]
    no_slots: bool,
    /// Unload a model after so long without a request, until the next; -1 is never
    #[arg(long, value_name = "N", default_value = "-1", value_parser = parse_idleness)]
    sleep_idle_seconds: i64,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    requests: RequestArgs,
    #[command(flatten)]
    embedding: EmbeddingArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    shift: ShiftArgs,
    #[command(flatten)]
    vision: VisionArgs,
    #[command(flatten)]
    load: LoadArgs,
}

// The flags that are not about one model, and that a preset cannot have.
#[derive(clap::Args)]
struct ServerArgs {
    /// Put this before the path of every route
    #[arg(long, env = "LLAMA_ARG_API_PREFIX", value_name = "/PATH", default_value = "", value_parser = parse_prefix)]
    api_prefix: String,
    /// Do not serve the chat page
    #[arg(long, alias = "no-ui", env = "LLAMA_ARG_NO_WEBUI", value_parser = BoolishValueParser::new())]
    no_webui: bool,
    /// Serve Prometheus metrics at /metrics
    #[arg(long, env = "LLAMA_ARG_ENDPOINT_METRICS", value_parser = BoolishValueParser::new())]
    metrics: bool,
    /// Let requests name images in this folder, as file://NAME
    #[arg(long, value_name = "FOLDER", value_parser = parse_media_folder)]
    media_path: Option<PathBuf>,
    /// Fetch the images that requests name by http or https, from public addresses only
    #[arg(long, env = "PUNA_ALLOW_IMAGE_URLS", value_parser = BoolishValueParser::new())]
    allow_image_urls: bool,
    /// Seconds for which a client may stall an upload or a download
    #[arg(long, visible_alias = "to", env = "LLAMA_ARG_TIMEOUT", value_name = "N", default_value = "600")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Seconds for which requests may go on after Ctrl-C or SIGTERM
    #[arg(long, value_name = "N", default_value = "30")]
    shutdown_timeout: u32,
    /// How log lines are written to standard error
    #[arg(long, env = "PUNA_LOG_FORMAT", value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// Log every request
    #[arg(short, long)]
    verbose: bool,
    /// Answer as `python -m llama_cpp.server` does, which passes this
    #[arg(long, hide = true)]
    python_dialect: bool,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    catalog: CatalogArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cache")]
struct CacheArgs {
    /// MiB for the prefixes of finished requests; -1 is all that is free [default: 2048, or one context]
    #[arg(long, visible_alias = "cram", env = "LLAMA_ARG_CACHE_RAM", value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    cache_ram: Option<i64>,
    /// Also keep prefixes in this folder, across restarts
    #[arg(long, env = "PUNA_CACHE_DIR", value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// MiB for that folder
    #[arg(long, env = "PUNA_CACHE_DISK", value_name = "N", default_value = "10240")]
    cache_disk: u32,
    /// The folder for saved slots
    #[arg(long, value_name = "FOLDER")]
    slot_save_path: Option<PathBuf>,
}

/// What a request has unless it says otherwise.
#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests")]
struct RequestArgs {
    /// End every reply at this text; may be repeated
    #[arg(short, long, visible_alias = "stop", value_name = "TEXT", value_parser = crate::text::unescape)]
    reverse_prompt: Vec<String>,
    /// The same, for chats alone
    #[arg(long, value_name = "TEXT")]
    chat_stop: Vec<String>,
    /// Show control tokens in replies
    #[arg(long, visible_alias = "sp")]
    special: bool,
    /// Do not reuse prefixes
    #[arg(long)]
    no_cache_prompt: bool,
    /// Answer a last message from the assistant, instead of continuing it
    #[arg(long)]
    no_prefill_assistant: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    reasoning: ReasoningArgs,
}

fn parse_media_folder(text: &str) -> Result<PathBuf> {
    let folder = PathBuf::from(text).canonicalize().ok().filter(|folder| folder.is_dir());
    folder.ok_or_else(|| anyhow::anyhow!("there is no such folder; give the one that holds the images"))
}

fn parse_prefix(prefix: &str) -> Result<String, &'static str> {
    let prefix = prefix.trim_end_matches('/');
    let is_path = prefix.starts_with('/') && prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c));
    (is_path || prefix.is_empty()).then(|| prefix.into()).ok_or("write it as /name, in letters, digits and - _ . ~")
}

fn parse_idleness(text: &str) -> Result<i64, &'static str> {
    text.parse().ok().filter(|&seconds| seconds > 0 || seconds == -1).ok_or("give 1 or more, or -1 for never")
}

impl RequestArgs {
    fn into_defaults(self) -> Defaults {
        let uses_cache = !self.no_cache_prompt && !is_off("LLAMA_ARG_CACHE_PROMPT");
        let continues = !self.no_prefill_assistant && !is_off("LLAMA_ARG_PREFILL_ASSISTANT");
        Arc::new(move |request, is_chat| {
            let stops = self.reverse_prompt.iter().chain(self.chat_stop.iter().filter(|_| is_chat));
            let request = stops.fold(request, Request::stop).show_special(self.special).cache(uses_cache);
            let request = self.format.apply(self.sampling.apply(request));
            if is_chat { self.reasoning.apply(self.template.apply(request)).continue_reply(continues) } else { request }
        })
    }
}

impl CacheArgs {
    fn apply(&self, options: LoadOptions) -> Result<LoadOptions> {
        if let Some(folder) = &self.slot_save_path {
            let cure = "choose another --slot-save-path";
            std::fs::create_dir_all(folder)
                .map_err(|error| anyhow::anyhow!("cannot make {}: {error}; {cure}", folder.display()))?;
        }
        if self.cache_ram == Some(0) {
            ensure!(
                self.cache_dir.is_none() && self.slot_save_path.is_none(),
                "saved state goes through the prefix cache; raise --cache-ram"
            );
            output::notice("with --cache-ram 0, each turn of a chat reads the whole conversation again");
        }
        let bytes =
            self.cache_ram.map(|size| u64::try_from(size).map_or(u64::MAX, |size| size.saturating_mul(1 << 20)));
        let options =
            with(options, bytes, LoadOptions::prefix_cache_bytes).on_cache_fault(|error| tracing::warn!("{error}"));
        Ok(with(options, self.cache_dir.as_ref(), |options, folder| {
            options.cache_folder(folder, u64::from(self.cache_disk) << 20)
        }))
    }
}

fn start_log(args: &ServerArgs) {
    let level = if output::is_quiet() {
        Level::ERROR
    } else if args.verbose {
        Level::DEBUG
    } else {
        Level::INFO
    };
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    if args.log_format == "json" { log.json().flatten_event(true).init() } else { log.init() }
}

/// `words` is the command line that `args` came from.
pub fn run(args: Args, words: &[OsString]) -> Result<()> {
    let (source, own) = (&args.source, &args.server);
    let is_one = source.is_named_by_flag() || (source.is_named_by_variable() && !own.catalog.lists_models());
    let (reference, access) = (is_one.then(|| source.reference()).transpose()?, own.access.access()?);
    let dialect = if own.python_dialect { Dialect::Python } else { Dialect::Native };
    let listener = own.access.listen()?;
    start_log(own);
    let (models, recipe) = match reference {
        Some(reference) => {
            own.catalog.check_unused()?;
            let mut names: Vec<_> = args.alias.iter().filter(|name| !name.is_empty()).cloned().collect();
            let recipe = Recipe::new(args, &access)?;
            let path = recipe.source.fetch(&reference)?;
            names.extend(names.is_empty().then(|| name_of(&reference, &path)));
            (Models::One(Offer { is_eager: true, ..recipe.offer(names, Some(path)) }), recipe)
        }
        None => catalog::read(&args, words, &access).map(|(catalog, recipe)| (Models::Several(catalog), recipe))?,
    };
    let server = Server::new(models, recipe.config.clone(), dialect)?;
    interrupt::hand_over();
    Ok(listener.serve(server)?)
}

fn name_of(reference: &Reference, path: &std::path::Path) -> String {
    match reference {
        Reference::Repo { .. } => reference.to_string(),
        _ => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into(),
    }
}
