//! Chat templates: from messages to the prompt that a model was trained on.

mod builtin;
mod guard;
mod jinja;
mod message;
mod source;

use puna_format::{Checkpoint, Settings};
use serde_json::{Map, Value};

use crate::tokenizer::{Controls, ROLES};
use crate::{TemplateError, Tokenizer};
use guard::Guard;
use jinja::Jinja;
pub use message::Message;

/// What a template is told besides the messages.
#[derive(Debug, Clone, PartialEq)]
pub struct ChatOptions {
    /// End with the opening of an assistant's turn. On by default.
    pub add_generation_prompt: bool,
    /// Keyword arguments, such as `enable_thinking` or `tools`. They override `bos_token` and its kin.
    pub variables: Map<String, Value>,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self { add_generation_prompt: true, variables: Map::new() }
    }
}

/// A compiled Jinja chat template.
#[derive(Debug, Clone)]
pub struct ChatTemplate {
    source: String,
    jinja: Jinja,
}

impl ChatTemplate {
    /// The model's own template, or `None` if it has none, as base models do.
    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>, TemplateError> {
        Self::from_settings(checkpoint.settings())
    }

    /// Like [`load`](Self::load), where there are no tensors.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, TemplateError> {
        source::of_model(settings)?.map(|source| Self::from_name_or_source(&source)).transpose()
    }

    /// Compiles a Jinja template.
    pub fn from_source(source: &str) -> Result<Self, TemplateError> {
        Ok(Self { source: source.into(), jinja: Jinja::compile(source)? })
    }

    /// One of `chatml`, `llama2` and `llama3`.
    pub fn builtin(name: &str) -> Result<Self, TemplateError> {
        Self::from_source(builtin::source(name)?)
    }

    /// Takes text with a Jinja tag in it as a template, and any other as a built-in name, as `--chat-template` does.
    pub fn from_name_or_source(text: &str) -> Result<Self, TemplateError> {
        if text.contains("{{") || text.contains("{%") { Self::from_source(text) } else { Self::builtin(text) }
    }

    /// The Jinja source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt as text, for display. Tokenizing it would obey control tokens in the messages: use
    /// [`encode`](Self::encode).
    pub fn render(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<String, TemplateError> {
        self.jinja.render(&context(tokenizer, messages, options)?)
    }

    /// The prompt's token ids. Control tokens that the template writes become tokens; those in the messages or
    /// variables stay text. BOS is added if the model wants one and the template wrote none.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>, TemplateError> {
        let mut context = context(tokenizer, messages, options)?;
        let prompt = self.jinja.render(&context)?;
        let mut ids = tokenizer.encode_with(&prompt, Controls::ALL);

        let mut guard = Guard::new(tokenizer, &prompt);
        let inputs = context.iter_mut().filter(|(name, _)| !ROLES.contains(&name.as_str()));
        inputs.for_each(|(_, value)| guard.mark(value));
        if guard.has_marked() {
            let (guarded, typed) = guard.unmark(&self.jinja.render(&context)?);
            let guarded_ids = tokenizer.encode_with(&guarded, Controls::ExceptTyped(&typed));
            // The same controls mean that the template cut the typed ones out itself, as some do with reasoning.
            let is_control = |id: &&u32| tokenizer.is_control(**id);
            if !ids.iter().filter(is_control).eq(guarded_ids.iter().filter(is_control)) {
                ids = guarded_ids;
            }
        }
        if let Some(bos) = tokenizer.bos().filter(|bos| tokenizer.adds_bos() && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        Ok(ids)
    }
}

/// The variables that transformers gives a template.
fn context(
    tokenizer: &Tokenizer,
    messages: &[Message],
    options: &ChatOptions,
) -> Result<Map<String, Value>, TemplateError> {
    let mut context: Map<_, _> = tokenizer.named_tokens().map(|(name, text)| (name.into(), text.into())).collect();
    context.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));
    context.extend(options.variables.clone());
    let messages = messages.iter().map(Message::to_json).collect();
    for (name, value) in [("messages", messages), ("add_generation_prompt", options.add_generation_prompt.into())] {
        if context.insert(name.into(), value).is_some() {
            return Err(TemplateError::ReservedVariable(name.into()));
        }
    }
    Ok(context)
}
