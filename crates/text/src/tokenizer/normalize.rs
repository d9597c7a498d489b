//! Changes made to a text before it is split.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::spelling::SPACE_SIGN;

#[derive(Debug)]
pub(super) enum Step {
    Prepend(String),
    Replace(char, String),
    Nfc,
}

#[derive(Debug, Default)]
pub(super) struct Normalizer(pub Vec<Step>);

impl Normalizer {
    /// The normalized text, and where the characters at the ascending `offsets` went.
    pub fn apply<'a>(&self, text: &'a str, offsets: impl Iterator<Item = usize>) -> (Cow<'a, str>, Vec<usize>) {
        let (mut text, mut offsets) = (Cow::Borrowed(text), offsets.collect::<Vec<_>>());
        for step in &self.0 {
            let mut out = if let Step::Prepend(prefix) = step { prefix.clone() } else { String::new() };
            let mut done = 0;
            for offset in &mut offsets {
                step.push(&text[done..*offset], &mut out);
                done = std::mem::replace(offset, out.len());
            }
            step.push(&text[done..], &mut out);
            text = Cow::Owned(out);
        }
        (text, offsets)
    }

    pub fn adds_leading_space(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Prepend(prefix) if prefix == " " || prefix == SPACE_SIGN))
    }
}

impl Step {
    fn push(&self, text: &str, out: &mut String) {
        match self {
            Self::Replace(from, to) => out.push_str(&text.replace(*from, to)),
            Self::Nfc if !text.is_ascii() => out.extend(text.nfc()),
            Self::Nfc | Self::Prepend(_) => out.push_str(text),
        }
    }
}
