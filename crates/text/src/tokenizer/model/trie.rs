//! Finds every token that a text starts with, in one pass over its bytes.

use std::collections::VecDeque;

/// Nodes are numbered level by level, so the children of each lie together, in the order of their bytes.
pub(super) struct Trie {
    /// The byte that leads to each node.
    bytes: Vec<u8>,
    /// Has one more entry, so that a node's children end where the next node's begin.
    nodes: Vec<Node>,
}

struct Node {
    first_child: usize,
    id: Option<u32>,
}

impl Trie {
    pub const ROOT: usize = 0;

    /// Of tokens that are spelled alike, the highest id counts.
    pub fn new<'a>(tokens: impl Iterator<Item = (&'a str, u32)>) -> Self {
        let mut tokens: Vec<_> = tokens.map(|(text, id)| (text.as_bytes(), id)).collect();
        tokens.sort_unstable();
        let (mut bytes, mut nodes) = (vec![0], Vec::new());
        let mut waiting = VecDeque::from([(0, &tokens[..])]);
        while let Some((depth, tokens)) = waiting.pop_front() {
            let (ended, longer) = tokens.split_at(tokens.iter().take_while(|(text, _)| text.len() == depth).count());
            nodes.push(Node { first_child: bytes.len(), id: ended.last().map(|&(_, id)| id) });
            for branch in longer.chunk_by(|(a, _), (b, _)| a[depth] == b[depth]) {
                bytes.push(branch[0].0[depth]);
                waiting.push_back((depth + 1, branch));
            }
        }
        nodes.push(Node { first_child: bytes.len(), id: None });
        Self { bytes, nodes }
    }

    /// The node under which lie the tokens that begin with `prefix`.
    pub fn node(&self, prefix: &str) -> Option<usize> {
        prefix.bytes().try_fold(Self::ROOT, |node, byte| self.child(node, byte))
    }

    /// The length and id of each token under `node` that `text` starts with, shortest first.
    pub fn matches(&self, node: usize, text: &str) -> impl Iterator<Item = (usize, u32)> {
        let path = text.bytes().zip(1..).scan(node, |node, (byte, length)| {
            *node = self.child(*node, byte)?;
            Some(self.nodes[*node].id.map(|id| (length, id)))
        });
        path.flatten()
    }

    pub fn id(&self, node: usize) -> Option<u32> {
        self.nodes[node].id
    }

    fn child(&self, node: usize, byte: u8) -> Option<usize> {
        let first = self.nodes[node].first_child;
        Some(first + self.bytes[first..self.nodes[node + 1].first_child].binary_search(&byte).ok()?)
    }
}
