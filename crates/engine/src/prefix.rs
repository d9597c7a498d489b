//! Keeps the pages of finished requests, for later ones that begin with exactly the same tokens.

use std::collections::{HashMap, VecDeque};

use puna_plan::{PAGE_TOKENS, PageId};

use crate::Config;
use crate::pages::{Pages, Tables};

struct Entry {
    tokens: Vec<u32>,
    tables: Tables,
}

pub(crate) struct PrefixCache {
    /// Least recently used first.
    entries: VecDeque<Entry>,
    /// For each group, how many entries hold each page.
    holders: Vec<HashMap<PageId, usize>>,
    most_pages: usize,
    most_entries: usize,
}

/// How many tokens two sequences have in common from their start.
pub(crate) fn common_length(a: &[u32], b: &[u32]) -> usize {
    let equal_blocks = a.chunks_exact(64).zip(b.chunks_exact(64)).take_while(|(a, b)| a == b).count() * 64;
    equal_blocks + a[equal_blocks..].iter().zip(&b[equal_blocks..]).take_while(|(a, b)| a == b).count()
}

impl PrefixCache {
    pub fn new(config: &Config) -> Self {
        let holders = vec![HashMap::new(); config.needs.len()];
        Self {
            entries: VecDeque::new(),
            holders,
            most_pages: config.cached_pages,
            most_entries: config.cached_prefixes,
        }
    }

    /// The length of the longest prefix of `tokens` that a sequence can go on from, if it is longer than `known`, and a
    /// hold on its pages.
    pub fn find(&mut self, tokens: &[u32], known: usize, pages: &mut Pages) -> Option<(usize, Tables)> {
        let is_usable =
            |&(length, index): &(usize, usize)| length > known && pages.can_resume(&self.entries[index].tables, length);
        let (length, index) = self.matches(tokens).filter(is_usable).max()?;
        let entry = self.entries.remove(index)?;
        let tables = pages.share(&entry.tables, length);
        self.entries.push_back(entry);
        Some((length, tables))
    }

    /// The length of the longest stored prefix of `tokens`, and its pages, some of which a window may have released.
    pub fn longest(&self, tokens: &[u32]) -> Option<(usize, &Tables)> {
        self.matches(tokens).max().map(|(length, index)| (length, &self.entries[index].tables))
    }

    fn matches(&self, tokens: &[u32]) -> impl Iterator<Item = (usize, usize)> {
        self.entries.iter().map(|entry| common_length(&entry.tokens, tokens)).zip(0..)
    }

    /// Takes over `tables`, which hold the memory of `tokens`. Of more than the whole budget, keeps the beginning.
    pub fn insert(&mut self, mut tokens: &[u32], mut tables: Tables, pages: &mut Pages) {
        if pages.groups().any(|group| tables.in_group(group).len() > self.most_pages) {
            let length = self.most_pages * PAGE_TOKENS;
            tokens = &tokens[..if pages.can_resume(&tables, length) { length } else { 0 }];
            pages.truncate(&mut tables, tokens.len());
        }
        if tokens.is_empty() {
            return pages.release(tables);
        }
        self.remove_where(pages, |entry, pages| {
            let length = entry.tokens.len();
            tokens.starts_with(&entry.tokens)
                && (pages.can_resume(&tables, length) || !pages.can_resume(&entry.tables, length))
        });
        for (group, holders) in self.holders.iter_mut().enumerate() {
            tables.in_group(group).iter().for_each(|&page| *holders.entry(page).or_default() += 1);
        }
        self.entries.push_back(Entry { tokens: tokens.to_vec(), tables });
        while self.entries.len() > self.most_entries || self.holders.iter().any(|held| held.len() > self.most_pages) {
            self.evict(pages);
        }
    }

    /// Forgets the least recently used entry. Returns false if there is none.
    pub fn evict(&mut self, pages: &mut Pages) -> bool {
        self.entries.pop_front().map(|entry| self.release(entry, pages)).is_some()
    }

    /// Forgets the entries that are a beginning of `tokens`, or go on from all of them.
    pub fn forget(&mut self, tokens: &[u32], pages: &mut Pages) {
        self.remove_where(pages, |entry, _| tokens.starts_with(&entry.tokens) || entry.tokens.starts_with(tokens));
    }

    fn remove_where(&mut self, pages: &mut Pages, is_unwanted: impl Fn(&Entry, &Pages) -> bool) {
        for entry in std::mem::take(&mut self.entries) {
            if is_unwanted(&entry, pages) { self.release(entry, pages) } else { self.entries.push_back(entry) }
        }
    }

    fn release(&mut self, entry: Entry, pages: &mut Pages) {
        for (group, holders) in self.holders.iter_mut().enumerate() {
            for page in entry.tables.in_group(group) {
                if holders.get_mut(page).is_some_and(|count| (*count -= 1, *count == 0).1) {
                    holders.remove(page);
                }
            }
        }
        pages.release(entry.tables);
    }

    /// How many different pages of `group` the entries hold.
    pub fn held(&self, group: usize) -> usize {
        self.holders[group].len()
    }
}
