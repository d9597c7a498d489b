//! A loaded model.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use puna::{EmbedRequest, internal};
use puna_server::local::{self, Ask, Local};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::call::{Call, bytes, floats};
use crate::errors::{detached, invalid, of_model, of_route};
use crate::files::{Options, source};
use crate::lifetime::{Held, Life};
use crate::text::{Template, Tokenizer};

struct Open {
    local: Local,
    /// Closing ends them, since each keeps the weights in memory.
    calls: Vec<Weak<Held<local::Call>>>,
}

#[pyclass(frozen)]
pub struct Model(Held<Open>);

impl Model {
    fn local(&self) -> PyResult<Local> {
        self.0.with(|open| open.local.clone())
    }

    fn model(&self) -> PyResult<puna::Model> {
        self.0.with(|open| open.local.model().clone())
    }
}

fn ask(body: &str, template: Option<&Template>, is_steered: bool) -> PyResult<Ask> {
    let (body, template) =
        (serde_json::from_str(body).map_err(invalid)?, template.map(|template| Arc::clone(&template.0)));
    Ok(Ask { body, template, is_steered, spares_prompt: true })
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, name: PathBuf, options: &Options, check_caller: Py<PyAny>) -> PyResult<Self> {
        let (life, options) = (Life::new(check_caller), options.0.clone());
        let model = life.aside(py, move || puna::Model::load_with(source(name), &options).map_err(of_model))?;
        Ok(Self(Held::new(&life, Open { local: Local::new(model, String::new()), calls: Vec::new() })))
    }

    fn tokenizer(&self) -> PyResult<Tokenizer> {
        Ok(Tokenizer(self.model()?.tokenizer().clone()))
    }

    fn facts(&self) -> PyResult<HashMap<&str, usize>> {
        const RANK: usize = 4;
        let model = self.model()?;
        Ok(HashMap::from([
            ("context", model.context()),
            ("trained_context", model.trained_context()),
            ("vocabulary", internal::engine(&model).config().vocabulary_size),
            ("embedding_width", model.embedding_width()),
            ("pooling", if model.is_reranker() { RANK } else { model.pooling() as usize }),
        ]))
    }

    /// What was asked of its placement and has no effect.
    fn notices(&self) -> PyResult<Vec<String>> {
        Ok(internal::notices(&self.model()?).to_vec())
    }

    /// The engine's work so far.
    fn counts(&self) -> PyResult<HashMap<&str, u64>> {
        let status = internal::engine(&self.model()?).status();
        Ok(HashMap::from([
            ("unfinished", status.unfinished as u64),
            ("steps", status.totals.steps),
            ("sequences", status.totals.sequences),
            ("cached", status.totals.cached_tokens),
            ("generated", status.totals.generated_tokens),
            ("drafted", status.totals.drafted_tokens),
        ]))
    }

    fn start(&self, py: Python, body: &str, template: Option<&Template>, is_steered: bool) -> PyResult<Call> {
        let (local, ask, life) = (self.local()?, ask(body, template, is_steered)?, &self.0.life);
        let call = Arc::new(Held::new(life, life.wait(py, async { local.start(&ask).await.map_err(of_route) })?));
        self.0.with(|open| {
            open.calls.retain(|call| call.strong_count() > 0);
            open.calls.push(Arc::downgrade(&call));
        })?;
        Ok(Call(call))
    }

    /// Each reply's.
    fn prompts(&self, py: Python, body: &str, template: Option<&Template>) -> PyResult<Vec<Vec<u32>>> {
        let (local, ask) = (self.local()?, ask(body, template, false)?);
        detached(py, || {
            Ok(local.prepare(&ask).map_err(of_route)?.into_iter().map(|request| request.work.prompt).collect())
        })
    }

    /// The first token of a completion, if its prompt gave these logits.
    fn draw(&self, py: Python, body: &str, logits: &[u8]) -> PyResult<u32> {
        let (local, ask) = (self.local()?, Ask { spares_prompt: false, ..ask(body, None, false)? });
        detached(py, || {
            internal::draw(local.prepare(&ask).map_err(of_route)?.remove(0), &floats(logits)).map_err(of_model)
        })
    }

    fn logits<'py>(&self, py: Python<'py>, tokens: Vec<u32>, first: usize) -> PyResult<Bound<'py, PyByteArray>> {
        let model = self.model()?;
        Ok(bytes(
            py,
            &self.0.life.wait(py, async { internal::logits(&model, &tokens, first).await.map_err(of_model) })?,
        ))
    }

    fn embed<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Vec<u32>>,
        normalize: bool,
    ) -> PyResult<Vec<Bound<'py, PyByteArray>>> {
        let request = inputs.into_iter().fold(EmbedRequest::default(), EmbedRequest::add_tokens).normalize(normalize);
        let model = self.model()?;
        let work = async {
            internal::start_embedding(&model, request).map_err(of_model)?.wait_async().await.map_err(of_model)
        };
        Ok(self.0.life.wait(py, work)?.iter().map(|embedding| bytes(py, &embedding.values)).collect())
    }

    fn rerank(&self, py: Python, query: &str, documents: Vec<String>) -> PyResult<Vec<f32>> {
        let (model, pairs): (_, Vec<_>) =
            (self.model()?, documents.iter().map(|document| (query, document.as_str())).collect());
        let work = async {
            internal::start_reranking(&model, &pairs, None).map_err(of_model)?.wait_async().await.map_err(of_model)
        };
        Ok(self.0.life.wait(py, work)?.iter().map(|result| result.values[0]).collect())
    }

    fn cached_length(&self, py: Python, tokens: Vec<u32>) -> PyResult<usize> {
        let model = self.model()?;
        self.0.life.aside(py, move || internal::engine(&model).cached_length(&tokens).map_err(invalid))
    }

    fn save_state(&self, py: Python, tokens: Vec<u32>, path: PathBuf) -> PyResult<u64> {
        let model = self.model()?;
        self.0.life.aside(py, move || model.save_state(&tokens, path).map_err(of_model))
    }

    fn load_state(&self, py: Python, path: PathBuf) -> PyResult<Vec<u32>> {
        let model = self.model()?;
        self.0.life.aside(py, move || model.load_state(path).map_err(of_model))
    }

    fn close(&self, py: Python) {
        let calls = self.0.with(|open| std::mem::take(&mut open.calls)).unwrap_or_default();
        self.0.life.close();
        py.detach(|| {
            calls.iter().filter_map(Weak::upgrade).for_each(|call| call.release());
            self.0.release();
        });
    }
}
