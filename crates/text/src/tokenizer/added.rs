//! Added tokens, which are cut out of a text whole before the model sees it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

#[derive(Debug, Clone, Default)]
pub(super) struct AddedToken {
    pub id: u32,
    pub text: String,
    pub is_control: bool,
    /// Swallows the whitespace before it.
    pub strips_left: bool,
    pub strips_right: bool,
    /// Does not match inside a word.
    pub single_word: bool,
    /// Matches only in a later pass, over normalized text.
    pub is_deferred: bool,
}

/// Which spellings of control tokens in a text become those tokens.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Controls<'a> {
    None,
    /// All but those that cover one of these ascending offsets, where a user typed them.
    ExceptTyped(&'a [usize]),
}

impl<'a> Controls<'a> {
    pub const ALL: Self = Self::ExceptTyped(&[]);

    /// The typed offsets in `range`, counted from its start.
    pub fn typed_within(self, range: Range<usize>) -> impl Iterator<Item = usize> + use<'a> {
        let typed = if let Self::ExceptTyped(typed) = self { typed } else { &[] };
        let Range { start, end } = range;
        typed[typed.partition_point(|&at| at < start)..]
            .iter()
            .take_while(move |&&at| at < end)
            .map(move |at| at - start)
    }

    pub(super) fn with_typed(self, typed: &[usize]) -> Controls<'_> {
        if let Self::None = self { Controls::None } else { Controls::ExceptTyped(typed) }
    }

    fn allow(self, range: Range<usize>) -> bool {
        !matches!(self, Self::None) && self.typed_within(range).next().is_none()
    }
}

pub(super) enum Fragment {
    Token(u32),
    /// Never empty.
    Text(Range<usize>),
}

/// Which of two tokens wins where their spellings overlap.
#[derive(Debug, Clone, Copy)]
pub(super) enum Precedence {
    /// The one that starts first, and then the longer, as in `tokenizers`.
    Leftmost,
    /// The longer, and then the one that starts first, as in llama.cpp.
    Longest,
}

