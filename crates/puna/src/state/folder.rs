//! A folder in which prefixes outlive the process.
//!
//! Each whole page is a file of saved state, named by a hash of the model and of all tokens to the page's end. So
//! conversations that begin alike share files, and a new turn writes only its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, SystemTime};

use puna_plan::PAGE_TOKENS;

use super::Store;
use super::file::{Reader, UNFINISHED, Writer, cannot};
use crate::options::FaultListener;
use crate::{Error, ErrorKind, Result};

const EXTENSION: &str = "punastate";
/// Sequences that wait to be written. When the disk cannot keep up, later ones are left out.
const BACKLOG: usize = 256;
/// A file that has been unfinished for so long was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(3600);

enum Job {
    Keep(Vec<u32>),
    /// Answers when all before it are done.
    Flush(SyncSender<()>),
    Stop,
}

/// Has sequences written, in the background.
#[derive(Clone)]
pub(crate) struct Keeper(SyncSender<Job>);

impl Keeper {
    pub fn keep(&self, tokens: Vec<u32>) {
        let _ = self.0.try_send(Job::Keep(tokens));
    }
}

pub(crate) struct Folder {
    files: Arc<Files>,
    pub keeper: Keeper,
    thread: Option<thread::JoinHandle<()>>,
}

struct Files {
    path: PathBuf,
    most_bytes: u64,
    store: Store,
    /// A fault here costs only time, so it is reported and fails no request.
    on_fault: FaultListener,
}

impl Folder {
    pub fn open(path: &Path, most_bytes: u64, store: Store, on_fault: FaultListener) -> Result<Self> {
        let probe = fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        probe.map_err(|error| cannot("write to", path, &error))?;
        let files = Arc::new(Files { path: path.into(), most_bytes, store, on_fault });
        let ((sender, jobs), own) = (mpsc::sync_channel(BACKLOG), Arc::clone(&files));
        let work = move || {
            let mut bytes = own.trim();
            for job in jobs {
                match job {
                    Job::Keep(tokens) => own.write(&tokens, &mut bytes).unwrap_or_else(|error| (own.on_fault)(&error)),
                    Job::Flush(done) => _ = done.send(()),
                    Job::Stop => return,
                }
            }
        };
        let thread = thread::Builder::new().name("puna-cache".into()).spawn(work);
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::Internal, format!("a thread cannot start: {error}; raise the limit on threads"))
        })?;
        Ok(Self { files, keeper: Keeper(sender), thread: Some(thread) })
    }

    /// Brings into the prefix cache whatever more the folder has of `tokens`.
    pub fn restore(&self, tokens: &[u32]) {
        self.files.read(tokens).unwrap_or_else(|error| (self.files.on_fault)(&error));
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        let _ = self.keeper.0.send(Job::Flush(done));
        let _ = wait.recv();
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.keeper.0.send(Job::Stop);
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

impl Files {
    /// Of each whole page of `tokens`.
    fn paths(&self, tokens: &[u32]) -> Vec<PathBuf> {
        let mut hasher = blake3::Hasher::new_keyed(&self.store.model);
        let path = |page: &[u32]| {
            page.iter().for_each(|token| _ = hasher.update(&token.to_le_bytes()));
            self.path.join(&hasher.finalize().to_hex()[..40]).with_extension(EXTENSION)
        };
        tokens.chunks_exact(PAGE_TOKENS).map(path).collect()
    }

    fn read(&self, tokens: &[u32]) -> Result<()> {
        let (Store { engine, .. }, mut paths) = (&self.store, self.paths(tokens));
        paths.truncate(paths.iter().take_while(|path| path.exists()).count());
        let mut first =
            if paths.is_empty() { 0 } else { engine.cached_length(tokens).map_err(Error::engine)? / PAGE_TOKENS };
        for batch in paths.get(first..).unwrap_or_default().chunks(self.store.batch_pages()) {
            let read = |(path, expected): (&PathBuf, &[u32])| {
                let mut found = Vec::new();
                let page = Reader::open(path, &self.store).and_then(|mut reader| reader.next_page(&mut found));
                page.inspect_err(|error| (self.on_fault)(error)).ok().flatten().filter(|_| found == expected)
            };
            let pages: Vec<_> = batch.iter().zip(tokens.chunks(PAGE_TOKENS).skip(first)).map_while(read).collect();
            let (count, end) = (pages.len(), (first + pages.len()) * PAGE_TOKENS);
            if count < batch.len() {
                // Whatever damaged one may have damaged those after it. They are all written again.
                paths[first + count..].iter().for_each(|path| drop(fs::remove_file(path)));
            }
            if count == 0 || !engine.import(&tokens[..end], first, pages).map_err(Error::engine)? || count < batch.len()
            {
                break;
            }
            first += count;
        }
        Ok(())
    }

    /// `bytes` is the size of the folder.
    fn write(&self, tokens: &[u32], bytes: &mut u64) -> Result<()> {
        let (mut paths, now) = (self.paths(tokens), SystemTime::now());
        let most_pages = self.most_bytes / self.store.page_bytes.iter().sum::<usize>().max(1) as u64;
        paths.truncate((most_pages * 4 / 5) as usize);
        for (number, path) in paths.iter().enumerate() {
            if !path.exists() {
                let prefix = &tokens[..(number + 1) * PAGE_TOKENS];
                let Some(pages) = self.store.engine.export(prefix, number).map_err(Error::engine)? else { break };
                let mut writer = Writer::create(path, &self.store.model)?;
                pages.iter().try_for_each(|page| writer.add(&prefix[number * PAGE_TOKENS..], page))?;
                *bytes += writer.finish()?;
            }
            // A page is of no use without those before it, so they must seem the more recently used.
            let used = now - Duration::from_micros(number as u64);
            let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(used));
            if *bytes > self.most_bytes {
                *bytes = self.trim();
            }
        }
        Ok(())
    }

    /// If the folder is over its budget, deletes the least recently used tenth or more. Returns its size.
    fn trim(&self) -> u64 {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let (path, Ok((Ok(used), size))) =
                (entry.path(), entry.metadata().map(|file| (file.modified(), file.len())))
            else {
                continue;
            };
            if path.extension().is_some_and(|extension| extension == EXTENSION)
                && path.file_stem().is_some_and(|stem| stem.len() == 40)
            {
                files.push((used, size, path));
            } else if entry.file_name().to_string_lossy().starts_with(UNFINISHED)
                && used.elapsed().is_ok_and(|age| age > ABANDONED)
            {
                let _ = fs::remove_file(path);
            }
        }
        files.sort_unstable();
        let mut bytes: u64 = files.iter().map(|(_, size, _)| size).sum();
        let goal = if bytes > self.most_bytes { self.most_bytes / 10 * 9 } else { bytes };
        for (_, size, path) in files {
            if bytes > goal && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
        bytes
    }
}
