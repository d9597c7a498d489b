//! Guessing that a text goes on as it did the last time that it ended the same way.
//!
//! Every token shows whether the guess for it would have been right, so the odds are learnt without drafting anything.

/// The odds of a guess before any evidence, by how many tokens before it match.
const PRIOR_ODDS: [f32; 8] = [0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9];
/// The weight of one guess in the odds.
const LEARNING_RATE: f32 = 0.06;
const LONGEST_COMPARED: usize = 16;

#[derive(Debug)]
pub(crate) struct Lookup {
    /// Where the guess for the next token is.
    source: usize,
    /// How many tokens before there equal the last ones. With none there is no guess.
    matched: usize,
    /// How long the text was when `source` was set.
    length: usize,
    odds: [f32; PRIOR_ODDS.len()],
}

impl Default for Lookup {
    fn default() -> Self {
        Self { source: 0, matched: 0, length: 0, odds: PRIOR_ODDS }
    }
}

fn rank(matched: usize) -> usize {
    matched.clamp(1, PRIOR_ODDS.len()) - 1
}

impl Lookup {
    /// Takes note of the last of `tokens`.
    pub fn observe(&mut self, tokens: &[u32]) {
        let Some((&last, earlier)) = tokens.split_last() else { return };
        if self.matched > 0 && self.length == earlier.len() {
            let is_right = tokens[self.source] == last;
            let odds = &mut self.odds[rank(self.matched)];
            *odds += LEARNING_RATE * (f32::from(is_right) - *odds);
            if is_right && self.matched >= PRIOR_ODDS.len() {
                (self.source, self.matched, self.length) = (self.source + 1, self.matched + 1, tokens.len());
                return;
            }
        }
        let matched = |end: usize| {
            tokens[..end]
                .iter()
                .rev()
                .zip(tokens.iter().rev())
                .take(LONGEST_COMPARED)
                .take_while(|(a, b)| a == b)
                .count()
        };
        let ends = earlier.iter().zip(1..).filter(|&(&token, _)| token == last).map(|(_, end)| end);
        // After an edit, a copied text goes on near where it left off.
        let best = ends
            .map(|end| (matched(end), end))
            .max_by_key(|&(matched, end)| (matched, usize::MAX - end.abs_diff(self.source)));
        (self.matched, self.source) = best.unwrap_or((0, self.source));
        self.length = tokens.len();
    }

    /// The next tokens, as far as the odds of all being right stay above `least_odds`.
    pub fn guess(&self, tokens: &[u32], least_odds: f32, most: usize, draft: &mut Vec<u32>) {
        let mut odds = 1.0;
        while self.matched > 0 && self.length == tokens.len() && draft.len() < most {
            odds *= self.odds[rank(self.matched + draft.len())];
            if odds < least_odds {
                break;
            }
            // A short repetition runs on into its own guesses.
            let place = self.source + draft.len();
            draft.push(tokens.get(place).copied().unwrap_or_else(|| draft[place - tokens.len()]));
        }
    }
}
