//! Mirostat (Basu and others, 2021): a cut that is steered so that the reply's surprise stays near a target.

use crate::candidates::Candidates;

/// The likeliest tokens from which version 1 estimates Zipf's exponent.
const ESTIMATED_FROM: usize = 100;

/// Keeps as many tokens as would, under Zipf's law, allow a surprise of `most` bits.
pub(crate) fn cut_by_zipf(candidates: &mut Candidates, most: f32, vocabulary_size: usize) {
    let (mut products, mut squares) = (0.0, 0.0);
    for (pair, rank) in candidates.likeliest(ESTIMATED_FROM).windows(2).zip(1u8..) {
        let gap = (1.0 + 1.0 / f64::from(rank)).ln();
        products += gap * (f64::from(pair[0].logit) - f64::from(pair[1].logit));
        squares += gap * gap;
    }
    let (exponent, size) = (products / squares, vocabulary_size as f64);
    let excess = exponent - 1.0;
    let spread = if excess == 0.0 { 1.0 / size.ln() } else { excess / (1.0 - size.powf(-excess)) };
    candidates.keep_top_k((spread * f64::from(most).exp2()).powf(1.0 / exponent) as usize);
}

/// Keeps the tokens that would be a surprise of at most `most` bits, or else the likeliest.
pub(crate) fn cut_by_surprise(candidates: &mut Candidates, most: f32) {
    let likely = candidates.count_at_least(f64::from(-most).exp2());
    candidates.keep_top_k(likely);
}
