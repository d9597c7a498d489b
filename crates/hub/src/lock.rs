//! The advisory file locks that keep two processes from making one file. They end with their process.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::error::At;
use crate::files::{create_parent, unique_suffix};
use crate::{Event, Progress, Result};

/// Held until dropped. Holds nothing on a file system without locks.
pub(crate) struct Lock(Option<File>);

impl Lock {
    pub fn acquire(path: &Path, name: &str, progress: Progress) -> Result<Self> {
        create_parent(path)?;
        loop {
            let file = File::options().write(true).create(true).truncate(false).open(path).at(path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    progress(Event::Waiting { file: name });
                    file.lock().at(path)?;
                }
                Err(TryLockError::Error(_)) => return Ok(Self(None)),
            }
            if is_still_at(&file, path) {
                return Ok(Self(Some(file)));
            }
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }

    /// The name to download `blob` under. Without a lock it must be this process's own, and cannot be resumed.
    pub fn partial_name(&self, blob: &str) -> String {
        if self.is_held() { format!("{blob}.incomplete") } else { format!("{blob}.{}.incomplete", unique_suffix()) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child process that was forked meanwhile.
        if let Some(file) = &self.0 {
            let _ = file.unlock();
        }
    }
}

/// Whether a download or a conversion holds any lock in `folder`.
pub(crate) fn any_held(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        File::open(entry.path()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    })
}

/// Some holders delete the file as they release it, and a lock on a deleted file excludes nobody.
#[cfg(unix)]
fn is_still_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    match (file.metadata(), path.metadata()) {
        (Ok(held), Ok(named)) => held.ino() == named.ino(),
        (_, named) => named.is_ok(),
    }
}

#[cfg(not(unix))]
fn is_still_at(_: &File, _: &Path) -> bool {
    true
}
