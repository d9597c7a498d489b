//! Joining a word's symbols, best pair first, in O(n log n) time.

use std::ops::Range;

use super::queue::MergeQueue;
use crate::tokenizer::vocabulary::Vocabulary;

/// A stretch of a word, and its token if it has one.
#[derive(Debug, Clone)]
pub(super) struct Symbol {
    pub id: Option<u32>,
    pub span: Range<usize>,
}

/// What two neighbours would become. The lowest rank goes first, and the leftmost in a tie.
#[derive(Debug, Clone, Copy)]
pub(super) struct Merge {
    pub rank: u32,
    pub id: u32,
}

struct Node {
    symbol: Symbol,
    /// Out of bounds at either end of the word.
    previous: usize,
    next: usize,
    with_next: Option<Merge>,
}

#[derive(Default)]
pub(super) struct Merger {
    nodes: Vec<Node>,
    queue: MergeQueue,
}

impl Merger {
    /// Adds to the word that the next [`merge`](Self::merge) works on.
    pub fn push(&mut self, id: Option<u32>, span: Range<usize>) {
        let index = self.nodes.len();
        let symbol = Symbol { id, span };
        self.nodes.push(Node { symbol, previous: index.wrapping_sub(1), next: index + 1, with_next: None });
    }

    pub fn push_characters(&mut self, word: &str, vocabulary: &Vocabulary) {
        for (at, character) in word.match_indices(|_| true) {
            self.push(vocabulary.text_id(character), at..at + character.len());
        }
    }

    /// Merges until `find` offers no more, then hands over the symbols that are left.
    pub fn merge(&mut self, find: impl Fn(&Symbol, &Symbol) -> Option<Merge>, mut emit: impl FnMut(&Symbol)) {
        self.queue.begin_word(self.nodes.len());
        (0..self.nodes.len()).for_each(|left| self.offer(left, &find));
        while let Some((left, merge)) = self.next_merge() {
            let right = self.nodes[left].next;
            self.nodes[right].with_next = None;
            let (end, next) = (self.nodes[right].symbol.span.end, self.nodes[right].next);
            let node = &mut self.nodes[left];
            (node.symbol.id, node.symbol.span.end, node.next) = (Some(merge.id), end, next);
            if let Some(after) = self.nodes.get_mut(next) {
                after.previous = left;
            }
            self.offer(self.nodes[left].previous, &find);
            self.offer(left, &find);
        }
        let mut index = 0;
        while let Some(node) = self.nodes.get(index) {
            emit(&node.symbol);
            index = node.next;
        }
        self.nodes.clear();
    }

    fn next_merge(&mut self) -> Option<(usize, Merge)> {
        // An entry is stale if either side has been merged since it was queued.
        let left = self.queue.pop(|rank, left| self.nodes[left].with_next.is_some_and(|merge| merge.rank == rank))?;
        Some((left, self.nodes[left].with_next?))
    }

    fn offer(&mut self, left: usize, find: impl Fn(&Symbol, &Symbol) -> Option<Merge>) {
        let Some(node) = self.nodes.get(left) else { return };
        let merge = self.nodes.get(node.next).and_then(|right| find(&node.symbol, &right.symbol));
        self.nodes[left].with_next = merge;
        if let Some(merge) = merge {
            self.queue.push(merge.rank, left);
        }
    }
}
