//! Routes that describe the server.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use puna::{Request, internal};
use puna_engine::Choice;
use serde_json::{Value, json};

use crate::app::{App, aside, lock};
use crate::choice::{query, resolve};
use crate::error::{ApiError, Result};
use crate::openapi::Doc;
use crate::report::{BUILD, token_text};
use crate::{Server, settings};

pub const HEALTH_DOC: Doc = Doc::plain("Says whether the server can answer", &[]);
pub const PROPS_DOC: Doc = Doc::plain("Gives the server's settings and the chat template", &[]);
pub const METRICS_DOC: Doc = Doc::plain("Gives Prometheus metrics, with --metrics", &[]);

pub async fn health(State(server): State<Arc<Server>>) -> Result<Json<Value>> {
    // One of several is loaded afresh instead.
    if !server.models.is_several && server.models.loaded().iter().any(|app| app.engine().status().is_stopped) {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the engine has stopped; restart the server"));
    }
    server.models.loaded().iter().try_for_each(|app| app.model.health())?;
    Ok(Json(json!({"status": "ok"})))
}

/// What the list of models says of one that has been loaded.
pub fn about(app: &App) -> Value {
    let (model, size) = (&app.model, internal::size(&app.model));
    let meta = json!({
        "n_vocab": model.tokenizer().vocabulary_size(),
        "n_ctx": model.context(),
        "n_ctx_train": model.trained_context(),
        "n_embd": model.embedding_width(),
        "n_params": size.parameters,
        "size": size.bytes,
    });
    let vectors = if model.is_reranker() { "rerank" } else { "embedding" };
    let capabilities: Vec<_> = model
        .generates()
        .then_some("completion")
        .into_iter()
        .chain([vectors])
        .chain(model.sees_images().then_some("multimodal"))
        .collect();
    json!({"meta": meta, "capabilities": capabilities})
}

fn default_settings(app: &App) -> Result<Value> {
    let work = internal::prepare(&app.model, app.with_defaults(Request::tokens([0]), false))?.work;
    let Choice::Sample(params) = &work.choice else {
        return Err(ApiError::internal("the defaults draw no tokens; please report this"));
    };
    let mut settings = settings::report(params, work.max_tokens, &work.stop, &lock(&app.lora_scales));
    settings["seed"] = u32::MAX.into();
    Ok(settings)
}

pub fn props_of(app: &App, is_sleeping: bool) -> Result<Value> {
    let (model, generates) = (&app.model, app.model.generates());
    let params = if generates { default_settings(app)? } else { json!({}) };
    let spelling = |token: Option<u32>| token.map(|id| token_text(model, id)).unwrap_or_default();
    Ok(json!({
        "default_generation_settings": {"params": params, "n_ctx": model.context()},
        "total_slots": app.engine().config().sequences,
        "model_alias": app.name(),
        "model_path": app.config.model_path,
        "modalities": {"vision": model.sees_images(), "audio": false},
        "endpoint_slots": app.config.shows_slots,
        "endpoint_props": false,
        "endpoint_metrics": app.config.has_metrics,
        "chat_template": internal::template_source(model).unwrap_or_default(),
        "chat_template_caps": {"supports_tools": generates, "supports_tool_calls": generates, "supports_string_content": generates},
        "bos_token": spelling(model.tokenizer().bos()),
        "eos_token": spelling(internal::unwrap_tokenizer(model.tokenizer()).eos()),
        "build_info": BUILD,
        "is_sleeping": is_sleeping,
    }))
}

/// The model that a request asks about, unless it asks about a server of several.
async fn subject(server: &Server, uri: &Uri) -> Result<Option<String>> {
    match query(uri, "model") {
        None if server.models.default.is_none() => Ok(None),
        asked => resolve(server, asked).await.map(Some),
    }
}

/// Dashboards poll this, so it wakes no model and keeps none awake.
pub async fn props(State(server): State<Arc<Server>>, uri: Uri) -> Result<Json<Value>> {
    let models = &server.models;
    let Some(name) = subject(&server, &uri).await? else {
        return Ok(Json(json!({
            "role": "router",
            "max_instances": if models.most() == usize::MAX { 0 } else { models.most() },
            "models_autoload": models.autoloads,
            "default_generation_settings": {"params": null, "n_ctx": 0},
            "build_info": BUILD,
        })));
    };
    let app = match (models.peek(&name), models.last_props(&name)) {
        (Some(app), _) => app,
        (None, Some(props)) => return Ok(Json(props)),
        (None, None) => models.take(&name, models.autoloads).await?,
    };
    aside(move || props_of(&app, false).map(Json)).await
}

pub async fn metrics(State(server): State<Arc<Server>>, uri: Uri) -> Result<impl IntoResponse> {
    if !server.config.has_metrics {
        return Err(ApiError::disabled("metrics", "with --metrics"));
    }
    let app = subject(&server, &uri).await?.and_then(|name| server.models.peek(&name));
    let loaded = server.models.is_several.then(|| server.models.loaded().len());
    let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((kind, server.metrics.text(app.as_ref().map(|app| &app.metrics), loaded)))
}
