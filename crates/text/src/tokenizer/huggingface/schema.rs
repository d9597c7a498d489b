//! The layout of `tokenizer.json`. Its two long lists borrow from the file's text, for speed.

use std::borrow::Cow;
use std::collections::HashMap;

use hashbrown::DefaultHashBuilder;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::TokenizerError::{self, Invalid, Unsupported};
use crate::tokenizer::model::split_merge;
use crate::tokenizer::vocabulary::Kind;

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, TokenizerError> {
    serde_json::from_str(json).map_err(|error| Invalid(format!("in tokenizer.json, {error}")))
}

#[derive(Deserialize)]
pub(super) struct TokenizerFile<'a> {
    #[serde(default)]
    pub added_tokens: Vec<ListedEntry>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    pub post_processor: Value,
    #[serde(default)]
    pub decoder: Value,
    #[serde(borrow)]
    pub model: ModelEntry<'a>,
}

/// An entry of `tokenizer.json`, which must have its id, unlike one of `tokenizer_config.json`.
#[derive(Deserialize)]
pub(super) struct ListedEntry {
    pub id: u32,
    #[serde(flatten)]
    pub entry: AddedEntry,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AddedEntry {
    #[serde(skip)]
    pub id: u32,
    pub content: String,
    pub special: bool,
    pub normalized: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
}

impl AddedEntry {
    /// Some models leave their turn markers unflagged; llama.cpp's converter also goes by the brackets.
    pub fn kind(&self) -> Kind {
        let is_bracketed = |(open, close)| self.content.starts_with(open) && self.content.ends_with(close);
        let is_control = self.special || [("<|", "|>"), ("<｜", "｜>")].into_iter().any(is_bracketed);
        if is_control { Kind::Control } else { Kind::UserDefined }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ModelEntry<'a> {
    #[serde(rename = "type")]
    algorithm: Option<String>,
    #[serde(borrow)]
    vocab: Option<&'a RawValue>,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    dropout: Option<f64>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    pub unk_token: Option<String>,
    pub fuse_unk: bool,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub(super) type Entries<'a> = HashMap<Text<'a>, u32, DefaultHashBuilder>;

pub(super) enum Merges<'a> {
    Joined(Vec<Text<'a>>),
    Pairs(Vec<(Text<'a>, Text<'a>)>),
}

impl<'a> ModelEntry<'a> {
    pub fn check_supported(&self) -> Result<(), TokenizerError> {
        // The oldest files name no algorithm, and only the fields tell.
        let implied = match (self.merges, self.vocab) {
            (None, Some(vocab)) if vocab.get().starts_with('[') => "Unigram",
            (None, Some(_)) => "WordPiece",
            _ => "BPE",
        };
        let algorithm = self.algorithm.as_deref().unwrap_or(implied);
        if algorithm != "BPE" {
            return Err(Unsupported(format!("the algorithm {algorithm:?}")));
        }
        let is_set = |affix: &Option<String>| affix.as_ref().is_some_and(|affix| !affix.is_empty());
        let options = [
            ("dropout", self.dropout.is_some_and(|rate| rate != 0.0)),
            ("continuing_subword_prefix", is_set(&self.continuing_subword_prefix)),
            ("end_of_word_suffix", is_set(&self.end_of_word_suffix)),
        ];
        match options.into_iter().find(|&(_, is_set)| is_set) {
            Some((name, _)) => Err(Unsupported(format!("the BPE option {name}"))),
            None => Ok(()),
        }
    }

    pub fn vocabulary(&self) -> Result<Entries<'a>, TokenizerError> {
        parse(self.vocab.ok_or_else(|| Invalid("tokenizer.json has no vocab".into()))?.get())
    }

    pub fn merges(&self) -> Result<Merges<'a>, TokenizerError> {
        let json = self.merges.ok_or_else(|| Invalid("tokenizer.json has no merges".into()))?.get();
        let has_pairs = json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('['));
        if has_pairs { parse(json).map(Merges::Pairs) } else { parse(json).map(Merges::Joined) }
    }
}

impl Merges<'_> {
    pub fn pairs(&self) -> Result<Vec<(&str, &str)>, TokenizerError> {
        match self {
            Self::Joined(merges) => merges.iter().map(|merge| split_merge(&merge.0)).collect(),
            Self::Pairs(merges) => Ok(merges.iter().map(|(left, right)| (&*left.0, &*right.0)).collect()),
        }
    }
}
