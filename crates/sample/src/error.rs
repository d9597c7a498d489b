/// Why a sampler could not be built, or could not choose a token.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum SampleError {
    #[error("{name} is {value}, but must be {expected}")]
    InvalidParameter { name: &'static str, value: f32, expected: &'static str },
    #[error("there is no sampler called {name:?}; use any of {known}")]
    UnknownStep { name: String, known: String },
    #[error("token {token} is outside the vocabulary; use an id below {vocabulary_size}")]
    TokenOutOfRange { token: u32, vocabulary_size: usize },
    #[error("a vocabulary of {size} tokens cannot be sampled; it must have 1 to {limit}")]
    VocabularySize { size: usize, limit: usize },
    #[error("got {actual} logits for a vocabulary of {expected} tokens; pass one logit for each token")]
    LogitCount { actual: usize, expected: usize },
    #[error("the model gave token {token} the logit {value}; its file may be damaged, so fetch or convert it again")]
    InvalidLogit { token: u32, value: f32 },
    #[error("every token is banned or impossible; ban fewer tokens, and let the reply end where its grammar does")]
    NoTokenAllowed,
    #[error("the grammar has too many ways to match this reply; make it less ambiguous, or list fewer optional keys")]
    GrammarTooComplex,
}
