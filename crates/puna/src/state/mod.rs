//! Cached prefixes in files.

mod file;
mod fingerprint;
mod folder;

use std::path::Path;

use puna_engine::{Choice, Engine};
use puna_plan::PAGE_TOKENS;

use crate::{Error, ErrorKind, Model, Result};
use file::{Reader, Writer};
pub(crate) use fingerprint::{Digest, Fingerprint};
pub(crate) use folder::{Folder, Keeper};

/// Pages go to and from the engine in batches of about this size, between its steps.
const BATCH_BYTES: usize = 32 << 20;

/// What a file must match.
#[derive(Clone)]
pub(crate) struct Store {
    pub engine: Engine,
    pub model: Digest,
    /// Of a page in each memory group.
    pub page_bytes: Vec<usize>,
}

impl Store {
    fn batch_pages(&self) -> usize {
        (BATCH_BYTES / self.page_bytes.iter().sum::<usize>().max(1)).max(1)
    }
}

impl Model {
    /// Writes what the model has computed for `tokens` to a file, which appears whole or not at all.
    ///
    /// They are computed first if they are not in the prefix cache. Returns the size of the file.
    pub fn save_state(&self, tokens: &[u32], path: impl AsRef<Path>) -> Result<u64> {
        let store = self.0.store();
        if store.engine.cached_length(tokens).map_err(Error::engine)? < tokens.len() {
            let request = puna_engine::Request::new(tokens.to_vec(), Choice::Forced(Vec::new()));
            store
                .engine
                .submit(request)
                .and_then(|mut events| events.try_for_each(|event| event.map(drop)))
                .map_err(Error::engine)?;
        }
        let mut writer = Writer::create(path.as_ref(), &store.model)?;
        let batch = store.batch_pages();
        for first in (0..tokens.len().div_ceil(PAGE_TOKENS)).step_by(batch) {
            let prefix = &tokens[..tokens.len().min((first + batch) * PAGE_TOKENS)];
            let pages =
                store.engine.export(prefix, first).map_err(Error::engine)?.ok_or_else(|| no_room(tokens.len()))?;
            for (page, tokens) in pages.iter().zip(prefix.chunks(PAGE_TOKENS).skip(first)) {
                writer.add(tokens, page)?;
            }
        }
        writer.finish()
    }

    /// Reads a file of [`save_state`](Self::save_state)'s into the prefix cache, and returns its tokens.
    ///
    /// A file that is damaged, or was made with other weights or settings, is refused with [`ErrorKind::BadState`].
    pub fn load_state(&self, path: impl AsRef<Path>) -> Result<Vec<u32>> {
        let store = self.0.store();
        let (mut reader, mut tokens) = (Reader::open(path.as_ref(), &store)?, Vec::new());
        loop {
            let (first, mut pages) = (tokens.len().div_ceil(PAGE_TOKENS), Vec::new());
            while pages.len() < store.batch_pages()
                && let Some(page) = reader.next_page(&mut tokens)?
            {
                pages.push(page);
            }
            if pages.is_empty() {
                return Ok(tokens);
            }
            if tokens.len() > self.context() {
                let problem =
                    format!("the saved state has more tokens than the context of {}; raise that", self.context());
                return Err(Error::invalid(problem));
            }
            if !store.engine.import(&tokens, first, pages).map_err(Error::engine)? {
                return Err(no_room(tokens.len()));
            }
        }
    }
}

fn no_room(tokens: usize) -> Error {
    let cure = "raise its budget, or try again when the model is less busy";
    Error::new(ErrorKind::InvalidInput, format!("the prefix cache has no room for {tokens} tokens; {cure}"))
}
