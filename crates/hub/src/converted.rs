//! GGUF files made from a repository's checkpoint: where they lie, whether they are current, and who may write one.
//!
//! ```text
//! .puna/converted/TYPE/REPO-TYPE.gguf
//!                      mmproj-REPO-TYPE.gguf   if the model has a vision tower
//!                      origin.json             written last; without it the file does not count
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cache::RepoCache;
use crate::cached::Snapshot;
use crate::error::At;
use crate::files::{create_parent, names_in, remove_file, size_of, write_atomically};
use crate::lock::Lock;
use crate::select::Selection;
use crate::verify::{Digest, name_for};
use crate::{Choice, Event, Progress, Reference, RepoId, Result, projector_beside};

const ORIGIN: &str = "origin.json";

/// What [`Hub::prepare`](crate::Hub::prepare) comes to.
pub enum Prepared {
    /// The path to open.
    Ready(PathBuf),
    /// The checkpoint is here, and the caller is to convert it.
    Unconverted(Box<Conversion>),
}

/// The sole right to convert a repository's checkpoint. Dropping it unfinished leaves nothing new in the cache.
pub struct Conversion {
    slot: Slot,
    checkpoint: PathBuf,
    source: Source,
    _lock: Lock,
}

/// The place of one type of one repository.
#[derive(Clone)]
pub(crate) struct Slot {
    cache: RepoCache,
    repo: RepoId,
    pub label: String,
}

/// The checkpoint that a file is made from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub commit: String,
    /// False if only the hub could have said that the checkpoint lacked nothing.
    pub is_certain: bool,
    /// Stays the same over commits that change nothing that is converted, and changes when a file is repaired.
    fingerprint: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub source: Source,
    bytes: u64,
    sha256: String,
}

impl Slot {
    pub fn new(cache: &RepoCache, repo: &RepoId, label: &str) -> Self {
        Self { cache: cache.clone(), repo: repo.clone(), label: label.to_owned() }
    }

    /// Those that hold anything.
    pub fn all(cache: &RepoCache, repo: &RepoId) -> Vec<Self> {
        let slots = names_in(&cache.converted()).into_iter().map(|label| Self::new(cache, repo, &label));
        slots.filter(|slot| !slot.files().is_empty()).collect()
    }

    pub fn reference(&self) -> Reference {
        Reference::Repo { repo: self.repo.clone(), choice: Choice::Type(self.label.clone()) }
    }

    fn folder(&self) -> PathBuf {
        self.cache.converted().join(&self.label)
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join(format!("{}-{}.gguf", self.repo.name(), self.label))
    }

    /// All that it holds, leftovers too.
    pub fn files(&self) -> Vec<PathBuf> {
        names_in(&self.folder()).iter().map(|name| self.folder().join(name)).collect()
    }

    /// What the file was made from, if it is here and whole.
    pub fn origin(&self) -> Option<Origin> {
        let origin: Origin = serde_json::from_slice(&fs::read(self.folder().join(ORIGIN)).ok()?).ok()?;
        (size_of(&self.path()) == Some(origin.bytes)).then_some(origin)
    }

    /// The same, if no other revision has been fetched since.
    pub fn current(&self) -> Option<Origin> {
        self.origin().filter(|origin| self.cache.main().is_none_or(|main| main == origin.source.commit))
    }

    pub fn is_intact(&self, origin: &Origin, progress: Progress) -> bool {
        progress(Event::Verifying { file: &self.reference().to_string() });
        Digest::sha256_of(&self.path()).is_ok_and(|digest| digest.hex() == origin.sha256)
    }

    fn note(&self, origin: &Origin) -> Result<()> {
        write_atomically(&self.folder().join(ORIGIN), serde_json::json!(origin).to_string().as_bytes())
    }

