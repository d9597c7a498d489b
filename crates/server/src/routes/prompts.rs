//! Raw prompts: text, tokens, lists of those, and the two sides of a gap to fill.

use puna::{EncodeOptions, Request};
use serde_json::Value;

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::job::MOST_REPLIES;
use crate::settings::token_id;

/// Each prompt gets a copy of a body's other fields. This is their size times the number of prompts.
const MOST_COPIED_BYTES: usize = 16 << 20;

/// Those in a body's `prompt`.
pub fn each<'a>(app: &App, body: &Field<'a>) -> Result<Vec<Field<'a>>> {
    let field = body.get("prompt");
    let prompts = up_to(app.limit(MOST_REPLIES), &field)?;
    if prompts.len() > 1 && !app.is_local {
        let others = body.value.as_object().into_iter().flatten().filter(|(name, _)| *name != "prompt");
        if others.map(|(_, value)| value.to_string().len()).sum::<usize>() > MOST_COPIED_BYTES / prompts.len() {
            let most = MOST_COPIED_BYTES >> 20;
            return Err(field.fail(format_args!("times the other fields is over {most} MiB; send fewer prompts")));
        }
    }
    Ok(prompts)
}

/// A string or a list with a token in it is one prompt. Any other list is a list of prompts.
pub fn up_to<'a>(most: usize, field: &Field<'a>) -> Result<Vec<Field<'a>>> {
    match field.value {
        Value::Array(items) if items.iter().any(Value::is_number) => Ok(vec![field.clone()]),
        Value::Array(items) if items.len() > most => Err(field.fail(format_args!("has over {most} items; send fewer"))),
        Value::Array(_) => Ok(field.some_items()?.collect()),
        Value::String(_) => Ok(vec![field.clone()]),
        _ => Err(field.mismatch("a string, a list of tokens, or a list of those")),
    }
}

pub fn request(app: &App, prompt: &Field) -> Result<Request> {
    let tokens = match prompt.value {
        Value::String(text) if !text.is_empty() => return Ok(Request::text(text)),
        _ => mixed(app, prompt, true, true)?,
    };
    if tokens.is_empty() {
        Err(prompt.fail("is empty, and this model has no token to begin with; give some text"))
    } else {
        Ok(Request::tokens(tokens))
    }
}

/// The tokens of a string, or of a list of strings and tokens.
pub fn mixed(app: &App, field: &Field, add_special: bool, parse_special: bool) -> Result<Vec<u32>> {
    let encode = |text, is_first: bool| {
        app.model
            .tokenizer()
            .encode_with(text, EncodeOptions::new().add_special(add_special && is_first).parse_special(parse_special))
    };
    let mut tokens = Vec::new();
    match field.value {
        Value::String(text) => tokens = encode(text, true),
        Value::Array(_) => {
            for (index, item) in field.items()?.enumerate() {
                match item.value {
                    Value::String(text) => tokens.extend(encode(text, index == 0)),
                    _ => tokens.push(token_id(app, &item)?),
                }
            }
        }
        _ => return Err(field.mismatch("a string or a list of tokens")),
    }
    Ok(tokens)
}

/// Asks for what goes between `prefix` and `suffix`, with other `files` for context. All their text stays text.
pub fn infill(app: &App, prefix: Vec<u32>, suffix: &Field, files: &Field) -> Result<Request> {
    let tokenizer = app.model.tokenizer();
    let [Some(before), Some(after), Some(middle), repository, file] =
        puna::internal::unwrap_tokenizer(app.model.tokenizer()).infill_marks()
    else {
        return Err(ApiError::invalid(
            "this model has no tokens for filling in a gap; use a code model that has, or a plain prompt",
        ));
    };
    let mut tokens = Vec::from_iter(tokenizer.bos().filter(|_| tokenizer.adds_bos()));
    let heading = |mark: u32, name: &str| [vec![mark], tokenizer.encode(&format!("{name}\n"))].concat();
    tokens.extend(repository.into_iter().flat_map(|mark| heading(mark, "myproject")));
    for other in files.items()? {
        let name = other.get("filename").optional()?.unwrap_or("tmp");
        tokens.extend(file.map_or_else(|| tokenizer.encode("\n\n--- snippet ---\n\n"), |mark| heading(mark, name)));
        tokens.extend(tokenizer.encode(other.get("text").need()?));
    }
    tokens.extend(file.into_iter().flat_map(|mark| heading(mark, "filename")));
    Ok(Request::tokens(
        [tokens, vec![before], prefix, vec![after], mixed(app, suffix, false, false)?, vec![middle]].concat(),
    ))
}
