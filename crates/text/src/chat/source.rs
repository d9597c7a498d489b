//! Where a template's source comes from.

use puna_format::{Settings, read_text};
use serde_json::Value;

use crate::TemplateError;
use crate::files::optional_json;

pub(super) fn of_model(settings: &Settings) -> Result<Option<String>, TemplateError> {
    let source = match settings {
        Settings::Gguf(metadata) => metadata.str("tokenizer.chat_template")?.map(String::from),
        Settings::HuggingFace { folder, .. } if folder.join("chat_template.jinja").exists() => {
            Some(read_text(&folder.join("chat_template.jinja"))?)
        }
        Settings::HuggingFace { folder, .. } => {
            let read = |file| default_of(&optional_json(folder, file)?["chat_template"], file);
            read("tokenizer_config.json")?.map_or_else(|| read("chat_template.json"), |source| Ok(Some(source)))?
        }
    };
    Ok(source.filter(|source| !source.is_empty()))
}

/// The template named `tool_use`, if the model has one.
pub(super) fn for_tools(settings: &Settings) -> Result<Option<String>, TemplateError> {
    Ok(match settings {
        Settings::Gguf(metadata) => metadata.str("tokenizer.chat_template.tool_use")?.map(String::from),
        Settings::HuggingFace { folder, .. } => match folder.join("additional_chat_templates/tool_use.jinja") {
            path if path.exists() => Some(read_text(&path)?),
            _ => named(&optional_json(folder, "tokenizer_config.json")?["chat_template"], "tool_use").map(String::from),
        },
    })
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a str> {
    list.as_array()?.iter().find(|one| one["name"] == name)?["template"].as_str()
}

/// A `chat_template` setting is one template, or a list of named ones.
fn default_of(setting: &Value, file: &str) -> Result<Option<String>, TemplateError> {
    let source = match setting {
        Value::Null => return Ok(None),
        Value::Array(_) => named(setting, "default"),
        other => other.as_str(),
    };
    let invalid = || TemplateError::Invalid(format!("{file} has neither a single template nor one named \"default\""));
    source.map(|source| Some(source.into())).ok_or_else(invalid)
}
