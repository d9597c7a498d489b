//! Rules for cutting text that no finite automaton can follow, or that depend on the vocabulary.

use crate::tokenizer::spelling::{SPACE_CHAR, SPACE_SIGN};
use crate::tokenizer::vocabulary::Vocabulary;

const LONGEST_BLANK: usize = 512;

#[derive(Debug, Clone)]
pub(in crate::tokenizer) enum Cuts {
    /// After each group of three numerals, counted from the right, and after the shorter group that leads them.
    AfterThousands,
    /// Before each whole group of three ASCII digits, counted from the right.
    BeforeThousands,
    /// Whitespace without a line end, into lengths that are powers of two.
    BlankHalves,
    /// Before each [`SPACE_SIGN`], unless it follows one of these sorted characters.
    BeforeSpaces { except_after: Vec<char> },
}

impl Cuts {
    /// SentencePiece works on a whole text. Cutting it into words is much faster, and changes nothing where no token
    /// could span the cut.
    pub fn lossless(vocabulary: &Vocabulary) -> Option<Self> {
        vocabulary.text_id(SPACE_SIGN)?;
        let mut except_after = Vec::new();
        for token in vocabulary.spellings() {
            except_after.extend(token.match_indices(SPACE_CHAR).filter_map(|(at, _)| token[..at].chars().next_back()));
        }
        except_after.sort_unstable();
        except_after.dedup();
        Some(Self::BeforeSpaces { except_after })
    }

    pub(super) fn split(&self, text: &str, mut emit: impl FnMut(&str)) {
        let mut done = 0;
        let mut cut = |at: usize| {
            if at > done {
                emit(&text[std::mem::replace(&mut done, at)..at]);
            }
        };
        match self {
            Self::AfterThousands => {
                numerals(text, char::is_numeric).filter(|it| it.left % 3 == 1).for_each(|it| cut(it.end));
            }
            Self::BeforeThousands => {
                numerals(text, |c| c.is_ascii_digit()).filter(|it| it.left % 3 == 0).for_each(|it| cut(it.start));
            }
            Self::BlankHalves if text.chars().all(|c| c.is_whitespace() && !matches!(c, '\r' | '\n')) => {
                let (mut left, mut ends) = (text.chars().count(), text.char_indices().map(|(at, c)| at + c.len_utf8()));
                while left > 0 {
                    let length = LONGEST_BLANK.min(1 << left.ilog2());
                    ends.nth(length - 1).into_iter().for_each(&mut cut);
                    left -= length;
                }
            }
            Self::BlankHalves => {}
            Self::BeforeSpaces { except_after } => {
                let may_join = |c: char| except_after.binary_search(&c).is_ok();
                let spaces = text.match_indices(SPACE_CHAR).map(|(at, _)| at);
                spaces.filter(|&at| !text[..at].ends_with(may_join)).for_each(&mut cut);
            }
        }
        cut(text.len());
    }
}

struct Numeral {
    start: usize,
    end: usize,
    /// How many there are from this one to the end of its run.
    left: usize,
}

fn numerals(text: &str, is_numeral: fn(char) -> bool) -> impl Iterator<Item = Numeral> {
    let mut left = 0;
    text.match_indices(is_numeral).map(move |(start, numeral)| {
        left = if left > 1 { left - 1 } else { text[start..].chars().take_while(|&c| is_numeral(c)).count() };
        Numeral { start, end: start + numeral.len(), left }
    })
}
