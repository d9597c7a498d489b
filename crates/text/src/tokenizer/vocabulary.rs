//! Every token's spelling, bytes and kind, packed into a few allocations so that loading is quick.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::spelling::{Spelling, lone_byte, push_byte_level, push_sentencepiece, push_wordpiece};
use crate::TokenizerError;

pub(super) const MAX_TOKENS: usize = 1 << 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Normal,
    /// Markup, and the unknown token.
    Control,
    /// Text that is always matched whole, such as `<think>`.
    UserDefined,
    Byte,
    Unused,
}

pub(super) struct Vocabulary {
    spellings: String,
    spelling_bounds: Vec<usize>,
    pieces: Vec<u8>,
    piece_bounds: Vec<usize>,
    kinds: Vec<Kind>,
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Vocabulary {
    /// From the tokens in order of id. Where two are spelled alike, text gets the later one.
    pub fn new(tokens: &[(&str, Kind)], style: Spelling) -> Result<Self, TokenizerError> {
        if !(1..=MAX_TOKENS).contains(&tokens.len()) {
            return Err(TokenizerError::Invalid(format!("it has {} tokens, not 1 to {MAX_TOKENS}", tokens.len())));
        }
        let (mut spellings, mut spelling_bounds) = (String::new(), vec![0]);
        let (mut pieces, mut piece_bounds) = (Vec::new(), vec![0]);
        let (mut ids, hasher) = (HashTable::with_capacity(tokens.len()), DefaultHashBuilder::default());
        for (&(text, kind), id) in tokens.iter().zip(0..) {
            spellings.push_str(text);
            spelling_bounds.push(spellings.len());
            match (kind, style) {
                (Kind::Unused, _) => {}
                (Kind::Byte, _) => pieces.push(lone_byte(text).ok_or_else(|| {
                    TokenizerError::Invalid(format!("byte token {id} is {text:?} instead of a byte such as <0x0A>"))
                })?),
                (Kind::Control, _) | (Kind::UserDefined, Spelling::ByteLevel) => pieces.extend(text.as_bytes()),
                (_, Spelling::ByteLevel) => push_byte_level(text, &mut pieces),
                (_, Spelling::SentencePiece) => push_sentencepiece(text, &mut pieces),
                (_, Spelling::WordPiece { cleans_up }) => push_wordpiece(text, cleans_up, &mut pieces),
            }
            piece_bounds.push(pieces.len());
            let text_of = |id: &u32| tokens[*id as usize].0;
            ids.entry(hasher.hash_one(text), |id| text_of(id) == text, |id| hasher.hash_one(text_of(id))).insert(id);
        }
        let kinds = tokens.iter().map(|&(_, kind)| kind).collect();
        Ok(Self { spellings, spelling_bounds, pieces, piece_bounds, kinds, ids, hasher })
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.kinds.get(id as usize).copied().unwrap_or(Kind::Unused)
    }

    pub fn spelling(&self, id: u32) -> &str {
        let Some([start, end, ..]) = self.spelling_bounds.get(id as usize..) else { return "" };
        &self.spellings[*start..*end]
    }

    pub fn piece(&self, id: u32) -> &[u8] {
        let Some([start, end, ..]) = self.piece_bounds.get(id as usize..) else { return &[] };
        &self.pieces[*start..*end]
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(spelling), |&id| self.spelling(id) == spelling).copied()
    }

    /// Like [`id`](Self::id), but never a control token: no merge may build one out of text.
    pub fn text_id(&self, spelling: &str) -> Option<u32> {
        self.id(spelling).filter(|&id| self.kind(id) != Kind::Control)
    }

    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        (0..self.len() as u32).map(|id| self.spelling(id))
    }
}
