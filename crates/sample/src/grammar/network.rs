//! A grammar as automata over bytes, one a rule, that call each other.

use std::collections::HashMap;

use regex_syntax::utf8::Utf8Sequences;

use super::GrammarError;
use super::parse::{self, Expression, Name};

const MOST_BYTES: usize = 1 << 20;
const MOST_NODES: usize = 1 << 20;

pub(super) type NodeId = u32;

#[derive(Clone, Debug)]
pub(super) enum Node {
    Bytes {
        low: u8,
        high: u8,
        next: NodeId,
    },
    Token {
        id: u32,
        negated: bool,
        next: NodeId,
    },
    /// A rule is named by its first node. Its `Return` is the node after that.
    Call {
        rule: NodeId,
        next: NodeId,
    },
    Fork(Vec<NodeId>),
    Return,
    /// The whole reply has been matched.
    Done,
}

/// A checked GBNF grammar.
#[derive(Clone, Debug)]
pub struct Grammar {
    pub(super) nodes: Vec<Node>,
    pub(super) start: NodeId,
    /// Whether a node's rule can end from there, so that no reply runs into a dead end.
    pub(super) can_end: Vec<bool>,
    /// Whether it can end there without any more text.
    pub(super) can_end_now: Vec<bool>,
}

impl Grammar {
    /// Compiles `source`, whose first rule to run is `root`. `token` finds the one that `<spelling>` or `<[id]>` names.
    pub fn new(source: &str, token: impl Fn(&str) -> Option<u32>) -> Result<Self, GrammarError> {
        let fail = |offset, problem: String| GrammarError::at(source, offset, problem);
        if source.len() > MOST_BYTES {
            return Err(fail(0, format!("it is longer than {MOST_BYTES} bytes; shorten it")));
        }
        let rules = parse::rules(source)?;
        let mut builder = Builder { source, token: &token, nodes: vec![], rules: HashMap::new(), work: 0, offset: 0 };
        for (name, _) in &rules {
            if builder.rules.insert(name.text, builder.nodes.len() as NodeId).is_some() {
                return Err(fail(name.offset, format!("{} is defined twice; join the two with |", name.text)));
            }
            builder.nodes.extend([Node::Fork(vec![]), Node::Return]);
        }
        for (rule, (name, body)) in (0..).step_by(2).zip(&rules) {
            builder.offset = name.offset;
            builder.nodes[rule as usize] = Node::Fork(vec![builder.build(body, rule + 1)?]);
        }
        let root = rules.iter().map(|(name, _)| *name).find(|name| name.text == "root");
        let root = root.ok_or_else(|| fail(0, "there is no rule named root; add one".into()))?;
        let done = builder.add(Node::Done)?;
        let start = builder.build(&Expression::Rule(root), done)?;

        let nodes = builder.nodes;
        let (can_end, can_end_now) = (reach_end(&nodes, true), reach_end(&nodes, false));
        if !can_end[start as usize] {
            return Err(fail(root.offset, "no text matches root; give every recursive rule a way to end".into()));
        }
        Ok(Self { nodes, start, can_end, can_end_now })
    }
}

/// Which nodes lead to the end of their rule, either `with_text` or on none.
fn reach_end(nodes: &[Node], with_text: bool) -> Vec<bool> {
    let (mut waiting_on, mut ready) = (vec![vec![]; nodes.len()], vec![]);
    let mut missing = vec![1; nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        let mut wait_for = |other: &NodeId| waiting_on[*other as usize].push(id);
        match node {
            Node::Bytes { next, .. } | Node::Token { next, .. } if with_text => wait_for(next),
            Node::Bytes { .. } | Node::Token { .. } => {}
            Node::Fork(branches) => branches.iter().for_each(wait_for),
            Node::Call { rule, next } => {
                [rule, next].into_iter().for_each(wait_for);
                missing[id] = 2;
            }
            Node::Return | Node::Done => ready.push(id),
        }
    }
    while let Some(id) = ready.pop() {
        if missing[id] > 0 {
            missing[id] -= 1;
            ready.extend(waiting_on[id].iter().filter(|_| missing[id] == 0));
        }
    }
    missing.into_iter().map(|count: u8| count == 0).collect()
}

struct Builder<'a> {
    source: &'a str,
    token: &'a dyn Fn(&str) -> Option<u32>,
    nodes: Vec<Node>,
    rules: HashMap<&'a str, NodeId>,
    /// Counts expressions too, since an empty one can be repeated without making a node.
    work: usize,
    /// Of the rule being built.
    offset: usize,
}

impl Builder<'_> {
    fn spend(&mut self) -> Result<(), GrammarError> {
        self.work += 1;
        let problem = "the grammar is too large once its repetitions are written out; lower their counts";
        if self.work > MOST_NODES { Err(GrammarError::at(self.source, self.offset, problem)) } else { Ok(()) }
    }

    fn add(&mut self, node: Node) -> Result<NodeId, GrammarError> {
        self.spend()?;
        self.nodes.push(node);
        Ok(self.nodes.len() as NodeId - 1)
    }

    fn unknown(&self, name: &Name, problem: &str) -> GrammarError {
        GrammarError::at(self.source, name.offset, format!("{:.60} {problem}", name.text.escape_debug().to_string()))
    }

    /// The first node of `expression`, which goes on to `next`.
    fn build(&mut self, expression: &Expression, next: NodeId) -> Result<NodeId, GrammarError> {
        self.spend()?;
        match expression {
            Expression::Text(text) => {
                text.bytes().try_rfold(next, |next, byte| self.add(Node::Bytes { low: byte, high: byte, next }))
            }
            Expression::Class(class) => {
                let mut branches = vec![];
                for bytes in class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end())) {
                    branches.push(bytes.as_slice().iter().try_rfold(next, |next, range| {
                        self.add(Node::Bytes { low: range.start, high: range.end, next })
                    })?);
                }
                self.add(Node::Fork(branches))
            }
            Expression::Token { name, negated } => {
                let id = (self.token)(name.text);
                let id = id.ok_or_else(|| self.unknown(name, "is not one token of this model; put it in quotes"))?;
                self.add(Node::Token { id, negated: *negated, next })
            }
            Expression::Rule(name) => {
                let rule =
                    *self.rules.get(name.text).ok_or_else(|| self.unknown(name, "is not defined; add a rule"))?;
                // A rule that ends in itself loops. As a call, each round would lengthen the chain of returns.
                if next == rule + 1 { Ok(rule) } else { self.add(Node::Call { rule, next }) }
            }
            Expression::Sequence(items) => items.iter().try_rfold(next, |next, item| self.build(item, next)),
            Expression::Choice(choices) => {
                let branches = choices.iter().map(|choice| self.build(choice, next)).collect::<Result<_, _>>()?;
                self.add(Node::Fork(branches))
            }
            Expression::Repeat { item, least, most: Some(most) } => {
                let optional = (*least..*most).try_fold(next, |rest, _| {
                    let again = self.build(item, rest)?;
                    self.add(Node::Fork(vec![again, next]))
                })?;
                (0..*least).try_fold(optional, |rest, _| self.build(item, rest))
            }
            Expression::Repeat { item, least, most: None } => {
                let fork = self.add(Node::Fork(vec![]))?;
                let again = self.build(item, fork)?;
                self.nodes[fork as usize] = Node::Fork(vec![again, next]);
                (1..*least).try_fold(if *least == 0 { fork } else { again }, |rest, _| self.build(item, rest))
            }
        }
    }
}
