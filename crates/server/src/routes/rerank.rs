//! Reranking, in the shape of Jina's and Cohere's APIs, or with `texts` in that of Text Embeddings Inference.

use axum::Json;
use axum::response::IntoResponse;
use puna::{Embedding, internal};
use serde_json::{Value, json};

use super::adapters;
use crate::app::App;
use crate::batch::{self, Batch, MOST_INPUTS};
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::openapi::{Doc, MODEL};

/// The query is tokenized with each document. This is its size times their number.
const MOST_QUERY_BYTES: usize = 32 << 20;

pub const DOC: Doc = Doc::plain(
    "Orders documents by how well they answer a query, with a reranker",
    &[
        ("query!", "string", "The question"),
        ("documents", "array", "Texts, or objects with a text"),
        ("texts", "array", "In place of documents, for a reply in the shape of Text Embeddings Inference"),
        MODEL,
        ("top_n", "integer", "Report only so many of the best"),
        ("return_documents", "boolean", "Report each document's text too; also return_text"),
        ("raw_scores", "boolean", "Scores are logits, as by default; false maps them to between 0 and 1"),
        adapters::FIELD,
    ],
);

const SHORTEN: &str = "shorten the documents";
const UNSUPPORTED: &[(&str, &str)] = &[
    ("max_tokens_per_doc", SHORTEN),
    ("max_chunks_per_doc", SHORTEN),
    ("truncate_prompt_tokens", SHORTEN),
    ("rank_fields", "put what is to be ranked in each document's `text`"),
];

pub fn translate(app: &App, body: &Field) -> Result<Batch> {
    if !app.model.is_reranker() {
        return Err(ApiError::disabled("reranking", "with a model that is a reranker"));
    }
    body.refuse(UNSUPPORTED)?;
    let (query, list) = (body.get("query").need::<&str>()?, body.any(&["documents", "texts"]));
    if list.items()?.len() > MOST_INPUTS {
        return Err(list.fail(format_args!("has over {MOST_INPUTS} items; send fewer")));
    }
    let texts = list.some_items()?.map(|item| if item.value.is_object() { item.get("text") } else { item });
    let documents: Vec<&str> = texts.map(|text| text.need()).collect::<Result<_>>()?;
    if query.len().saturating_mul(documents.len()) > MOST_QUERY_BYTES {
        let problem = format_args!("times the documents is over {} MiB; shorten it", MOST_QUERY_BYTES >> 20);
        return Err(body.get("query").fail(problem));
    }
    let ranking = Ranking {
        is_bare: !body.get("documents").is_given(),
        is_raw: body.get("raw_scores").optional()?.unwrap_or(true),
        most: body.get("top_n").count(0..=usize::MAX)?.unwrap_or(usize::MAX),
        texts: body
            .any(&["return_documents", "return_text"])
            .flag()?
            .then(|| documents.iter().map(|&text| text.into()).collect()),
    };
    let scales = adapters::scales(app, body)?;
    let pairs: Vec<_> = documents.iter().map(|&document| (query, document)).collect();
    let start = || internal::start_reranking(&app.model, &pairs, Some(&scales));
    Batch::start(app, documents.len(), start, Box::new(move |app, all| Json(ranking.write(app, &all)).into_response()))
}

struct Ranking {
    /// The reply is only the list.
    is_bare: bool,
    is_raw: bool,
    most: usize,
    texts: Option<Vec<String>>,
}

impl Ranking {
    fn write(&self, app: &App, results: &[Embedding]) -> Value {
        let mut ranked: Vec<_> = results.iter().map(|result| f64::from(result.values[0])).enumerate().collect();
        ranked.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let entry = |(index, logit): (usize, f64)| {
            let score = if self.is_raw { logit } else { 1.0 / (1.0 + (-logit).exp()) };
            let mut entry = json!({"index": index, if self.is_bare { "score" } else { "relevance_score" }: score});
            match &self.texts {
                Some(texts) if self.is_bare => entry["text"] = json!(texts[index]),
                Some(texts) => entry["document"] = json!({"text": texts[index]}),
                None => {}
            }
            entry
        };
        let ranked = ranked.into_iter().take(self.most).map(entry).collect();
        if self.is_bare {
            return ranked;
        }
        json!({"model": app.name(), "object": "list", "usage": batch::usage(results), "results": ranked})
    }
}
