//! Pictures, as their files have them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use puna_vision::Size;

use crate::{Error, ErrorKind, Result};

/// An uncompressed picture at the limit on pixels fits.
const MOST_FILE_BYTES: u64 = 600_000_000;

/// A JPEG, PNG, WebP, GIF or BMP file. Clones share its bytes.
///
/// Only its header is read until a request uses it. It may have 2²⁶ pixels, and 65,535 along a side.
#[derive(Clone)]
pub struct Image {
    pub(crate) file: Arc<[u8]>,
    pub(crate) size: Size,
    pub(crate) digest: [u8; 32],
}

impl Image {
    /// From the contents of a file.
    pub fn from_bytes(file: impl Into<Arc<[u8]>>) -> Result<Self> {
        let file = file.into();
        Ok(Self {
            size: puna_vision::measure(&file).map_err(Error::invalid)?,
            digest: blake3::hash(&file).into(),
            file,
        })
    }

    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let at = |kind, cause: &dyn fmt::Display| Error::new(kind, format!("{}: {cause}", path.display()));
        // A pipe reports no size, so the read has a limit too.
        let size = File::open(path).and_then(|file| match file.metadata()?.len() {
            size if size > MOST_FILE_BYTES => Ok(size),
            _ => file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes).map(|size| size as u64),
        });
        let size = size.map_err(|error| at(ErrorKind::Io, &format_args!("{error}; give the path of an image")))?;
        if size > MOST_FILE_BYTES {
            return Err(at(ErrorKind::InvalidInput, &"the image is over 600 MB; scale it down"));
        }
        Self::from_bytes(bytes).map_err(|error| at(error.kind(), &error))
    }

    /// In pixels, once it is turned upright.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// In pixels, once it is turned upright.
    pub fn height(&self) -> usize {
        self.size.height
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("width", &self.width()).field("height", &self.height()).finish_non_exhaustive()
    }
}
