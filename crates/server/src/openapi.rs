//! The OpenAPI document, made from the table of routes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use crate::Server;
use crate::routes::{self, Route, adapters};
use crate::settings::{COUNTS, NUMBERS};

/// A field's name, with `!` if it is required; its types, apart by `|`; and what it means.
pub type FieldDoc = (&'static str, &'static str, &'static str);

pub struct Doc {
    summary: &'static str,
    pub fields: &'static [FieldDoc],
    generates: bool,
    is_chat: bool,
    is_list: bool,
    /// What it may answer with, besides JSON.
    media: &'static [&'static str],
}

impl Doc {
    pub const fn plain(summary: &'static str, fields: &'static [FieldDoc]) -> Self {
        Self { summary, fields, generates: false, is_chat: false, is_list: false, media: &[] }
    }

    /// For a route whose body is a list of objects with these fields.
    pub const fn list(summary: &'static str, fields: &'static [FieldDoc]) -> Self {
        Self { is_list: true, ..Self::plain(summary, fields) }
    }

    /// For a route that also takes the fields of sampling.
    pub const fn generating(summary: &'static str, fields: &'static [FieldDoc]) -> Self {
        Self { generates: true, media: &["text/event-stream"], ..Self::plain(summary, fields) }
    }

    /// For a route that streams lines of JSON.
    pub const fn lines(summary: &'static str, fields: &'static [FieldDoc]) -> Self {
        Self { media: &["application/x-ndjson"], ..Self::plain(summary, fields) }
    }

    /// For a route of the chat page.
    pub const fn page(summary: &'static str) -> Self {
        Self { media: &["text/html", "text/css", "text/javascript"], ..Self::plain(summary, &[]) }
    }

    /// For one that takes those of a conversation too.
    pub const fn chat(summary: &'static str, fields: &'static [FieldDoc]) -> Self {
        Self { is_chat: true, ..Self::generating(summary, fields) }
    }
}

pub const DOC: Doc = Doc::plain("Gives this document", &[]);

pub const MODEL: FieldDoc = ("model", "string", "A name from /v1/models, or any if the server has one model");

const GENERATING: &[FieldDoc] = &[
    MODEL,
    ("stream", "boolean", "Send server-sent events as the reply is made"),
    ("max_tokens", "integer", "The most tokens in the reply; also n_predict or max_completion_tokens"),
    ("min_tokens", "integer", "Choose no token that ends the reply until it has this many"),
    ("n", "integer", "Replies to each prompt, whose seeds count up from the seed"),
    ("seed", "integer", "Fixes the random draws; -1 is a fresh one"),
    ("stop", "string|array", "Strings that end the reply"),
    ("ignore_eos", "boolean", "Never choose a token that ends the reply"),
    ("logit_bias", "object|array", "From a token's id or a text to a number, or to false to ban it"),
    ("samplers", "string|array", "The samplers to use, in order, by letter or by name"),
    ("dry_sequence_breakers", "string|array", "Texts that end a repetition for DRY"),
    ("grammar", "string", "A GBNF grammar for the answer"),
    ("json_schema", "object|boolean", "A JSON schema for the answer"),
    ("regex", "string", "A regular expression for the answer"),
    ("cache_prompt", "boolean", "Use the prefix cache, as by default"),
    adapters::FIELD,
    ("id_slot", "integer", "The slot that is to remember this request"),
    ("n_keep", "integer", "With --context-shift, the tokens to keep; -1 is the whole prompt"),
    ("n_indent", "integer", "End at a line with less indent than this"),
    ("t_max_predict_ms", "integer", "End at the first line end after this time"),
    ("return_progress", "boolean", "In completions of text or chat, stream the progress of the prompt"),
    ("timings_per_token", "boolean", "In completions of text or chat, put timings in every chunk"),
];

