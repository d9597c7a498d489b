//! SentencePiece's precompiled table of replacements: a length, a double-array trie, and strings that end in NUL.

use unicode_segmentation::UnicodeSegmentation;

use super::editor::Editor;
use crate::TokenizerError;

/// Real keys are a few characters long. The bound keeps a trie with a cycle from taking quadratic time.
const MAX_KEY_BYTES: usize = 64;
/// `tokenizers` looks up a longer grapheme by its characters.
const MAX_GRAPHEME_BYTES: usize = 5;

pub(in crate::tokenizer) struct Charsmap {
    units: Vec<Unit>,
    replacements: String,
}

/// An edge of the trie, or the place of a replacement.
#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    const IS_PLACE: u32 = 1 << 31;

    fn place(self) -> Option<usize> {
        self.0.checked_sub(Self::IS_PLACE).map(|place| place as usize)
    }

    fn is_edge_for(self, byte: u8) -> bool {
        self.place().is_none() && self.0 as u8 == byte
    }

    fn ends_key(self) -> bool {
        self.0 & 1 << 8 != 0
    }

    /// The node that this edge leads to, given its own index.
    fn target(self, index: usize) -> usize {
        let scale = if self.0 & 1 << 9 == 0 { 1 } else { 256 };
        index ^ ((self.0 >> 10) as usize * scale)
    }
}

impl Charsmap {
    pub fn parse(bytes: &[u8]) -> Result<Self, TokenizerError> {
        let invalid = |why| TokenizerError::Invalid(format!("its precompiled_charsmap {why}"));
        let (trie, replacements) = (bytes.split_first_chunk())
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize))
            .ok_or_else(|| invalid("is cut short"))?;
        let map = Self {
            units: trie.as_chunks().0.iter().map(|&unit| Unit(u32::from_le_bytes(unit))).collect(),
            replacements: str::from_utf8(replacements).map_err(|_| invalid("is not UTF-8"))?.into(),
        };
        let is_sound = |(index, unit): (usize, &Unit)| match unit.target(index) {
            _ if unit.place().is_some() => true,
            node if unit.ends_key() => map.replacement_onward(node).is_some(),
            node => node < map.units.len(),
        };
        if !map.replacements.ends_with('\0') || !map.units.iter().enumerate().all(is_sound) {
            return Err(invalid("points out of bounds"));
        }
        Ok(map)
    }

    /// As SentencePiece and llama.cpp do it.
    pub(super) fn replace_longest_keys(&self, text: &str, editor: &mut Editor) {
        let mut at = 0;
        while at < text.len() {
            match self.keys_starting(&text[at..]).last() {
                Some((length, node)) => {
                    editor.replace(at..at + length, self.replacement(node));
                    at += length;
                }
                None => at = text.ceil_char_boundary(at + 1),
            }
        }
    }

    /// As `tokenizers` does it: the shortest key that starts a short grapheme stands for all of that grapheme.
    pub(super) fn replace_graphemes(&self, text: &str, editor: &mut Editor) {
        let mut try_replacing = |at: usize, part: &str| {
            let key = self.keys_starting(part).next();
            key.map(|(_, node)| editor.replace(at..at + part.len(), self.replacement(node))).is_some()
        };
        for (start, grapheme) in text.grapheme_indices(true) {
            let is_done = grapheme.len() <= MAX_GRAPHEME_BYTES && try_replacing(start, grapheme);
            if !is_done && grapheme.len() > 1 {
                grapheme.match_indices(|_| true).for_each(|(at, character)| _ = try_replacing(start + at, character));
            }
        }
    }

    /// The length and node of each key that `text` starts with, shortest first.
    fn keys_starting(&self, text: &str) -> impl Iterator<Item = (usize, usize)> {
        let root = self.units.first().map_or(0, |unit| unit.target(0));
        let edges = text.bytes().take(MAX_KEY_BYTES).zip(1..).scan(root, |node, (byte, length)| {
            let index = *node ^ usize::from(byte);
            let edge = self.units.get(index).filter(|unit| byte != 0 && unit.is_edge_for(byte))?;
            *node = edge.target(index);
            Some((edge.ends_key() && text.is_char_boundary(length)).then_some((length, *node)))
        });
        edges.flatten()
    }

    fn replacement(&self, node: usize) -> Option<&str> {
        self.replacement_onward(node)?.split('\0').next()
    }

    fn replacement_onward(&self, node: usize) -> Option<&str> {
        self.replacements.get(self.units.get(node)?.place()?..).filter(|rest| !rest.is_empty())
    }
}
