//! Pre-tokenizers: cutting text into the words that merges stay within.

use std::borrow::Cow;
use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};
use regex_syntax::ast::{self, Ast};

use super::spelling::SPACE_SIGN;
use super::vocabulary::Vocabulary;
use crate::TokenizerError;

/// How nearly every pattern ends, and the only look-ahead supported: a run of whitespace that leaves its last character
/// to the word after it. Doing that by hand lets a finite automaton run the rest.
const WHITESPACE_RULE: &str = r"|\s+(?!\S)|\s+";

/// Which stretches of text between added tokens get a space in front, unless they have one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LeadingSpace {
    #[default]
    Never,
    First,
    Always,
}

#[derive(Default)]
pub(super) struct PreTokenizer {
    pub leading_space: LeadingSpace,
    /// Writes spaces as [`SPACE_SIGN`].
    pub signs_spaces: bool,
    /// Each cuts up the pieces left by the one before.
    pub splitters: Vec<Splitter>,
}

impl PreTokenizer {
    pub fn prepare<'a>(&self, text: &'a str, is_first: bool) -> Cow<'a, str> {
        let (space, text) =
            if self.signs_spaces { (SPACE_SIGN, text.replace(' ', SPACE_SIGN).into()) } else { (" ", Cow::from(text)) };
        let wants_space = self.leading_space == LeadingSpace::Always || (self.adds_leading_space() && is_first);
        if wants_space && !text.starts_with(space) { format!("{space}{text}").into() } else { text }
    }

    pub fn split<'a>(&self, text: &'a str, emit: &mut dyn FnMut(&'a str)) {
        split_by_all(&self.splitters, text, emit);
    }

    pub fn adds_leading_space(&self) -> bool {
        self.leading_space != LeadingSpace::Never
    }
}

fn split_by_all<'a>(splitters: &[Splitter], text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    match splitters {
        [] => emit(text),
        [first, rest @ ..] => first.split(text, |piece| split_by_all(rest, piece, emit)),
    }
}

/// Makes a piece of each match of a pattern, and of each gap between matches.
pub(super) struct Splitter {
    /// Its second pattern, if it has one, stands in for [`WHITESPACE_RULE`].
    regex: Regex,
    keeps_gaps: bool,
}

impl Splitter {
    pub fn new(pattern: &str) -> Result<Self, TokenizerError> {
        let unsupported = || TokenizerError::Unsupported(format!("the split pattern {pattern:?}"));
        let patterns = pattern.strip_suffix(WHITESPACE_RULE).map_or(vec![pattern], |head| vec![head, r"\s+"]);
        let tree = ast::parse::Parser::new().parse(patterns[0]).map_err(|_| unsupported())?;
        ast::visit(&tree, RefusePossessive).map_err(|()| unsupported())?;
        // Patterns are written for Oniguruma, where `^` and `$` match at every line.
        let regex = Regex::builder().syntax(syntax::Config::new().multi_line(true)).build_many(&patterns);
        let can_be_empty = syntax::parse(patterns[0]).is_ok_and(|hir| hir.properties().minimum_len() == Some(0));
        Ok(Self { regex: regex.ok().filter(|_| !can_be_empty).ok_or_else(unsupported)?, keeps_gaps: true })
    }

    pub fn dropping_gaps(self) -> Self {
        Self { keeps_gaps: false, ..self }
    }

    fn split<'a>(&self, text: &'a str, mut emit: impl FnMut(&'a str)) {
        let mut done = 0;
        while done < text.len() {
            let found = self.find(text, done).unwrap_or(text.len()..text.len());
            if self.keeps_gaps && found.start > done {
                emit(&text[done..found.start]);
            }
            done = found.end;
            if !found.is_empty() {
                emit(&text[found]);
            }
        }
    }

    fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let input = Input::new(text).range(from..);
        // Most matches start where the last ended, and knowing that saves a backward scan.
        let (pattern, mut range) = match self.regex.search_half(&input.clone().anchored(Anchored::Yes)) {
            Some(found) => (found.pattern(), from..found.offset()),
            None => self.regex.search(&input).map(|found| (found.pattern(), found.range()))?,
        };
        if pattern.as_usize() == 1 && range.end < text.len() {
            let last = text.floor_char_boundary(range.end - 1);
            if last > range.start {
                range.end = last;
            }
        }
        Some(range)
    }
}

/// `a++` is possessive in Oniguruma but would be read here as `(a+)+`, which can match differently.
struct RefusePossessive;

impl ast::Visitor for RefusePossessive {
    type Output = ();
    type Err = ();

    fn finish(self) -> Result<(), ()> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            Ast::Repetition(outer) if matches!(*outer.ast, Ast::Repetition(_)) => Err(()),
            _ => Ok(()),
        }
    }
}

/// SentencePiece merges over a whole text. Cutting it before each run of spaces is much faster, and changes nothing
/// if spaces only ever lead a token.
pub(super) fn lossless_word_splitter(vocabulary: &Vocabulary) -> Result<Option<Splitter>, TokenizerError> {
    let has_inner_space = |token: &str| token.trim_start_matches(SPACE_SIGN).contains(SPACE_SIGN);
    if vocabulary.id(SPACE_SIGN).is_none() || vocabulary.spellings().any(has_inner_space) {
        return Ok(None);
    }
    Splitter::new(&format!("{SPACE_SIGN}*[^{SPACE_SIGN}]+")).map(Some)
}
