//! Added tokens, which are cut out of a text whole before the model sees it.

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
    pub(super) fn typed_within(self, range: Range<usize>) -> impl Iterator<Item = usize> + use<'a> {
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

pub(super) struct AddedTokens {
    /// Sorted by text, so the tokens that share a prefix lie together, shortest first.
    tokens: Vec<AddedToken>,
    is_first_byte: [bool; 256],
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Self {
        tokens.retain(|token| !token.text.is_empty());
        tokens.sort_by(|a, b| a.text.cmp(&b.text));
        tokens.dedup_by(|a, b| a.text == b.text);
        let mut is_first_byte = [false; 256];
        tokens.iter().for_each(|token| is_first_byte[usize::from(token.text.as_bytes()[0])] = true);
        Self { tokens, is_first_byte }
    }

    /// Cuts `text` at each leftmost, longest added token.
    pub fn split(&self, text: &str, controls: Controls, mut emit: impl FnMut(Fragment)) {
        let (mut done, mut from) = (0, 0);
        while let Some(skipped) = text.as_bytes()[from..].iter().position(|&byte| self.is_first_byte[usize::from(byte)])
        {
            let start = from + skipped;
            let Some(token) = self.longest_at(text, start, controls) else {
                from = start + 1;
                continue;
            };
            let before = &text[done..start];
            let before = if token.strips_left { before.trim_end() } else { before };
            if !before.is_empty() {
                emit(Fragment::Text(done..done + before.len()));
            }
            emit(Fragment::Token(token.id));
            let after = &text[start + token.text.len()..];
            done = text.len() - if token.strips_right { after.trim_start() } else { after }.len();
            from = done;
        }
        if done < text.len() {
            emit(Fragment::Text(done..text.len()));
        }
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
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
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
