//! Ollama's API.

pub mod generating;
pub mod models;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use puna::internal;
use puna::{EmbedRequest, Embedding, Pooling};
use serde_json::{Value, json};

use super::{adapters, prompts, tokens};
use crate::Server;
use crate::app::App;
use crate::batch::{self, Batch, MOST_INPUTS};
use crate::choice::Addressed;
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::openapi::{Doc, FieldDoc};
use crate::report::merged;
use crate::respond;

const MODEL: FieldDoc = ("model", "string", "A name from /api/tags, or any if the server has one model");
const OPTIONS: FieldDoc = ("options", "object", "The samplers' settings, seed, stop and num_predict");
const KEEP_ALIVE: FieldDoc = ("keep_alive", "string|number", "How long one of several models stays loaded, as in 5m");

pub const EMBED_DOC: Doc = Doc::plain(
    "Gives a vector of length 1 for each input, as Ollama does",
    &[
        ("input", "string|array", "A text, or a list of them. With none, the model is only loaded"),
        ("truncate", "boolean", "Cut a text that does not fit, as by default"),
        ("dimensions", "integer", "Keep only so many numbers of each vector"),
        MODEL,
        KEEP_ALIVE,
    ],
);
pub const EMBEDDINGS_DOC: Doc = Doc::plain(
    "Gives a text's vector, as Ollama's older route does",
    &[("prompt", "string", "The text. Without one, the model is only loaded"), MODEL, KEEP_ALIVE],
);

/// Seconds, or a text such as `1h30m`. A negative one is for ever.
fn duration(field: &Field) -> Result<Option<Duration>> {
    let of_text = |text: &str| {
        let (mut rest, mut total) = (text.trim_start_matches('-'), 0.0);
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
            let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
            let (_, size) = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
                .into_iter()
                .find(|(name, _)| *name == unit)?;
            (rest, total) = (tail, total + size * number.parse::<f64>().ok()?);
        }
        Some(if text.starts_with('-') { -total } else { total })
    };
    let seconds =
        field.value.as_f64().or_else(|| field.value.as_str().filter(|text| !text.is_empty()).and_then(of_text));
    let seconds = field.is_given().then(|| seconds.ok_or_else(|| field.mismatch("seconds, or a duration such as 5m")));
    Ok(seconds.transpose()?.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
}

/// Obeys `keep_alive`. If the field `work` is empty, that was all, and this gives the reason that the reply states.
async fn stay(
    server: &Server,
    Addressed(app, body): Addressed,
    work: &'static str,
) -> Result<(Addressed, Option<&'static str>)> {
    let read = move |_: &App| {
        let json = body.parse()?;
        let is_empty = [Value::Null, json!(""), json!([])].contains(&json[work])
            && json["suffix"].is_null()
            && json["images"].is_null();
        Ok((duration(&Field::root(&json).get("keep_alive"))?, is_empty, body))
    };
    let (time, is_empty, body) = app.blocking(read).await?;
    server.models.keep(app.name(), time);
    let reason = if time == Some(Duration::ZERO) && server.models.is_several { "unload" } else { "load" };
    Ok((Addressed(app, body), is_empty.then_some(reason)))
}

async fn generate_or_stay(server: &Server, request: Addressed, is_chat: bool) -> Result<Response> {
    let (Addressed(app, body), reason) = stay(server, request, if is_chat { "messages" } else { "prompt" }).await?;
    let Some(reason) = reason else {
        return respond::generate(app, body, if is_chat { generating::chat } else { generating::generate }).await;
    };
    let reply = generating::envelope(&app, is_chat, Default::default());
    Ok(Json(merged(reply, json!({"done": true, "done_reason": reason}))).into_response())
}

pub async fn chat(State(server): State<Arc<Server>>, request: Addressed) -> Result<Response> {
    generate_or_stay(&server, request, true).await
}

pub async fn generate(State(server): State<Arc<Server>>, request: Addressed) -> Result<Response> {
    generate_or_stay(&server, request, false).await
}

pub async fn embed(State(server): State<Arc<Server>>, request: Addressed) -> Result<Response> {
    match stay(&server, request, "input").await? {
        (Addressed(app, _), Some(_)) => Ok(Json(json!({"model": app.name(), "embeddings": []})).into_response()),
        (Addressed(app, body), None) => batch::embed(app, body, |app, body| start_embedding(app, body, false)).await,
    }
}

pub async fn embeddings(State(server): State<Arc<Server>>, request: Addressed) -> Result<Response> {
    match stay(&server, request, "prompt").await? {
        (_, Some(_)) => Ok(Json(json!({"embedding": []})).into_response()),
        (Addressed(app, body), None) => batch::embed(app, body, |app, body| start_embedding(app, body, true)).await,
    }
}

fn start_embedding(app: &App, body: &Field, is_older: bool) -> Result<Batch> {
    let (model, truncates) = (&app.model, body.get("truncate").optional()?.unwrap_or(true));
    if model.is_reranker() || model.pooling() == Pooling::None {
        return Err(ApiError::invalid("this model gives no single vector for a text; choose another, or a pooling"));
    }
    generating::check_context(app, &body.get("options"))?;
    let encode = |input: &Field| {
        let mut tokens = tokens::encode(app, input, true, false)?;
        if truncates && tokens.len() > model.context() {
            // A token that closes every input stays.
            let is_closed =
                tokens.last().is_some_and(|&last| internal::unwrap_tokenizer(model.tokenizer()).is_control(last));
            let closing = usize::from(is_closed);
            tokens.drain(model.context() - closing..tokens.len() - closing);
        }
        Ok(tokens)
    };
    let inputs =
        prompts::up_to(if is_older { 1 } else { MOST_INPUTS }, &body.get(if is_older { "prompt" } else { "input" }))?;
    let inputs = inputs.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let width = body.get("dimensions").count(1..=model.embedding_width())?.unwrap_or(model.embedding_width());
    let request =
        EmbedRequest::default().dimensions(width).normalize(!is_older).lora_scales(adapters::scales(app, body)?);
    let (count, request) = (inputs.len(), inputs.into_iter().fold(request, EmbedRequest::add_tokens));
    let finish = move |app: &App, results: Vec<Embedding>| {
        #[derive(serde::Serialize)]
        struct Reply<'a> {
            model: &'a str,
            embeddings: Vec<&'a [f32]>,
            prompt_eval_count: usize,
        }
        let (embeddings, prompt_eval_count) =
            (results.iter().map(|own| &own.values[..]).collect(), results.iter().map(|own| own.tokens).sum());
        match is_older {
            true => Json(json!({"embedding": results[0].values})).into_response(),
            false => Json(Reply { model: app.name(), embeddings, prompt_eval_count }).into_response(),
        }
    };
    Batch::start(app, count, || internal::start_embedding(model, request), Box::new(finish))
}
