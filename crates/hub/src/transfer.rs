//! Downloading one file into a partial file: resuming, retrying and verifying.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;

use ring::digest::{Context, SHA256};
use ureq::http::Method;

use crate::client::{Answer, Client, bad_answer, transport_failure};
use crate::error::At;
use crate::files::{create_parent, remove_file, write_atomically};
use crate::retry::Failure;
use crate::verify::{Digest, feed, hex, impostor};
use crate::{Event, HubError, Progress, RepoId, Result, Url};

/// How much of an answer is inspected before anything on disk is given up for it.
const SNIFFED_BYTES: u64 = 256;

pub(crate) struct Transfer<'a> {
    pub client: &'a Client,
    pub url: &'a Url,
    pub name: &'a str,
    pub partial: &'a Path,
    pub source: Source<'a>,
}

pub(crate) enum Source<'a> {
    /// A file at a commit, which never changes.
    Commit { repo: &'a RepoId, size: Option<u64>, digest: Option<&'a Digest> },
    /// A file that may change between two requests.
    Web {
        /// Holds the version that the partial file is a part of.
        version_file: &'a Path,
        /// The version that is cached whole, and need not be downloaded.
        cached: Option<&'a str>,
    },
}

pub(crate) enum Outcome {
    /// The partial file is now whole, verified and on disk.
    Downloaded {
        size: u64,
        version: Option<String>,
    },
    Unchanged,
}

struct Partial {
    file: File,
    len: u64,
    /// Kept up as bytes arrive, so that a large file is not read a second time.
    sha256: Option<Context>,
    version: Option<String>,
}

