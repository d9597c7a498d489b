//! The stages of `tokenizer.json` around its model. A step that is not reproduced exactly is refused.

use serde_json::Value;

use crate::TokenizerError::{self, Invalid, Unsupported};
use crate::tokenizer::normalize::{Normalizer, Step};
use crate::tokenizer::presets::{DIGIT, DIGITS, GPT2};
use crate::tokenizer::spelling::{SPACE_SIGN, Spelling};
use crate::tokenizer::split::{LeadingSpace, PreTokenizer, Splitter};

/// Each splitter is a level of recursion, and real tokenizers have at most about ten.
const MAX_SPLITTERS: usize = 64;

pub(super) fn normalizer(stage: &Value) -> Result<Normalizer, TokenizerError> {
    let read = |step: &Value| match step["type"].as_str()? {
        "NFC" => Some(Step::Nfc),
        "Prepend" => Some(Step::Prepend(step["prepend"].as_str()?.into())),
        "Replace" => {
            Some(Step::Replace(step["pattern"]["String"].as_str()?.parse().ok()?, step["content"].as_str()?.into()))
        }
        _ => None,
    };
    let steps = steps(stage, "normalizers").into_iter();
    steps.map(|step| read(step).ok_or_else(|| refuse("normalizer", step))).collect::<Result<_, _>>().map(Normalizer)
}

pub(super) fn pre_tokenizer(stage: &Value) -> Result<(PreTokenizer, Spelling), TokenizerError> {
    let (mut built, mut spelling) = (PreTokenizer::default(), Spelling::SentencePiece);
    let steps = steps(stage, "pretokenizers");
    if steps.len() > MAX_SPLITTERS {
        return Err(Unsupported(format!("more than {MAX_SPLITTERS} pre-tokenizers")));
    }
    for (index, step) in steps.into_iter().enumerate() {
        let flag = |name: &str, default| step[name].as_bool().unwrap_or(default);
        let refusal = || refuse("pre-tokenizer", step);
        let pattern = match step["type"].as_str().unwrap_or_default() {
            // A step after ByteLevel would see the bytes' spellings instead of the text.
            _ if spelling == Spelling::ByteLevel => return Err(refusal()),
            "ByteLevel" if index == 0 || !flag("add_prefix_space", true) => {
                spelling = Spelling::ByteLevel;
                if flag("add_prefix_space", true) {
                    built.leading_space = LeadingSpace::Always;
                }
                flag("use_regex", true).then(|| GPT2.into())
            }
            "Metaspace" if index == 0 && step["replacement"] == SPACE_SIGN => {
                built.signs_spaces = true;
                built.leading_space = match step["prepend_scheme"].as_str() {
                    _ if !flag("add_prefix_space", true) => LeadingSpace::Never,
                    None | Some("always") => LeadingSpace::Always,
                    Some("first") => LeadingSpace::First,
                    Some("never") => LeadingSpace::Never,
                    Some(_) => return Err(refusal()),
                };
                flag("split", true).then(|| format!("{SPACE_SIGN}[^{SPACE_SIGN}]*"))
            }
            "Digits" => Some(if flag("individual_digits", false) { DIGIT } else { DIGITS }.into()),
            "Punctuation" => match step["behavior"].as_str() {
                None | Some("Isolated") => Some(r"[\p{P}[:punct:]]".into()),
                Some("Contiguous") => Some(r"[\p{P}[:punct:]]+".into()),
                Some(_) => return Err(refusal()),
            },
            "Split" => {
                built.splitters.push(split(step)?);
                None
            }
            _ => return Err(refusal()),
        };
        built.splitters.extend(pattern.as_deref().map(Splitter::new).transpose()?);
    }
    Ok((built, spelling))
}

fn split(step: &Value) -> Result<Splitter, TokenizerError> {
    let splitter = match (step["pattern"]["Regex"].as_str(), step["pattern"]["String"].as_str()) {
        (Some(pattern), _) => Splitter::new(pattern)?,
        (_, Some(literal)) => Splitter::new(&regex_syntax::escape(literal))?,
        _ => return Err(refuse("pre-tokenizer", step)),
    };
    match (step["behavior"].as_str(), step["invert"] == true) {
        (Some("Isolated"), _) => Ok(splitter),
        (Some("Removed"), true) => Ok(splitter.dropping_gaps()),
        _ => Err(refuse("pre-tokenizer", step)),
    }
}

/// Decoding is implied by the vocabulary's spelling, so this only checks that the file asks for nothing more.
pub(super) fn check_decoder(stage: &Value) -> Result<(), TokenizerError> {
    let is_implied = |step: &Value| match step["type"].as_str().unwrap_or_default() {
        "ByteLevel" | "ByteFallback" | "Fuse" | "Metaspace" => true,
        "Replace" => step["pattern"]["String"] == SPACE_SIGN && step["content"] == " ",
        "Strip" => step["content"] == " " && step["start"] == 1 && step["stop"] == 0,
        _ => false,
    };
    steps(stage, "decoders")
        .into_iter()
        .find(|step| !is_implied(step))
        .map_or(Ok(()), |step| Err(refuse("decoder", step)))
}

/// The ids that the post-processor puts before and after a text, if it has a rule for that.
pub(super) fn surrounding_tokens(stage: &Value) -> Result<Option<[Vec<u32>; 2]>, TokenizerError> {
    let mut found = None;
    for step in steps(stage, "processors") {
        match step["type"].as_str() {
            Some("ByteLevel") => {}
            Some("TemplateProcessing") if found.is_none() => {
                let sides = template_sides(step);
                found = Some(sides.ok_or_else(|| Invalid("the template of its post-processor is malformed".into()))?);
            }
            _ => return Err(refuse("post-processor", step)),
        }
    }
    Ok(found)
}

fn template_sides(step: &Value) -> Option<[Vec<u32>; 2]> {
    let (mut sides, mut side) = ([Vec::new(), Vec::new()], 0);
    for item in step["single"].as_array()? {
        let Some(name) = item["SpecialToken"]["id"].as_str() else {
            side += 1;
            continue;
        };
        for id in step["special_tokens"][name]["ids"].as_array()? {
            sides.get_mut(side)?.push(id.as_u64()?.try_into().ok()?);
        }
    }
    (side == 1).then_some(sides)
}

/// A stage's steps in order, with nested sequences, whose members are under `list_key`, laid flat.
fn steps<'a>(stage: &'a Value, list_key: &str) -> Vec<&'a Value> {
    match stage[list_key].as_array() {
        Some(members) => members.iter().flat_map(|member| steps(member, list_key)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

fn refuse(stage: &str, step: &Value) -> TokenizerError {
    let settings: String = step.to_string().chars().take(160).collect();
    Unsupported(format!("the {stage} {} as in {settings}", step["type"]))
}
