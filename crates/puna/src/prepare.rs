//! From a request to what the engine runs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use puna_engine::{Choice, EngineError};
use puna_plan::Layout;
use puna_sample::constraint::{self, ReplyRules};
use puna_text::reply::ReplyFormat;
use puna_text::{ChatOptions, ChatPrompt};

use crate::reader::Reader;
use crate::request::Prompt;
use crate::{EncodeOptions, Error, ErrorKind, Model, Request, Result, ToolChoice};

/// No real text has more bytes to a token. A far longer one is refused before it is tokenized.
const MOST_BYTES_A_TOKEN: usize = 64;

/// Where raw text has a picture, as in llama.cpp.
pub const IMAGE_MARK: &str = "<__media__>";

/// A checked request.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// For the engine.
    pub work: puna_engine::Request,
    format: ReplyFormat,
    inlines_reasoning: bool,
    /// Its reply is a text of its own, whose first word has no space before it.
    begins_text: bool,
}

impl Prepared {
    /// Whether the model's cache folder, if it has one, has to do with it.
    pub(crate) fn is_kept(&self, model: &Model) -> bool {
        self.work.use_cache
            && self.work.pictures.is_empty()
            && self.work.adapter_scales.as_deref().is_none_or(|scales| scales == model.lora_scales())
    }

    /// Sets how much of the prompt outlasts a shift of the context. Without a count, nothing is shifted.
    pub fn set_keep(&mut self, keep: Option<usize>) {
        // Whatever else goes, the first token stays: models lean on it.
        self.work.keep = keep.map(|keep| keep.clamp(1, self.work.prompt.len().max(1)));
    }

    /// Makes public events of the engine's.
    pub(crate) fn reader(&self) -> Reader {
        // The ids of calls follow from the request, like the rest of its reply.
        let mut hasher = DefaultHasher::new();
        let seed = if let Choice::Sample(params) = &self.work.choice { params.seed } else { 0 };
        (seed, &self.work.prompt).hash(&mut hasher);
        Reader::new(self.format.clone(), (self.inlines_reasoning, self.begins_text), hasher.finish())
    }
}

pub(crate) fn prepare(model: &Model, request: Request) -> Result<Prepared> {
    let ChatPrompt { tokens, images, format, .. } = lay_out(model, &request)?;
    let pictures = match images.last().and_then(|runs| runs.last()) {
        // Refusing it need not wait for decoding.
        Some(last) if last.end > model.context() => {
            return Err(Error::engine(EngineError::PromptTooLong {
                prompt_tokens: tokens.len(),
                context: model.context(),
            }));
        }
        Some(_) => model.sight()?.place(&request.images, images)?,
        None => Vec::new(),
    };
    let rules = ReplyRules {
        begun: request.chat.continued(request.messages()).map_or(String::new(), |last| last.content.clone()),
        tool_choice: match request.tool_choice {
            ToolChoice::Auto | ToolChoice::None => constraint::ToolChoice::Auto,
            ToolChoice::Required => constraint::ToolChoice::Required,
            ToolChoice::Named(name) => constraint::ToolChoice::Named(name),
        },
        reasoning_budget: if request.chat.thinking == Some(false) { Some(0) } else { request.rules.reasoning_budget },
        ..request.rules
    };
    let constraints = &model.0.constraints;
    let sampling = request.sampling.resolve(&model.0.sampling, model.tokenizer(), tokens.len())?;
    let work = puna_engine::Request {
        pictures,
        use_cache: request.uses_cache,
        adapter_scales: request.lora_scales,
        progress: request.reports_progress,
        constraint: constraints.compile(&rules, &format).map_err(Error::invalid)?,
        max_tokens: request.max_tokens.unwrap_or(usize::MAX),
        stop: request.stop,
        logprobs: request.logprobs,
        special: request.show_special,
        shown: if format.is_plain() { Arc::default() } else { constraints.marks() },
        ..puna_engine::Request::new(tokens, Choice::Sample(sampling))
    };
    let begins_text = matches!(model.layout(), Layout::EncoderDecoder(start) if work.prompt.last() == Some(&start));
    let mut prepared = Prepared { work, format, inlines_reasoning: request.inlines_reasoning, begins_text };
    prepared.set_keep(request.keep);
    if let Some(folder) =
        model.0.folder.as_ref().filter(|_| prepared.is_kept(model) && prepared.work.prompt.len() <= model.context())
    {
        folder.restore(&prepared.work.prompt);
    }
    Ok(prepared)
}