impl Transfer<'_> {
    pub fn run(&self, progress: Progress) -> Result<Outcome> {
        let mut partial = self.open(progress)?;
        let (mut furthest, mut damaged_before) = (partial.len, false);
        let result = self.client.retry.run(self.name, progress, |progress| {
            match self.attempt(&mut partial, progress) {
                Err(Failure::Final(error @ HubError::Corrupt { .. })) => {
                    self.restart(&mut partial)?;
                    // Once may be bad luck or a damaged partial file. Twice is the server.
                    let again = std::mem::replace(&mut damaged_before, true);
                    furthest = 0;
                    Err(if again { Failure::Final(error) } else { Failure::transient(error) })
                }
                Err(Failure::Transient { error, retry_after, .. }) => {
                    let gained = partial.len > furthest;
                    furthest = furthest.max(partial.len);
                    Err(Failure::Transient { error, retry_after, gained })
                }
                other => other,
            }
        });
        let Partial { file, len, .. } = partial;
        drop(file);
        match result {
            Ok(Outcome::Downloaded { .. }) => progress(Event::Finished { file: self.name }),
            Ok(Outcome::Unchanged) => remove_file(self.partial)?,
            // Tidying up must not hide why the download failed.
            Err(_) if len == 0 => drop(remove_file(self.partial)),
            Err(_) => {}
        }
        result
    }

    fn expected(&self) -> (Option<&RepoId>, Option<u64>, Option<&Digest>) {
        match self.source {
            Source::Commit { repo, size, digest } => (Some(repo), size, digest),
            Source::Web { .. } => (None, None, None),
        }
    }

    fn open(&self, progress: Progress) -> Result<Partial> {
        create_parent(self.partial)?;
        let options = File::options().read(true).write(true).create(true).truncate(false).open(self.partial);
        let mut file = options.at(self.partial)?;
        let len = file.metadata().at(self.partial)?.len();
        let mut sha256 = matches!(self.expected().2, Some(Digest::Sha256(_))).then(|| Context::new(&SHA256));
        if let Some(context) = sha256.as_mut().filter(|_| len > 0) {
            progress(Event::Verifying { file: self.name });
            feed(context, &mut file).at(self.partial)?;
        }
        file.seek(std::io::SeekFrom::Start(len)).at(self.partial)?;
        let version = match self.source {
            Source::Web { version_file, .. } => fs::read_to_string(version_file).ok().filter(|text| !text.is_empty()),
            Source::Commit { .. } => None,
        };
        Ok(Partial { file, len, sha256, version })
    }

    fn restart(&self, partial: &mut Partial) -> Result<()> {
        if partial.len > 0 {
            partial.file.set_len(0).and_then(|()| partial.file.rewind()).at(self.partial)?;
            partial.len = 0;
            partial.sha256 = partial.sha256.take().map(|_| Context::new(&SHA256));
        }
        Ok(())
    }

    fn attempt(&self, partial: &mut Partial, progress: Progress) -> Result<Outcome, Failure> {
        let (_, size, digest) = self.expected();
        if partial.len > 0 && size.is_some_and(|size| partial.len >= size) {
            return Ok(self.finish(partial, size)?);
        }
        let (answer, offset, announced) = self.request(partial)?;
        let version = version_of(&answer);
        if matches!(self.source, Source::Web { cached: Some(cached), .. } if version.as_deref() == Some(cached)) {
            return Ok(Outcome::Unchanged);
        }
        if answer.header("content-encoding").is_some_and(|encoding| encoding != "identity") {
            return Err(bad_answer(&answer.url, "it is compressed, though plain bytes were asked for").into());
        }
        let Answer { response, url, .. } = answer;
        let mut body = response.into_body().into_reader();
        let broken = |error: std::io::Error| transport_failure(&url, error.into());

        let mut start = Vec::new();
        if offset == 0 {
            body.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start).map_err(broken)?;
            if let Some(found) = impostor(self.name, &start, digest.is_some()) {
                return Err(HubError::NotAModel { url: url.without_secrets(), found }.into());
            }
        }
        if let Some((size, announced)) = size.zip(announced).filter(|(size, announced)| size != announced) {
            return Err(bad_answer(&url, format!("{announced} bytes where the repository lists {size}")).into());
        }
        if offset == 0 {
            self.restart(partial)?;
            if let Source::Web { version_file, .. } = self.source {
                write_atomically(version_file, version.as_deref().unwrap_or_default().as_bytes())?;
                partial.version = version;
            }
        }

        let total = size.or(announced);
        progress(Event::Started { file: self.name, done: offset, total });
        let (mut body, mut buffer) = (start.as_slice().chain(body), vec![0; 1 << 18]);
        while total.is_none_or(|total| partial.len <= total) {
            let count = body.read(&mut buffer).map_err(broken)?;
            if count == 0 {
                break;
            }
            partial.file.write_all(&buffer[..count]).at(self.partial)?;
            partial.len += count as u64;
            if let Some(context) = &mut partial.sha256 {
                context.update(&buffer[..count]);
            }
            progress(Event::Advanced { file: self.name, done: partial.len, total });
        }
        if total.is_some_and(|total| partial.len < total) {
            return Err(broken(std::io::Error::other("the answer ended early")));
        }
        Ok(self.finish(partial, total)?)
    }

    /// Asks for the rest of the file, or failing that for all of it.
    /// Gives the answer, the offset it starts at (0 or the partial file's length) and the whole file's size.
    fn request(&self, partial: &Partial) -> Result<(Answer, u64, Option<u64>), Failure> {
        let send = |headers: &[_]| self.client.send(Method::GET, self.url, headers, self.expected().0);
        let pinned = matches!(self.source, Source::Commit { .. });
        let mut whole = None;
        if partial.len > 0 && (pinned || partial.version.is_some()) {
            let mut headers = vec![("range", format!("bytes={}-", partial.len))];
            headers.extend(partial.version.clone().map(|version| ("if-range", version)));
            let answer = send(&headers)?;
            // Some servers honour Range but not If-Range, so compare the versions here too.
            let same_file = pinned || version_of(&answer) == partial.version;
            match (answer.status(), content_range(&answer)) {
                (206, Some((offset, total))) if offset == partial.len && same_file => {
                    return Ok((answer, offset, total));
                }
                (200, _) => whole = Some(answer),
                _ => {}
            }
        }
        let answer = whole.map_or_else(|| send(&[]), Ok)?;
        if answer.status() != 200 {
            return Err(HubError::Status { url: answer.url.without_secrets(), status: answer.status() }.into());
        }
        let total = answer.response.body().content_length();
        Ok((answer, 0, total))
    }

    fn finish(&self, partial: &mut Partial, total: Option<u64>) -> Result<Outcome> {
        let corrupt = |reason| HubError::Corrupt { file: self.name.into(), reason };
        if let Some(total) = total.filter(|&total| total != partial.len) {
            return Err(corrupt(format!("it is longer than its {total} bytes")));
        }
        if let Some(digest) = self.expected().2 {
            let intact = match partial.sha256.clone() {
                Some(context) => hex(context) == digest.hex(),
                None => digest.matches_file(self.partial)?,
            };
            if !intact {
                return Err(corrupt(format!("its hash is not {}", digest.hex())));
            }
        }
        partial.file.sync_all().at(self.partial)?;
        Ok(Outcome::Downloaded { size: partial.len, version: partial.version.clone() })
    }
}

/// What `If-Range` accepts: a strong ETag, else the time of the last change.
fn version_of(answer: &Answer) -> Option<String> {
    answer.header("etag").filter(|etag| !etag.starts_with("W/")).or(answer.header("last-modified")).map(str::to_owned)
}

/// The first offset and the total of `Content-Range: bytes FIRST-LAST/TOTAL`.
fn content_range(answer: &Answer) -> Option<(u64, Option<u64>)> {
    let (range, total) = answer.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}
