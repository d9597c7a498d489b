//! What to generate.

use std::hash::{BuildHasher, RandomState};

use puna_engine::Choice;
use puna_sample::SamplingParams;
use serde_json::{Map, Value};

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
/// here. The order is bias, penalties, top-k, top-p, min-p, temperature.
///
/// ```
/// let request = puna::Request::text("Once upon a time").max_tokens(100).temperature(0.6).stop("\n\n");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) prompt: Prompt,
    pub(crate) template_variables: Map<String, Value>,
    max_tokens: Option<usize>,
    stop: Vec<String>,
    logprobs: Option<usize>,
    show_special: bool,
    ignore_end: bool,
    seed: Option<u64>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    presence_penalty: f32,
    frequency_penalty: f32,
    penalty_window: Option<usize>,
    logit_bias: Vec<(u32, f32)>,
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
            max_tokens: None,
            stop: Vec::new(),
            logprobs: None,
            show_special: false,
            ignore_end: false,
            seed: None,
            temperature: None,
            top_k: None,
            top_p: None,
            min_p: None,
            repeat_penalty: None,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            penalty_window: None,
            logit_bias: Vec::new(),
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

    /// Reports each token's log-probability, and those of the `top` likeliest tokens in its place.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Spells out control tokens in the reply's text.
    pub fn show_special(self, show_special: bool) -> Self {
        Self { show_special, ..self }
    }

    /// Never chooses a token that would end the reply.
    pub fn ignore_end(self, ignore_end: bool) -> Self {
        Self { ignore_end, ..self }
    }

    /// Gives the chat template a variable, such as `enable_thinking`.
    pub fn template_variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.template_variables.insert(name.into(), value.into());
        self
    }

    /// Fixes the random draws. By default each request has a fresh seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Higher is more varied, and 0 always takes the likeliest token. The default is 0.8.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Keeps this many of the likeliest tokens; 0 keeps all. The default is 40.
    pub fn top_k(self, tokens: usize) -> Self {
        Self { top_k: Some(tokens), ..self }
    }

    /// Keeps the fewest likeliest tokens that hold this share of the probability. The default is 0.95.
    pub fn top_p(self, share: f32) -> Self {
        Self { top_p: Some(share), ..self }
    }

    /// Keeps tokens at least this fraction as likely as the likeliest. The default is 0.05.
    pub fn min_p(self, fraction: f32) -> Self {
        Self { min_p: Some(fraction), ..self }
    }

    /// Divides the positive logits of recent tokens, and multiplies their negative ones. The default is 1.
    pub fn repeat_penalty(self, factor: f32) -> Self {
        Self { repeat_penalty: Some(factor), ..self }
    }

    /// Subtracted once from the logit of each recent token. The default is 0.
    pub fn presence_penalty(self, presence_penalty: f32) -> Self {
        Self { presence_penalty, ..self }
    }

    /// Subtracted from the logit of a recent token each time that it occurs. The default is 0.
    pub fn frequency_penalty(self, frequency_penalty: f32) -> Self {
        Self { frequency_penalty, ..self }
    }

    /// How many of the last tokens the penalties count as recent. The default is 64.
    pub fn penalty_window(self, tokens: usize) -> Self {
        Self { penalty_window: Some(tokens), ..self }
    }

    /// Adds `bias` to a token's logit. Negative infinity bans the token.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.logit_bias.push((token, bias));
        self
    }

    pub(crate) fn for_engine(self, prompt: Vec<u32>, usual: &SamplingParams, ends: &[u32]) -> puna_engine::Request {
        let sampling = SamplingParams {
            temperature: self.temperature.unwrap_or(usual.temperature),
            top_k: self.top_k.unwrap_or(usual.top_k),
            top_p: self.top_p.unwrap_or(usual.top_p),
            min_p: self.min_p.unwrap_or(usual.min_p),
            // Every `RandomState` has new keys, which begin from the system's randomness.
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
            logit_bias: self.logit_bias,
            banned_tokens: if self.ignore_end { ends.to_vec() } else { Vec::new() },
            repeat_penalty: self.repeat_penalty.unwrap_or(usual.repeat_penalty),
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            repeat_last_n: self.penalty_window.unwrap_or(usual.repeat_last_n),
        };
        puna_engine::Request {
            max_tokens: self.max_tokens.unwrap_or(usize::MAX),
            stop: self.stop,
            logprobs: self.logprobs,
            special: self.show_special,
            ..puna_engine::Request::new(prompt, Choice::Sample(sampling))
        }
    }
}
