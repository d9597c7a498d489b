//! Runs a model on a text, to learn which of its numbers matter.

mod importance;
mod sensitivity;
mod walk;

use puna_plan::Layout;
use puna_text::{EncodeOptions, Tokenizer};

use crate::{ConvertError, Draft, Result};
use walk::Walk;

/// Some prose, dialogue, code and mathematics in several languages, for those who bring no text of their own.
const SAMPLE_TEXT: &str = include_str!("sample.txt");

const SHORTEST_CHUNK: usize = 4;
const LONGEST_CHUNK: usize = 1 << 15;

/// A text, and how a model is to read it.
#[derive(Clone, Debug)]
pub struct Calibration<'a> {
    /// The text.
    pub text: &'a str,
    /// What it is called in the importance matrix.
    pub name: String,
    /// The tokens in a chunk, each of which is read from scratch. The default is 512, or what the model can take.
    pub chunk_tokens: Option<usize>,
    /// The chunks to skip.
    pub first_chunk: usize,
    /// The most to read after those.
    pub most_chunks: usize,
    /// Whether control tokens that it spells become those tokens.
    pub parses_special: bool,
    /// Whether the head's importance is measured too.
    pub includes_head: bool,
    /// Whether perplexity is measured on the way.
    pub scores: bool,
    /// Whether the model runs as Q8_0, which is several times as fast and a little different.
    pub is_hasty: bool,
}

impl<'a> Calibration<'a> {
    /// The quick way to read all of `text`.
    pub fn new(text: &'a str, name: impl Into<String>) -> Self {
        Self {
            text,
            name: name.into(),
            chunk_tokens: None,
            first_chunk: 0,
            most_chunks: usize::MAX,
            parses_special: false,
            includes_head: false,
            scores: false,
            is_hasty: true,
        }
    }

    /// The same for the text that is built in.
    pub fn sample() -> Self {
        Self::new(SAMPLE_TEXT, "puna's sample")
    }

    /// At least one chunk. Each begins as the model expects a text to.
    fn chunks(&self, draft: &Draft, walk: &Walk) -> Result<Vec<Vec<u32>>> {
        let most = walk.plan.position_limit().unwrap_or(LONGEST_CHUNK).min(LONGEST_CHUNK);
        let length = self.chunk_tokens.unwrap_or(most.min(512));
        if !(SHORTEST_CHUNK..=most).contains(&length) {
            return Err(ConvertError::BadChunk { most });
        }
        let tokenizer = Tokenizer::load(&draft.source)?;
        let tokens =
            tokenizer.encode(self.text, EncodeOptions { add_special: true, parse_special: self.parses_special });
        let shape = |chunk: &[u32]| {
            let mut chunk = chunk.to_vec();
            chunk[0] = tokenizer.bos().filter(|_| tokenizer.adds_bos()).unwrap_or(chunk[0]);
            // The decoder goes on with the text that the encoder read.
            if let Layout::EncoderDecoder(start) = walk.plan.layout() {
                chunk.iter_mut().filter(|token| **token == start).for_each(|token| *token = start ^ 1);
                chunk[length / 4] = start;
            }
            chunk
        };
        let chunks: Vec<_> =
            tokens.chunks_exact(length).skip(self.first_chunk).take(self.most_chunks).map(shape).collect();
        let needed = self.first_chunk.saturating_add(1).saturating_mul(length);
        if chunks.is_empty() { Err(ConvertError::ShortText { tokens: tokens.len(), needed }) } else { Ok(chunks) }
    }
}

/// The logarithm of the sum of the exponentials of `logits`.
pub fn normaliser(logits: &[f32]) -> f64 {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    // Most are too small to count, and are spared an exponential.
    let counted = logits.iter().map(|logit| logit - highest).filter(|gap| gap.is_nan() || *gap > -20.0);
    f64::from(highest) + counted.map(|gap| f64::from(gap.exp())).sum::<f64>().ln()
}
