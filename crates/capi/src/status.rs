//! How a call went.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use puna::ErrorKind;
use puna_server::local::ApiError;

/// How a call went. Later releases may add kinds of failure.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum PunaStatus {
    /// It succeeded.
    Ok = 0,
    /// It was cancelled, and its response has what there was by then.
    Cancelled = 1,
    /// An argument, an option or a setting is impossible.
    InvalidInput = 2,
    /// The input does not fit in the context.
    TooLong = 3,
    /// No model has that name.
    NotFound = 4,
    /// The model's files are damaged, or need something that puna lacks.
    BadModel = 5,
    /// The network or a file failed.
    Io = 6,
    /// There is not enough memory.
    OutOfMemory = 7,
    /// puna has a bug.
    Internal = 8,
}

pub struct Failure(pub PunaStatus, pub String);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn invalid(message: impl Display) -> Failure {
    Failure(PunaStatus::InvalidInput, message.to_string())
}

impl From<puna::Error> for Failure {
    fn from(error: puna::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => PunaStatus::NotFound,
            ErrorKind::BadModel | ErrorKind::Unsupported => PunaStatus::BadModel,
            ErrorKind::Download | ErrorKind::Io | ErrorKind::Unavailable => PunaStatus::Io,
            ErrorKind::PromptTooLong { .. } => PunaStatus::TooLong,
            ErrorKind::OutOfMemory { .. } => PunaStatus::OutOfMemory,
            ErrorKind::Internal => PunaStatus::Internal,
            _ => PunaStatus::InvalidInput,
        };
        Self(status, error.to_string())
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.sizes {
            Some((tokens, context)) => Self(
                PunaStatus::TooLong,
                format!(
                    "the prompt has {tokens} tokens, and the context holds {context}; shorten it, or raise `context`"
                ),
            ),
            None if error.status.is_client_error() => invalid(error.message),
            // A worker or a device has gone, which is no bug.
            None if error.status.as_u16() == 503 => Self(PunaStatus::Io, error.message),
            None => Self(PunaStatus::Internal, error.message),
        }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs a function's body, so that no panic leaves it.
pub fn guard(work: impl FnOnce() -> Result<()>) -> PunaStatus {
    let bug = |_| Err(Failure(PunaStatus::Internal, "this call hit a bug in puna; please report it".into()));
    let Err(Failure(status, message)) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug) else {
        return PunaStatus::Ok;
    };
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message.replace('\0', "\\0")).unwrap_or_default()));
    status
}

/// The cause and the cure of this thread's last failure. It is valid until its next failure; do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn puna_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The release, such as "0.1.0". Do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn puna_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
