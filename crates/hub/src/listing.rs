//! What a repository holds at one commit: from the hub, or as remembered in the cache.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use ureq::http::Method;

use crate::cache::{RepoCache, is_commit};
use crate::client::{Client, bad_answer, transport_failure};
use crate::files::{is_safe_path, write_atomically};
use crate::verify::{Digest, impostor};
use crate::{Progress, RepoId, Result, Retry};

const LARGEST_LISTING: u64 = 64 << 20;

/// File names, which are all safe to join to a folder, with their sizes where known.
pub(crate) type Sizes = BTreeMap<String, Option<u64>>;

pub(crate) struct Listing {
    pub commit: String,
    pub sizes: Sizes,
    pub digests: BTreeMap<String, Digest>,
}

#[derive(Deserialize)]
struct ModelInfo {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
    size: Option<u64>,
    #[serde(rename = "blobId")]
    blob_id: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    sha256: Option<String>,
    size: Option<u64>,
}

/// Our note of a commit, and the part of huggingface_hub's `trees/COMMIT.json` that we read.
#[derive(Serialize, Deserialize)]
struct Remembered {
    files: BTreeMap<String, RememberedFile>,
}

#[derive(Serialize, Deserialize)]
struct RememberedFile {
    size: Option<u64>,
}

impl Listing {
    /// Asks the hub about the main branch.
    pub fn download(client: &Client, retry: Retry, repo: &RepoId, progress: Progress) -> Result<Self> {
        let url = client.hub_url(&format!("api/models/{repo}/revision/main"), "?blobs=true")?;
        let bytes = retry.run(repo.as_str(), progress, |_| {
            let mut answer = client.send(Method::GET, &url, &[], Some(repo))?;
            let body = answer.response.body_mut().with_config().limit(LARGEST_LISTING);
            body.read_to_vec().map_err(|error| transport_failure(&url, error))
        })?;
        let info: ModelInfo = serde_json::from_slice(&bytes).map_err(|_| {
            let found = impostor("", &bytes[..bytes.len().min(256)], false).unwrap_or("something else");
            bad_answer(&url, format!("{found} instead of a list of files"))
        })?;
        if !is_commit(&info.sha) {
            return Err(bad_answer(&url, "its commit id is not a hash"));
        }
        let mut listing = Self { commit: info.sha, sizes: Sizes::new(), digests: BTreeMap::new() };
        for file in info.siblings.into_iter().filter(|file| is_safe_path(&file.rfilename)) {
            // The blob id of an LFS file is the hash of its pointer, not of its bytes.
            let (size, hash) = file.lfs.map_or((file.size, file.blob_id), |lfs| (lfs.size.or(file.size), lfs.sha256));
            listing.digests.extend(hash.as_deref().and_then(Digest::parse).map(|hash| (file.rfilename.clone(), hash)));
            listing.sizes.insert(file.rfilename, size);
        }
        Ok(listing)
    }

    /// A file's size and hash. Mirrors often leave them out of the listing, and then the file's headers give them.
    pub fn describe(
        &self,
        client: &Client,
        repo: &RepoId,
        file: &str,
        progress: Progress,
    ) -> Result<(Option<u64>, Option<Digest>)> {
        let (size, digest) = (self.sizes.get(file).copied().flatten(), self.digests.get(file).cloned());
        if digest.is_some() {
            return Ok((size, digest));
        }
        let url = client.hub_url(&format!("{repo}/resolve/{}/{file}", self.commit), "")?;
        let answer = client.retry.run(file, progress, |_| client.send(Method::HEAD, &url, &[], Some(repo)))?;
        let is_file = answer.status() == 200;
        // A storage host's ETag can look like a SHA-256 without being the file's.
        let etag = answer.header("x-linked-etag").or(answer.header("etag").filter(|_| is_file && answer.from_hub));
        let digest = etag.and_then(|etag| Digest::parse(etag.trim_start_matches("W/").trim_matches('"')));
        let length = answer.number("content-length").filter(|&length| is_file && length > 0);
        Ok((size.or(answer.number("x-linked-size")).or(length), digest))
    }

    /// Notes the listing in the cache, so that a later run can tell without the network whether a model is whole.
    pub fn remember(&self, cache: &RepoCache) -> Result<()> {
        let earlier = recall(cache, &self.commit).unwrap_or_default();
        let file = |name, size: Option<u64>| RememberedFile { size: size.or(earlier.get(name).copied().flatten()) };
        let files = self.sizes.iter().map(|(name, &size)| (name.clone(), file(name, size))).collect();
        let note = serde_json::json!(Remembered { files });
        write_atomically(&cache.note(&format!("{}.json", self.commit)), note.to_string().as_bytes())
    }
}

/// The listing that puna or huggingface_hub noted for a commit.
pub(crate) fn recall(cache: &RepoCache, commit: &str) -> Option<Sizes> {
    let name = format!("{commit}.json");
    let remembered: Remembered = [cache.note(&name), cache.folder.join("trees").join(&name)]
        .iter()
        .find_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())?;
    let files = remembered.files.into_iter().filter(|(name, _)| is_safe_path(name));
    Some(files.map(|(name, file)| (name, file.size)).collect())
}
