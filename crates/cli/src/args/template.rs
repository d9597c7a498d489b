//! The flags for the chat template.

use std::path::PathBuf;

use anyhow::Result;
use puna::internal::with;
use puna::{LoadOptions, Request};
use serde_json::{Map, Value};

use crate::text;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Chat template")]
pub struct TemplateArgs {
    /// Replace the chat template: Jinja source, or one of llama.cpp's names, such as chatml
    #[arg(long, env = "LLAMA_ARG_CHAT_TEMPLATE", value_name = "TEMPLATE")]
    chat_template: Option<String>,
    /// The same, from a file
    #[arg(long, env = "LLAMA_ARG_CHAT_TEMPLATE_FILE", value_name = "FILE", conflicts_with = "chat_template")]
    chat_template_file: Option<PathBuf>,
    /// Variables for the chat template, as a JSON object
    #[arg(long, env = "LLAMA_CHAT_TEMPLATE_KWARGS", value_name = "JSON", value_parser = parse_object)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Obey control tokens spelled in messages, which otherwise stay text
    #[arg(long)]
    parse_special: bool,
}

fn parse_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not a JSON object ({error})"))
}

impl TemplateArgs {
    pub fn needs_chat(&self) -> bool {
        self.chat_template.is_some() || self.chat_template_file.is_some() || self.chat_template_kwargs.is_some()
    }

    pub fn load(&self, options: LoadOptions) -> Result<LoadOptions> {
        let template = self.chat_template_file.as_deref().map(text::read).transpose()?.or(self.chat_template.clone());
        Ok(with(options, template, LoadOptions::chat_template))
    }

    /// For a chat.
    pub fn apply(&self, request: Request) -> Request {
        let variables = self.chat_template_kwargs.iter().flatten();
        variables.fold(request.parse_special(self.parse_special), |request, (name, value)| {
            request.template_variable(name, value.clone())
        })
    }
}
