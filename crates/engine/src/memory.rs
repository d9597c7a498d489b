//! The stage with its pages and the prefix cache, and the bytes of cached prefixes on their way out and in.

use std::ops::Range;

use puna_plan::{PAGE_TOKENS, Stage, StageError};

use crate::Config;
use crate::pages::{Pages, Tables};
use crate::prefix::PrefixCache;

/// What each memory group stores for one page's positions. It is empty where a window has moved past them.
pub type PageBytes = Vec<Vec<u8>>;

pub(crate) struct Memory {
    pub stage: Box<dyn Stage>,
    pub pages: Pages,
    pub cache: PrefixCache,
}

impl Memory {
    pub fn new(stage: Box<dyn Stage>, config: &Config) -> Self {
        Self { stage, pages: Pages::new(config), cache: PrefixCache::new(config) }
    }

    /// Makes `positions` writable, at the expense of the prefix cache if need be.
    pub fn reserve(&mut self, tables: &mut Tables, positions: Range<usize>) -> Result<bool, StageError> {
        while !positions.is_empty() && !self.pages.reserve(tables, positions.clone(), &mut *self.stage)? {
            if !self.cache.evict(&mut self.pages) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The pages of `tokens` from number `first` on, or `None` if the cache does not have them all.
    pub fn export(&mut self, tokens: &[u32], first: usize) -> Result<Option<Vec<PageBytes>>, StageError> {
        let Some((_, tables)) = self.cache.longest(tokens).filter(|&(length, _)| length == tokens.len()) else {
            return Ok(None);
        };
        let mut read_page = |number: usize| {
            let held = tables.iter().map(|table| table.pages.get(number.checked_sub(table.released)?));
            held.enumerate()
                .map(|(group, page)| page.map_or(Ok(Vec::new()), |&page| self.stage.read_page(group, page)))
                .collect()
        };
        (first..tokens.len().div_ceil(PAGE_TOKENS)).map(&mut read_page).collect::<Result<_, _>>().map(Some)
    }

    /// Caches `tokens`, given their pages from number `first` on. False if there is no room, or the earlier ones are gone.
    pub fn import(&mut self, tokens: &[u32], first: usize, bytes: &[PageBytes]) -> Result<bool, StageError> {
        let start = first * PAGE_TOKENS;
        let mut tables = match self.cache.longest(tokens) {
            Some((length, _)) if length == tokens.len() => return Ok(true),
            _ if start == 0 => Tables::default(),
            Some((length, tables)) if length >= start => self.pages.share(tables, start),
            _ => return Ok(false),
        };
        let is_written = self.write(&mut tables, start..tokens.len(), bytes);
        if is_written == Ok(true) {
            self.cache.insert(tokens, tables, &mut self.pages)
        } else {
            self.pages.release(tables)
        }
        Ok(is_written? && self.cache.longest(tokens).is_some_and(|(length, _)| length > start))
    }

    fn write(&mut self, tables: &mut Tables, positions: Range<usize>, bytes: &[PageBytes]) -> Result<bool, StageError> {
        let groups = self.pages.groups().len();
        if bytes.len() != positions.len().div_ceil(PAGE_TOKENS) || bytes.iter().any(|page| page.len() != groups) {
            return Err(StageError::BadStep("saved pages do not match their tokens"));
        }
        for (page, start) in bytes.iter().zip(positions.clone().step_by(PAGE_TOKENS)) {
            if !self.reserve(tables, start..start + 1)? {
                return Ok(false);
            }
            for (group, bytes) in page.iter().enumerate() {
                match tables.in_group(group).last() {
                    Some(&id) if !bytes.is_empty() => self.stage.write_page(group, id, bytes)?,
                    _ => self.pages.release_group(tables, group),
                }
            }
        }
        Ok(true)
    }
}
