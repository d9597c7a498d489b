//! The Hugging Face cache's layout.
//!
//! ```text
//! .locks/models--OWNER--REPO/HASH.lock
//! models--OWNER--REPO/blobs/HASH[.incomplete]
//!                     snapshots/COMMIT/FILE -> ../../blobs/HASH
//!                     refs/main               the commit's id
//!                     .puna/                  our notes, which huggingface_hub ignores
//!                     .puna/converted/        the GGUF files that we made of the checkpoint
//! ```

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use crate::files::{files_in, is_safe_path, names_in, replace, symlink, write_atomically};
use crate::verify::is_hex;
use crate::{RepoId, Result};

/// One repository's part of the cache.
#[derive(Clone)]
pub(crate) struct RepoCache {
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl RepoCache {
    pub fn new(root: &Path, repo: &RepoId) -> Self {
        Self::named(root, repo.as_str())
    }

    pub fn named(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.snapshots().join(commit)
    }

    pub fn lock(&self, blob: &str) -> PathBuf {
        self.locks.join(format!("{blob}.lock"))
    }

    pub fn note(&self, name: &str) -> PathBuf {
        self.folder.join(".puna").join(name)
    }

    pub fn converted(&self) -> PathBuf {
        self.note("converted")
    }

    /// Names the file that an unfinished blob will become.
    pub fn destination_note(&self, blob: &str) -> PathBuf {
        self.note(&format!("{blob}.destination"))
    }

    /// The unfinished blobs, each with its file's name if puna started it.
    pub fn partials(&self) -> Vec<(PathBuf, Option<String>)> {
        let destination = |name: &str| {
            fs::read_to_string(self.destination_note(name.split('.').next()?)).ok().filter(|file| is_safe_path(file))
        };
        let names = names_in(&self.blobs()).into_iter().filter(|name| name.ends_with(".incomplete"));
        names.map(|name| (self.blobs().join(&name), destination(&name))).collect()
    }

    /// The folders that hold models' bytes.
    pub fn stores(&self) -> [PathBuf; 3] {
        [self.blobs(), self.snapshots(), self.converted()]
    }

    /// Whether it holds not a byte of any model.
    pub fn is_empty(&self) -> bool {
        self.stores().iter().all(|store| files_in(store).is_empty())
    }

    fn read_ref(&self, name: &str) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs").join(name)).ok()?;
        is_commit(commit.trim()).then(|| commit.trim().to_owned())
    }

    pub fn main(&self) -> Option<String> {
        self.read_ref("main")
    }

    pub fn set_main(&self, commit: &str) -> Result<()> {
        if self.main().as_deref() == Some(commit) {
            return Ok(());
        }
        write_atomically(&self.folder.join("refs").join("main"), commit.as_bytes())
    }

    /// Every snapshot's commit: the main branch's, then the others from newest to oldest.
    pub fn commits(&self) -> Vec<String> {
        let main = self.main();
        let mut commits: Vec<_> = names_in(&self.snapshots()).into_iter().filter(|name| is_commit(name)).collect();
        commits.sort_by_cached_key(|commit| {
            let modified = self.snapshot(commit).metadata().and_then(|metadata| metadata.modified()).ok();
            Reverse((Some(commit) == main.as_ref(), modified))
        });
        commits
    }

    /// Whether only a branch or tag other than `main` names the commit.
    pub fn is_other_branch(&self, commit: &str) -> bool {
        self.main().as_deref() != Some(commit)
            && files_in(&self.folder.join("refs")).iter().any(|name| self.read_ref(name).as_deref() == Some(commit))
    }

    /// Makes `file` of a snapshot stand for `blob`.
    pub fn link(&self, commit: &str, file: &str, blob: &str) -> Result<()> {
        let path = self.snapshot(commit).join(file);
        let up = std::iter::repeat_n("..", file.split('/').count() + 1);
        let target: PathBuf = up.chain(["blobs", blob]).collect();
        if fs::read_link(&path).is_ok_and(|current| current == target) {
            return Ok(());
        }
        let blob = self.blobs().join(blob);
        replace(&path, |staged| {
            symlink(&target, staged)
                .or_else(|_| fs::hard_link(&blob, staged))
                .or_else(|_| fs::copy(&blob, staged).map(drop))
        })
    }
}

pub(crate) fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}
