//! One reply's progress through a grammar.

use std::collections::HashMap;
use std::sync::Arc;

use super::chart::{Chart, DEAD, State};
use super::network::Node;
use super::{Grammar, TokenIndex};
use crate::SampleError;
use crate::constraint::Constraint;

/// The states whose allowed tokens are remembered.
const MOST_MASKS: usize = 512;

/// Says which tokens may come next. Every one that it allows leaves a way to finish.
#[derive(Clone, Debug)]
pub struct Matcher {
    tokens: Arc<TokenIndex>,
    chart: Chart,
    state: State,
    masks: HashMap<State, Vec<u64>>,
}

impl Matcher {
    /// At the start of a reply.
    pub fn new(grammar: Arc<Grammar>, tokens: Arc<TokenIndex>) -> Result<Self, SampleError> {
        let (chart, state) = Chart::new(grammar)?;
        Ok(Self { tokens, chart, state, masks: HashMap::new() })
    }

    /// Whether the reply so far is a whole sentence of the grammar.
    pub fn is_complete(&self) -> bool {
        self.chart.nodes(self.state).any(|node| matches!(node, Node::Done))
    }

    /// Bit `id % 64` of word `id / 64` is set for each token that may come next.
    pub fn allowed(&mut self) -> Result<&[u64], SampleError> {
        if !self.masks.contains_key(&self.state) {
            if self.masks.len() == MOST_MASKS {
                self.masks.clear();
            }
            let mask = self.find_allowed()?;
            self.masks.insert(self.state, mask);
        }
        Ok(&self.masks[&self.state])
    }

    fn find_allowed(&mut self) -> Result<Vec<u64>, SampleError> {
        let mut mask = vec![0; self.tokens.len().div_ceil(64)];
        let mut allow = |token: u32| mask[token as usize / 64] |= 1 << (token % 64);
        // The states after each of the last token's bytes, as far as they were alive.
        let mut path = vec![self.state];
        for (token, shared) in self.tokens.sorted() {
            if shared >= path.len() {
                continue;
            }
            let piece = self.tokens.piece(token);
            path.truncate(shared + 1);
            for (depth, &byte) in piece.iter().enumerate().skip(shared) {
                match self.chart.after_byte(path[depth], byte)? {
                    DEAD => break,
                    state => path.push(state),
                }
            }
            if path.len() > piece.len() {
                allow(token);
            }
        }
        let mut excluded = vec![];
        for node in self.chart.nodes(self.state) {
            match *node {
                Node::Token { id, negated: true, .. } if excluded.len() < 2 && !excluded.contains(&id) => {
                    excluded.push(id)
                }
                Node::Token { id, negated: false, .. } if (id as usize) < self.tokens.len() => allow(id),
                Node::Done => self.tokens.ends.iter().copied().for_each(&mut allow),
                _ => {}
            }
        }
        // Two different exclusions allow everything between them.
        for id in excluded {
            let others =
                (0..self.tokens.len() as u32).filter(|&other| other != id && !self.tokens.ends.contains(&other));
            others.for_each(&mut allow);
        }
        Ok(mask)
    }

    /// Moves past a token that was [allowed](Self::allowed). After any other, or an end, nothing more is.
    pub fn accept(&mut self, token: u32) -> Result<(), SampleError> {
        let piece = self.tokens.piece(token);
        let start = if piece.is_empty() { DEAD } else { self.state };
        let by_bytes = piece.iter().try_fold(start, |state, &byte| self.chart.after_byte(state, byte))?;
        self.state = self.chart.after_token(self.state, token, by_bytes)?;
        Ok(())
    }
}

impl Constraint for Matcher {
    fn allowed(&mut self) -> Result<Option<&[u64]>, SampleError> {
        self.allowed().map(Some)
    }

    fn accept(&mut self, token: u32) -> Result<bool, SampleError> {
        self.accept(token).map(|()| true)
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}
