//! What to generate.

use std::sync::Arc;

use puna_sample::constraint::{AnswerRule, ReplyRules};
use puna_text::ChatOptions;
use serde_json::Value;

use crate::sampling::Sampling;
use crate::{Image, Message, ToolChoice};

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
    /// Those of the prompt, in its order.
    pub(crate) images: Vec<Image>,
    pub(crate) chat: ChatOptions,
    /// Otherwise that depends on the kind of prompt.
    pub(crate) parses_special: Option<bool>,
    /// In place of the model's.
    pub(crate) template: Option<Arc<puna_text::ChatTemplate>>,
    pub(crate) rules: ReplyRules,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) inlines_reasoning: bool,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) stop: Vec<String>,
    pub(crate) logprobs: Option<usize>,
    pub(crate) show_special: bool,
    pub(crate) uses_cache: bool,
    pub(crate) reports_progress: bool,
    pub(crate) keep: Option<usize>,
    pub(crate) lora_scales: Option<Arc<[f32]>>,
    pub(crate) sampling: Sampling,
}

impl Request {
    /// Answers a conversation, laid out by the model's chat template.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        let (messages, images): (_, Vec<_>) = messages.into_iter().map(|message| (message.0, message.1)).unzip();
        Self { images: images.concat(), ..Self::new(Prompt::Chat(messages)) }
    }

    /// Continues raw text. BOS is added if the model wants it, and control tokens spelled in the text become tokens,
    /// so put text that others supply in a [`chat`](Self::chat), or turn off [`parse_special`](Self::parse_special).
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Prompt::Text(text.into()))
    }

    /// Continues raw text in which each `<__media__>` stands for one of `images`.
    pub fn text_with_images(text: impl Into<String>, images: impl IntoIterator<Item = Image>) -> Self {
        Self { images: images.into_iter().collect(), ..Self::text(text) }
    }

    /// Continues exactly these tokens.
    pub fn tokens(tokens: impl Into<Vec<u32>>) -> Self {
        Self::new(Prompt::Tokens(tokens.into()))
    }

    fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            images: Vec::new(),
            chat: ChatOptions::default(),
            parses_special: None,
            template: None,
            rules: ReplyRules::default(),
            tool_choice: ToolChoice::Auto,
            inlines_reasoning: false,
            max_tokens: None,
            stop: Vec::new(),
            logprobs: None,
            show_special: false,
            uses_cache: true,
            reports_progress: false,
            keep: None,
            lora_scales: None,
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

    /// Makes the answer follow a grammar in llama.cpp's GBNF, from its rule `root`. Replaces any schema or pattern.
    pub fn grammar(self, source: impl Into<String>) -> Self {
        self.answer(AnswerRule::Grammar(source.into()))
    }

    /// Makes the answer JSON that matches `schema`. Replaces any grammar or pattern.
    pub fn json_schema(self, schema: Value) -> Self {
        self.answer(AnswerRule::Schema(schema))
    }

    /// Makes the whole answer match a regular expression. Replaces any grammar or schema.
    pub fn regex(self, pattern: impl Into<String>) -> Self {
        self.answer(AnswerRule::Regex(pattern.into()))
    }

    fn answer(mut self, rule: AnswerRule) -> Self {
        self.rules.answer = Some(rule);
        self
    }

    /// Asks the template to turn reasoning on, or keeps the model from it. By default the template decides.
    pub fn reasoning(mut self, is_on: bool) -> Self {
        self.chat.thinking = Some(is_on);
        self
    }

    /// Ends the reasoning after this many tokens, so that the answer begins.
    pub fn reasoning_budget(mut self, tokens: usize) -> Self {
        self.rules.reasoning_budget = Some(tokens);
        self
    }

    /// The last words of reasoning that its budget ended.
    pub fn reasoning_budget_message(mut self, text: impl Into<String>) -> Self {
        self.rules.budget_message = text.into();
        self
    }

    /// Leaves reasoning in the reply's text, between the model's marks for it.
    pub fn inline_reasoning(self, inlines_reasoning: bool) -> Self {
        Self { inlines_reasoning, ..self }
    }

    /// Whether an assistant's message at the end of a chat is continued, as by default, or followed by a new one.
    pub fn continue_reply(mut self, continues: bool) -> Self {
        self.chat.continues_reply = continues;
        self
    }

    /// Whether a chat's prompt ends with the opening of the assistant's turn, as by default.
    pub fn open_reply(mut self, opens: bool) -> Self {
        self.chat.add_generation_prompt = opens;
        self
    }

    /// Whether control tokens spelled in raw text, or in a chat's messages, tools and variables, become those tokens.
    /// Whoever writes that text can then forge turns. By default they do only in raw text.
    pub fn parse_special(self, parse: bool) -> Self {
        Self { parses_special: Some(parse), ..self }
    }

    /// Reports each token's log-probability, and those of the `top` likeliest tokens in its place.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Spells out control tokens in the reply's text.
    pub fn show_special(self, show_special: bool) -> Self {
        Self { show_special, ..self }
    }

    /// Whether it reuses what earlier requests computed, and leaves its own work to later ones, as by default.
    pub fn cache(self, uses_cache: bool) -> Self {
        Self { uses_cache, ..self }
    }

    /// Sends [`Event::Progress`](crate::Event::Progress) after each step of the prompt.
    pub fn progress(self, reports_progress: bool) -> Self {
        Self { reports_progress, ..self }
    }

    /// Whenever the context is full, keeps up to the first `keep` tokens of the prompt, drops the older half of the
    /// rest, and goes on. A prompt that is too long is cut alike. The summary counts what was dropped.
    ///
    /// All up to the last image is always kept.
    pub fn context_shift(self, keep: usize) -> Self {
        Self { keep: Some(keep), ..self }
    }

    /// A scale for each of the model's [adapters](crate::LoadOptions::lora), in their order. 0 turns one off.
    pub fn lora_scales(self, scales: impl IntoIterator<Item = f32>) -> Self {
        Self { lora_scales: Some(scales.into_iter().collect()), ..self }
    }

    /// Gives the chat template a variable, such as `enable_thinking`.
    pub fn template_variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.chat.variables.insert(name.into(), value.into());
        self
    }

    pub(crate) fn text_bytes(&self) -> usize {
        match &self.prompt {
            Prompt::Text(text) => text.len(),
            _ => self.messages().iter().map(|message| message.content.len()).sum(),
        }
    }

    pub(crate) fn messages(&self) -> &[puna_text::Message] {
        if let Prompt::Chat(messages) = &self.prompt { messages } else { &[] }
    }
}
