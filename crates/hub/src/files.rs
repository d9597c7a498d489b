//! Reading folders, and replacing files in one step.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;
use crate::error::At;

/// Whether a `/`-separated name stays inside the folder it is joined to, on every system.
pub(crate) fn is_safe_path(path: &str) -> bool {
    path.split('/').all(|part| {
        // Windows drops trailing dots and spaces, and opens a device for these names in any folder.
        let stem = part.split('.').next().unwrap_or_default().to_ascii_uppercase();
        let device = matches!(stem.as_bytes(), b"CON" | b"PRN" | b"AUX" | b"NUL")
            || matches!(stem.as_bytes(), [b'C', b'O', b'M', b'0'..=b'9'] | [b'L', b'P', b'T', b'0'..=b'9']);
        let is_reserved = cfg!(windows) && device;
        (1..=255).contains(&part.len())
            && !part.ends_with(['.', ' '])
            && !part.contains(|c: char| c.is_control() || c == '\\' || c == ':')
            && !is_reserved
    })
}

/// The size of the file at `path`, following links.
pub(crate) fn size_of(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

/// The sorted names in a folder; none if it cannot be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The `/`-separated paths of the files and links at any depth of a folder.
pub(crate) fn files_in(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for name in names_in(folder) {
        let path = folder.join(&name);
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            files.extend(files_in(&path).into_iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).at(parent))
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.at(path),
    }
}

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, |staged| fs::File::create_new(staged)?.write_all(bytes))
}

/// Has `make` create a file beside `path`, then moves it into place in one step.
pub(crate) fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    create_parent(path)?;
    let staged = path.with_file_name(format!(".{}.tmp", unique_suffix()));
    let result = make(&staged).and_then(|()| fs::rename(&staged, path));
    // Renaming a hard link onto its twin succeeds and leaves both.
    let _ = fs::remove_file(&staged);
    result.at(path)
}

/// Differs between calls, processes and the machines that share a cache.
pub(crate) fn unique_suffix() -> String {
    use std::hash::{BuildHasher, RandomState};
    static CALLS: AtomicU64 = AtomicU64::new(0);
    format!("{:016x}", RandomState::new().hash_one(CALLS.fetch_add(1, Ordering::Relaxed)))
}

#[cfg(unix)]
pub(crate) fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(windows)]
pub(crate) fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target, link)
}
