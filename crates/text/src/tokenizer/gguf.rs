//! A tokenizer from GGUF's `tokenizer.ggml.*` keys, read as llama.cpp reads them.

use puna_format::Metadata;

use super::added::{AddedToken, AddedTokens};
use super::model::{Alphabet, Bpe, Fallback, Model, SentencePiece, split_merge};
use super::normalize::{Normalizer, Step};
use super::presets::Preset;
use super::spelling::{SPACE_SIGN, Spelling};
use super::split::{PreTokenizer, Splitter, lossless_word_splitter};
use super::vocabulary::{Kind, Vocabulary};
use super::{Specials, Tokenizer, names};
use crate::TokenizerError::{self, Invalid, Unsupported};

/// Keys, less their `_token_id`, that name a token which ends a generation.
const ENDING_ROLES: [&str; 6] = ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

pub(super) fn load(metadata: &Metadata) -> Result<Tokenizer, TokenizerError> {
    match required("model", |key| metadata.str(key))? {
        "gpt2" => byte_level(metadata),
        "llama" => sentencepiece(metadata),
        other => Err(Unsupported(format!("the algorithm {other:?}"))),
    }
}

fn byte_level(metadata: &Metadata) -> Result<Tokenizer, TokenizerError> {
    let name = metadata.str(&key("pre"))?.filter(|name| !name.is_empty()).unwrap_or("default");
    let preset = Preset::named(name).ok_or_else(|| Unsupported(format!("the pre-tokenizer {name:?}")))?;
    let splitters = preset.patterns.iter().map(|pattern| Splitter::new(pattern)).collect::<Result<_, _>>()?;
    let (vocabulary, specials) = tokens(metadata, Spelling::ByteLevel, preset.add_bos)?;

    let merges = required("merges", |key| metadata.strings(key))?;
    let merges = merges.iter().map(|merge| split_merge(merge)).collect::<Result<Vec<_>, _>>()?;
    let mut bpe = Bpe::new(Alphabet::bytes(&vocabulary, false), preset.ignore_merges, merges.len());
    // Backwards, so that a repeated merge keeps its first rank. Merges that name no token are no fault here:
    // converters respell added tokens without touching the merges.
    bpe.add_merges(&vocabulary, merges.into_iter().enumerate().rev());
    Ok(Tokenizer {
        added: added_tokens(metadata, &vocabulary)?,
        normalizer: Normalizer::default(),
        added_normalized: AddedTokens::new(Vec::new()),
        pre_tokenizer: PreTokenizer { splitters, ..PreTokenizer::default() },
        model: Model::Bpe(bpe),
        vocabulary,
        specials,
    })
}

fn sentencepiece(metadata: &Metadata) -> Result<Tokenizer, TokenizerError> {
    let (vocabulary, specials) = tokens(metadata, Spelling::SentencePiece, true)?;
    let scores = per_token("scores", metadata.floats(&key("scores"))?, vocabulary.len(), 0.0)?;
    let unknown = token_id(metadata, "unknown", vocabulary.len())?.unwrap_or(0);
    let fallback = Fallback::new(&vocabulary, true, Some(unknown), true);
    let mut steps = vec![Step::Replace(' ', SPACE_SIGN.into())];
    if metadata.bool(&key("add_space_prefix"))?.unwrap_or(true) {
        steps.push(Step::Prepend(SPACE_SIGN.into()));
    }
    let splitters = lossless_word_splitter(&vocabulary)?.into_iter().collect();
    Ok(Tokenizer {
        added: added_tokens(metadata, &vocabulary)?,
        normalizer: Normalizer(steps),
        added_normalized: AddedTokens::new(Vec::new()),
        pre_tokenizer: PreTokenizer { splitters, ..PreTokenizer::default() },
        model: Model::SentencePiece(SentencePiece::new(&scores, fallback)),
        vocabulary,
        specials,
    })
}

