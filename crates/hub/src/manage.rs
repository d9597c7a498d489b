//! Listing and removing what is cached.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::cache::RepoCache;
use crate::cached::Snapshot;
use crate::converted::Slot;
use crate::error::At;
use crate::files::{files_in, names_in, remove_file, size_of};
use crate::gguf_names::{GgufModel, is_gguf};
use crate::select::{CONFIG, Selection, is_checkpoint_shard};
use crate::url_download::{OWNER, UrlModel};
use crate::{Choice, HubError, Reference, RepoId, Result, lock};

/// A model in the cache, put there by puna or another tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedModel {
    /// Its name, for [`Hub::fetch`](crate::Hub::fetch) and [`Hub::remove`](crate::Hub::remove).
    pub reference: Reference,
    /// The file or folder to open, if it is complete.
    pub path: PathBuf,
    /// The size of its files so far.
    pub bytes: u64,
    /// When the newest of them was written.
    pub modified: SystemTime,
    /// False for an unfinished download or conversion.
    pub complete: bool,
    /// Whether it was converted from another revision than the one that was fetched last.
    pub outdated: bool,
}

impl CachedModel {
    fn new(reference: Reference, path: PathBuf, files: &[PathBuf], complete: bool) -> Self {
        let (mut bytes, mut modified) = (0, SystemTime::UNIX_EPOCH);
        for metadata in files.iter().filter_map(|file| file.metadata().ok()) {
            bytes += metadata.len();
            modified = modified.max(metadata.modified().unwrap_or(modified));
        }
        Self { reference, path, bytes, modified, complete, outdated: false }
    }
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    files_in(folder).into_iter().map(|file| folder.join(file)).collect()
}

pub(crate) fn list(root: &Path) -> Result<Vec<CachedModel>> {
    match fs::read_dir(root) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        result => drop(result.at(root)?),
    }
    let mut models = Vec::new();
    for name in names_in(root) {
        let Some(repo) = name.strip_prefix("models--").and_then(|name| RepoId::parse(&name.replace("--", "/"))) else {
            continue;
        };
        let cache = RepoCache::new(root, &repo);
        if let Some(model) = UrlModel::stored_in(root, &cache).filter(|_| repo.as_str().starts_with(OWNER)) {
            let files = [paths_in(&cache.snapshots()), paths_in(&cache.blobs())].concat();
            models.push(CachedModel::new(Reference::Url(model.url.clone()), model.path(), &files, model.is_cached()));
        } else {
            models.extend(list_repo(&cache, &repo));
        }
    }
    Ok(models)
}

pub(crate) fn list_repo(cache: &RepoCache, repo: &RepoId) -> Vec<CachedModel> {
    let mut models: Vec<_> = entries(cache, repo).into_iter().map(|entry| entry.model).collect();
    models.extend(Slot::all(cache, repo).iter().map(|slot| {
        let complete = slot.origin().is_some();
        let model = CachedModel::new(slot.reference(), slot.path(), &slot.files(), complete);
        CachedModel { outdated: complete && slot.current().is_none(), ..model }
    }));
    // Of a model's versions, show the newest whole one. The sort is stable.
    models.sort_by_cached_key(|model| (model.reference.to_string(), !model.complete));
    models.dedup_by(|later, earlier| later.reference == earlier.reference);
    models
}

/// One version of a model.
struct Entry {
    model: CachedModel,
    gguf: Option<GgufModel>,
    /// Its files' names in the repository.
    names: Vec<String>,
    /// Its files in the snapshot, and its unfinished blobs.
    paths: Vec<PathBuf>,
}

/// Every version of every model of which some weights are here.
fn entries(cache: &RepoCache, repo: &RepoId) -> Vec<Entry> {
    let partials = cache.partials();
    let mut entries = Vec::new();
    for commit in cache.commits() {
        let snapshot = Snapshot::open(cache, &commit);
        let mut add = |choice, gguf: Option<GgufModel>, names: Vec<String>, complete| {
            let mut paths = Vec::new();
            let mut has_weights = false;
            for name in &names {
                let here = Some(snapshot.folder.join(name)).filter(|path| path.symlink_metadata().is_ok());
                let partial = partials.iter().find(|(_, file)| file.as_ref() == Some(name));
                if let Some(path) = here.or_else(|| Some(partial?.0.clone())) {
                    has_weights |= gguf.is_some() || name.contains(".safetensors");
                    paths.push(path);
                }
            }
            if has_weights {
                let path = gguf.as_ref().map_or(snapshot.folder.clone(), |it| snapshot.folder.join(it.first_file()));
                let reference = Reference::Repo { repo: repo.clone(), choice };
                entries.push(Entry { model: CachedModel::new(reference, path, &paths, complete), gguf, names, paths });
            }
        };
        let offered = GgufModel::all(snapshot.listed.keys());
        for model in &offered {
            let choice = model.unique_label(&offered).map_or_else(|| Choice::File(model.first_file()), Choice::Type);
            add(choice, Some(model.clone()), model.files(), model.files().iter().all(|file| snapshot.has(file)));
        }
        if let Some(checkpoint) = Selection::checkpoint(&snapshot.listed) {
            // Shards take up room even when their index is gone or damaged.
            let by_name = |_| snapshot.listed.keys().filter(|file| is_checkpoint_shard(file)).cloned().collect();
            let weights = checkpoint.indexed_weights(repo, &snapshot.listed, &snapshot.folder).unwrap_or_else(by_name);
            // Beside GGUF files, the bare name could mean one of those.
            let choice = if offered.is_empty() { Choice::Default } else { Choice::File(CONFIG.into()) };
            add(choice, None, [&checkpoint.files[..], &weights].concat(), snapshot.holds(repo, &checkpoint));
        }
    }
    entries
}

