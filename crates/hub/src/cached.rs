//! Deciding without the network whether a model is in the cache, whole.

use std::fs;
use std::path::PathBuf;

use crate::cache::RepoCache;
use crate::files::{files_in, size_of};
use crate::gguf_names::{GgufModel, is_gguf};
use crate::listing::{Sizes, recall};
use crate::select::{CONFIG, DEFAULT_TYPE, OLDER_TOKENIZERS, Selection, TOKENIZER};
use crate::{Choice, RepoId};

pub(crate) enum Cached {
    /// Known to be the model asked for, and whole.
    Certain(PathBuf),
    /// Enough to run, but another tool left it and only the hub can say that it is all there is.
    Likely(PathBuf),
    Absent,
}

pub(crate) struct Snapshot {
    pub folder: PathBuf,
    /// The repository's files if a listing was noted, else those that are here.
    pub listed: Sizes,
    has_listing: bool,
    /// Where huggingface_hub marks the files that it asked for in vain.
    known_absent: PathBuf,
}

pub(crate) fn find(cache: &RepoCache, repo: &RepoId, choice: &Choice, label: Option<&str>) -> Cached {
    let (main, mut best) = (cache.main(), Cached::Absent);
    for commit in cache.commits().into_iter().filter(|commit| !cache.is_other_branch(commit)) {
        let snapshot = Snapshot::open(cache, &commit);
        let Ok(selection) = Selection::new(repo, &snapshot.listed, choice, label) else { continue };
        // Without a listing, a lone file here may be one model among several, or one part of a checkpoint.
        let is_as_asked = || match choice {
            Choice::Default => !GgufModel::matching(&GgufModel::all(&selection.files), DEFAULT_TYPE).is_empty(),
            Choice::Type(_) => true,
            Choice::File(file) => is_gguf(file),
        };
        let guessed = !snapshot.has_listing && !selection.is_checkpoint && !is_as_asked();
        if guessed || !snapshot.holds(repo, &selection) {
            continue;
        }
        let path = selection.path(&snapshot.folder);
        // Only a listing shows that the repository has no file of the type, which would spare the conversion.
        let is_settled = if label.is_some() { snapshot.has_listing } else { snapshot.lacks_no_settings() };
        // Downloading one type moves `main` on and leaves the other types in older snapshots, where they stay usable.
        if !selection.is_checkpoint || (Some(&commit) == main.as_ref() && is_settled) {
            return Cached::Certain(path);
        }
        if matches!(best, Cached::Absent) {
            best = Cached::Likely(path);
        }
    }
    best
}

impl Snapshot {
    pub fn open(cache: &RepoCache, commit: &str) -> Self {
        let (folder, listing) = (cache.snapshot(commit), recall(cache, commit));
        Self {
            has_listing: listing.is_some(),
            listed: listing.unwrap_or_else(|| files_in(&folder).into_iter().map(|file| (file, None)).collect()),
            known_absent: cache.folder.join(".no_exist").join(commit),
            folder,
        }
    }

    /// Whether the file is here, at its listed size.
    pub fn has(&self, file: &str) -> bool {
        let listed = self.listed.get(file).copied().flatten();
        size_of(&self.folder.join(file)).is_some_and(|size| listed.is_none_or(|listed| listed == size))
    }

    pub fn holds(&self, repo: &RepoId, selection: &Selection) -> bool {
        let has_all = |files: &[String]| files.iter().all(|file| self.has(file));
        let has_tokenizer = || {
            (self.has(TOKENIZER) || OLDER_TOKENIZERS.iter().any(|file| self.has(file)))
                && self.is_settled("tokenizer_config.json")
        };
        has_all(&selection.files)
            && selection.indexed_weights(repo, &self.listed, &self.folder).is_ok_and(|weights| has_all(&weights))
            && (self.has_listing || !selection.is_checkpoint || has_tokenizer())
    }

    fn is_settled(&self, file: &str) -> bool {
        self.has(file) || self.known_absent.join(file).exists()
    }

    /// Whether the optional files that change a model's replies are each here or known not to exist.
    fn lacks_no_settings(&self) -> bool {
        let has_inline_template = || {
            let config = fs::read_to_string(self.folder.join("tokenizer_config.json"));
            config.is_ok_and(|config| config.contains("\"chat_template\""))
        };
        let has_tower =
            || fs::read_to_string(self.folder.join(CONFIG)).is_ok_and(|config| config.contains("\"vision_config\""));
        self.has_listing
            || (self.is_settled(TOKENIZER)
                && (self.is_settled("preprocessor_config.json") || !has_tower())
                && self.is_settled("generation_config.json")
                && (self.is_settled("chat_template.jinja") || has_inline_template()))
    }
}
