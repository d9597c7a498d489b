//! How vocabularies write bytes as printable text.

/// SentencePiece's sign for a space.
pub(super) const SPACE_SIGN: &str = "\u{2581}";
pub(super) const SPACE_CHAR: char = '\u{2581}';
/// WordPiece's sign for a piece that does not begin a word.
pub(super) const CONTINUATION: &str = "##";
/// WordPiece's clean-up writes no space before a token that begins with one of these.
const CLINGING: [&str; 9] = [".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    /// GPT-2's: one character for each byte.
    ByteLevel,
    /// Text as it is, with [`SPACE_SIGN`] for a space and `<0x0A>` for a lone byte.
    SentencePiece,
    /// A space before each token, except those marked with [`CONTINUATION`].
    WordPiece { cleans_up: bool },
}

/// Visible Latin-1 characters stand for themselves; the other bytes take the code points from 256 on, in order.
pub(super) const BYTE_CHARS: [char; 256] = {
    let (mut chars, mut byte, mut spare) = (['\0'; 256], 0, 256);
    while byte < 256 {
        let is_visible = matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF);
        chars[byte as usize] = char::from_u32(if is_visible { byte } else { spare }).expect("below the surrogates");
        spare += !is_visible as u32;
        byte += 1;
    }
    chars
};

const CHAR_BYTES: [Option<u8>; 324] = {
    let (mut bytes, mut byte) = ([None; 324], 0);
    while byte < 256 {
        bytes[BYTE_CHARS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(super) fn spell_bytes(text: &str) -> String {
    text.bytes().map(|byte| BYTE_CHARS[usize::from(byte)]).collect()
}

/// Appends the bytes that a byte-level token spells, or its own bytes if it is outside that alphabet.
pub(super) fn push_byte_level(token: &str, out: &mut Vec<u8>) {
    let start = out.len();
    for c in token.chars() {
        let Some(&Some(byte)) = CHAR_BYTES.get(c as usize) else {
            out.truncate(start);
            return out.extend_from_slice(token.as_bytes());
        };
        out.push(byte);
    }
}

pub(super) fn push_sentencepiece(token: &str, out: &mut Vec<u8>) {
    for c in token.chars() {
        let c = if c == SPACE_CHAR { ' ' } else { c };
        out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

pub(super) fn push_wordpiece(token: &str, cleans_up: bool, out: &mut Vec<u8>) {
    let continuation = token.strip_prefix(CONTINUATION);
    let clings = cleans_up && CLINGING.iter().any(|start| token.starts_with(start));
    out.extend((continuation.is_none() && !clings).then_some(b' '));
    out.extend_from_slice(continuation.unwrap_or(token).as_bytes());
}

/// The byte of a token such as `<0x0A>`.
pub(super) fn lone_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