const CHAT: &[FieldDoc] = &[
    ("chat_template_kwargs", "object", "Variables for the chat template"),
    ("thinking_budget_tokens", "integer", "The most tokens of reasoning"),
    ("reasoning_format", "string", "none leaves reasoning in the text"),
    ("parallel_tool_calls", "boolean", "Allow several calls in a reply, as by default"),
    ("continue_final_message", "boolean", "Continue a last message from the assistant"),
    ("add_generation_prompt", "boolean", "End the prompt with the opening of a reply, as by default"),
];

fn object(fields: impl Iterator<Item = FieldDoc>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, types, description) in fields {
        required.extend(name.strip_suffix('!'));
        let types: Vec<_> = types.split('|').chain((!name.ends_with('!')).then_some("null")).collect();
        properties.insert(name.trim_end_matches('!').into(), json!({"type": types, "description": description}));
    }
    json!({"type": "object", "properties": properties, "required": required})
}

fn operation(server: &Server, doc: &Doc, path: &str) -> Value {
    let of = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let mut success = json!({if path == "/metrics" { "application/openmetrics-text" } else { "application/json" }: {}});
    doc.media.iter().for_each(|kind| success[kind] = json!({}));
    let error =
        if path.starts_with("/api/") { object([("error!", "string", "The message")].into_iter()) } else { of("Error") };
    let failure = json!({"description": "The cause and the cure", "content": {"application/json": {"schema": error}}});
    let mut operation = json!({"summary": doc.summary, "responses": {"200": {"description": "Success", "content": success}, "default": failure}});
    if !doc.fields.is_empty() {
        let shared = [(doc.generates, "Sampling"), (doc.is_chat, "Chat")]
            .into_iter()
            .filter(|(has, _)| *has)
            .map(|(_, name)| of(name));
        let parts: Vec<_> = [object(doc.fields.iter().copied())].into_iter().chain(shared).collect();
        let schema = if doc.is_list { json!({"type": "array", "items": parts[0]}) } else { json!({"allOf": parts}) };
        operation["requestBody"] =
            json!({"required": !path.starts_with("/slots/"), "content": {"application/json": {"schema": schema}}});
    }
    let parameter = |name, place, schema| json!({"name": name, "in": place, "required": true, "schema": schema});
    if path.starts_with("/slots/") {
        let action = parameter("action", "query", json!({"enum": ["save", "restore", "erase"]}));
        operation["parameters"] = json!([parameter("id", "path", json!({"type": "integer"})), action]);
    } else if path.ends_with("id}") {
        operation["parameters"] = json!([parameter("id", "path", json!({"type": "string"}))]);
    }
    if server.dialect.is_public(path) {
        operation["security"] = json!([]);
    }
    operation
}

pub async fn document(State(server): State<Arc<Server>>) -> Json<Value> {
    let mut paths = json!({});
    for Route { method, paths: names, doc, .. } in routes::all() {
        names.iter().for_each(|path| {
            paths[path.replace('*', "")][method.as_str().to_lowercase()] = operation(&server, doc, path)
        });
    }
    let numbers = NUMBERS.iter().map(|(names, ..)| (names[0], "number", "A sampler's setting"));
    let counts = COUNTS.iter().map(|(names, ..)| (names[0], "integer", "A sampler's setting"));
    let error = object(
        [
            ("message!", "string", "The cause and the cure"),
            ("type!", "string", "Its kind"),
            ("param", "string", "The field at fault"),
        ]
        .into_iter(),
    );
    let schemas = json!({
        "Sampling": object(GENERATING.iter().copied().chain(numbers).chain(counts)),
        "Chat": object(CHAT.iter().copied()),
        "Error": {"type": "object", "properties": {"error": error}, "required": ["error"]},
    });
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "puna", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": if server.config.api_prefix.is_empty() { "/" } else { &server.config.api_prefix }}],
        "security": if server.config.access.keys.is_empty() { json!([]) } else { json!([{"key": []}]) },
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }))
}
