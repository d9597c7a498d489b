//! Keeps the pages of finished requests, for later ones that begin with exactly the same tokens.

use std::collections::{HashSet, VecDeque};

use crate::pages::{Pages, Tables};

/// Bounds the work of a look-up, which compares the prompt with every entry.
const MAX_ENTRIES: usize = 128;

struct Entry {
    tokens: Vec<u32>,
    tables: Tables,
}

pub(crate) struct PrefixCache {
    /// Least recently used first.
    entries: VecDeque<Entry>,
    budget: usize,
}

impl PrefixCache {
    /// A cache of up to `budget` pages of each group, or of one entry if that is more.
    pub fn new(budget: usize) -> Self {
        Self { entries: VecDeque::new(), budget }
    }

    /// The length of the longest known prefix of `tokens`, and a hold on its pages.
    pub fn find(&mut self, tokens: &[u32], pages: &mut Pages) -> Option<(usize, Tables)> {
        let usable = self.entries.iter().enumerate().filter_map(|(index, entry)| {
            let length = entry.tokens.iter().zip(tokens).take_while(|(known, wanted)| known == wanted).count();
            (length > 0 && pages.can_resume(&entry.tables, length)).then_some((length, index))
        });
        let (length, index) = usable.max()?;
        let entry = self.entries.remove(index)?;
        let tables = pages.share(&entry.tables, length);
        self.entries.push_back(entry);
        Some((length, tables))
    }

    /// Takes over `tables`, which hold the memory of `tokens`.
    pub fn insert(&mut self, tokens: &[u32], tables: Tables, pages: &mut Pages) {
        for entry in std::mem::take(&mut self.entries) {
            if tokens.starts_with(&entry.tokens) && pages.can_resume(&tables, entry.tokens.len()) {
                pages.release(entry.tables);
            } else {
                self.entries.push_back(entry);
            }
        }
        self.entries.push_back(Entry { tokens: tokens.to_vec(), tables });
        while self.entries.len() > MAX_ENTRIES
            || self.entries.len() > 1 && pages.groups().any(|group| self.held(group) > self.budget)
        {
            self.evict(pages);
        }
    }

    /// Forgets the least recently used entry. Returns false if there is none.
    pub fn evict(&mut self, pages: &mut Pages) -> bool {
        self.entries.pop_front().map(|entry| pages.release(entry.tables)).is_some()
    }

    /// How many different pages of `group` the entries hold.
    pub fn held(&self, group: usize) -> usize {
        self.entries.iter().flat_map(|entry| entry.tables.in_group(group)).collect::<HashSet<_>>().len()
    }
}
