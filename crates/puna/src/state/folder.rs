//! A folder in which prefixes outlive the process.
//!
//! Each whole page is a file of saved state, named by a hash of the model and of all tokens to the page's end. So
//! conversations that begin alike share files, and a new turn writes only its own. Memory that cannot go back, such as a
//! window or a recurrent state, is left out of those. It is in a further file for each snapshot, named by all its tokens.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, SystemTime};

use puna_plan::{MemoryNeed, PAGE_TOKENS};

use super::Store;
use super::file::{Reader, UNFINISHED, Writer, cannot};
use crate::options::FaultListener;
use crate::{Error, Result};

const EXTENSION: &str = "punastate";
/// Sequences that wait to be written. When the disk cannot keep up, later ones are left out.
const BACKLOG: usize = 256;
/// Of a sequence's snapshots, the last so many are written: where its prompt's last message ends, and where it does.
const SNAPSHOTS: usize = 2;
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
        let thread = thread::Builder::new().name("puna-cache".into()).spawn(work).map_err(Error::thread)?;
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
    fn hasher(&self, tokens: &[u32]) -> blake3::Hasher {
        let mut hasher = blake3::Hasher::new_keyed(&self.store.model);
        tokens.iter().for_each(|token| _ = hasher.update(&token.to_le_bytes()));
        hasher
    }

    fn path(&self, hasher: &blake3::Hasher) -> PathBuf {
        self.path.join(&hasher.finalize().to_hex()[..40]).with_extension(EXTENSION)
    }

    /// Of each whole page of `tokens`.
    fn paths(&self, tokens: &[u32]) -> Vec<PathBuf> {
        let mut hasher = self.hasher(&[]);
        let path = |page: &[u32]| {
            page.iter().for_each(|token| _ = hasher.update(&token.to_le_bytes()));
            self.path(&hasher)
        };
        tokens.chunks_exact(PAGE_TOKENS).map(path).collect()
    }

    /// Of the snapshot after the tokens that `hasher` has seen. The odd byte keeps it apart from any page's.
    fn snapshot_path(&self, hasher: &blake3::Hasher) -> PathBuf {
        self.path(hasher.clone().update(b"s"))
    }

    fn read(&self, tokens: &[u32]) -> Result<()> {
        let (Store { engine, .. }, mut paths) = (&self.store, self.paths(tokens));
        paths.truncate(paths.iter().take_while(|path| path.exists()).count());
        let config = engine.config();
        if config.resumes_anywhere() {
            return self.read_pages(tokens, &paths).map(drop);
        }
        let known = engine.cached_length(tokens).map_err(Error::engine)?;
        let (mut hasher, mut found) = (self.hasher(&tokens[..known]), None);
        for length in (known + 1..=tokens.len()).take_while(|&length| config.first_snapshot_page(length) <= paths.len())
        {
            let path = self.snapshot_path(hasher.update(&tokens[length - 1].to_le_bytes()));
            // A state after the last token is of no use, since that token's logits are needed.
            if (length < tokens.len() || !config.needs.contains(&MemoryNeed::Recurrent)) && path.exists() {
                found = Some((config.first_snapshot_page(length), path));
            }
        }
        let Some((first, path)) = found else { return Ok(()) };
        if self.read_pages(tokens, &paths[..first])? {
            let read = Reader::open(&path, &self.store)
                .and_then(|mut reader| self.store.read(&mut reader, &mut tokens[..first * PAGE_TOKENS].to_vec()));
            read.inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        Ok(())
    }

    /// Brings in the first pages of `tokens`, and says whether all of them are there now.
    fn read_pages(&self, tokens: &[u32], paths: &[PathBuf]) -> Result<bool> {
        let engine = &self.store.engine;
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
                return Ok(false);
            }
            first += count;
        }
        Ok(true)
    }

    /// `bytes` is the size of the folder.
    fn write(&self, tokens: &[u32], bytes: &mut u64) -> Result<()> {
        let (Store { engine, model, page_bytes }, now) = (&self.store, SystemTime::now());
        let (config, mut paths) = (engine.config(), self.paths(tokens));
        let mut snapshots = match config.layout.span(tokens) {
            _ if config.resumes_anywhere() => Vec::new(),
            0 => engine.cached_lengths(tokens).map_err(Error::engine)?,
            // What comes again is an encoder's input, and seldom the reply to it.
            span => vec![tokens.len().min(span + 1)],
        };
        snapshots.drain(..snapshots.len().saturating_sub(SNAPSHOTS));
        if !config.resumes_anywhere() {
            paths.truncate(snapshots.last().map_or(0, |&length| config.first_snapshot_page(length)));
        }
        let grows = |group: usize| config.needs[group] == MemoryNeed::FullAttention;
        let each: usize = (0..page_bytes.len()).filter(|&group| grows(group)).map(|group| page_bytes[group]).sum();
        paths.truncate(((self.most_bytes / each.max(1) as u64).saturating_mul(4) / 5) as usize);
        snapshots.retain(|&length| config.first_snapshot_page(length) <= paths.len());

        // `fill` says whether the prefix cache still had it.
        let mut keep = |path: &Path, number: usize, fill: &dyn Fn(&mut Writer) -> Result<bool>| {
            if !path.exists() {
                let mut writer = Writer::create(path, model)?;
                if !fill(&mut writer)? {
                    return Ok(false);
                }
                *bytes += writer.finish()?;
            }
            // A file is of no use without those before it, so they must seem the more recently used.
            let used = now - Duration::from_micros(number as u64);
            let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(used));
            if *bytes > self.most_bytes {
                *bytes = self.trim();
            }
            Result::<_>::Ok(true)
        };
        for (number, path) in paths.iter().enumerate() {
            let fill = |writer: &mut Writer| {
                let prefix = &tokens[..(number + 1) * PAGE_TOKENS];
                let page =
                    engine.export(prefix, number..number + 1).map_err(Error::engine)?.and_then(|mut pages| pages.pop());
                let Some(mut page) = page else { return Ok(false) };
                page.iter_mut().enumerate().filter(|(group, _)| !grows(*group)).for_each(|(_, bytes)| bytes.clear());
                writer.add(&prefix[number * PAGE_TOKENS..], &page).map(|()| true)
            };
            if !keep(path, number, &fill)? {
                return Ok(());
            }
        }
        for length in snapshots {
            let (prefix, first) = (&tokens[..length], config.first_snapshot_page(length));
            keep(&self.snapshot_path(&self.hasher(prefix)), paths.len(), &|writer| {
                self.store.write(writer, prefix, first)
            })?;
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