fn tokens(metadata: &Metadata, spelling: Spelling, add_bos: bool) -> Result<(Vocabulary, Specials), TokenizerError> {
    let texts = required("tokens", |key| metadata.strings(key))?;
    let types = per_token("token_type", metadata.ints(&key("token_type"))?, texts.len(), 1)?;
    let mut tokens: Vec<_> = texts.iter().zip(types).map(|(text, code)| (text.as_str(), kind(code))).collect();

    let id = |role| token_id(metadata, role, texts.len());
    let usual = |id: u32| (spelling == Spelling::SentencePiece && (id as usize) < texts.len()).then_some(id);
    let (bos, eos) = (id("bos")?.or(usual(1)), id("eos")?.or(usual(2)));
    let mut declared = Vec::from_iter(eos);
    for role in ENDING_ROLES {
        declared.extend(id(role)?);
    }
    let added_if_asked = |role: &str, token: Option<u32>, default| match (
        metadata.bool(&key(&format!("add_{role}_token")))?.unwrap_or(default),
        token,
    ) {
        (true, None) => Err(Invalid(format!("it adds a token but has no {}", key(&format!("{role}_token_id"))))),
        (is_asked, token) => Ok(Vec::from_iter(token.filter(|_| is_asked))),
    };
    let named = [("unk_token", id("unknown")?), ("pad_token", id("padding")?)];
    let specials = Specials {
        bos,
        eos,
        prefix: added_if_asked("bos", bos, add_bos)?,
        suffix: added_if_asked("eos", eos, false)?,
        end_of_generation: names::assign_roles(&mut tokens, declared, |_| true),
        named: named.into_iter().filter_map(|(name, id)| Some((name, id?))).collect(),
    };
    Ok((Vocabulary::new(&tokens, spelling)?, specials))
}

fn kind(token_type: i64) -> Kind {
    match token_type {
        1 => Kind::Normal,
        2 | 3 => Kind::Control,
        4 => Kind::UserDefined,
        6 => Kind::Byte,
        _ => Kind::Unused,
    }
}

fn added_tokens(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<AddedTokens, TokenizerError> {
    // GGUF has no key for Phi-3's `rstrip` tokens, so llama.cpp goes by the model's name.
    let name = metadata.str("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    let ids =
        (0..vocabulary.len() as u32).filter(|&id| matches!(vocabulary.kind(id), Kind::Control | Kind::UserDefined));
    let tokens = ids.map(|id| AddedToken {
        id,
        text: vocabulary.spelling(id).into(),
        is_control: vocabulary.kind(id) == Kind::Control,
        strips_right: is_phi3 && !matches!(vocabulary.spelling(id), "<unk>" | "<s>" | "<|endoftext|>"),
        ..AddedToken::default()
    });
    Ok(AddedTokens::new(tokens.collect()))
}

fn key(name: &str) -> String {
    format!("tokenizer.ggml.{name}")
}

fn required<T, E>(name: &str, get: impl FnOnce(&str) -> Result<Option<T>, E>) -> Result<T, TokenizerError>
where
    TokenizerError: From<E>,
{
    get(&key(name))?.ok_or_else(|| Invalid(format!("{} is missing", key(name))))
}

fn per_token<T: Clone>(name: &str, values: Option<Vec<T>>, count: usize, default: T) -> Result<Vec<T>, TokenizerError> {
    let values = values.unwrap_or_else(|| vec![default; count]);
    if values.len() < count {
        return Err(Invalid(format!("{} has {} entries for {count} tokens", key(name), values.len())));
    }
    Ok(values)
}

fn token_id(metadata: &Metadata, role: &str, count: usize) -> Result<Option<u32>, TokenizerError> {
    let key = key(&format!("{role}_token_id"));
    match metadata.uint(&key)? {
        Some(id) if id < count as u64 => Ok(Some(id as u32)),
        Some(id) if matches!(role, "bos" | "eos") => {
            Err(Invalid(format!("{key} is {id}, but there are {count} tokens")))
        }
        // Old converters wrote an id past the end, such as -1, to say that there is none.
        _ => Ok(None),
    }
}
