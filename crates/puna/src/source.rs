//! Where a model comes from.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use puna_convert::{Job, Progress};
use puna_hub::{Event, Hub, Prepared, Reference, Wish};

use crate::conversion::{convert, type_label};
use crate::{Conversion, Error, LoadOptions, Result};

/// Names a model.
///
/// Text converts to an existing path, else a URL, else `owner/repo[:TYPE]`. A [`Path`] is only ever a path. For names
/// that others supply, choose the constructor yourself.
#[derive(Clone, Debug)]
pub struct Source(Result<Reference>);

impl Source {
    /// A GGUF file, the first shard of a split one, or a Hugging Face folder.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        Self(Ok(Reference::Local(path.into())))
    }

    /// `owner/repo` or `owner/repo:TYPE` on the hub. In a GGUF repository the default type is Q4_K_M.
    ///
    /// A type that the repository lacks is made from its safetensors checkpoint, once, and kept in the cache.
    pub fn repo(repo: &str) -> Self {
        Self(Reference::repo(repo, None).map_err(Error::hub))
    }

    /// One file of the repository `owner/repo`, with its other shards.
    pub fn repo_file(repo: &str, file: &str) -> Self {
        Self(Reference::repo(repo, Some(file)).map_err(Error::hub))
    }

    /// A GGUF file on a web server.
    pub fn url(url: &str) -> Self {
        Self(Reference::url(url).map_err(Error::hub))
    }

    /// The path to open, after downloading and converting whatever is missing.
    pub(crate) fn fetch(self, options: &LoadOptions) -> Result<PathBuf> {
        match hub(options)
            .prepare(&self.0?, Wish { refresh: false, type_label }, report(options))
            .map_err(Error::hub)?
        {
            Prepared::Ready(path) => Ok(path),
            Prepared::Unconverted(conversion) => {
                let mut job = job(conversion.reference().to_string(), options)?;
                convert(*conversion, &mut job)
            }
        }
    }

    /// The same for the vision projector, if there is one, of the `model` that [`fetch`](Self::fetch) gave.
    pub(crate) fn fetch_projector(self, model: &Path, options: &LoadOptions) -> Result<Option<PathBuf>> {
        hub(options).projector(&self.0?, model, false, report(options)).map_err(Error::hub)
    }
}

fn hub(options: &LoadOptions) -> Hub {
    let hub = options.download_folder.iter().fold(Hub::from_env(), Hub::with_cache);
    let hub = options.hub_token.iter().map(|token| &token.0).fold(hub, Hub::with_token);
    if options.offline { hub.with_offline(true) } else { hub }
}

fn report(options: &LoadOptions) -> impl Fn(Event<'_>) {
    |event| {
        if let Event::Started { file, done, total } | Event::Advanced { file, done, total } = event
            && let Some(listener) = &options.on_download
        {
            (listener.0)(Download { file, bytes: done, total_bytes: total });
        }
    }
}

/// What the conversion to `model` runs on.
fn job(model: String, options: &LoadOptions) -> Result<Job<'_>> {
    let report = move |Progress { phase, done, total, .. }: Progress| {
        if let Some(listener) = &options.on_conversion {
            (listener.0)(Conversion { model: &model, phase, done, total });
        }
        ControlFlow::Continue(())
    };
    let cpu = options.for_cpu()?;
    Job::new(cpu.isa, cpu.batch_threads, report).map_err(Error::convert)
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Self(Reference::parse(text).map_err(Error::hub))
    }
}

impl From<&String> for Source {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Path> for Source {
    fn from(path: &Path) -> Self {
        Self::path(path)
    }
}

impl From<&PathBuf> for Source {
    fn from(path: &PathBuf) -> Self {
        Self::path(path)
    }
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        Self::path(path)
    }
}

/// How far a download has come. A model's files come one after another.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's name.
    pub file: &'a str,
    /// Bytes on disk so far.
    pub bytes: u64,
    /// The file's size, if the server gives it.
    pub total_bytes: Option<u64>,
}
