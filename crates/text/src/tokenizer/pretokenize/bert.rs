//! BERT's words: whitespace is dropped, and some characters are words by themselves.

use regex_syntax::hir::{Class, ClassUnicode, HirKind};

use crate::tokenizer::pattern::class_holds;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Space,
    Alone,
    InWord,
}

/// A pattern could do this, but would take as long as all the rest of WordPiece.
pub(in crate::tokenizer) struct BertWords {
    alone: ClassUnicode,
    ascii: Vec<Role>,
}

impl BertWords {
    /// `alone` is a constant class of characters, written as a pattern.
    pub fn new(alone: &'static str) -> Self {
        let Ok(HirKind::Class(Class::Unicode(alone))) = regex_syntax::parse(alone).map(|tree| tree.into_kind()) else {
            unreachable!("{alone} is a class")
        };
        Self { ascii: ('\0'..='\x7F').map(|c| role(c, &alone)).collect(), alone }
    }

    pub(super) fn split(&self, text: &str, mut emit: impl FnMut(&str)) {
        let mut start = 0;
        for (at, c) in text.char_indices() {
            let role = self.ascii.get(c as usize).copied().unwrap_or_else(|| role(c, &self.alone));
            if role == Role::InWord {
                continue;
            }
            if start < at {
                emit(&text[start..at]);
            }
            start = at + c.len_utf8();
            if role == Role::Alone {
                emit(&text[at..start]);
            }
        }
        if start < text.len() {
            emit(&text[start..]);
        }
    }
}

fn role(c: char, alone: &ClassUnicode) -> Role {
    match c {
        _ if c.is_whitespace() => Role::Space,
        _ if class_holds(alone, c) => Role::Alone,
        _ => Role::InWord,
    }
}
