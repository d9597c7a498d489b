//! Pictures in a prompt: showing them to a template, and making room for their embeddings among the tokens.

use std::ops::Range;

use serde_json::{Value, json};

use crate::Tokenizer;
use crate::tokenizer::Controls;

/// How a prompt's pictures are written.
#[derive(Debug, Clone, PartialEq)]
pub struct Images {
    /// What the model's templates write for one.
    pub placeholder: &'static str,
    /// What is written in for a template that knows none. It has the placeholder.
    pub inline: &'static str,
    /// The token that stands for an embedding, if the vocabulary has it.
    pub stand_in: &'static str,
    /// What replaces each placeholder: the text before each run of embeddings with that run's length, and the text after.
    pub all: Vec<(Vec<(String, usize)>, &'static str)>,
}

/// Tokens, and the places of each picture's embeddings among them.
pub type Spliced = (Vec<u32>, Vec<Vec<Range<usize>>>);

impl Images {
    /// The tokens of raw text, in which each `mark` stands for a picture. `None` if their numbers differ.
    pub fn encode(&self, tokenizer: &Tokenizer, text: &str, mark: &str) -> Option<Spliced> {
        let spliced = self.splice(tokenizer, &text.replace(mark, self.inline), &[])?;
        Some(with_bos(tokenizer, spliced))
    }

    /// `typed` has the offsets of control tokens and placeholders that are only text.
    pub(super) fn splice(&self, tokenizer: &Tokenizer, text: &str, typed: &[usize]) -> Option<Spliced> {
        let places =
            text.match_indices(self.placeholder).map(|(at, _)| at).filter(|at| typed.binary_search(at).is_err());
        let places: Vec<_> = places.collect();
        if places.len() != self.all.len() {
            return None;
        }
        let as_token = |spelling: &str| match tokenizer.encode_with(spelling, Controls::ALL)[..] {
            [id] => Some((id, spelling.to_owned())),
            _ => None,
        };
        let own = as_token(self.stand_in);
        let stand_in = own.as_ref().map_or(0, |(id, _)| *id);
        // Text after embeddings is tokenized as after a control token, and not as the beginning of a text.
        let lead = own.or_else(|| tokenizer.named_tokens().find_map(|(_, spelling)| as_token(spelling)));
        let lead = lead.map(|(_, spelling)| spelling).unwrap_or_default();

        let (mut tokens, mut pictures) = (Vec::new(), Vec::new());
        // Encodes a range of `text` between two others, and then so many embeddings.
        let mut push = |is_first: bool, (before, range, after): (&str, Range<usize>, &str), rows: usize| {
            let lead = if is_first { "" } else { &lead };
            let within =
                Controls::ExceptTyped(typed).typed_within(range.clone()).map(|at| at + lead.len() + before.len());
            let (piece, typed) = ([lead, before, &text[range.clone()], after].concat(), within.collect::<Vec<_>>());
            tokens.extend(
                tokenizer
                    .encode_with(&piece, Controls::ExceptTyped(&typed))
                    .into_iter()
                    .skip(usize::from(!lead.is_empty())),
            );
            tokens.extend(std::iter::repeat_n(stand_in, rows));
            tokens.len() - rows..tokens.len()
        };
        let (mut done, mut pending) = (0, "");
        for (&place, (runs, end)) in places.iter().zip(&self.all) {
            let run = |(index, (label, rows)): (usize, &(String, usize))| match index {
                0 => push(done == 0, (pending, done..place, label), *rows),
                _ => push(false, ("", 0..0, label), *rows),
            };
            pictures.push(runs.iter().enumerate().map(run).collect());
            (done, pending) = (place + self.placeholder.len(), *end);
        }
        push(done == 0, (pending, done..text.len(), ""), 0);
        Some((tokens, pictures))
    }
}

/// With one BOS, if the model wants one.
pub(super) fn with_bos(tokenizer: &Tokenizer, (mut tokens, mut pictures): Spliced) -> Spliced {
    if let Some(bos) = tokenizer.bos().filter(|bos| tokenizer.adds_bos() && tokens.first() != Some(bos)) {
        tokens.insert(0, bos);
        pictures.iter_mut().flatten().for_each(|run| *run = run.start + 1..run.end + 1);
    }
    (tokens, pictures)
}

/// Makes each message's text a list of parts, with a picture for each `mark`, if it has one or if `all` are to be lists.
pub(super) fn into_parts(messages: &mut Value, mark: &str, all: bool) {
    for content in messages.as_array_mut().into_iter().flatten().filter_map(|message| message.get_mut("content")) {
        let Some(whole) = content.as_str().filter(|text| all || text.contains(mark)) else { continue };
        let mut parts = Vec::new();
        for (index, text) in whole.split(mark).enumerate() {
            parts.extend((index > 0).then(|| json!({"type": "image"})));
            parts.extend((!text.is_empty() || whole.is_empty()).then(|| json!({"type": "text", "text": text})));
        }
        *content = parts.into();
    }
}
