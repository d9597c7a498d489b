//! Looking for marks in text that may not all have arrived.

/// Whether text begins with a mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Match {
    /// It does, over this many bytes.
    Whole(usize),
    /// It may, once there is more.
    Partial,
    No,
}

/// How a reader of some part of a reply left off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    NeedsMore,
    /// The text is not what the part should be.
    Mismatch,
}

pub(super) fn exact(text: &[u8], mark: &str) -> Match {
    match mark.as_bytes() {
        mark if text.starts_with(mark) => Match::Whole(mark.len()),
        mark if mark.starts_with(text) => Match::Partial,
        _ => Match::No,
    }
}

/// Ignores whitespace in both.
pub(super) fn loose(text: &[u8], mark: &str) -> Match {
    let mut rest = text;
    for wanted in mark.bytes().filter(|byte| !byte.is_ascii_whitespace()) {
        match rest.trim_ascii_start().split_first() {
            Some((&byte, after)) if byte == wanted => rest = after,
            Some(_) => return Match::No,
            None => return Match::Partial,
        }
    }
    Match::Whole(text.len() - rest.len())
}

impl Match {
    /// Takes a whole match off the front of `input`.
    pub fn consume(self, input: &mut &[u8]) -> Progress {
        match self {
            Self::Whole(length) => {
                *input = &input[length..];
                Progress::Done
            }
            Self::Partial => Progress::NeedsMore,
            Self::No => Progress::Mismatch,
        }
    }
}

/// The first of several that is whole or may yet be, so that the choice does not depend on how text is split.
pub(super) fn first<T>(matches: impl IntoIterator<Item = (Match, T)>) -> Option<(Match, T)> {
    matches.into_iter().find(|(found, _)| *found != Match::No)
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-./".contains(&byte)
}

/// Appends `text` as it would stand within a JSON string.
pub(super) fn push_escaped(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            b'\t' => out.extend(b"\\t"),
            ..0x20 => out.extend(format!("\\u{byte:04x}").bytes()),
            _ => out.push(byte),
        }
    }
}

/// Follows a JSON text's strings, a byte at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Quoting {
    #[default]
    Outside,
    Inside,
    Escaped,
}

impl Quoting {
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Outside, b'"') | (Self::Escaped, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaped,
            _ => self,
        }
    }
}
