//! What to generate.

use puna_engine::Choice;
use puna_sample::SamplingParams;
use serde_json::{Map, Value};

use crate::sampling::Sampling;
use crate::{Result, Tokenizer};

/// One turn of a conversation. Its text is only ever text: a control token spelled in it does not become one.
#[derive(Clone, Debug, PartialEq)]
pub struct Message(pub(crate) puna_text::Message);

impl Message {
    /// A message in any role that the chat template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self(puna_text::Message::new(role, content))
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Who speaks.
    pub fn role(&self) -> &str {
        &self.0.role
    }

    /// What they say.
    pub fn content(&self) -> &str {
        &self.0.content
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Chat(Vec<puna_text::Message>),
}

/// A prompt, and how to continue it. It is checked by [`Model::generate`](crate::Model::generate).
///
/// A sampling setting that is left alone has the value that the model's files recommend, or else the default given
/// here. [`samplers`](Self::samplers) gives their order.
///
/// ```
/// let request = puna::Request::text("Once upon a time").max_tokens(100).temperature(0.6).stop("\n\n");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) prompt: Prompt,
    pub(crate) template_variables: Map<String, Value>,
    pub(crate) grammar: Option<String>,
    max_tokens: Option<usize>,
    stop: Vec<String>,
    logprobs: Option<usize>,
    show_special: bool,
    pub(crate) sampling: Sampling,
}

impl Request {
    /// Answers a conversation, laid out by the model's chat template.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        Self::new(Prompt::Chat(messages.into_iter().map(|message| message.0).collect()))
    }

    /// Continues raw text. BOS is added if the model wants it, and control tokens spelled in the text become tokens,
    /// so put text that others supply in a [`chat`](Self::chat) or pass its [`tokens`](Self::tokens).
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Prompt::Text(text.into()))
    }

    /// Continues exactly these tokens.
    pub fn tokens(tokens: impl Into<Vec<u32>>) -> Self {
        Self::new(Prompt::Tokens(tokens.into()))
    }

    fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            template_variables: Map::new(),
            grammar: None,
            max_tokens: None,
            stop: Vec::new(),
            logprobs: None,
            show_special: false,
            sampling: Sampling::default(),
        }
    }

    /// The most tokens in the reply. By default only the model or the context ends it.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Adds a string that ends the reply and is left out of it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Makes the reply follow a grammar in llama.cpp's GBNF, from its rule `root`.
    pub fn grammar(self, source: impl Into<String>) -> Self {
        Self { grammar: Some(source.into()), ..self }
    }

    /// Reports each token's log-probability, and those of the `top` likeliest tokens in its place.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Spells out control tokens in the reply's text.
    pub fn show_special(self, show_special: bool) -> Self {
        Self { show_special, ..self }
    }

    /// Gives the chat template a variable, such as `enable_thinking`.
    pub fn template_variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.template_variables.insert(name.into(), value.into());
        self
    }

    pub(crate) fn for_engine(
        self,
        prompt: Vec<u32>,
        usual: &SamplingParams,
        tokenizer: &Tokenizer,
    ) -> Result<puna_engine::Request> {
        let sampling = self.sampling.resolve(usual, tokenizer, prompt.len())?;
        Ok(puna_engine::Request {
            max_tokens: self.max_tokens.unwrap_or(usize::MAX),
            stop: self.stop,
            logprobs: self.logprobs,
            special: self.show_special,
            ..puna_engine::Request::new(prompt, Choice::Sample(sampling))
        })
    }
}
