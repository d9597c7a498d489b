//! A file of presets: each section has one model's flags, which are read as if they began the command line.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args as _, Command, CommandFactory, FromArgMatches};

use super::ini::Section;
use super::{Args, ServerArgs};
use crate::Cli;
use crate::args::{self, answers_to, foreign};

pub struct Preset {
    pub args: Args,
    pub is_eager: bool,
    pub notices: Vec<String>,
}

/// One line of a section.
struct Setting {
    /// The same for all spellings of a flag, and for its opposite.
    subject: String,
    /// None for a switch that is off and has no opposite.
    word: Option<String>,
}

const EAGER: &str = "load-on-startup";

/// `words`, the command line, overrides `own`, which overrides `shared`.
pub fn read(words: &[OsString], shared: Option<&Section>, own: Option<&Section>) -> Result<Preset> {
    let mut root = Cli::command();
    root.build();
    let command = root.find_subcommand("serve").context("there is no serve command; please report this")?;
    let (mut settings, mut is_eager, mut notices) = (Vec::<Setting>::new(), false, Vec::new());
    for section in shared.into_iter().chain(own) {
        let mut later = Vec::new();
        for (key, value) in &section.pairs {
            match key.as_str() {
                EAGER => is_eager = switch(key, value)?,
                "stop-timeout" => notices.push(format!("no effect from {key}: a model's requests always finish")),
                _ => later.push(setting(command, key, value)?),
            }
        }
        settings.retain(|earlier| later.iter().all(|setting| setting.subject != earlier.subject));
        settings.extend(later);
    }
    let earlier = settings.into_iter().filter_map(|setting| setting.word).map(OsString::from).collect();
    let (matches, others) = args::parse(root, words.iter().cloned(), earlier)?;
    notices.extend(others);
    let matches = matches.subcommand_matches("serve").unwrap_or(&matches);
    Ok(Preset { args: Args::from_arg_matches(matches)?, is_eager, notices })
}

fn switch(key: &str, value: &str) -> Result<bool> {
    let is_on = foreign::means(value, "on");
    ensure!(is_on || foreign::means(value, "off"), "{key} is a switch; write true or false");
    Ok(is_on)
}

/// A key is a flag without its dashes, or the flag's variable.
fn setting(command: &Command, key: &str, value: &str) -> Result<Setting> {
    let of_variable = command.get_arguments().find(|arg| arg.get_env().is_some_and(|name| name == key));
    let name = of_variable.and_then(|arg| arg.get_long()).map(String::from).unwrap_or_else(|| {
        key.strip_prefix("LLAMA_ARG_").map_or(key.into(), str::to_lowercase).trim_start_matches('-').replace('_', "-")
    });
    // Its long name, and whether it takes a value.
    let find = |name: &str| match command.get_arguments().find(|arg| answers_to(arg, name)) {
        Some(arg) => Some((arg.get_long().unwrap_or(name).to_owned(), arg.get_action().takes_values())),
        None => foreign::find(name, "serve").map(|flag| (name.to_owned(), flag.takes != foreign::Takes::Nothing)),
    };
    let Some((long, takes_value)) = find(&name).filter(|(long, _)| long != "help") else {
        bail!("{key} is not a flag; `puna serve --help` lists them");
    };
    ensure!(
        ServerArgs::augment_args(Command::new("")).get_arguments().all(|arg| arg.get_long() != Some(&long)),
        "{key} is about the whole server; give --{long} on the command line instead"
    );
    let subject = long.trim_start_matches("no-").to_owned();
    let word = if takes_value {
        Some(format!("--{name}={value}"))
    } else if switch(key, value)? {
        Some(format!("--{name}"))
    } else {
        let opposite = args::opposite(&long);
        find(&opposite).map(|_| format!("--{opposite}"))
    };
    Ok(Setting { subject, word })
}
