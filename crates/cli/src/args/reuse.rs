//! The flags for saving work: speculation, and going on past the end of the context.

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use puna::LoadOptions;
use puna::internal::with;
use puna_hub::Reference;

use super::source::SourceArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation (never changes a reply)")]
pub struct DraftArgs {
    /// A smaller model with the same vocabulary, to guess tokens ahead
    #[arg(long, visible_alias = "md", aliases = ["spec-draft-model", "hfd", "hfrd", "hf-repo-draft", "spec-draft-hf"])]
    #[arg(env = "LLAMA_ARG_MODEL_DRAFT", value_name = "MODEL")]
    model_draft: Option<String>,
    /// The most tokens guessed in a step [default: 16]
    #[arg(long, aliases = ["spec-draft-n-max", "draft", "draft-n"], env = "LLAMA_ARG_DRAFT_MAX", value_name = "N")]
    draft_max: Option<usize>,
    /// none; draft, for the draft model alone; or lookup, in the text so far [default: lookup, and any draft model]
    #[arg(long, env = "LLAMA_ARG_SPEC_TYPE", value_name = "TYPE,...", value_delimiter = ',', value_parser = parse_kind)]
    spec_type: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    None,
    Lookup,
    Model,
}

fn parse_kind(name: &str) -> Result<Kind, &'static str> {
    match name {
        "none" => Ok(Kind::None),
        "draft" | "draft-simple" => Ok(Kind::Model),
        _ if name == "lookup" || name.starts_with("ngram-") => Ok(Kind::Lookup),
        _ => Err("use none, lookup or draft"),
    }
}

impl DraftArgs {
    /// Downloads the draft model as `source` does.
    pub fn apply(&self, options: LoadOptions, source: &SourceArgs) -> Result<LoadOptions> {
        let wants = |kind| self.spec_type.contains(&kind);
        ensure!(
            self.model_draft.is_some() || !wants(Kind::Model),
            "--spec-type draft needs a draft model; name one with -md"
        );
        let name = self.model_draft.as_ref().filter(|_| !wants(Kind::None));
        let draft = name.map(|name| source.fetch(&Reference::parse(name)?)).transpose()?;
        let options = options.prompt_lookup(self.spec_type.is_empty() || wants(Kind::Lookup));
        Ok(with(with(options, draft, LoadOptions::draft_model), self.draft_max, LoadOptions::draft_tokens))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "A full context")]
pub struct ShiftArgs {
    /// Drop the older half of the context whenever it is full, and go on
    #[arg(long, env = "LLAMA_ARG_CONTEXT_SHIFT", value_parser = BoolishValueParser::new())]
    context_shift: bool,
    #[arg(long, hide = true)]
    no_context_shift: bool,
    /// The tokens at the start that a shift keeps; -1 is the whole prompt
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(i64).range(-1..))]
    keep: i64,
}

impl ShiftArgs {
    /// The tokens to keep, if contexts are to shift.
    pub fn keep(&self) -> Option<usize> {
        let shifts = self.context_shift && !self.no_context_shift;
        if !shifts && self.keep != 0 {
            crate::output::notice("no effect from --keep: the context is shifted only with --context-shift");
        }
        shifts.then(|| self.keep.try_into().unwrap_or(usize::MAX))
    }
}
