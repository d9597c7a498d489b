//! Bringing one model of a repository into the cache.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::RepoCache;
use crate::client::Client;
use crate::error::At;
use crate::files::{remove_file, size_of, write_atomically};
use crate::listing::Listing;
use crate::lock::Lock;
use crate::select::Selection;
use crate::transfer::{Source, Transfer};
use crate::verify::name_for;
use crate::{Choice, Event, Progress, RepoId, Result};

pub(crate) struct RepoDownload<'a> {
    pub client: &'a Client,
    pub cache: &'a RepoCache,
    pub repo: &'a RepoId,
    pub listing: Listing,
    /// Whether files that are already cached are hashed again, and replaced if damaged.
    pub recheck: bool,
}

impl RepoDownload<'_> {
    pub fn run(mut self, choice: &Choice, label: Option<&str>, progress: Progress) -> Result<PathBuf> {
        let selection = Selection::new(self.repo, &self.listing.sizes, choice, label)?;
        let snapshot = self.cache.snapshot(&self.listing.commit);
        fs::create_dir_all(&snapshot).at(&snapshot)?;
        // Noted before any file, or a snapshot left half done could pass for a small whole one.
        self.listing.remember(self.cache)?;
        self.download_all(&selection.files, progress)?;
        self.download_all(&selection.indexed_weights(self.repo, &self.listing.sizes, &snapshot)?, progress)?;
        self.listing.remember(self.cache)?;
        // Last of all, so that an interrupted update leaves the previous version in use.
        self.cache.set_main(&self.listing.commit)?;
        Ok(selection.path(&snapshot))
    }

    fn download_all(&mut self, files: &[String], progress: Progress) -> Result<()> {
        for file in files {
            self.download(file, progress)?;
            let size = size_of(&self.cache.snapshot(&self.listing.commit).join(file));
            self.listing.sizes.insert(file.clone(), size);
        }
        Ok(())
    }

    fn download(&self, file: &str, progress: Progress) -> Result<()> {
        let Self { client, cache, repo, listing, .. } = self;
        let (size, digest) = listing.describe(client, repo, file, progress)?;
        let at_commit = format!("{repo}/resolve/{}/{file}", listing.commit);
        let blob_name = digest.as_ref().map_or_else(|| name_for(&at_commit), |digest| digest.hex().to_owned());
        let blob = cache.blobs().join(&blob_name);
        let is_intact = |path: &Path, progress: Progress| {
            let fits = size_of(path).is_some_and(|found| size.is_none_or(|size| size == found));
            let Some(digest) = digest.as_ref().filter(|_| fits && (self.recheck || size.is_none())) else {
                return Ok(fits);
            };
            progress(Event::Verifying { file });
            digest.matches_file(path)
        };

        let lock = Lock::acquire(&cache.lock(&blob_name), file, progress)?;
        let reusable = is_intact(&blob, progress)?;
        // Where there are no symbolic links, huggingface_hub keeps the file in the snapshot and no blob.
        if !blob.exists() && is_intact(&cache.snapshot(&listing.commit).join(file), progress)? {
            return Ok(());
        }
        if !reusable {
            let (url, partial) = (client.hub_url(&at_commit, "")?, cache.blobs().join(lock.partial_name(&blob_name)));
            let source = Source::Commit { repo, size, digest: digest.as_ref() };
            write_atomically(&cache.destination_note(&blob_name), file.as_bytes())?;
            Transfer { client, url: &url, name: file, partial: &partial, source }.run(progress)?;
            fs::rename(&partial, &blob).at(&blob)?;
            remove_file(&cache.destination_note(&blob_name))?;
        }
        cache.link(&listing.commit, file, &blob_name)
    }
}
