//! Changes made to a text before it is split.

mod charsmap;
mod editor;
mod unicode;

use std::borrow::Cow;

use regex_automata::meta::Regex;

use super::pattern::compile;
use super::spelling::SPACE_SIGN;
use crate::TokenizerError;
pub(super) use charsmap::Charsmap;
use editor::Editor;
pub(super) use unicode::Form;

pub(super) enum Step {
    /// Leaves an empty text empty.
    Prepend(String),
    ReplaceChar(char, String),
    Replace(Regex, String),
    /// Puts a space on each side of every match.
    Pad(Regex),
    Trim {
        start: bool,
        end: bool,
    },
    Unicode(Form),
    Lowercase,
    /// Keeps only the first character of each one's canonical decomposition.
    BaseCharacters,
    MapLongestKeys(Charsmap),
    MapGraphemes(Charsmap),
    /// Drops the spaces and puts one [`SPACE_SIGN`] before each word.
    SignWords,
    /// Puts one more space before the first word, if there is any.
    SpaceFirstWord,
}

#[derive(Default)]
pub(super) struct Normalizer(pub Vec<Step>);

impl Normalizer {
    /// The normalized text, and where the characters at the ascending `offsets` went.
    pub fn apply<'a>(&self, text: &'a str, offsets: impl Iterator<Item = usize>) -> (Cow<'a, str>, Vec<usize>) {
        let (mut text, mut offsets) = (Cow::Borrowed(text), offsets.collect::<Vec<_>>());
        for step in &self.0 {
            let mut editor = Editor::new(&text, &mut offsets);
            step.apply(&text, &mut editor);
            if let Some(edited) = editor.finish() {
                text = Cow::Owned(edited);
            }
        }
        (text, offsets)
    }

    pub fn adds_leading_space(&self) -> bool {
        self.0.iter().any(|step| match step {
            Step::Prepend(prefix) => prefix == " " || prefix == SPACE_SIGN,
            step => matches!(step, Step::SignWords | Step::SpaceFirstWord),
        })
    }
}

impl Step {
    pub fn replacing(pattern: &str, with: &str) -> Result<Self, TokenizerError> {
        Ok(Self::Replace(compile(pattern)?, with.into()))
    }

    pub fn signing_spaces() -> Self {
        Self::ReplaceChar(' ', SPACE_SIGN.into())
    }

    fn apply(&self, text: &str, editor: &mut Editor) {
        match self {
            _ if text.is_empty() => {}
            Self::Prepend(prefix) => editor.replace(0..0, [&**prefix]),
            Self::ReplaceChar(from, to) => {
                text.match_indices(*from).for_each(|(at, old)| editor.replace(at..at + old.len(), [&**to]));
            }
            Self::Replace(regex, to) => regex.find_iter(text).for_each(|found| editor.replace(found.range(), [&**to])),
            Self::Pad(regex) => {
                let sides = regex.find_iter(text).flat_map(|found| [found.start(), found.end()]);
                sides.for_each(|at| editor.replace(at..at, [' ']));
            }
            Self::Trim { start, end } => {
                let head = if *end { text.trim_end() } else { text };
                let kept = if *start { head.trim_start() } else { head };
                editor.replace(0..head.len() - kept.len(), [""]);
                editor.replace(head.len()..text.len(), [""]);
            }
            Self::Unicode(form) => form.apply(text, editor),
            Self::Lowercase => unicode::lowercase(text, editor),
            Self::BaseCharacters => unicode::keep_base_characters(text, editor),
            Self::MapLongestKeys(map) => map.replace_longest_keys(text, editor),
            Self::MapGraphemes(map) => map.replace_graphemes(text, editor),
            Self::SignWords => {
                let (mut start, mut previous_end) = (0, 0);
                for word in text.split(' ') {
                    if !word.is_empty() {
                        editor.replace(previous_end..start, [SPACE_SIGN]);
                        previous_end = start + word.len();
                    }
                    start += word.len() + 1;
                }
                editor.replace(previous_end..text.len(), [""]);
            }
            Self::SpaceFirstWord => text.find(|c| c != ' ').into_iter().for_each(|at| editor.replace(at..at, [' '])),
        }
    }
}
