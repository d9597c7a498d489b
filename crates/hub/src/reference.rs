//! The ways to name a model.

use std::ffi::OsStr;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::is_safe_path;
use crate::gguf_names::is_gguf;
use crate::{HubError, Result, Url};

/// A name with one of these endings is a file, even when it has the shape of `owner/repo`.
const FILE_ENDINGS: [&str; 7] = [".gguf", ".safetensors", ".json", ".bin", ".ggml", ".pt", ".pth"];

/// Where a model comes from. It prints as text that [`Reference::remote`] or [`Reference::local`] reads back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    /// A file or folder on this machine.
    Local(PathBuf),
    /// A model in a hub repository.
    Repo {
        /// The repository.
        repo: RepoId,
        /// Which of its models.
        choice: Choice,
    },
    /// A file on a web server.
    Url(Url),
}

/// Which of a repository's models is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The Q4_K_M file, else the only GGUF model, else the safetensors checkpoint.
    Default,
    /// The GGUF model of this type, in any letter case, else the checkpoint converted to it.
    Type(String),
    /// The file at this path in the repository, with its other shards.
    File(String),
}

/// A well-formed `owner/repo`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RepoId(String);

impl RepoId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_name = |name: &str| {
            (1..=96).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
                && !name.starts_with(['-', '.'])
                && !name.ends_with(['-', '.'])
                && !name.contains("--")
                && !name.contains("..")
        };
        let (owner, name) = text.split_once('/')?;
        (is_name(owner) && is_name(name)).then(|| Self(text.to_owned()))
    }

    /// The text `owner/repo`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl Reference {
    /// Reads a model argument: an existing path, else a URL, else `owner/repo[:TYPE]`.
    ///
    /// What looks like a mistyped path (it ends like a model file, or its folder exists) is
    /// [`HubError::FileNotFound`], so that private file names are not sent to the hub.
    pub fn parse(argument: impl AsRef<OsStr>) -> Result<Self> {
        let path = Path::new(argument.as_ref());
        let text = match path.to_str() {
            Some(text) if !path.exists() => text,
            _ => return Self::local(path),
        };
        if text.contains("://") {
            return Self::url(text);
        }
        match text.split_once(':') {
            Some((repo, _)) if RepoId::parse(repo).is_some() && !Path::new(repo).exists() => Self::repo(text, None),
            Some((model, wanted)) if model.len() > 1 && is_type(wanted) && Path::new(model).exists() => {
                if Path::new(model).is_dir() && Path::new(model).join("config.json").exists() {
                    Err(HubError::LocalConversion { folder: model.into(), wanted: wanted.into() })
                } else {
                    Err(bad(text, "a local path takes no :TYPE, so name the file alone"))
                }
            }
            None if RepoId::parse(text).is_some() && !looks_like_path(text) => Self::repo(text, None),
            _ => Self::local(path),
        }
    }

    /// A file or folder that must exist (`-m`).
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        match path.metadata() {
            // Whoever opens the path reports a lack of permission better.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(HubError::FileNotFound { path }),
            _ => Ok(Self::Local(path)),
        }
    }

    /// A URL or a repository, whatever exists locally (`pull`, `rm`).
    pub fn remote(text: &str) -> Result<Self> {
        if text.contains("://") { Self::url(text) } else { Self::repo(text, None) }
    }

    /// `owner/repo`, `owner/repo:TYPE` or `owner/repo:FILE` (`-hf`), with an optional file in it (`-hff`).
    pub fn repo(text: &str, file: Option<&str>) -> Result<Self> {
        let (repo, suffix) = text.split_once(':').map_or((text, None), |(repo, suffix)| (repo, Some(suffix)));
        let repo = RepoId::parse(repo).ok_or_else(|| bad(text, "write owner/repo or owner/repo:TYPE"))?;
        let choice = match (suffix, file) {
            (None, None) => Choice::Default,
            (Some(_), Some(_)) => return Err(bad(text, "give either :TYPE or a file, not both")),
            (Some(wanted), None) if is_type(wanted) => Choice::Type(wanted.into()),
            (Some(""), None) => return Err(bad(text, "put a type such as Q4_K_M after the colon")),
            (Some(file), None) | (None, Some(file)) if is_safe_path(file) => Choice::File(file.into()),
            (Some(file), None) | (None, Some(file)) => {
                return Err(bad(file, "name a file by its path inside the repository"));
            }
        };
        Ok(Self::Repo { repo, choice })
    }

    /// The address of a file (`-mu`).
    pub fn url(text: &str) -> Result<Self> {
        Url::parse(text).map(Self::Url).ok_or_else(|| {
            let scheme = text.split_once("://").map(|(scheme, _)| format!("{scheme}://..."));
            bad(scheme.as_deref().unwrap_or(text), "a URL is http:// or https://, then a host, a valid port and a path")
        })
    }
}

fn bad(text: &str, reason: &'static str) -> HubError {
    HubError::BadReference { text: text.into(), reason }
}

fn is_type(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn looks_like_path(text: &str) -> bool {
    is_gguf(text)
        || FILE_ENDINGS.iter().any(|ending| text.ends_with(ending))
        || Path::new(text).parent().is_some_and(Path::is_dir)
}

impl fmt::Display for RepoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Repo { repo, choice: Choice::Default } => repo.fmt(f),
            Self::Repo { repo, choice: Choice::Type(suffix) | Choice::File(suffix) } => write!(f, "{repo}:{suffix}"),
            Self::Url(url) => url.fmt(f),
        }
    }
}