/// Removes one model of a repository in all its versions, or the whole repository. Gives the bytes freed.
pub(crate) fn remove_from_repo(root: &Path, repo: &RepoId, choice: &Choice, name: &str) -> Result<u64> {
    let cache = RepoCache::new(root, repo);
    let mut entries = entries(&cache, repo);
    let (mut files, mut slots) = (Vec::new(), Vec::new());
    match choice {
        Choice::Default => return remove(root, &cache, None, name),
        Choice::File(file) => {
            // As in fetching, a checkpoint's tokenizer or template stands only for itself.
            let names_model = file == CONFIG || file.contains(".safetensors") || is_gguf(file);
            entries.retain(|entry| names_model && entry.names.contains(file));
            files.extend(cache.commits().iter().map(|commit| cache.snapshot(commit).join(file)));
            files.retain(|path| path.is_file());
        }
        Choice::Type(wanted) => {
            let models = GgufModel::all(entries.iter().flat_map(|entry| &entry.names));
            let found = GgufModel::matching(&models, wanted);
            if found.len() > 1 {
                let files = found.iter().map(|model| model.first_file()).collect();
                return Err(HubError::AmbiguousType { repo: repo.to_string(), wanted: wanted.clone(), files });
            }
            entries.retain(|entry| entry.gguf.as_ref().is_some_and(|model| found.contains(&model)));
            slots.extend(Slot::all(&cache, repo).into_iter().filter(|slot| slot.label.eq_ignore_ascii_case(wanted)));
        }
    }
    files.extend(entries.into_iter().flat_map(|entry| entry.paths).chain(slots.iter().flat_map(Slot::files)));
    let freed = remove(root, &cache, Some(&files), name)?;
    slots.iter().for_each(Slot::prune);
    Ok(freed)
}

/// Removes these files of a repository, or its whole folder. Gives the bytes freed.
pub(crate) fn remove(root: &Path, cache: &RepoCache, files: Option<&[PathBuf]>, name: &str) -> Result<u64> {
    if !cache.folder.is_dir() || files.is_some_and(<[_]>::is_empty) {
        return Err(HubError::NotCached { model: name.into() });
    }
    if lock::any_held(&cache.locks) {
        return Err(HubError::Busy { model: name.into() });
    }
    let (before, shared) = (bytes_in(cache), shared_blobs(root, &cache.blobs()));
    if let Some(files) = files {
        remove_files(cache, files)?;
    }
    if files.is_none() || cache.is_empty() {
        fs::remove_dir_all(&cache.folder).at(&cache.folder)?;
    }
    Ok(before.saturating_sub(bytes_in(cache)) + remove_unused(root, shared)?)
}

/// Removes files of snapshots, and the blobs that only they used.
fn remove_files(cache: &RepoCache, files: &[PathBuf]) -> Result<()> {
    let blob_of = |file: &PathBuf| Some(cache.blobs().join(fs::read_link(file).ok()?.file_name()?));
    let mut blobs: BTreeSet<_> = files.iter().filter_map(blob_of).collect();
    // A copy does not name its blob. Its size does, and at worst a blob goes whose copy stays.
    let is_copy = |file: &&PathBuf| !file.is_symlink() && !file.starts_with(cache.converted());
    let copies: Vec<_> = files.iter().filter(is_copy).filter_map(|file| size_of(file)).collect();
    let is_copied = |blob: &PathBuf| size_of(blob).is_some_and(|size| copies.contains(&size));
    blobs.extend(paths_in(&cache.blobs()).into_iter().filter(is_copied));
    files.iter().try_for_each(|file| remove_file(file))?;
    let in_use: BTreeSet<_> = paths_in(&cache.snapshots()).iter().filter_map(blob_of).collect();
    blobs.difference(&in_use).try_for_each(|blob| remove_file(blob))
}

/// The bytes in a repository's own blobs, copies and conversions.
fn bytes_in(cache: &RepoCache) -> u64 {
    let files = cache.stores().map(|store| paths_in(&store)).concat();
    files.iter().filter(|file| !file.is_symlink()).filter_map(|file| size_of(file)).sum()
}

/// huggingface_hub may keep a blob's bytes in a store that all repositories share. These are the ones `blobs` links to.
fn shared_blobs(root: &Path, blobs: &Path) -> BTreeSet<PathBuf> {
    let Ok(store) = root.join("blobs").canonicalize() else { return BTreeSet::new() };
    paths_in(blobs).iter().filter_map(|blob| blob.canonicalize().ok()).filter(|path| path.starts_with(&store)).collect()
}

fn remove_unused(root: &Path, mut shared: BTreeSet<PathBuf>) -> Result<u64> {
    for name in names_in(root) {
        if !shared.is_empty() {
            shared = &shared - &shared_blobs(root, &root.join(name).join("blobs"));
        }
    }
    let mut freed = 0;
    for blob in shared {
        freed += size_of(&blob).unwrap_or(0);
        remove_file(&blob)?;
        remove_file(&blob.with_extension("refs"))?;
    }
    Ok(freed)
}