/// Refuses a text that cannot possibly fit.
pub(crate) fn check_size(bytes: usize, context: usize) -> Result<()> {
    if bytes.saturating_sub(1 << 20) / MOST_BYTES_A_TOKEN <= context {
        return Ok(());
    }
    let message = format!(
        "the prompt has {bytes} bytes, far more than a context of {context} tokens holds; shorten it or raise the context"
    );
    Err(Error::new(ErrorKind::PromptTooLong { prompt_tokens: bytes / MOST_BYTES_A_TOKEN, context }, message))
}

/// The prompt. Only a chat's has text.
pub(crate) fn lay_out(model: &Model, request: &Request) -> Result<ChatPrompt> {
    if !model.generates() {
        return Err(Error::engine(EngineError::NoLogits));
    }
    let mut prompt = tokenize(model, request)?;
    if let Layout::EncoderDecoder(start) = model.layout() {
        match (prompt.tokens.contains(&start), &request.prompt) {
            (false, _) => prompt.tokens.push(start),
            (true, Prompt::Tokens(_)) => {}
            (true, _) => {
                let spelling = String::from_utf8_lossy(model.tokenizer().0.piece(start));
                return Err(Error::invalid(format!(
                    "the prompt has {spelling:?}, which starts this model's reply; remove it"
                )));
            }
        }
    }
    Ok(prompt)
}

fn tokenize(model: &Model, request: &Request) -> Result<ChatPrompt> {
    let chat = &request.chat;
    let is_for_chat = !chat.variables.is_empty() || !chat.tools.is_empty() || chat.thinking.is_some();
    if request.keep.is_none() {
        check_size(request.text_bytes(), model.context())?;
    }
    let images = (!request.images.is_empty()).then(|| model.sight()?.spell(&request.images)).transpose()?;
    let (tokens, images) = match &request.prompt {
        Prompt::Chat(messages) if messages.is_empty() => {
            return Err(Error::invalid("the chat has no messages; add one"));
        }
        Prompt::Chat(messages) => {
            let options = ChatOptions {
                tools: if request.tool_choice == ToolChoice::None { Arc::default() } else { Arc::clone(&chat.tools) },
                thinking: chat.thinking.or((request.rules.reasoning_budget == Some(0)).then_some(false)),
                is_verbatim: request.rules.answer.is_some()
                    && matches!(request.tool_choice, ToolChoice::Auto | ToolChoice::None),
                obeys_controls: request.parses_special.unwrap_or(false),
                images,
                ..chat.clone()
            };
            let template = request.template.as_deref().map_or_else(|| model.template(), Ok)?;
            return template.apply(&model.tokenizer().0, messages, &options).map_err(Error::chat);
        }
        _ if is_for_chat || request.rules.reasoning_budget.is_some() => {
            return Err(Error::invalid(
                "template variables, tools and reasoning apply only to a chat; remove them, or send messages",
            ));
        }
        Prompt::Text(text) => match (images, request.parses_special.unwrap_or(true)) {
            (None, parses) => (
                model.tokenizer().encode_with(text, EncodeOptions::new().add_special(true).parse_special(parses)),
                Vec::new(),
            ),
            (Some(_), false) => {
                return Err(Error::invalid("raw text with images always obeys control tokens; send messages instead"));
            }
            (Some(images), true) => images.encode(&model.tokenizer().0, text, IMAGE_MARK).ok_or_else(|| {
                let count = request.images.len();
                Error::invalid(format!(
                    "the text does not mark the places of {count} images; write {IMAGE_MARK} once for each"
                ))
            })?,
        },
        Prompt::Tokens(tokens) => (tokens.clone(), Vec::new()),
    };
    Ok(ChatPrompt { text: String::new(), tokens, images, format: ReplyFormat::default() })
}