    /// The file that was made from `checkpoint`, a whole snapshot, or else the right to make it.
    pub fn claim(&self, checkpoint: PathBuf, is_certain: bool, recheck: bool, progress: Progress) -> Result<Prepared> {
        let commit = checkpoint.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let source = Source { fingerprint: self.fingerprint(&commit)?, commit, is_certain };
        if self.adopt(&source, recheck, progress) {
            return Ok(Prepared::Ready(self.path()));
        }
        // One lock for all types: each conversion takes every core, and any leftover is then known to be dead.
        let lock = Lock::acquire(&self.cache.lock("conversion"), self.repo.as_str(), &mut |_| {
            progress(Event::Queued { repo: self.repo.as_str() });
        })?;
        if self.adopt(&source, recheck, progress) {
            return Ok(Prepared::Ready(self.path()));
        }
        if lock.is_held() {
            Self::all(&self.cache, &self.repo).iter().try_for_each(Self::sweep)?;
        }
        create_parent(&self.path())?;
        Ok(Prepared::Unconverted(Box::new(Conversion { slot: self.clone(), checkpoint, source, _lock: lock })))
    }

    /// Whether the file that is here stands for `source`. If so, the next run will know without the checkpoint.
    fn adopt(&self, source: &Source, recheck: bool, progress: Progress) -> bool {
        let made_alike = self.origin().filter(|origin| origin.source.fingerprint == source.fingerprint);
        let Some(origin) = made_alike.filter(|origin| !recheck || self.is_intact(origin, progress)) else {
            return false;
        };
        if origin.source != *source {
            // In a read-only cache the next run only has to compare again.
            let _ = self.note(&Origin { source: source.clone(), ..origin });
        }
        true
    }

    fn fingerprint(&self, commit: &str) -> Result<String> {
        let Snapshot { folder, listed, .. } = Snapshot::open(&self.cache, commit);
        let mut description = String::new();
        if let Some(selection) = Selection::checkpoint(&listed) {
            for file in selection.files.iter().chain(&selection.indexed_weights(&self.repo, &listed, &folder)?) {
                let path = folder.join(file);
                let (blob, metadata) = (fs::read_link(&path).ok(), path.metadata().at(&path)?);
                description += &format!("{file} {blob:?} {} {:?}\n", metadata.len(), metadata.modified().ok());
            }
        }
        Ok(name_for(&description))
    }

    /// Deletes whatever is no part of a finished conversion.
    fn sweep(&self) -> Result<()> {
        let kept = self.origin().map(|_| [self.path(), projector_beside(&self.path()), self.folder().join(ORIGIN)]);
        let mut leftovers = self.files().into_iter().filter(|file| !kept.iter().flatten().any(|kept| kept == file));
        leftovers.try_for_each(|file| remove_file(&file))?;
        self.prune();
        Ok(())
    }

    /// Deletes its folder if that is empty.
    pub fn prune(&self) {
        let _ = fs::remove_dir(self.folder());
    }
}

impl Conversion {
    /// The checkpoint's folder.
    pub fn checkpoint(&self) -> &Path {
        &self.checkpoint
    }

    /// The repository's name, without its owner.
    pub fn name(&self) -> &str {
        self.slot.repo.name()
    }

    /// The type to convert to.
    pub fn label(&self) -> &str {
        &self.slot.label
    }

    /// The name of the model that results.
    pub fn reference(&self) -> Reference {
        self.slot.reference()
    }

    /// Where the file is to appear, in one step. Temporary files belong beside it.
    pub fn output(&self) -> PathBuf {
        self.slot.path()
    }

    /// Enters the written file in the cache, and gives its path.
    pub fn finish(self) -> Result<PathBuf> {
        let path = self.output();
        let (bytes, sha256) = (path.metadata().at(&path)?.len(), Digest::sha256_of(&path)?.hex().to_owned());
        // A file that nothing vouches for would only take up room.
        let discard = |_: &_| drop(remove_file(&path));
        self.slot.note(&Origin { source: self.source.clone(), bytes, sha256 }).inspect_err(discard)?;
        Ok(path)
    }
}

impl Drop for Conversion {
    fn drop(&mut self) {
        if !self.output().exists() {
            let _ = remove_file(&projector_beside(&self.output()));
        }
        self.slot.prune();
    }
}