pub(super) struct AddedTokens {
    /// Sorted by text, so the tokens that share a prefix lie together, shortest first.
    tokens: Vec<AddedToken>,
    is_first_byte: [bool; 256],
    precedence: Precedence,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>, precedence: Precedence) -> Self {
        tokens.retain(|token| !token.text.is_empty());
        tokens.sort_by(|a, b| a.text.cmp(&b.text));
        tokens.dedup_by(|a, b| a.text == b.text);
        let mut is_first_byte = [false; 256];
        tokens.iter().for_each(|token| is_first_byte[usize::from(token.text.as_bytes()[0])] = true);
        Self { tokens, is_first_byte, precedence }
    }

    pub fn has_controls(&self) -> bool {
        self.tokens.iter().any(|token| token.is_control)
    }

    /// Cuts `text` at its added tokens.
    pub fn split(&self, text: &str, controls: Controls, mut emit: impl FnMut(Fragment)) {
        let found = match self.precedence {
            _ if self.tokens.is_empty() => Vec::new(),
            Precedence::Leftmost => self.leftmost_first(text, controls),
            Precedence::Longest => self.longest_first(text, controls),
        };
        let mut done = 0;
        for (range, id) in found {
            if done < range.start {
                emit(Fragment::Text(done..range.start));
            }
            emit(Fragment::Token(id));
            done = range.end;
        }
        if done < text.len() {
            emit(Fragment::Text(done..text.len()));
        }
    }

    /// Each token's id after the stretch that it takes, swallowed whitespace included, from left to right.
    fn leftmost_first(&self, text: &str, controls: Controls) -> Vec<(Range<usize>, u32)> {
        let (mut found, mut done) = (Vec::new(), 0);
        for start in self.possible_starts(text) {
            let Some(token) = (start >= done).then(|| self.longest_at(text, start, controls)).flatten() else {
                continue;
            };
            let (before, after) = (&text[done..start], &text[start + token.text.len()..]);
            let start = done + if token.strips_left { before.trim_end() } else { before }.len();
            done = text.len() - if token.strips_right { after.trim_start() } else { after }.len();
            found.push((start..done, token.id));
        }
        found
    }

    /// Like [`leftmost_first`](Self::leftmost_first), but a token swallows only ASCII whitespace.
    fn longest_first(&self, text: &str, controls: Controls) -> Vec<(Range<usize>, u32)> {
        let claim = |start, end| {
            let token = self.longest_at(&text[..end], start, controls)?;
            Some((token.text.len(), Reverse(start), token.id, token.strips_left, token.strips_right))
        };
        let mut claims: BinaryHeap<_> =
            self.possible_starts(text).filter_map(|start| claim(start, text.len())).collect();
        let (mut found, mut is_taken) = (Vec::new(), vec![false; text.len()]);
        while let Some((length, Reverse(start), id, strips_left, strips_right)) = claims.pop() {
            let end = start + length;
            if let Some(taken) = (start..end).find(|&at| is_taken[at]) {
                // A shorter token may still fit.
                claims.extend(claim(start, taken));
                continue;
            }
            let is_free_space = |&at: &usize| !is_taken[at] && matches!(text.as_bytes()[at], b' ' | b'\t'..=b'\r');
            let before = if strips_left { (0..start).rev().take_while(is_free_space).count() } else { 0 };
            let after = if strips_right { (end..text.len()).take_while(is_free_space).count() } else { 0 };
            is_taken[start - before..end + after].fill(true);
            found.push((start - before..end + after, id));
        }
        found.sort_unstable_by_key(|(range, _)| range.start);
        found
    }

    fn possible_starts(&self, text: &str) -> impl Iterator<Item = usize> {
        text.bytes().enumerate().filter(|&(_, byte)| self.is_first_byte[usize::from(byte)]).map(|(at, _)| at)
    }

    /// Whether `text` starts with a control token, or is the start of one once trimmed.
    pub fn begins_control(&self, text: &str) -> bool {
        if !text.bytes().next().is_some_and(|byte| self.is_first_byte[usize::from(byte)]) {
            return false;
        }
        self.narrow(text).any(|(length, tokens)| {
            let is_whole = tokens[0].text.len() == length && tokens[0].is_control;
            let ends_here = || text.get(length..).is_some_and(|rest| rest.trim_start().is_empty());
            is_whole || (!text.starts_with(char::is_whitespace) && ends_here() && tokens.iter().any(|t| t.is_control))
        })
    }

    fn longest_at(&self, text: &str, start: usize, controls: Controls) -> Option<&AddedToken> {
        let is_word = regex_syntax::is_word_character;
        let whole = self.narrow(&text[start..]).filter(|(length, tokens)| tokens[0].text.len() == *length);
        let allowed = whole.map(|(length, tokens)| (start + length, &tokens[0])).filter(|&(end, token)| {
            let is_in_word =
                token.single_word && (text[..start].ends_with(is_word) || text[end..].starts_with(is_word));
            !token.is_deferred && !is_in_word && (!token.is_control || controls.allow(start..end))
        });
        allowed.last().map(|(_, token)| token)
    }

    /// For ever longer prefixes of `text`, their length and the tokens that begin with them, while there are any.
    fn narrow<'a>(&'a self, text: &str) -> impl Iterator<Item = (usize, &'a [AddedToken])> {
        text.bytes().enumerate().scan(&self.tokens[..], |tokens, (at, byte)| {
            let byte_of = |token: &AddedToken| token.text.as_bytes().get(at).copied();
            let rest = &tokens[tokens.partition_point(|token| byte_of(token) < Some(byte))..];
            *tokens = &rest[..rest.partition_point(|token| byte_of(token) == Some(byte))];
            (!tokens.is_empty()).then_some((at + 1, *tokens))
        })
    }
}
