//! Reads the command line, in puna's spelling and in llama.cpp's.

pub mod devices;
pub mod embedding;
pub mod foreign;
pub mod load;
pub mod lora;
pub mod reply;
pub mod reuse;
pub mod sampling;
pub mod size;
pub mod source;
pub mod template;
pub mod vision;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::{Arg, ArgMatches, Command};

use foreign::Takes;
pub use foreign::is_off;

/// The command that a link of each name stands for.
const LINK_NAMES: &[(&str, &str)] = &[
    ("llama-server", "serve"),
    ("llama-cli", "run"),
    ("llama-completion", "run"),
    ("llama-mtmd-cli", "run"),
    ("llama-bench", "bench"),
    ("llama-batched-bench", "bench"),
    ("llama-embedding", "embed"),
    ("llama-tokenize", "tokenize"),
    ("llama-perplexity", "perplexity"),
    ("llama-quantize", "quantize"),
    ("llama-imatrix", "imatrix"),
    ("llama-gguf-split", "split"),
    ("rpc-server", "worker"),
];

/// In any command, this stands for `puna devices`.
const LIST_DEVICES: &str = "--list-devices";

/// What of llama.cpp's is understood before clap sees it: the names of links, and flags.
pub fn borrowed_names() -> impl Iterator<Item = String> {
    let links = LINK_NAMES.iter().map(|(name, command)| format!("{name} is {command}"));
    links.chain(foreign::tolerated()).chain([LIST_DEVICES.into()])
}

/// Parses the program's name and arguments, and gives notices about those that have no effect.
///
/// The flags in `earlier` go before the others, which so override them.
pub fn parse(
    mut root: Command,
    mut words: impl Iterator<Item = OsString>,
    earlier: Vec<OsString>,
) -> Result<(ArgMatches, Vec<String>)> {
    root.build();
    let program = words.next().unwrap_or_default();
    let program = Path::new(&program).file_stem().and_then(OsStr::to_str).unwrap_or_default();
    let mut words: Vec<_> = words.collect();
    match LINK_NAMES.iter().find(|(name, _)| *name == program) {
        Some(_) if words.first().is_some_and(|word| word == "--version") => {}
        Some((_, command)) => words.insert(0, command.into()),
        None if program.starts_with("llama-") => {
            bail!("puna cannot stand in for {program} yet; `puna --help` lists what it does")
        }
        None => {}
    }

    let mut notices = Vec::new();
    let command_at = words.iter().position(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if let Some((at, command)) = command_at.and_then(|at| Some((at, root.find_subcommand(&words[at])?))) {
        let flags = [earlier, words.split_off(at + 1)].concat();
        let flags = respell(command, flags, &mut notices)?;
        match flags.iter().any(|flag| flag == LIST_DEVICES) {
            true => words[at] = "devices".into(),
            false => words.extend(flags),
        }
    }
    match root.try_get_matches_from([OsString::from("puna")].into_iter().chain(words)) {
        Ok(matches) => Ok((matches, notices)),
        Err(error) if error.use_stderr() => Err(anyhow!(in_one_line(&error))),
        Err(help) => help.exit(),
    }
}

/// Rewrites each flag as `--name` or `--name=value`, so that a value may begin with a dash, and takes out those that
/// only llama.cpp has.
fn respell(command: &Command, words: Vec<OsString>, notices: &mut Vec<String>) -> Result<Vec<OsString>> {
    let mut foreign = foreign::Given::default();
    let mut respelled = Vec::new();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        if word == "--" {
            respelled.extend([word].into_iter().chain(words.by_ref()));
            break;
        }
        let Some(text) = word.to_str().filter(|text| text.len() > 1 && text.starts_with('-')) else {
            respelled.push(word);
            continue;
        };
        let (flag, attached) = split_flag(text);
        let name = flag.trim_start_matches('-').replace('_', "-");
        let attached = attached.map(OsString::from);
        let missing = || anyhow!("{flag} needs a value; add one after it");

        // The later of a switch and its opposite counts. Clap's overrides would make a conflict of a flag and a variable.
        let opposite = opposite(&name);
        if let Some(long) = command.get_arguments().find(|arg| answers_to(arg, &opposite)).and_then(Arg::get_long) {
            respelled.retain(|earlier: &OsString| *earlier != *format!("--{long}"));
        }

        if let Some(arg) = command.get_arguments().find(|arg| answers_to(arg, &name)) {
            let mut value = match attached {
                None if arg.get_action().takes_values() => Some(words.next().ok_or_else(missing)?),
                attached => attached,
            };
            if name == "lora-scaled" {
                value = value.map(|value| lora::with_scale(value, &mut words)).transpose()?;
            }
            // `-h` and `--help` differ, so a bare letter stays as it is.
            let is_bare_letter = name.len() == 1 && value.is_none();
            let long = arg.get_long().filter(|_| !is_bare_letter);
            let mut word = OsString::from(long.map_or(format!("-{name}"), |long| format!("--{long}")));
            word.extend(value.into_iter().flat_map(|value| ["=".into(), value]));
            respelled.push(word);
        } else if let Some(known) = foreign::find(&name, command.get_name()) {
            let value = attached.map(Ok).or_else(|| match known.takes {
                Takes::Nothing => None,
                Takes::Value => Some(words.next().ok_or_else(missing)),
                Takes::Switch => words.next_if(|word| word.to_str().is_some_and(foreign::is_switch)).map(Ok),
            });
            foreign.add(known, flag, value.transpose()?.as_deref())?;
        } else if flag.starts_with("--") {
            // Clap suggests the nearest name.
            respelled.push(word);
        } else {
            bail!("unknown flag {flag}; `puna {} --help` lists the flags", command.get_name());
        }
    }
    if matches!(command.get_name(), "run" | "serve" | "embed" | "perplexity") {
        foreign.add_environment(command.get_name() == "serve")?;
    }
    notices.extend(foreign.notices());
    Ok(respelled)
}

/// Separates the value in `--ctx-size=256` or `-t4`. Only a number may touch a letter: `-pps` is not `-p ps`.
fn split_flag(word: &str) -> (&str, Option<&str>) {
    match (word.split_once('='), word.split_at_checked(2)) {
        (Some((flag, value)), _) => (flag, Some(value)),
        (None, Some((flag, value))) if flag != "--" && value.parse::<i64>().is_ok() => (flag, Some(value)),
        _ => (word, None),
    }
}

/// `no-mmap` for `mmap`, and the reverse.
pub fn opposite(name: &str) -> String {
    name.strip_prefix("no-").map_or_else(|| format!("no-{name}"), String::from)
}

pub fn answers_to(arg: &Arg, name: &str) -> bool {
    let mut longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    longs.any(|long| long == name) || arg.get_short().is_some_and(|short| name.chars().eq([short]))
}

/// Clap's complaint and tips, without the usage that follows them.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n").map(str::trim);
    let paragraphs = paragraphs.take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    let lines = paragraphs.flat_map(|text| text.split("\n  tip: ")).filter(|text| !text.contains("as a value, use"));
    let parts: Vec<_> = lines.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    format!("{}; see --help", parts.join("; ").replace("tip: ", ""))
}
