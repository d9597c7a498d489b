//! An Earley parser whose sets are interned, which makes it an automaton that is built as it runs.
//!
//! An item names the set in which its rule began, not a position. So going round a loop comes back to the same set.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::network::{Grammar, Node, NodeId};
use crate::SampleError;

/// Bounds the memory of the sets, at about 128 MB, and the time to make them.
const MOST_WORK: usize = 1 << 24;

pub(super) type State = u32;

/// The empty set.
pub(super) const DEAD: State = 0;
/// As an item's origin: the set that holds it.
const HERE: State = State::MAX;
/// As a transition: not yet computed.
const UNKNOWN: State = State::MAX;

/// A node, and the set in which its rule began.
type Item = (NodeId, State);

#[derive(Clone, Debug)]
pub(super) struct Chart {
    grammar: Arc<Grammar>,
    sets: Vec<Arc<[Item]>>,
    states: HashMap<Arc<[Item]>, State>,
    /// Bytes that the grammar never tells apart share a class.
    classes: [u8; 256],
    class_count: usize,
    transitions: Vec<State>,
    work: usize,
}

impl Chart {
    /// A chart, and its first state.
    pub fn new(grammar: Arc<Grammar>) -> Result<(Self, State), SampleError> {
        let mut ends_class = [false; 256];
        for node in &grammar.nodes {
            if let Node::Bytes { low, high, .. } = *node {
                ends_class[usize::from(low.wrapping_sub(1))] = true;
                ends_class[usize::from(high)] = true;
            }
        }
        let classes: [u8; 256] =
            std::array::from_fn(|byte| ends_class[..byte].iter().filter(|&&end| end).count() as u8);
        let (start, class_count) = (grammar.start, usize::from(classes[255]) + 1);
        let mut chart =
            Self { grammar, sets: vec![], states: HashMap::new(), classes, class_count, transitions: vec![], work: 0 };
        chart.close(vec![])?;
        let start = chart.close(vec![(start, HERE)])?;
        Ok((chart, start))
    }

    /// What can come next in `state`.
    pub fn nodes(&self, state: State) -> impl Iterator<Item = &Node> {
        self.sets[state as usize].iter().map(|&(node, _)| &self.grammar.nodes[node as usize])
    }

    #[inline]
    pub fn after_byte(&mut self, state: State, byte: u8) -> Result<State, SampleError> {
        let place = state as usize * self.class_count + usize::from(self.classes[usize::from(byte)]);
        if self.transitions[place] == UNKNOWN {
            let moved = self.moved(state, |node| match *node {
                Node::Bytes { low, high, next } => (low..=high).contains(&byte).then_some(next),
                _ => None,
            });
            self.work += self.sets[state as usize].len() / 8;
            self.transitions[place] = self.close(moved)?;
        }
        Ok(self.transitions[place])
    }

    /// The state after a token, which the grammar may name, or which may have led to `by_bytes`.
    pub fn after_token(&mut self, state: State, token: u32, by_bytes: State) -> Result<State, SampleError> {
        let mut items = self.moved(state, |node| match *node {
            Node::Token { id, negated, next } => ((id == token) != negated).then_some(next),
            _ => None,
        });
        if items.is_empty() {
            return Ok(by_bytes);
        }
        items.extend_from_slice(&self.sets[by_bytes as usize]);
        self.close(items)
    }

    /// The items of `state` that `next` moves on.
    fn moved(&self, state: State, next: impl Fn(&Node) -> Option<NodeId>) -> Vec<Item> {
        let items = self.sets[state as usize].iter().filter_map(|&(node, origin)| {
            Some((next(&self.grammar.nodes[node as usize])?, if origin == HERE { state } else { origin }))
        });
        items.collect()
    }

    /// Where rules end in one another, the same call a round earlier, if returning from `call` can only lead there.
    /// It stands in for `call`, or each round would lengthen the chain of returns.
    fn earlier_round(&mut self, call: Item) -> Option<Item> {
        let (nodes, mut item) = (&self.grammar.nodes, call);
        loop {
            let (&Node::Call { next: end, .. }, origin) = (&nodes[item.0 as usize], item.1) else { return None };
            if origin == HERE || !matches!(nodes[end as usize], Node::Return) {
                return None;
            }
            let set = &self.sets[origin as usize];
            self.work += 1 + set.len() / 8;
            let is_caller = |item: &&Item| matches!(nodes[item.0 as usize], Node::Call { rule, .. } if rule + 1 == end);
            let mut callers = set.iter().filter(is_caller);
            let &(caller, began) = callers.next().filter(|_| callers.next().is_none())?;
            item = (caller, if began == HERE { origin } else { began });
            if caller == call.0 {
                return Some(item);
            }
        }
    }

    /// Adds all that `pending` leads to without more text, and returns that set's state.
    fn close(&mut self, mut pending: Vec<Item>) -> Result<State, SampleError> {
        let (mut seen, mut items) = (HashSet::new(), vec![]);
        while let Some(item @ (node, origin)) = pending.pop() {
            self.work += 1;
            if self.work > MOST_WORK {
                return Err(SampleError::GrammarTooComplex);
            }
            if !self.grammar.can_end[node as usize] || !seen.insert(item) {
                continue;
            }
            match &self.grammar.nodes[node as usize] {
                Node::Fork(branches) => pending.extend(branches.iter().map(|&branch| (branch, origin))),
                &Node::Call { rule, next } => {
                    pending.push((rule, HERE));
                    pending.extend(self.grammar.can_end_now[rule as usize].then_some((next, origin)));
                    items.push(self.earlier_round(item).unwrap_or(item));
                }
                // An empty match was dealt with at its call.
                Node::Return if origin == HERE => {}
                Node::Return => {
                    self.work += self.sets[origin as usize].len() / 8;
                    pending.extend(self.moved(origin, |caller| match *caller {
                        Node::Call { rule, next } => (rule + 1 == node).then_some(next),
                        _ => None,
                    }));
                }
                Node::Bytes { .. } | Node::Token { .. } | Node::Done => items.push(item),
            }
        }
        items.sort_unstable();
        items.dedup();
        Ok(*self.states.entry(items.into()).or_insert_with_key(|items| {
            self.work += self.class_count;
            self.transitions.resize(self.transitions.len() + self.class_count, UNKNOWN);
            self.sets.push(Arc::clone(items));
            self.sets.len() as State - 1
        }))
    }
}
