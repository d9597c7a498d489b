//! Unicode's normal forms, case and accents.

use std::iter::once;

use unicode_normalization::char::canonical_combining_class;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::editor::Editor;

#[derive(Debug, Clone, Copy)]
pub(in crate::tokenizer) enum Form {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
}

impl Form {
    /// Works on the shortest stretches that are independent, so that offsets stay with their characters.
    pub(super) fn apply(self, text: &str, editor: &mut Editor) {
        if text.is_ascii() {
            return;
        }
        let ends = text.char_indices().filter(|&(_, c)| starts_afresh(c)).map(|(at, _)| at);
        let mut start = 0;
        for end in ends.chain([text.len()]) {
            let range = std::mem::replace(&mut start, end)..end;
            let stretch = &text[range.clone()];
            match self {
                _ if stretch.len() <= 1 => {}
                Self::Nfc if is_nfc_quick(stretch.chars()) == IsNormalized::Yes => {}
                Self::Nfc => editor.replace(range, stretch.nfc()),
                Self::Nfd => editor.replace(range, stretch.nfd()),
                Self::Nfkc => editor.replace(range, stretch.nfkc()),
                Self::Nfkd => editor.replace(range, stretch.nfkd()),
            }
        }
    }
}

/// Whether no form can combine or reorder `c` with what comes before it.
fn starts_afresh(c: char) -> bool {
    let is_stable = |first| canonical_combining_class(first) == 0 && is_nfc_quick(once(first)) == IsNormalized::Yes;
    c.is_ascii() || once(c).nfkd().next().is_some_and(is_stable)
}

/// A character at a time, so a final sigma is not special.
pub(super) fn lowercase(text: &str, editor: &mut Editor) {
    for (at, c) in non_ascii(text).filter(|&(_, c)| c.to_lowercase().ne([c])) {
        editor.replace(at..at + c.len_utf8(), c.to_lowercase());
    }
    editor.lowercase_ascii();
}

pub(super) fn keep_base_characters(text: &str, editor: &mut Editor) {
    for (at, c) in non_ascii(text) {
        editor.replace(at..at + c.len_utf8(), once(c).nfd().take(1));
    }
}

/// The characters beyond ASCII and their offsets. Blocks without any are skipped whole.
fn non_ascii(text: &str) -> impl Iterator<Item = (usize, char)> {
    const BLOCK: usize = 32;
    let blocks = text.as_bytes().chunks(BLOCK).enumerate().filter(|(_, block)| !block.is_ascii());
    let offsets = blocks.flat_map(|(index, block)| index * BLOCK..index * BLOCK + block.len());
    offsets.filter_map(|at| Some((at, text.get(at..)?.chars().next().filter(|c| !c.is_ascii())?)))
}
