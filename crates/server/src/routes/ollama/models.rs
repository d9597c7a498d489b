//! Ollama's lists of models. They read files' headers, and load nothing.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use puna::LoadOptions;
use puna::internal::{self, Size};
use puna_format::{Checkpoint, Settings};
use puna_text::ChatTemplate;
use serde_json::{Value, json};

use crate::Server;
use crate::app::aside;
use crate::body::Body;
use crate::choice::resolve;
use crate::error::{ApiError, Result};
use crate::models::Listed;
use crate::openapi::Doc;
use crate::report::{merged, timestamp};

/// Clients turn features on by this, so it is that of the API that is served.
const API_VERSION: &str = "0.12.11";

/// Ollama's way to say "never".
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub const TAGS_DOC: Doc = Doc::plain("Lists the models, as Ollama does", &[]);
pub const PS_DOC: Doc = Doc::plain("Lists the models in memory, as Ollama does", &[]);
pub const SHOW_DOC: Doc = Doc::plain("Describes a model, as Ollama does", &[super::MODEL]);
pub const VERSION_DOC: Doc = Doc::plain("Gives the version of Ollama's API, and puna's own", &[]);

fn open(model: &Listed) -> Option<Checkpoint> {
    internal::open(model.path.as_deref()?.into(), &LoadOptions::new().offline(true)).ok()
}

fn family(checkpoint: &Checkpoint) -> &str {
    match checkpoint.settings() {
        Settings::Gguf(metadata) => metadata.str("general.architecture").ok().flatten(),
        Settings::HuggingFace { config, .. } => config["model_type"].as_str(),
    }
    .unwrap_or_default()
}

fn details(checkpoint: &Checkpoint) -> Value {
    let bytes_of = |ty| checkpoint.tensors().iter().filter(|own| own.ty == ty).map(|own| own.data.len()).sum::<usize>();
    let commonest = puna_format::TensorType::ALL.iter().max_by_key(|&&ty| bytes_of(ty)).map(|ty| ty.name());
    let count = Size::of(checkpoint).parameters as f64;
    json!({
        "parent_model": "",
        "format": if matches!(checkpoint.settings(), Settings::Gguf(_)) { "gguf" } else { "safetensors" },
        "family": family(checkpoint),
        "families": [family(checkpoint)],
        "parameter_size": if count < 1e9 { format!("{:.2}M", count / 1e6) } else { format!("{:.1}B", count / 1e9) },
        "quantization_level": commonest,
    })
}

fn summary(model: &Listed, checkpoint: Option<&Checkpoint>) -> Value {
    let modified = model
        .path
        .as_deref()
        .and_then(|path| Path::metadata(path).ok()?.modified().ok())
        .unwrap_or(SystemTime::UNIX_EPOCH);
    let (name, size) = (&model.names[0], checkpoint.map_or(0, |checkpoint| Size::of(checkpoint).bytes));
    // Reading all the weights would take minutes, and clients only compare this.
    let digest = ring::digest::digest(&ring::digest::SHA256, format!("{name} {size} {modified:?}").as_bytes());
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let details = checkpoint.map_or(json!({}), details);
    json!({"name": name, "model": name, "modified_at": timestamp(modified), "size": size, "digest": digest, "details": details})
}

pub async fn tags(State(server): State<Arc<Server>>) -> Result<Json<Value>> {
    let models = server.models.list().await;
    aside(move || {
        Ok(Json(json!({"models": models.iter().map(|model| summary(model, open(model).as_ref())).collect::<Value>()})))
    })
    .await
}

pub async fn ps(State(server): State<Arc<Server>>) -> Result<Json<Value>> {
    let describe = |model: Listed| {
        let expires = timestamp(SystemTime::now() + model.time_left.unwrap_or(CENTURY).min(CENTURY));
        let state = json!({"expires_at": expires, "context_length": model.about["meta"]["n_ctx"]});
        merged(summary(&model, open(&model).as_ref()), state)
    };
    let loaded = server.models.list().await.into_iter().filter(|model| model.status == "loaded");
    aside(move || Ok(Json(json!({"models": loaded.map(describe).collect::<Value>()})))).await
}

pub async fn show(State(server): State<Arc<Server>>, body: Body) -> Result<Json<Value>> {
    let name = resolve(&server, aside(move || body.model_or_name()).await?).await?;
    let model = server.models.list().await.into_iter().find(|model| model.names[0] == name);
    let model = model.ok_or_else(|| ApiError::not_found("the model has gone; /api/tags lists those that are left"))?;
    aside(move || {
        let checkpoint = open(&model);
        let template = checkpoint.as_ref().and_then(|checkpoint| ChatTemplate::load(checkpoint).ok().flatten());
        let described = json!({
            "template": template.as_ref().map_or("", ChatTemplate::source),
            "model_info": checkpoint.as_ref().map_or(json!({}), settings),
            "capabilities": capabilities(&model, checkpoint.as_ref().map_or("", family)),
        });
        Ok(Json(merged(summary(&model, checkpoint.as_ref()), described)))
    })
    .await
}

/// By GGUF's names, and without lists.
fn settings(checkpoint: &Checkpoint) -> Value {
    let (family, count) = (family(checkpoint), Size::of(checkpoint).parameters);
    let mut all = json!({"general.architecture": family, "general.parameter_count": count});
    match checkpoint.settings() {
        Settings::HuggingFace { config, .. } => {
            for (ours, theirs) in [("context_length", "max_position_embeddings"), ("embedding_length", "hidden_size")] {
                all[format!("{family}.{ours}")] = config.get("text_config").unwrap_or(config)[theirs].clone();
            }
        }
        Settings::Gguf(metadata) => {
            for (key, value) in metadata.iter().filter(|(key, _)| !key.starts_with("tokenizer.chat_template")) {
                match value {
                    puna_format::Value::Array(_) => {}
                    puna_format::Value::String(text) => all[key] = text.as_str().into(),
                    scalar => all[key] = scalar.to_string().parse().unwrap_or_default(),
                }
            }
        }
    }
    all
}

/// Until a model has been loaded, its family decides.
fn capabilities(model: &Listed, family: &str) -> Vec<&'static str> {
    let has = |name: &str| model.about["capabilities"].as_array().map(|known| known.iter().any(|own| own == name));
    let usual = if has("completion").unwrap_or(!family.contains("bert")) {
        &["completion", "tools"][..]
    } else {
        &["embedding"]
    };
    usual.iter().copied().chain((has("multimodal") == Some(true)).then_some("vision")).collect()
}

pub async fn version() -> Json<Value> {
    Json(json!({"version": API_VERSION, "puna": env!("CARGO_PKG_VERSION")}))
}
