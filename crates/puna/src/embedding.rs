//! Texts to vectors, and pairs of texts to scores.

use std::sync::Arc;

use puna_engine::{Choice, Event, Generation, Request};

use crate::prepare::check_size;
use crate::{Error, ErrorKind, Model, Result};

/// Whatever a text spells stays text.
const AS_TEXT: puna_text::EncodeOptions = puna_text::EncodeOptions { add_special: true, parse_special: false };

/// How the embeddings of a text's tokens become the text's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// They stay apart.
    None,
    /// Their mean.
    Mean,
    /// The first token's, which BERT calls CLS.
    First,
    /// The last token's.
    Last,
}

const POOLINGS: [(Pooling, puna_plan::Pooling); 4] = [
    (Pooling::None, puna_plan::Pooling::None),
    (Pooling::Mean, puna_plan::Pooling::Mean),
    (Pooling::First, puna_plan::Pooling::First),
    (Pooling::Last, puna_plan::Pooling::Last),
];

impl Pooling {
    pub(crate) fn inner(self) -> puna_plan::Pooling {
        POOLINGS[self as usize].1
    }
}

#[derive(Clone, Debug)]
enum Input {
    Text(String),
    Tokens(Vec<u32>),
}

/// Inputs to [embed](Model::embed). Pooling and normalising follow the model's files unless they are set.
///
/// ```
/// let request = puna::EmbedRequest::texts(["a llama", "an alpaca"]).dimensions(128);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedRequest {
    inputs: Vec<Input>,
    pooling: Option<Pooling>,
    normalize: Option<bool>,
    dimensions: Option<usize>,
    lora_scales: Option<Arc<[f32]>>,
}

impl EmbedRequest {
    /// Each gets the tokens that the model expects around a text. Control tokens spelled in it stay text.
    pub fn texts(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        texts.into_iter().fold(Self::default(), Self::add_text)
    }

    /// Adds a text.
    pub fn add_text(mut self, text: impl Into<String>) -> Self {
        self.inputs.push(Input::Text(text.into()));
        self
    }

    /// Adds an input of exactly these tokens.
    pub fn add_tokens(mut self, tokens: impl Into<Vec<u32>>) -> Self {
        self.inputs.push(Input::Tokens(tokens.into()));
        self
    }

    /// Replaces the model's pooling.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Some(pooling), ..self }
    }

    /// Whether each vector is scaled to length 1. Without pooling, they are by default not.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize: Some(normalize), ..self }
    }

    /// Keeps only the first numbers of each vector, before normalising. That suits models that were trained for it.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// A scale for each of the model's [adapters](crate::LoadOptions::lora), in their order.
    pub fn lora_scales(self, scales: impl IntoIterator<Item = f32>) -> Self {
        Self { lora_scales: Some(scales.into_iter().collect()), ..self }
    }
}

/// What one input gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// Its vector, or without pooling each token's, end to end.
    pub values: Vec<f32>,
    /// How many tokens it has.
    pub tokens: usize,
}

/// How well a document answers a query.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The model's logit. Higher is better.
    pub score: f32,
    /// How many tokens the pair has.
    pub tokens: usize,
}

impl Model {
    /// The embedding of each input. They share steps with each other and with all other requests.
    ///
    /// An input that is longer than the [context](Self::context) is refused, and never cut.
    ///
    /// ```no_run
    /// let model = puna::Model::load("sentence-transformers/all-MiniLM-L6-v2")?;
    /// let embeddings = model.embed(puna::EmbedRequest::texts(["a llama", "an alpaca"]))?;
    /// assert_eq!(embeddings[0].values.len(), model.embedding_width());
    /// # Ok::<(), puna::Error>(())
    /// ```
    pub fn embed(&self, request: EmbedRequest) -> Result<Vec<Embedding>> {
        self.start_embedding(request)?.wait()
    }

    /// The score of each document, in their order. The model must be a [reranker](Self::is_reranker).
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Score>> {
        let pairs: Vec<_> = documents.iter().map(|document| (query, document.as_ref())).collect();
        let results = self.start_reranking(&pairs, None)?.wait()?;
        Ok(results.iter().map(|result| Score { score: result.values[0], tokens: result.tokens }).collect())
    }

    /// The numbers in an embedding.
    pub fn embedding_width(&self) -> usize {
        self.0.engine.config().embedding_width
    }

    /// The pooling of requests that name none.
    pub fn pooling(&self) -> Pooling {
        POOLINGS.iter().find(|(_, inner)| *inner == self.0.embedding.pooling).map_or(Pooling::None, |pair| pair.0)
    }

    /// Whether it scores pairs of texts, in place of embedding them.
    pub fn is_reranker(&self) -> bool {
        self.0.embedding.is_score
    }

