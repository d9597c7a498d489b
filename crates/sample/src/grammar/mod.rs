//! Replies that follow a GBNF grammar.
//!
//! A grammar becomes a network of byte automata that call each other, which an Earley parser runs. So any context-free
//! grammar works, left-recursive or ambiguous. Equal parser states are stored once, with their transitions and their
//! allowed tokens, so most of a reply costs a few look-ups a token.

mod chart;
mod matcher;
mod network;
mod parse;
mod tokens;

pub use matcher::Matcher;
pub use network::Grammar;
pub use tokens::TokenIndex;

/// A fault in a grammar's text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the grammar is invalid at line {line}, column {column}: {problem}")]
pub struct GrammarError {
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// The cause, and the cure.
    pub problem: String,
}

impl GrammarError {
    fn at(source: &str, offset: usize, problem: impl Into<String>) -> Self {
        let mut lines = source[..offset].split('\n');
        let (line, column) = (lines.clone().count(), lines.next_back().map_or(0, |line| line.chars().count()) + 1);
        Self { line, column, problem: problem.into() }
    }
}
