//! A vocabulary sorted by its bytes, so that tokens with a common beginning are matched together.

use std::ops::Range;

/// What constraints need to know of a model's tokens. Make one for each model.
#[derive(Debug)]
pub struct TokenIndex {
    /// All tokens' bytes, in sorted order.
    bytes: Vec<u8>,
    /// By id.
    spans: Vec<Range<usize>>,
    /// The tokens that have bytes, sorted, each with how many it shares with the one before.
    sorted: Vec<(u32, u32)>,
    pub(super) ends: Vec<u32>,
}

impl TokenIndex {
    /// `pieces` has the text of each logit's token, which is empty for control tokens. `ends` end a reply.
    pub fn new(pieces: &[&[u8]], ends: &[u32]) -> Self {
        let has_text = |id: &u32| !pieces[*id as usize].is_empty() && !ends.contains(id);
        let mut ids: Vec<u32> = (0..pieces.len() as u32).filter(has_text).collect();
        ids.sort_unstable_by_key(|&id| pieces[id as usize]);
        let ends = ends.iter().copied().filter(|&id| (id as usize) < pieces.len()).collect();
        let mut index = Self { bytes: vec![], spans: vec![0..0; pieces.len()], sorted: vec![], ends };
        let mut previous: &[u8] = &[];
        for id in ids {
            let (piece, start) = (pieces[id as usize], index.bytes.len());
            index.sorted.push((id, piece.iter().zip(previous).take_while(|(a, b)| a == b).count() as u32));
            index.spans[id as usize] = start..start + piece.len();
            index.bytes.extend_from_slice(piece);
            previous = piece;
        }
        index
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn piece(&self, token: u32) -> &[u8] {
        self.spans.get(token as usize).map_or(&[], |span| &self.bytes[span.clone()])
    }

    pub(super) fn sorted(&self) -> impl Iterator<Item = (u32, usize)> {
        self.sorted.iter().map(|&(id, shared)| (id, shared as usize))
    }
}
