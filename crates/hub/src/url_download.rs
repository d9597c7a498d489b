//! Models that come from a plain URL.
//!
//! Each lies in the cache as the repository `_url/HASH`, which huggingface_hub's tools can list and delete.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cache::RepoCache;
use crate::client::{Client, bad_answer};
use crate::error::At;
use crate::files::{create_parent, is_safe_path, size_of, write_atomically};
use crate::gguf_names::GgufModel;
use crate::lock::Lock;
use crate::transfer::{Outcome, Source, Transfer};
use crate::verify::name_for;
use crate::{Progress, Result, Url};

pub(crate) const OWNER: &str = "_url";
const COMMIT: &str = "0000000000000000000000000000000000000000";
const RECORD: &str = "url.json";

pub(crate) struct UrlModel {
    pub cache: RepoCache,
    /// The address of the first file.
    pub url: Url,
    /// The names in the cache: one, or each shard's.
    files: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    url: String,
    /// False while the shards may be of different versions.
    whole: bool,
    files: BTreeMap<String, Stored>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    size: u64,
    version: Option<String>,
}

fn read_record(cache: &RepoCache) -> Option<Record> {
    serde_json::from_slice(&fs::read(cache.note(RECORD)).ok()?).ok()
}

impl UrlModel {
    pub fn new(root: &Path, url: &Url) -> Self {
        let name = Some(url.file_name()).filter(|name| is_safe_path(name) && !name.contains('/'));
        let name = name.unwrap_or_else(|| "model.gguf".into());
        let files = GgufModel::of(&name).map_or_else(|| vec![name.clone()], |model| model.files());
        let url = url.sibling(&files[0]).filter(|_| files[0] != name).unwrap_or_else(|| url.clone());
        Self { cache: RepoCache::named(root, &format!("{OWNER}/{}", name_for(&url.to_string()))), url, files }
    }

    /// The model that a folder of the cache was made for.
    pub fn stored_in(root: &Path, cache: &RepoCache) -> Option<Self> {
        Some(Self::new(root, &Url::parse(&read_record(cache)?.url)?))
    }

    pub fn path(&self) -> PathBuf {
        self.path_of(&self.files[0])
    }

    fn path_of(&self, file: &str) -> PathBuf {
        self.cache.snapshot(COMMIT).join(file)
    }

    fn stored<'a>(&self, record: &'a Record, file: &str) -> Option<&'a Stored> {
        record.files.get(file).filter(|stored| size_of(&self.path_of(file)) == Some(stored.size))
    }

    pub fn is_cached(&self) -> bool {
        read_record(&self.cache)
            .is_some_and(|record| record.whole && self.files.iter().all(|file| self.stored(&record, file).is_some()))
    }

    /// Downloads the files that are missing or have changed on the server.
    pub fn download(&self, client: &Client, refresh: bool, progress: Progress) -> Result<PathBuf> {
        let lock = Lock::acquire(&self.cache.lock("url"), &self.files[0], progress)?;
        if !refresh && self.is_cached() {
            return Ok(self.path());
        }
        let result = self.download_files(client, &lock, progress);
        if result.is_err() && self.cache.is_empty() {
            let _ = fs::remove_dir_all(&self.cache.folder);
        }
        result.map(|()| self.path())
    }

    fn download_files(&self, client: &Client, lock: &Lock, progress: Progress) -> Result<()> {
        let save = |record: &Record| {
            write_atomically(&self.cache.note(RECORD), serde_json::json!(record).to_string().as_bytes())
        };
        let mut record = Record { url: self.url.to_string(), ..read_record(&self.cache).unwrap_or_default() };
        fs::create_dir_all(self.cache.snapshots()).at(&self.cache.folder)?;
        save(&record)?;
        for (number, name) in self.files.iter().enumerate() {
            let url = if number == 0 { Some(self.url.clone()) } else { self.url.sibling(name) };
            let url = url.ok_or_else(|| bad_answer(&self.url, "its shards have no valid address"))?;
            let partial = self.cache.blobs().join(lock.partial_name(&name_for(name)));
            let version_file = self.cache.note(&format!("{number}.version"));
            let cached = self.stored(&record, name).and_then(|stored| stored.version.as_deref());
            let source = Source::Web { version_file: &version_file, cached };
            let outcome = Transfer { client, url: &url, name, partial: &partial, source }.run(progress)?;
            if let Outcome::Downloaded { size, version } = outcome {
                record.whole = false;
                save(&record)?;
                let path = self.path_of(name);
                create_parent(&path)?;
                fs::rename(&partial, &path).at(&path)?;
                record.files.insert(name.clone(), Stored { size, version });
                save(&record)?;
            }
        }
        record.whole = true;
        save(&record)
    }
}
