//! One reply's progress through a grammar that llguidance compiled.

use std::fmt;
use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

use crate::SampleError;
use crate::constraint::{Constraint, has_bit, set_bit};

/// After the model's tokens, llguidance is given one for each byte, to feed it text, and one that stands for all ends.
pub(super) struct Tokens {
    pub size: u32,
    pub ends: Box<[u32]>,
    pub marks: Arc<[u32]>,
}

impl Tokens {
    pub fn extra_words() -> impl Iterator<Item = Vec<u8>> {
        let bytes = (0..TokTrie::SPECIAL_TOKEN_MARKER).map(|byte| vec![byte]);
        bytes.chain([[&[TokTrie::SPECIAL_TOKEN_MARKER], &b"<end>"[..]].concat()])
    }

    pub fn end(&self) -> u32 {
        self.size + u32::from(TokTrie::SPECIAL_TOKEN_MARKER)
    }

    fn of_bytes(&self, text: &[u8]) -> Vec<u32> {
        text.iter().map(|&byte| self.size + u32::from(byte)).collect()
    }
}

pub(crate) struct GuidedMatcher {
    matcher: Matcher,
    tokens: Arc<Tokens>,
    allows_marks: bool,
    /// Empty until it is computed for this point.
    mask: Vec<u64>,
}

impl GuidedMatcher {
    pub(super) fn new(mut matcher: Matcher, tokens: Arc<Tokens>, allows_marks: bool) -> Result<Self, String> {
        match matcher.compute_mask_or_eos() {
            Ok(first) if !first.is_zero() => Ok(Self { matcher, tokens, allows_marks, mask: Vec::new() }),
            Err(error) if !error.to_string().contains("NoExtension") => Err(error.to_string()),
            _ => Err("Unsatisfiable schema: it has no first character".into()),
        }
    }

    pub fn allows_text(&mut self, text: &[u8]) -> Result<bool, SampleError> {
        let valid = self.matcher.validate_tokens(&self.tokens.of_bytes(text)).map_err(too_complex)?;
        Ok(valid == text.len() && !text.contains(&TokTrie::SPECIAL_TOKEN_MARKER))
    }

    /// Moves past `text` if it is allowed.
    pub fn accept_text(&mut self, text: &[u8]) -> Result<bool, SampleError> {
        let is_allowed = self.allows_text(text)?;
        if is_allowed && !text.is_empty() {
            self.mask.clear();
            self.matcher.consume_tokens(&self.tokens.of_bytes(text)).map_err(too_complex)?;
        }
        Ok(is_allowed)
    }
}

impl Constraint for GuidedMatcher {
    fn allowed(&mut self) -> Result<Option<&[u64]>, SampleError> {
        if self.mask.is_empty() {
            let Tokens { size, ends, marks } = &*self.tokens;
            let allowed = self.matcher.compute_mask_or_eos().map_err(too_complex)?;
            let words = allowed.as_slice().chunks_exact(2).take(size.div_ceil(64) as usize);
            self.mask.extend(words.map(|halves| u64::from(halves[0]) | u64::from(halves[1]) << 32));
            let hidden = marks.iter().copied().filter(|_| !self.allows_marks).chain(*size..size.next_multiple_of(64));
            hidden.for_each(|token| set_bit(&mut self.mask, token, false));
            let may_end = allowed.is_allowed(self.tokens.end());
            ends.iter().filter(|&end| end < size).for_each(|&end| set_bit(&mut self.mask, end, may_end));
        }
        Ok(Some(&self.mask))
    }

    fn accept(&mut self, token: u32) -> Result<bool, SampleError> {
        let is_allowed = self.allowed()?.is_some_and(|mask| has_bit(mask, token));
        if is_allowed && !self.tokens.ends.contains(&token) {
            self.mask.clear();
            self.matcher.consume_token(token).map_err(too_complex)?;
        }
        Ok(is_allowed)
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

/// Once it has compiled, a matcher fails only at its limits of work.
fn too_complex<E>(_: E) -> SampleError {
    SampleError::GrammarTooComplex
}

impl Clone for GuidedMatcher {
    /// Deep, so that no copy's limits depend on what another has used up.
    fn clone(&self) -> Self {
        let (tokens, mask) = (Arc::clone(&self.tokens), self.mask.clone());
        Self { matcher: self.matcher.deep_clone(), tokens, allows_marks: self.allows_marks, mask }
    }
}

impl fmt::Debug for GuidedMatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuidedMatcher").finish_non_exhaustive()
    }
}
