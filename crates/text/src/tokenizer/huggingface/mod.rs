//! A tokenizer from `tokenizer.json` and the settings beside it, read as `tokenizers` and `transformers` read them.

mod pipeline;
mod roles;
mod schema;

use std::path::Path;

use serde_json::Value;

use super::added::{AddedToken, AddedTokens};
use super::model::{Alphabet, Bpe, Fallback, Model};
use super::normalize::Normalizer;
use super::spelling::{Spelling, lone_byte};
use super::split::lossless_word_splitter;
use super::vocabulary::{Kind, Vocabulary};
use super::{Tokenizer, names};
use crate::TokenizerError::{self, Invalid, NoTokenizerFile};
use roles::Roles;
use schema::{AddedEntry, ModelEntry, TokenizerFile};

/// Ids may skip this many numbers in all. The bound keeps a wild id from causing a huge allocation.
const MAX_UNUSED_IDS: usize = 1 << 16;

pub(super) fn load(folder: &Path, config: &Value) -> Result<Tokenizer, TokenizerError> {
    let path = folder.join("tokenizer.json");
    if !path.exists() {
        return Err(NoTokenizerFile(folder.into()));
    }
    let json = puna_format::read_text(&path)?;
    let file: TokenizerFile = schema::parse(&json)?;
    file.model.check_supported()?;
    let normalizer = pipeline::normalizer(&file.normalizer)?;
    let (mut pre_tokenizer, spelling) = pipeline::pre_tokenizer(&file.pre_tokenizer)?;
    pipeline::check_decoder(&file.decoder)?;

    let roles = Roles::read(folder, config)?;
    let entries = file.model.vocabulary()?;
    let added = roles.complete_added_tokens(file.added_tokens, &entries)?;
    let mut tokens = tokens_by_id(&entries, &added, file.model.byte_fallback)?;
    let mut specials = roles.specials(&tokens, pipeline::surrounding_tokens(&file.post_processor)?)?;
    specials.end_of_generation =
        names::assign_roles(&mut tokens, specials.end_of_generation, |kind| kind != Kind::Normal);
    let vocabulary = Vocabulary::new(&tokens, spelling)?;

    if spelling == Spelling::SentencePiece && !file.model.ignore_merges {
        pre_tokenizer.splitters.extend(lossless_word_splitter(&vocabulary)?);
    }
    let model = Model::Bpe(bpe(&file.model, &vocabulary, spelling)?);
    let (added, added_normalized) = matchers(added, &vocabulary, &normalizer);
    Ok(Tokenizer { vocabulary, added, normalizer, added_normalized, pre_tokenizer, model, specials })
}

fn tokens_by_id<'a>(
    entries: &'a schema::Entries,
    added: &'a [AddedEntry],
    byte_fallback: bool,
) -> Result<Vec<(&'a str, Kind)>, TokenizerError> {
    let normal = entries.iter().map(|(text, &id)| {
        (id, &*text.0, if byte_fallback && lone_byte(&text.0).is_some() { Kind::Byte } else { Kind::Normal })
    });
    let limit = entries.len() + added.len() + MAX_UNUSED_IDS;
    let mut tokens = Vec::with_capacity(entries.len() + added.len());
    for (id, text, kind) in normal.chain(added.iter().map(|entry| (entry.id, &*entry.content, entry.kind()))) {
        let index = id as usize;
        if index >= limit {
            return Err(Invalid(format!("the token {text:?} has the id {id}, far past the others")));
        }
        tokens.resize(tokens.len().max(index + 1), ("", Kind::Unused));
        if matches!(kind, Kind::Normal | Kind::Byte) && tokens[index].1 != Kind::Unused {
            return Err(Invalid(format!("two tokens have the id {id}")));
        }
        tokens[index] = (text, kind);
    }
    Ok(tokens)
}

fn bpe(model: &ModelEntry, vocabulary: &Vocabulary, spelling: Spelling) -> Result<Bpe, TokenizerError> {
    let alphabet = match spelling {
        Spelling::ByteLevel => Alphabet::bytes(vocabulary, true),
        Spelling::SentencePiece => {
            let find = |text| vocabulary.id(text).ok_or_else(|| Invalid(format!("its unk_token {text:?} has no id")));
            let unknown = model.unk_token.as_deref().map(find).transpose()?;
            Alphabet::Characters(Fallback::new(vocabulary, model.byte_fallback, unknown, model.fuse_unk))
        }
    };
    let merges = model.merges()?;
    let pairs = merges.pairs()?;
    let mut bpe = Bpe::new(alphabet, model.ignore_merges, pairs.len());
    match bpe.add_merges(vocabulary, pairs.into_iter().enumerate()) {
        Some((left, right)) => Err(Invalid(format!("the merge of {left:?} and {right:?} is outside its vocabulary"))),
        None => Ok(bpe),
    }
}

/// The added tokens to look for before normalizing, and after.
fn matchers(added: Vec<AddedEntry>, vocabulary: &Vocabulary, normalizer: &Normalizer) -> (AddedTokens, AddedTokens) {
    let tokens: Vec<_> = (added.into_iter())
        .map(|entry| AddedToken {
            id: entry.id,
            text: entry.content,
            is_control: vocabulary.kind(entry.id) == Kind::Control,
            strips_left: entry.lstrip,
            strips_right: entry.rstrip,
            single_word: entry.single_word,
            is_deferred: entry.normalized,
        })
        .collect();
    let normalized = tokens.iter().filter(|token| token.is_deferred).map(|token| AddedToken {
        text: normalizer.apply(&token.text, std::iter::empty()).0.into(),
        is_deferred: false,
        ..token.clone()
    });
    let normalized = AddedTokens::new(normalized.collect());
    (AddedTokens::new(tokens), normalized)
}