    pub(crate) fn start_embedding(&self, request: EmbedRequest) -> Result<Pending> {
        if self.is_reranker() {
            return Err(Error::invalid(
                "this model scores pairs of texts; rerank with it, or choose an embedding model",
            ));
        }
        let (width, pooling) = (self.embedding_width(), request.pooling.unwrap_or(self.pooling()));
        let kept = request.dimensions.unwrap_or(width);
        if !(1..=width).contains(&kept) {
            return Err(Error::invalid(format!(
                "{kept} dimensions were asked for; give from 1 to this model's {width}"
            )));
        }
        let work = request.inputs.into_iter().map(|input| {
            let tokens = match input {
                Input::Text(text) => {
                    check_size(text.len(), self.context()).map(|()| self.tokenizer().0.encode(&text, AS_TEXT))?
                }
                Input::Tokens(tokens) => tokens,
            };
            Ok(Request {
                adapter_scales: request.lora_scales.clone(),
                ..Request::new(tokens, Choice::Embed(pooling.inner()))
            })
        });
        self.start(work, kept, request.normalize.unwrap_or(self.0.embedding.normalises && pooling != Pooling::None))
    }

    pub(crate) fn start_reranking(&self, pairs: &[(&str, &str)], lora_scales: Option<&[f32]>) -> Result<Pending> {
        if !self.is_reranker() {
            return Err(Error::invalid("this model is not a reranker; use a cross-encoder, or compare embeddings"));
        }
        let work = pairs.iter().map(|(query, document)| {
            check_size(query.len() + document.len(), self.context())?;
            let (tokens, segments) = self.tokenizer().0.encode_pair(query, document, AS_TEXT);
            let second_segment = segments.iter().position(|&segment| segment > 0);
            let adapter_scales = lora_scales.map(Arc::from);
            Ok(Request {
                second_segment,
                adapter_scales,
                ..Request::new(tokens, Choice::Embed(self.0.embedding.pooling))
            })
        });
        self.start(work, 1, false)
    }

    fn start(&self, work: impl Iterator<Item = Result<Request>>, kept: usize, normalises: bool) -> Result<Pending> {
        let check = |(index, request): (usize, Result<Request>)| {
            let checked = request
                .and_then(|request| request.check(self.0.engine.config()).map(|()| request).map_err(Error::engine));
            let request = checked.map_err(|error| Error::new(error.kind(), format!("in input {index}, {error}")))?;
            Ok(Request { stream: false, ..request })
        };
        let work: Vec<_> = work.enumerate().map(check).collect::<Result<_>>()?;
        let lengths = work.iter().map(|request| request.prompt.len()).collect();
        let inputs = self.0.engine.submit_together(work).map_err(Error::engine)?;
        Ok(Pending { inputs, lengths, width: self.embedding_width(), kept, normalises })
    }
}

/// Embeddings in progress. Dropping this cancels them.
#[must_use]
pub struct Pending {
    inputs: Vec<Generation>,
    lengths: Vec<usize>,
    width: usize,
    kept: usize,
    normalises: bool,
}

impl Pending {
    /// Blocks until all are done.
    pub fn wait(mut self) -> Result<Vec<Embedding>> {
        // The last comes last, so the thread seldom wakes to take a core from the model.
        let events: Vec<_> = self.inputs.iter_mut().rev().map(Generation::next).collect();
        self.finish(events)
    }

    /// The same, without blocking the thread.
    pub async fn wait_async(mut self) -> Result<Vec<Embedding>> {
        let mut events = Vec::new();
        for input in self.inputs.iter_mut().rev() {
            events.push(input.next_async().await);
        }
        self.finish(events)
    }

    /// `events` has the first of each input, from the last to the first.
    fn finish(&self, events: Vec<Option<Result<Event, puna_engine::EngineError>>>) -> Result<Vec<Embedding>> {
        let finish =
            |(event, &tokens): (Option<Result<_, _>>, &usize)| match event.transpose().map_err(Error::engine)? {
                Some(Event::Embedding(values)) if values.iter().all(|value| value.is_finite()) => Ok(Embedding {
                    values: values.chunks(self.width).flat_map(|row| self.shape(&row[..self.kept])).collect(),
                    tokens,
                }),
                _ => Err(Error::new(
                    ErrorKind::BadModel,
                    "the model gave a number that is not finite; download or convert it again",
                )),
            };
        events.into_iter().rev().zip(&self.lengths).map(finish).collect()
    }

    fn shape<'a>(&self, vector: &'a [f32]) -> impl Iterator<Item = f32> + use<'a> {
        let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let divisor = if self.normalises && length > 0.0 { length } else { 1.0 };
        vector.iter().map(move |&value| (f64::from(value) / divisor) as f32)
    }
}
