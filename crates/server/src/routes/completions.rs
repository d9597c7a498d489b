//! OpenAI's text completions.

use puna::internal::with;
use puna::{Event, Model, Token};
use puna_plan::Layout;
use serde_json::{Map, Value, json};

use super::chat::Chunks;
use super::prompts;
use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::job::{Job, Order};
use crate::openapi::Doc;
use crate::report::{self, finish_reason, merged, token_text, visible};
use crate::respond::{Events, Writer};
use crate::settings;

pub const DOC: Doc = Doc::generating(
    "Continues text, as OpenAI's completions",
    &[
        ("prompt!", "string|array", "Text, tokens, or a list of those"),
        ("suffix", "string", "The text after the gap to fill, for a model that can"),
        ("echo", "boolean", "Begin the text, and any log-probabilities, with the prompt"),
        ("logprobs", "integer|boolean", "Report each token's log-probability, and this many of the likeliest"),
        ("response_format", "object", "text, json_object or json_schema"),
        ("stream_options", "object", "include_usage adds a last chunk with the usage"),
    ],
);

const OBJECT: &str = "text_completion";

pub fn translate(app: &App, body: &Field) -> Result<(Order, TextWriter)> {
    let (suffix, echoes) = (body.get("suffix"), body.get("echo").flag()?);
    let logprobs = match body.any(&["logprobs", "n_probs"]) {
        Field { value: &Value::Bool(is_on), .. } => is_on.then_some(0),
        _ if !body.get("logprobs").is_given() && body.get("n_probs").value == 0 => None,
        count => count.count(0..=usize::MAX)?,
    };
    let (mut requests, mut echoed) = (Vec::new(), Vec::new());
    for prompt in prompts::each(app, body)? {
        let request = match suffix.text()? {
            "" => prompts::request(app, &prompt)?,
            _ => {
                prompts::infill(app, prompts::mixed(app, &prompt, false, false)?, &suffix, &Field::root(&Value::Null))?
            }
        };
        requests.push(with(
            settings::apply(app, body, request, false, &body.get("response_format"))?,
            logprobs,
            puna::Request::logprobs,
        ));
        echoed.push(echoes.then(|| prompt.value.as_str().map(String::from)));
    }
    let mut order = Order::new(app, body, requests)?;
    order.scores_prompts = echoes && logprobs.is_some();
    if order.scores_prompts && app.engine().config().layout != Layout::Decoder {
        return Err(body.get("echo").fail("with `logprobs` scores the prompt, which an encoder cannot; remove one"));
    }
    if body.get("best_of").count(1..=usize::MAX)? > Some(order.choices) {
        return Err(body
            .get("best_of")
            .fail("above `n` is not supported; ask for `n` choices with `logprobs`, and pick one"));
    }
    let chunks = Chunks::new(body, "cmpl-", &order)?;
    let offsets = vec![0; chunks.pending.len()];
    Ok((order, TextWriter { chunks, has_logprobs: logprobs.is_some(), echoed, scores: Vec::new(), offsets }))
}

pub struct TextWriter {
    chunks: Chunks,
    has_logprobs: bool,
    /// For each prompt that is echoed, its text if it came as text.
    echoed: Vec<Option<Option<String>>>,
    scores: Vec<Vec<Token>>,
    /// The characters in each reply's tokens so far.
    offsets: Vec<usize>,
}

impl TextWriter {
    /// The choice for `text` and `tokens`, after the prompt if that is to be echoed and `is_first`.
    fn choice(&mut self, job: &Job, index: usize, is_first: bool, text: &str, tokens: &[Token]) -> Value {
        let (model, prompt, number) = (&job.app.model, &job.strands[index].prompt, index / job.choices);
        let echo = self.echoed[number].as_ref().filter(|_| is_first);
        let before =
            echo.map(|text| text.clone().unwrap_or_else(|| super::tokens::spell(model, prompt))).unwrap_or_default();
        let scores = self.scores.get(number).filter(|_| echo.is_some());
        // Harnesses that score an echoed prompt cut off the last entry, whatever token it is.
        let shown: Vec<_> =
            if self.echoed[number].is_some() { tokens.iter().collect() } else { visible(model, tokens).collect() };
        let scored = scores.into_iter().flatten().chain(shown).map(|token| (token.id, Some(token)));
        // Nothing predicts a prompt's first token.
        let all = scores.map(|_| (prompt[0], None)).into_iter().chain(scored);
        let logprobs = self.has_logprobs.then(|| columns(model, all, &mut self.offsets[index]));
        json!({"text": before + text, "logprobs": logprobs})
    }
}

fn columns<'a>(model: &Model, tokens: impl Iterator<Item = (u32, Option<&'a Token>)>, offset: &mut usize) -> Value {
    let (mut texts, mut logprobs, mut tops, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (id, token) in tokens {
        let logprob = token.and_then(|token| token.logprob).map(|logprob| logprob.max(f32::MIN));
        tops.push(token.map(|token| {
            let mut top = Map::new();
            for (id, logprob) in
                token.top.iter().map(|other| (other.id, other.logprob)).chain(logprob.map(|logprob| (id, logprob)))
            {
                top.entry(token_text(model, id)).or_insert(logprob.into());
            }
            top
        }));
        logprobs.push(logprob);
        texts.push(token_text(model, id));
        offsets.push(*offset);
        *offset += model
            .tokenizer()
            .token_bytes(id)
            .unwrap_or_default()
            .iter()
            .filter(|byte| byte.leading_ones() != 1)
            .count();
    }
    json!({"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets})
}

impl Writer for TextWriter {
    fn take_scores(&mut self, scores: Vec<Vec<Token>>) {
        self.scores = scores;
    }

    fn begin(&mut self, job: &Job, out: &mut Events) {
        for index in 0..job.strands.len() {
            if self.echoed[index / job.choices].is_some() {
                let choice =
                    merged(json!({"index": index, "finish_reason": null}), self.choice(job, index, true, "", &[]));
                out.data(&self.chunks.envelope(job, OBJECT, vec![choice]));
            }
        }
    }

    fn event(&mut self, job: &Job, index: usize, event: &Event, out: &mut Events) {
        let text = match event {
            Event::Token(token) => return self.chunks.pending[index].push(token.clone()),
            Event::Text(text) => text,
            _ => "",
        };
        let tokens = std::mem::take(&mut self.chunks.pending[index]);
        let choice = self.choice(job, index, false, text, &tokens);
        self.chunks.send(job, OBJECT, (index, event), choice, out);
    }

    fn end(&mut self, job: &Job, out: &mut Events) {
        self.chunks.end(job, OBJECT, out);
    }

    fn whole(&mut self, job: &Job) -> Value {
        self.offsets.fill(0);
        let choices = job.replies().map(|(index, reply)| {
            let choice = self.choice(job, index, true, &reply.text, &reply.tokens);
            merged(json!({"index": index, "finish_reason": finish_reason(&reply.summary.finish)}), choice)
        });
        let choices = choices.collect();
        merged(self.chunks.envelope(job, OBJECT, choices), report::usage(job))
    }
}
