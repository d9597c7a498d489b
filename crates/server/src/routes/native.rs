//! llama-server's own completions.

use puna::internal::with;
use puna::{Event, Finish, Reply, Request, Token};
use serde_json::{Value, json};

use super::{prompts, tokens};
use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::job::{Job, Order};
use crate::media::Media;
use crate::openapi::Doc;
use crate::report::{self, is_cut_short, merged};
use crate::respond::{Events, Writer};
use crate::settings;

const MOST_FIELDS: usize = 64;

pub const DOC: Doc = Doc::generating(
    "Continues text, as llama-server does",
    &[
        (
            "prompt!",
            "string|array|object",
            "Text, a list of tokens and texts, a prompt_string with multimodal_data, or a list of those",
        ),
        ("n_probs", "integer", "Report this many of the likeliest tokens at each position"),
        ("return_tokens", "boolean", "Report the ids of the reply's tokens"),
        ("response_fields", "string|array", "Report only these fields; a slash leads into an object"),
    ],
);

pub const INFILL_DOC: Doc = Doc::generating(
    "Fills a gap in code, with a model that has tokens for it. Also takes the fields of /completion",
    &[
        ("input_prefix!", "string|array", "The text before the gap"),
        ("input_suffix!", "string|array", "The text after it"),
        ("prompt", "string", "Follows the prefix"),
        ("input_extra", "array", "Other files, each with a filename and text"),
    ],
);

pub fn translate(app: &App, body: &Field) -> Result<(Order, NativeWriter)> {
    let (media, prompt) = (Media::new(app), body.get("prompt"));
    let request = |prompt: &Field| match prompt.value.is_object() {
        true => {
            let images =
                prompt.get("multimodal_data").items()?.map(|data| media.encoded(&data)).collect::<Result<Vec<_>>>()?;
            Ok(Request::text_with_images(prompt.get("prompt_string").need::<&str>()?, images))
        }
        false => prompts::request(app, prompt),
    };
    let prompts = if prompt.value.is_object() { vec![prompt] } else { prompts::each(app, body)? };
    let requests = prompts.iter().map(request).collect::<Result<_>>()?;
    order(app, body, requests)
}

pub fn translate_infill(app: &App, body: &Field) -> Result<(Order, NativeWriter)> {
    let prefix = [
        prompts::mixed(app, &body.get("input_prefix"), false, false)?,
        app.model.tokenizer().encode(body.get("prompt").text()?),
    ];
    order(app, body, vec![prompts::infill(app, prefix.concat(), &body.get("input_suffix"), &body.get("input_extra"))?])
}

fn order(app: &App, body: &Field, requests: Vec<Request>) -> Result<(Order, NativeWriter)> {
    let top = body.get("n_probs").count(0..=usize::MAX)?.filter(|&count| count > 0);
    let set = |request| {
        Ok(with(settings::apply(app, body, request, false, &body.get("response_format"))?, top, Request::logprobs))
    };
    let order = Order::new(app, body, requests.into_iter().map(set).collect::<Result<_>>()?)?;
    let fields = body.get("response_fields").strings()?;
    if fields.len() > MOST_FIELDS {
        return Err(body.get("response_fields").fail(format_args!("has over {MOST_FIELDS} entries; give fewer")));
    }
    let writer = NativeWriter {
        has_logprobs: top.is_some(),
        has_tokens: order.is_streamed || body.get("return_tokens").flag()?,
        has_timings: body.get("timings_per_token").flag()?,
        fields: fields.into_iter().map(String::from).collect(),
        pending: vec![Vec::new(); order.choices * order.requests.len()],
    };
    Ok((order, writer))
}

pub struct NativeWriter {
    has_logprobs: bool,
    has_tokens: bool,
    has_timings: bool,
    fields: Vec<String>,
    /// Each reply's tokens that no chunk has reported yet.
    pending: Vec<Vec<Token>>,
}

impl NativeWriter {
    fn chunk(&self, job: &Job, index: usize, text: &str, tokens: &[Token]) -> Value {
        let strand = &job.strands[index];
        let ids: Vec<_> = tokens.iter().filter(|_| self.has_tokens).map(|token| token.id).collect();
        let mut chunk = json!({
            "index": index,
            "content": text,
            "tokens": ids,
            "stop": false,
            "id_slot": job.slot,
            "tokens_predicted": strand.generated,
            "tokens_evaluated": strand.prompt.len(),
        });
        if self.has_logprobs && !tokens.is_empty() {
            chunk["completion_probabilities"] = report::logprobs(&job.app.model, tokens);
        }
        if self.has_timings {
            chunk["timings"] = report::timings_so_far(job, index);
        }
        chunk
    }

    /// `chunk` with the account of a finished reply.
    fn last(&self, job: &Job, index: usize, reply: &Reply, chunk: Value) -> Value {
        let (strand, summary) = (&job.strands[index], &reply.summary);
        let (stop_type, word) = match &summary.finish {
            Finish::Stop(word) => ("word", word.as_str()),
            finish => (if is_cut_short(finish) { "limit" } else { "eos" }, ""),
        };
        let account = json!({
            "stop": true,
            "model": job.app.name(),
            "generation_settings": strand.sampling.as_ref().map(|params| settings::report(params, strand.max_tokens, &strand.stop, &job.lora_scales)),
            "prompt": tokens::spell(&job.app.model, &strand.prompt),
            "has_new_line": reply.text.contains('\n'),
            "truncated": summary.dropped_tokens > 0 || summary.finish == Finish::ContextFull,
            "stop_type": stop_type,
            "stopping_word": word,
            "tokens_cached": summary.prompt_tokens + summary.generated_tokens.saturating_sub(1) - summary.dropped_tokens,
            "timings": report::timings(summary),
        });
        let all = merged(chunk, account);
        let chosen =
            self.fields.iter().filter_map(|path| Some((path.clone(), all.pointer(&format!("/{path}"))?.clone())));
        if self.fields.is_empty() { all } else { chosen.collect() }
    }
}

impl Writer for NativeWriter {
    fn event(&mut self, job: &Job, index: usize, event: &Event, out: &mut Events) {
        if let Event::Token(token) = event {
            return self.pending[index].push(token.clone());
        }
        let tokens = std::mem::take(&mut self.pending[index]);
        match (event, &job.strands[index].reply) {
            (Event::Text(text), _) => out.data(&self.chunk(job, index, text, &tokens)),
            (&Event::Progress { computed, cached, .. }, _) => {
                out.data(&merged(self.chunk(job, index, "", &tokens), report::progress(job, index, computed, cached)));
            }
            (_, Some(reply)) => {
                if !tokens.is_empty() {
                    out.data(&self.chunk(job, index, "", &tokens));
                }
                out.data(&self.last(job, index, reply, self.chunk(job, index, "", &[])));
            }
            _ => {}
        }
    }

    fn whole(&mut self, job: &Job) -> Value {
        let whole = |(index, reply): (usize, &Reply)| {
            self.last(job, index, reply, self.chunk(job, index, &reply.text, &reply.tokens))
        };
        let mut all: Vec<_> = job.replies().map(whole).collect();
        if all.len() == 1 { all.remove(0) } else { all.into() }
    }
}
