//! Embeddings, in OpenAI's shape and in llama-server's.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use puna::internal::{self, with};
use puna::{EmbedRequest, Embedding, Pooling};
use serde::Serialize;
use serde_json::Value;

use super::{adapters, prompts, tokens};
use crate::Norm;
use crate::app::App;
use crate::batch::{self, Batch, MOST_INPUTS};
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::openapi::{Doc, MODEL};

/// In one reply. Without pooling, each token has a whole vector.
const MOST_NUMBERS: usize = 1 << 24;

pub const DOC: Doc = Doc::plain(
    "Gives a vector for each input",
    &[
        ("input!", "string|array", "Text, a list of tokens, or a list of those; also content"),
        MODEL,
        ("encoding_format", "string", "float, or base64 for little-endian 32-bit floats"),
        ("dimensions", "integer", "Keep only so many numbers of each vector, before it is normalised"),
        ("embd_normalize", "integer", Norm::EXPECTED),
        adapters::FIELD,
    ],
);
pub const NATIVE_DOC: Doc =
    Doc::plain("Gives a list of vectors for each input: one, or without pooling one for each token", DOC.fields);

const UNSUPPORTED: &[(&str, &str)] =
    &[("truncate_prompt_tokens", "shorten the inputs"), ("image_data", "only text is embedded")];

/// Replies are not built as [`Value`]s, which take twenty times the memory and spell each number as an F64.
#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Numbers(&'a [f32]),
    Base64(String),
}

#[derive(Serialize)]
struct Entry<T> {
    object: &'static str,
    index: usize,
    embedding: T,
}

#[derive(Serialize)]
struct List<'a> {
    object: &'static str,
    data: Vec<Entry<Vector<'a>>>,
    model: &'a str,
    usage: Value,
}

#[derive(Clone, Copy)]
struct Format {
    width: usize,
    is_base64: bool,
}

impl Format {
    fn vector(self, values: &[f32]) -> Vector<'_> {
        if !self.is_base64 {
            return Vector::Numbers(values);
        }
        Vector::Base64(BASE64_STANDARD.encode(values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()))
    }
}

fn entries<'a, T>(results: &'a [Embedding], shape: impl Fn(&'a [f32]) -> T) -> Vec<Entry<T>> {
    let entry = |(index, result): (usize, &'a Embedding)| Entry {
        object: "embedding",
        index,
        embedding: shape(&result.values),
    };
    results.iter().enumerate().map(entry).collect()
}

pub fn translate(app: &App, body: &Field) -> Result<Batch> {
    if app.model.pooling() == Pooling::None {
        return Err(ApiError::invalid(
            "without pooling there is a vector for each token; use /embedding, or start the server with --pooling mean",
        ));
    }
    start(app, body, |app, results, format| {
        let data = entries(results, |values| format.vector(values));
        Json(List { object: "list", data, model: app.name(), usage: batch::usage(results) }).into_response()
    })
}

pub fn translate_native(app: &App, body: &Field) -> Result<Batch> {
    start(app, body, |_, results, format| {
        let rows = entries(results, |values| values.chunks(format.width).map(|row| format.vector(row)).collect());
        Json::<Vec<Entry<Vec<_>>>>(rows).into_response()
    })
}

fn start(app: &App, body: &Field, write: fn(&App, &[Embedding], Format) -> Response) -> Result<Batch> {
    let (model, encoding) = (&app.model, body.get("encoding_format"));
    if model.is_reranker() {
        let message = "this model scores pairs of texts, and gives no embeddings; use /v1/rerank";
        return Err(ApiError::new(StatusCode::NOT_IMPLEMENTED, message));
    }
    body.refuse(UNSUPPORTED)?;
    let format = Format {
        width: body.get("dimensions").count(1..=model.embedding_width())?.unwrap_or(model.embedding_width()),
        is_base64: encoding.is_given() && encoding.one_of(&["float", "base64"])? == "base64",
    };
    let norm = body.get("embd_normalize");
    let norm = norm.optional()?.map(|number| Norm::new(number).ok_or_else(|| norm.mismatch(Norm::EXPECTED)));
    let norm = norm.transpose()?.or(app.config.norm);
    let request = EmbedRequest::default().dimensions(format.width).lora_scales(adapters::scales(app, body)?);
    let request = with(request, norm, |request, norm| norm.begin(request));

    let inputs = inputs(app, &body.any(&["input", "content"]))?;
    let count = inputs.len();
    let request = inputs.into_iter().fold(request, EmbedRequest::add_tokens);
    let finish = move |app: &App, mut results: Vec<Embedding>| {
        norm.inspect(|norm| norm.finish(&mut results, format.width));
        write(app, &results, format)
    };
    Batch::start(app, count, || internal::start_embedding(model, request), Box::new(finish))
}

/// The tokens of each. The first that is past a limit spares tokenizing the rest.
fn inputs(app: &App, field: &Field) -> Result<Vec<Vec<u32>>> {
    let (context, mut numbers) = (app.model.context(), 0);
    let encode = |input: &Field| {
        let tokens = tokens::encode(app, input, true, false)?;
        let length = tokens.len();
        numbers += app.model.embedding_width() * if app.model.pooling() == Pooling::None { length } else { 1 };
        match length {
            0 => Err(input.fail("is empty; give some text")),
            _ if length > context => {
                let problem =
                    format_args!("has {length} tokens, more than the context of {context}; shorten or split it");
                Err(input.fail(problem).exceeding(length, context))
            }
            _ if numbers > MOST_NUMBERS => {
                Err(field.fail(format_args!("gives over {MOST_NUMBERS} numbers; send less")))
            }
            _ => Ok(tokens),
        }
    };
    prompts::up_to(MOST_INPUTS, field)?.iter().map(encode).collect()
}
