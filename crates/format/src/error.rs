//! Everything that can be wrong with a file.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::TensorType;

const DOWNLOAD_AGAIN: &str = "download it again";
const DAMAGED: &str = "the file is damaged, so download or convert it again";

/// A failure to read or write a file, or to use its metadata.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// Something is wrong with a file or folder.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file or folder at fault, which may be a part of the one asked for.
        path: PathBuf,
        /// What is wrong.
        problem: Problem,
    },
    /// A metadata value has the wrong type.
    #[error("the model's {key} should be {expected}, but is {found}; correct that key or convert the model again")]
    Mistyped {
        /// The metadata key.
        key: String,
        /// The kind of value asked for.
        expected: &'static str,
        /// The value found.
        found: String,
    },
}

/// What is wrong with a file or folder. Text quoted from the file is shortened and escaped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)] // Each message documents its variant.
pub enum Problem {
    #[error("no such file or folder; check the path")]
    NotFound,
    #[error("cannot be read: {0}; check the path and its permissions")]
    Unreadable(io::Error),
    #[error("cannot be written: {0}; check the folder, its permissions and the free space")]
    Unwritable(io::Error),
    #[error("is a folder; name a file")]
    IsFolder,
    #[error("is a pipe, socket or device, which cannot be mapped; save the model as a regular file")]
    NotRegularFile,

    #[error("the file is empty; {DOWNLOAD_AGAIN}")]
    Empty,
    #[error("the file is truncated: it has {size} bytes and needs at least {needed}; {DOWNLOAD_AGAIN}")]
    Truncated { size: u64, needed: u64 },
    #[error("the file's tail is all zeros, as after an unfinished download; let that finish or {DOWNLOAD_AGAIN}")]
    ZeroTail,
    #[error(
        "is an HTML page, not the file itself; download the raw file (on Hugging Face, the address with /resolve/ \
         in place of /blob/)"
    )]
    Html,
    #[error("is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository")]
    LfsPointer,
    #[error(
        "holds a server's error reply ({message:?}), not the file; check the address and your access, then {DOWNLOAD_AGAIN}"
    )]
    ErrorReply { message: String },
    #[error(
        "is neither GGUF nor safetensors (it starts with {start:?}); name a .gguf file or a Hugging Face model folder"
    )]
    NotAModel { start: String },

    #[error("is in the old {format} format, which came before GGUF; download a GGUF file of this model")]
    Legacy { format: &'static str },
    #[error("is GGUF version {0}, and puna reads versions 2 and 3; download or convert the model again")]
    GgufVersion(u32),
    #[error("is a big-endian GGUF file; download the usual little-endian one")]
    BigEndian,
    #[error("holds PyTorch pickle weights, which puna does not load; use the model's safetensors or GGUF files")]
    Pickle,
    #[error("is a ZIP archive; unpack it, or if it is a PyTorch checkpoint use the model's safetensors or GGUF files")]
    Zip,
    #[error("the folder holds no model; name a .gguf file, or a folder with config.json and safetensors weights")]
    NoModel,
    #[error("the folder holds no default model; name one of its files, such as {example:?}")]
    ChooseFile { example: String },
    #[error("the model's {name} is missing; download it into this folder")]
    MissingFile { name: &'static str },

    #[error("shard {number} of {count} is missing; download it into the same folder as the others")]
    MissingShard { number: u64, count: u64 },
    #[error("is shard {number} of {count}; name the first one, {first}")]
    LaterShard { number: u64, count: u64, first: String },
    #[error("is the first of {count} shards, but was renamed; end its name with -00001-of-{count:05}.gguf")]
    RenamedShard { count: u64 },
    #[error("the shards disagree: {0}; download them all again from one source")]
    ShardMismatch(String),
    #[error(
        "names the shard {name:?}, which is outside the model's folder; use a checkpoint whose files are all inside it"
    )]
    ShardOutsideFolder { name: String },

    #[error("tensor {0:?} is duplicated; {DAMAGED}")]
    DuplicateTensor(String),
    #[error("metadata key {0:?} is duplicated; {DAMAGED}")]
    DuplicateKey(String),
    #[error("tensors {first:?} and {second:?} overlap; {DAMAGED}")]
    Overlap { first: String, second: String },
    #[error("tensor {tensor:?} is at offset {offset}, which is not aligned to {alignment} bytes; {DAMAGED}")]
    Misaligned { tensor: String, offset: u64, alignment: u64 },
    #[error("tensor {tensor:?} is at offset {offset}, which is out of range; {DAMAGED}")]
    OutOfRange { tensor: String, offset: u64 },
    #[error("tensor {tensor:?} has rows of {columns} values, which do not divide into {ty} blocks of {}; {DAMAGED}", ty.block_len())]
    PartialBlock { tensor: String, ty: TensorType, columns: usize },
    #[error("tensor {tensor:?} has {found} bytes, but its shape and type need {needed}; {DAMAGED}")]
    SizeMismatch { tensor: String, found: u64, needed: u64 },
    #[error("the size of tensor {tensor:?} overflows; {DAMAGED}")]
    SizeOverflow { tensor: String },
    #[error(
        "tensor {tensor:?} has the unknown or unsupported type {ty}; use the model in another type, such as Q8_0 or BF16"
    )]
    UnknownTensorType { tensor: String, ty: String },
    #[error("metadata arrays are nested more than {limit} deep; {DAMAGED}")]
    NestedTooDeep { limit: usize },
    #[error("the header claims {count} {what}, more than the limit of {limit}; {DAMAGED}")]
    ImpossibleCount { what: &'static str, count: u64, limit: u64 },
    #[error("{0}; {DAMAGED}")]
    Malformed(String),

    #[error("is larger than the limit of {} MiB for text; check that it is the right file", limit >> 20)]
    TextTooLarge { limit: u64 },
    #[error("line {line} is not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding { line: usize },
    #[error("is not valid JSON: {0}; correct it or {DOWNLOAD_AGAIN}")]
    Json(serde_json::Error),
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> FormatError {
        FormatError::File { path: path.to_owned(), problem: self }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::IsADirectory => Self::IsFolder,
            _ => Self::Unreadable(error),
        }
    }
}

/// Names the file that a failed result is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, FormatError>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, FormatError> {
        self.map_err(|problem| problem.into().at(path))
    }
}

/// Shortens text from a file, so that a damaged length cannot fill the terminal.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
