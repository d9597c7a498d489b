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

/// A `chat_template` setting is one template, or a list of named ones.
fn default_of(setting: &Value, file: &str) -> Result<Option<String>, TemplateError> {
    let source = match setting {
        Value::Null => return Ok(None),
        Value::Array(named) => {
            named.iter().find(|one| one["name"] == "default").and_then(|one| one["template"].as_str())
        }
        other => other.as_str(),
    };
    let invalid = || TemplateError::Invalid(format!("{file} has neither a single template nor one named \"default\""));
    source.map(|source| Some(source.into())).ok_or_else(invalid)
}
