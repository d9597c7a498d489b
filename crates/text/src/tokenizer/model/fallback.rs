//! Tokens for a character that is not in the vocabulary.

use crate::tokenizer::vocabulary::Vocabulary;

pub(in crate::tokenizer) struct Fallback {
    /// The tokens `<0x00>` to `<0xFF>`.
    bytes: Vec<Option<u32>>,
    unknown: Option<u32>,
    /// A run of unknown characters becomes one unknown token.
    fuses_unknown: bool,
}

impl Fallback {
    pub fn new(vocabulary: &Vocabulary, uses_bytes: bool, unknown: Option<u32>, fuses_unknown: bool) -> Self {
        let bytes = (0..=255).map(|byte| vocabulary.id(&format!("<0x{byte:02X}>")).filter(|_| uses_bytes)).collect();
        Self { bytes, unknown, fuses_unknown }
    }

    /// The tokens for `character`, which lies next to the token `neighbour`.
    pub(super) fn tokens(&self, character: &str, neighbour: Option<u32>) -> impl Iterator<Item = u32> {
        let bytes = character.bytes().map(|byte| self.bytes[usize::from(byte)]);
        let has_bytes = bytes.clone().all(|id| id.is_some());
        let is_fused = self.fuses_unknown && neighbour == self.unknown;
        bytes.flatten().filter(move |_| has_bytes).chain(self.unknown.filter(|_| !has_bytes && !is_fused))
    }
}
