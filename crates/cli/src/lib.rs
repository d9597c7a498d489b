//! Internal to puna, with no stable API: the `puna` command, which the Python package has too.
//!
//! Results go to standard output, and everything else to standard error.

mod args;
mod bench;
mod cache;
mod convert;
mod devices;
mod download;
mod edit;
mod embed;
mod imatrix;
mod inspect;
mod interrupt;
mod output;
mod perplexity;
mod quantize;
mod run;
mod serve;
mod signals;
mod split;
mod text;
mod tokenize;
mod worker;
mod writing;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use args::borrowed_names;

/// Runs large language models.
#[derive(Parser)]
#[command(name = "puna", version, args_override_self = true, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print no notices or progress, only errors
    #[arg(long, global = true, visible_alias = "quiet", help_heading = "General")]
    log_disable: bool,
}

const EXAMPLES: &str = "\
Examples:
  puna run HuggingFaceTB/SmolLM2-360M-Instruct     download a model and chat with it
  puna run model.gguf -p \"Why is the sky blue?\"    answer once
  puna serve model.gguf                            serve it at http://127.0.0.1:8080

Short aliases also take one dash, as in llama.cpp: -hf, -sys, -no-cnv.";

#[derive(Subcommand)]
enum Command {
    /// Chat with a model, or answer one prompt
    Run(Box<run::Args>),
    /// Serve one model or several over HTTP, with the OpenAI, Anthropic and llama-server APIs
    Serve(Box<serve::Args>),
    /// Give the embeddings of texts, or score documents with a reranker
    Embed(Box<embed::Args>),
    /// Show the tokens of a text
    Tokenize(tokenize::Args),
    /// Describe a model's files, settings and tensors
    Inspect(inspect::Args),
    /// Measure the speed of prompts and generation
    Bench(Box<bench::Args>),
    /// Measure how well a model predicts a text
    Perplexity(Box<perplexity::Args>),
    /// Write a Hugging Face checkpoint or a LoRA adapter as GGUF
    Convert(Box<convert::Args>),
    /// Make a smaller GGUF file of a model
    Quantize(Box<quantize::Args>),
    /// Measure which of a model's weights matter, for quantizing
    Imatrix(Box<imatrix::Args>),
    /// Split a GGUF file into shards, or merge them
    Split(split::Args),
    /// Copy a GGUF file with other metadata, such as a chat template
    Edit(edit::Args),
    /// List the CPU and the GPUs
    Devices,
    /// Run some layers of a model for another machine
    Worker(worker::Args),
    /// Download a model, or bring it up to date
    Pull(cache::PullArgs),
    /// List the downloaded models
    #[command(visible_alias = "ls")]
    List,
    /// Delete downloaded models
    Rm(cache::RemoveArgs),
    /// Write a script that completes puna's commands and flags in a shell
    #[command(after_help = "Example:\n  puna completions bash > ~/.local/share/bash-completion/completions/puna")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command line `words`, the first of which is the program's name.
pub fn main(words: impl Iterator<Item = OsString>) -> ExitCode {
    interrupt::survive_size_limit();
    match dispatch(words) {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::error(format_args!("{error:#}"));
            interrupt::failure()
        }
    }
}

fn dispatch(words: impl Iterator<Item = OsString>) -> anyhow::Result<ExitCode> {
    let words: Vec<_> = words.collect();
    let (matches, notices) = args::parse(Cli::command(), words.iter().cloned(), Vec::new())?;
    let cli = Cli::from_arg_matches(&matches)?;
    output::set_quiet(cli.log_disable);
    notices.into_iter().for_each(output::notice);
    match cli.command {
        Some(Command::Run(args)) => return run::run(&args),
        Some(Command::Serve(args)) => serve::run(*args, &words)?,
        Some(Command::Embed(args)) => embed::run(&args)?,
        Some(Command::Tokenize(args)) => tokenize::run(&args)?,
        Some(Command::Inspect(args)) => inspect::run(&args)?,
        Some(Command::Bench(args)) => bench::run(&args)?,
        Some(Command::Perplexity(args)) => perplexity::run(&args)?,
        Some(Command::Convert(args)) => convert::run(*args)?,
        Some(Command::Quantize(args)) => quantize::run(*args)?,
        Some(Command::Imatrix(args)) => imatrix::run(&args)?,
        Some(Command::Split(args)) => split::run(&args)?,
        Some(Command::Edit(args)) => edit::run(&args)?,
        Some(Command::Devices) => devices::run()?,
        Some(Command::Worker(args)) => worker::run(args)?,
        Some(Command::Completions { shell }) => {
            // It would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "puna", &mut script);
            io::stdout().write_all(&script)?;
        }
        Some(Command::Pull(args)) => cache::pull(&args)?,
        Some(Command::List) => cache::list()?,
        Some(Command::Rm(args)) => cache::remove(&args)?,
        None => Cli::command().print_help()?,
    }
    Ok(ExitCode::SUCCESS)
}
