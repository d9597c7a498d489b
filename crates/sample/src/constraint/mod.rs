//! Limits on what a reply may be: grammars, schemas, tool calls and the length of reasoning.

mod compiler;
mod reply;

use std::fmt::Debug;

use crate::SampleError;
use crate::grammar::GrammarError;
pub use compiler::{AnswerRule, Compiler, ReplyRules, ToolChoice};

/// One reply's progress through some limit on it.
pub trait Constraint: Debug + Send {
    /// Bit `id % 64` of word `id / 64` is set for each token that may come next. `None` rules out no token yet.
    fn allowed(&mut self) -> Result<Option<&[u64]>, SampleError>;

    /// Moves past an allowed token, or refuses it after all and stays as it was.
    fn accept(&mut self, token: u32) -> Result<bool, SampleError>;

    /// An independent copy.
    fn fork(&self) -> Box<dyn Constraint>;
}

impl Clone for Box<dyn Constraint> {
    fn clone(&self) -> Self {
        self.fork()
    }
}

/// Why a constraint cannot be enforced.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum ConstraintError {
    #[error(transparent)]
    Grammar(#[from] GrammarError),
    #[error("the regular expression cannot be enforced: {0}")]
    Regex(String),
    #[error("the JSON schema cannot be enforced at {0}")]
    Schema(SchemaFault),
    #[error("the parameters of the tool {tool:?} cannot be enforced at {fault}")]
    Parameters { tool: String, fault: SchemaFault },
    #[error("the tools cannot be enforced together: {0}; offer fewer, or simplify their parameters")]
    Tools(String),
    #[error("the tool choice asks for {0}, but there is no such tool; add it, or change the choice")]
    NoSuchTool(String),
    #[error("this model's calls cannot follow text; end the conversation with a user's message")]
    CallAfterText,
    #[error("the text to continue begins {0}, which cannot be finished from there; shorten or correct that text")]
    BadBeginning(&'static str),
    #[error(transparent)]
    Sample(#[from] SampleError),
}

/// A fault in a JSON schema.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("#{place}: {problem}")]
pub struct SchemaFault {
    /// A JSON pointer.
    pub place: String,
    /// The cause, and the cure.
    pub problem: String,
}

pub(crate) fn has_bit(mask: &[u64], token: u32) -> bool {
    mask.get(token as usize / 64).is_some_and(|word| word >> (token % 64) & 1 == 1)
}

pub(crate) fn set_bit(mask: &mut [u64], token: u32, is_set: bool) {
    if let Some(word) = mask.get_mut(token as usize / 64) {
        *word = (*word & !(1 << (token % 64))) | (u64::from(is_set) << (token % 64));
    }
}
