//! One error type for the whole API. Conversions are private, so that no inner crate's type shows.

use std::{fmt, io};

use puna_convert::ConvertError;
use puna_engine::EngineError;
use puna_format::{FormatError, Problem};
use puna_hub::HubError;
use puna_models::ModelError;
use puna_plan::StageError;
use puna_remote::RemoteError;
use puna_sample::SampleError;
use puna_text::{TemplateError, TokenizerError};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. It prints as one line that names the cause and the cure; match on its [`kind`](Self::kind).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No model is at that path, in that repository or, when offline, in the cache. Also a missing file of saved state.
    NotFound,
    /// The network, the hub or the folder for downloads failed, or access was denied.
    Download,
    /// The model's files are damaged, incomplete or not a model.
    BadModel,
    /// The model is sound, but needs something that puna or this machine lacks.
    Unsupported,
    /// An option, a model's name or a part of a request is impossible.
    InvalidInput,
    /// The chat template is missing or invalid, or refused the messages.
    Template,
    /// The prompt leaves no room for a reply, or a text to embed does not fit.
    #[non_exhaustive]
    PromptTooLong {
        /// Tokens in the prompt.
        prompt_tokens: usize,
        /// Tokens that the context holds.
        context: usize,
    },
    /// The cache for the context, or weights that must be held in memory, would not fit.
    #[non_exhaustive]
    OutOfMemory {
        /// What is needed.
        needed_bytes: u64,
        /// What there is.
        available_bytes: u64,
    },
    /// Saved state is damaged, or belongs to another model.
    BadState,
    /// An image's file, saved state, the cache folder or the workers' certificates cannot be read or written.
    Io,
    /// A GPU or a worker does not answer. A worker may come back.
    Unavailable,
    /// The engine failed.
    Internal,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn template(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Template, message)
    }

    pub(crate) fn thread(error: io::Error) -> Self {
        Self::new(ErrorKind::Internal, format!("a thread cannot start: {error}; raise the limit on threads"))
    }

    pub(crate) fn chat(error: TemplateError) -> Self {
        if matches!(error, TemplateError::Tool(_)) { Self::invalid(error) } else { Self::template(error) }
    }

    pub(crate) fn hub(error: HubError) -> Self {
        use HubError::*;
        let kind = match error {
            FileNotFound { .. } | TypeNotFound { .. } | NoModel { .. } | NotInRepo { .. } => ErrorKind::NotFound,
            Offline { .. } | RepoNotFound { .. } | Status { status: 404 | 410, .. } => ErrorKind::NotFound,
            BadReference { .. } | BadSetting { .. } | AmbiguousType { .. } => ErrorKind::InvalidInput,
            UnknownType { .. } => ErrorKind::InvalidInput,
            AdapterConversion { .. } | LocalConversion { .. } => ErrorKind::Unsupported,
            MissingShard { .. } | BadIndex { .. } => ErrorKind::BadModel,
            _ => ErrorKind::Download,
        };
        Self::new(kind, error)
    }

    pub(crate) fn convert(error: ConvertError) -> Self {
        use ConvertError::*;
        match error {
            Format(FormatError::File { problem: Problem::Unwritable(_), .. }) => Self::new(ErrorKind::Download, error),
            Format(error) => Self::format(error),
            Model(error) => Self::model(error),
            Tokenizer(error) => Self::tokenizer(error),
            NeedsImportance { name, .. } => Self::new(
                ErrorKind::Unsupported,
                format!("the built-in text does not reach tensor {name}; choose a larger type, such as Q3_K_M"),
            ),
            NotFinite { .. } | Diverged(_) => Self::new(ErrorKind::BadModel, error),
            Threads(_) | Stage(_) | Stopped => Self::new(ErrorKind::Internal, error),
            _ => Self::new(ErrorKind::Unsupported, error),
        }
    }

    pub(crate) fn format(error: FormatError) -> Self {
        use Problem::*;
        let kind = match &error {
            FormatError::File { problem: NotFound | NoModel, .. } => ErrorKind::NotFound,
            FormatError::File {
                problem: Legacy { .. } | GgufVersion(_) | BigEndian | Pickle | UnknownTensorType { .. },
                ..
            } => ErrorKind::Unsupported,
            _ => ErrorKind::BadModel,
        };
        Self::new(kind, error)
    }

    pub(crate) fn model(error: ModelError) -> Self {
        let kind = match error {
            ModelError::UnknownArchitecture { .. } | ModelError::Unsupported { .. } | ModelError::ScorelessReranker => {
                ErrorKind::Unsupported
            }
            ModelError::BadOverride(_) | ModelError::Adapter { .. } | ModelError::NotAModel => ErrorKind::InvalidInput,
            ModelError::OnlyAProjector | ModelError::NotAProjector => ErrorKind::InvalidInput,
            _ => ErrorKind::BadModel,
        };
        Self::new(kind, error)
    }

    pub(crate) fn tokenizer(error: TokenizerError) -> Self {
        let is_unsupported = matches!(error, TokenizerError::Unsupported(_) | TokenizerError::Inexpressible(_));
        Self::new(if is_unsupported { ErrorKind::Unsupported } else { ErrorKind::BadModel }, error)
    }

    pub(crate) fn remote(error: RemoteError) -> Self {
        let kind = match error {
            RemoteError::Unreachable { .. } | RemoteError::Refused { .. } => ErrorKind::Unavailable,
            RemoteError::Threads(_) => ErrorKind::Internal,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }

    pub(crate) fn engine(error: EngineError) -> Self {
        use EngineError::*;
        let kind = match error {
            PromptTooLong { prompt_tokens, context } => ErrorKind::PromptTooLong { prompt_tokens, context },
            InputTooLong { tokens, context } => ErrorKind::PromptTooLong { prompt_tokens: tokens, context },
            NoLogits | NoEmbeddings | NoDecoderStart(_) | AdapterScales { .. } => ErrorKind::InvalidInput,
            Sample(SampleError::InvalidLogit { .. }) | Picture(_) => ErrorKind::BadModel,
            EmptyPrompt | UnknownToken { .. } | EmptyStop | TooManyStops(_) | KeepsTooMuch { .. } | Sample(_) => {
                ErrorKind::InvalidInput
            }
            Stage(StageError::Lost(_)) => ErrorKind::Unavailable,
            Stage(_) | Config(_) | Thread(_) | Stopped(_) => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
