//! Finds, downloads and caches models, in a cache shared with `huggingface_hub`.
//!
//! ```no_run
//! use puna_hub::{Event, Hub, Reference};
//!
//! let reference = Reference::parse("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let path = Hub::from_env().fetch(&reference, |event| {
//!     if let Event::Finished { file } = event {
//!         eprintln!("downloaded {file}");
//!     }
//! })?;
//! # Ok::<(), puna_hub::HubError>(())
//! ```

mod cache;
mod cached;
mod client;
mod converted;
mod error;
mod files;
mod folder;
mod gguf_names;
mod hub;
mod listing;
mod lock;
mod manage;
mod projector;
mod proxy;
mod public_web;
mod reference;
mod repo_download;
mod retry;
mod select;
mod transfer;
mod url;
mod url_download;
mod verify;

use std::time::Duration;

pub use converted::{Conversion, Prepared};
pub use error::HubError;
pub use folder::models_in;
pub use hub::{Hub, Wish};
pub use manage::CachedModel;
pub use projector::projector_beside;
pub use public_web::{PublicWeb, WebError};
pub use reference::{Choice, Reference, RepoId};
pub use retry::Retry;
pub use url::Url;

/// What a download is doing. Files come one after another, and a cached model causes no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Bytes are about to arrive. Sent again after each retry.
    Started {
        /// The file's name.
        file: &'a str,
        /// The bytes kept from an earlier attempt.
        done: u64,
        /// The file's size, if the server gives it.
        total: Option<u64>,
    },
    /// More bytes arrived.
    Advanced {
        /// The file's name.
        file: &'a str,
        /// The bytes on disk so far.
        done: u64,
        /// The file's size, if the server gives it.
        total: Option<u64>,
    },
    /// The file is whole and verified.
    Finished {
        /// The file's name.
        file: &'a str,
    },
    /// Another process is downloading the file, and this one waits to use the result.
    Waiting {
        /// The file's name.
        file: &'a str,
    },
    /// Another process is converting the repository's checkpoint, and this one waits for its turn or the result.
    Queued {
        /// The repository.
        repo: &'a str,
    },
    /// Bytes that were already on disk are being hashed.
    Verifying {
        /// The file's name.
        file: &'a str,
    },
    /// A request failed and will be repeated.
    Retrying {
        /// The file's name, or the repository's when its listing failed.
        file: &'a str,
        /// What went wrong.
        cause: &'a str,
        /// The pause before the next attempt.
        delay: Duration,
    },
}

type Progress<'a> = &'a mut dyn FnMut(Event<'_>);
type Result<T, E = HubError> = std::result::Result<T, E>;
