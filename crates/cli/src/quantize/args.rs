//! The command line of `quantize`, which is `llama-quantize`'s and a little more.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use puna_convert::{Choices, Mix, Requantize};
use puna_format::TensorType;

use crate::args::load::{Overrides, parse_overrides};
use crate::args::size;
use crate::args::source::SourceArgs;
use crate::text;

#[derive(clap::Args)]
#[command(after_help = after_help(), override_usage = USAGE)]
pub struct Args {
    #[command(flatten)]
    pub source: SourceArgs,
    /// The file to write, its type, and the number of threads
    #[arg(value_name = "OUTPUT TYPE THREADS", help_heading = "Output")]
    words: Vec<OsString>,
    /// In place of a type: the best file of at most this size, such as 900MB
    #[arg(long, value_parser = size::parse, conflicts_with = "pure", help_heading = "Output")]
    size: Option<u64>,
    /// Write shards like the input's
    #[arg(long, help_heading = "Output")]
    pub keep_split: bool,
    /// Set a key in the output; TYPE is int, float, bool or str
    #[arg(long, value_name = "KEY=TYPE:VALUE", value_parser = parse_overrides, help_heading = "Output")]
    pub override_kv: Vec<Overrides>,
    /// List each tensor's type and size, and write nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    /// List each tensor's type, size and error
    #[arg(long, conflicts_with = "dry_run", help_heading = "Output")]
    pub report: bool,
    /// Threads [default: one a core]
    #[arg(short, long, value_name = "N", help_heading = "Output")]
    threads: Option<usize>,

    /// An importance matrix, from `puna imatrix` or llama.cpp
    #[arg(long, value_name = "FILE", help_heading = "Calibration")]
    pub imatrix: Option<PathBuf>,
    /// Measure importance on a short text that is built in
    #[arg(long, conflicts_with = "imatrix", help_heading = "Calibration")]
    pub calibrate: bool,
    /// The text on which to measure whatever --imatrix does not give
    #[arg(short, long, help_heading = "Calibration")]
    pub file: Option<PathBuf>,
    /// The most chunks of 512 tokens to read from it
    #[arg(
        long,
        value_name = "N",
        default_value = "32",
        requires = "file",
        conflicts_with = "imatrix",
        help_heading = "Calibration"
    )]
    pub chunks: std::num::NonZeroUsize,
    /// Use the importance matrix only for tensors with this in their names
    #[arg(long, value_name = "TEXT", requires = "imatrix", help_heading = "Calibration")]
    pub include_weights: Vec<String>,
    /// Use it only for the others
    #[arg(
        long,
        value_name = "TEXT",
        requires = "imatrix",
        conflicts_with = "include_weights",
        help_heading = "Calibration"
    )]
    pub exclude_weights: Vec<String>,

    /// Give all tensors the one type
    #[arg(long, help_heading = "Tensors")]
    pure: bool,
    /// Quantize tensors that are quantized already, which loses more
    #[arg(long, help_heading = "Tensors")]
    allow_requantize: bool,
    /// Leave the head as it is
    #[arg(long, conflicts_with = "output_tensor_type", help_heading = "Tensors")]
    leave_output_tensor: bool,
    /// The type of the head
    #[arg(long, value_name = "TYPE", help_heading = "Tensors")]
    output_tensor_type: Option<TensorType>,
    /// The type of the embeddings
    #[arg(long, value_name = "TYPE", help_heading = "Tensors")]
    token_embedding_type: Option<TensorType>,
    /// The type of the tensors whose names match a regular expression
    #[arg(long, value_name = "PATTERN=TYPE", value_parser = parse_pattern, help_heading = "Tensors")]
    tensor_type: Vec<(String, TensorType)>,
    /// A file of those, with spaces or lines between them
    #[arg(long, value_name = "FILE", help_heading = "Tensors")]
    pub tensor_type_file: Vec<PathBuf>,
}

const USAGE: &str =
    "puna quantize [OPTIONS] MODEL [OUTPUT] TYPE [THREADS]\n       puna quantize [OPTIONS] --size SIZE MODEL [OUTPUT]";

fn after_help() -> String {
    let types: Vec<_> = Mix::ALL.iter().map(Mix::to_string).collect();
    format!(
        "Types, from the smallest: {}, and COPY

Examples:
  puna quantize HuggingFaceTB/SmolLM2-1.7B-Instruct small.gguf Q4_K_M
  puna quantize --imatrix imatrix.gguf model.gguf small.gguf IQ3_M
  puna quantize --size 900MB -f calibration.txt model.gguf small.gguf",
        types.join(", ")
    )
}

fn parse_pattern(text: &str) -> Result<(String, TensorType)> {
    let (pattern, ty) = text
        .rsplit_once('=')
        .filter(|(pattern, _)| !pattern.is_empty())
        .context("write PATTERN=TYPE, such as attn_v=q8_0")?;
    Ok((pattern.into(), ty.parse()?))
}

/// What the file is to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Copy,
    Mix(Mix),
    Size(u64),
}

pub struct Order {
    pub goal: Goal,
    pub output: Option<PathBuf>,
    pub threads: usize,
}

impl Args {
    pub fn order(&mut self) -> Result<Order> {
        self.words.splice(..0, self.source.take_displaced());
        let goal = |word: &OsString| match word.to_string_lossy() {
            name if name.eq_ignore_ascii_case("copy") => Ok(Goal::Copy),
            name => name.parse().map(Goal::Mix),
        };
        let (output, goal, rest) = match (self.size, &self.words[..]) {
            (Some(_), words) if words.iter().any(|word| goal(word).is_ok()) || words.len() > 1 => {
                bail!("--size chooses the types; give only the model and the output")
            }
            (Some(bytes), words) => (words.first(), Goal::Size(bytes), &[][..]),
            (None, [first, rest @ ..]) if rest.is_empty() || goal(first).is_ok() => (None, goal(first)?, rest),
            (None, [output, second, rest @ ..]) => (Some(output), goal(second)?, rest),
            (None, _) => bail!("no type is given; add one such as Q4_K_M, or --size"),
        };
        let threads = match rest {
            [] => Some(self.threads.unwrap_or(0)),
            [count] => count.to_str().and_then(|count| count.parse().ok()),
            _ => None,
        };
        let threads = threads.context("only a number of threads may follow the type; see --help")?;
        Ok(Order { goal, output: output.map(PathBuf::from), threads })
    }

    pub fn choices(&self, goal: Goal) -> Result<Choices> {
        let mut patterns = self.tensor_type.clone();
        for path in &self.tensor_type_file {
            let list = text::read(path)?;
            ensure!(!list.trim().is_empty(), "{} is empty; write lines such as attn_v=q8_0 in it", path.display());
            for word in list.split_whitespace() {
                patterns.push(parse_pattern(word).with_context(|| format!("{}: at {word:?}", path.display()))?);
            }
        }
        let (head, embedding) = (self.output_tensor_type, self.token_embedding_type);
        let is_plain =
            patterns.is_empty() && head.or(embedding).is_none() && self.imatrix.is_none() && !self.calibrates();
        ensure!(
            goal != Goal::Copy || is_plain,
            "COPY changes no tensor; give a type, or no flags about tensors and calibration"
        );
        let requantize = if self.allow_requantize { Requantize::Allow } else { Requantize::Refuse };
        Ok(Choices { is_pure: self.pure, leaves_head: self.leave_output_tensor, head, embedding, requantize, patterns })
    }

    pub fn calibrates(&self) -> bool {
        self.calibrate || self.file.is_some()
    }
}
