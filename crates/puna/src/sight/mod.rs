//! A model's vision tower: finding it, and placing its pictures in prompts.

mod worker;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use puna_cpu::CpuOptions;
use puna_engine::Picture;
use puna_format::Checkpoint;
use puna_models::towers::{self, Sketch, Tower};
use puna_plan::{Layout, Plan};

use crate::internal::Size;
use crate::options::Projector;
use crate::{Error, Image, LoadOptions, Result, Source};
use worker::{Order, Worker};

/// Each turn of a chat brings all its pictures again, so this many are remembered to be sound.
const KNOWN_PICTURES: usize = 1024;

/// A tower that has yet to meet its text model.
pub(crate) struct Found {
    pub tower: Tower,
    /// Of its own file, if it has one.
    pub bytes: u64,
}

pub(crate) fn blind(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("this model cannot see images: {cause}"))
}

impl Found {
    /// The inner error is for requests with images: a model whose own tower is of no use still reads text.
    pub fn new(
        source: Source,
        model: &Checkpoint,
        adapters: &[Checkpoint],
        options: &LoadOptions,
    ) -> Result<Result<Self>> {
        let open = |path: &std::path::Path| {
            let file = Checkpoint::open(path).map_err(Error::format)?;
            Ok(Self { tower: towers::build(&file).map_err(Error::model)?, bytes: Size::of(&file).bytes })
        };
        let none = || blind("it has no vision tower; use one that has, and for a GGUF file give its mmproj file too");
        let found = match &options.projector {
            Projector::Off => Err(blind("it was loaded without its vision tower; load it with that")),
            Projector::Given(source) => Ok(open(&source.clone().fetch(options)?)?),
            Projector::Found(path) => open(path).map_err(blind),
            Projector::Own if towers::is_within(model) => {
                towers::build(model).map(|tower| Self { tower, bytes: 0 }).map_err(blind)
            }
            Projector::Own => match source.fetch_projector(model.path(), options) {
                Ok(None) => Err(none()),
                Ok(Some(path)) => open(&path).map_err(blind),
                Err(error) => Err(blind(error)),
            },
        };
        let Ok(mut found) = found else { return Ok(found) };
        found.tower.limit(options.image_min_tokens, options.image_max_tokens).map_err(Error::model)?;
        let is_changed = adapters.iter().any(towers::is_changed_by);
        Ok(if is_changed {
            Err(blind("an adapter changes its tower, which puna cannot apply; merge that adapter"))
        } else {
            Ok(found)
        })
    }
}

pub(crate) struct Sight {
    tower: Arc<Tower>,
    worker: Arc<Worker>,
    /// The digests of pictures that have been decoded.
    known: Mutex<VecDeque<[u8; 32]>>,
}

impl Sight {
    pub fn new(tower: Tower, text_model: &Plan, cpu: &CpuOptions, options: &LoadOptions) -> Result<Self> {
        let (given, taken) = (tower.width(), text_model.ready_width());
        if given != taken || text_model.layout() != Layout::Decoder {
            return Err(Error::invalid(format!(
                "the vision projector makes embeddings of {given} numbers, which this model, with {taken}, cannot read; \
                 use the one that was made for it"
            )));
        }
        let tower = Arc::new(tower);
        let worker = Worker::start(Arc::clone(&tower), cpu, options.prefix_cache_bytes).map_err(Error::thread)?;
        Ok(Self { tower, worker: Arc::new(worker), known: Mutex::default() })
    }

    fn sketch(&self, (index, image): (usize, &Image)) -> Result<Sketch> {
        self.tower.sketch(image.size).map_err(|error| about(index, error))
    }

    /// How a template and a tokenizer are to write them.
    pub fn spell(&self, images: &[Image]) -> Result<puna_text::Images> {
        let all = images.iter().enumerate().map(|image| self.sketch(image).map(|sketch| (sketch.runs, sketch.end)));
        let (framing, all) = (&self.tower.framing, all.collect::<Result<_>>()?);
        Ok(puna_text::Images {
            placeholder: framing.placeholder(),
            inline: framing.inline(),
            stand_in: framing.stand_in(),
            all,
        })
    }

    /// What the engine needs of `images`, which have these places in a prompt. A damaged one is refused here.
    pub fn place(&self, images: &[Image], places: Vec<Vec<Range<usize>>>) -> Result<Vec<Picture>> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let place = |((index, image), runs): ((usize, &Image), _)| {
            if !known().contains(&image.digest) {
                puna_vision::decode(&image.file).map_err(|error| about(index, error))?;
                let mut known = known();
                known.push_front(image.digest);
                known.truncate(KNOWN_PICTURES);
            }
            let encoder = Arc::new(Order { image: image.clone(), worker: Arc::clone(&self.worker) });
            Ok(Picture { digest: image.digest, runs, reading: self.sketch((index, image))?.reading, encoder })
        };
        images.iter().enumerate().zip(places).map(place).collect()
    }
}

fn about(index: usize, error: puna_vision::ImageError) -> Error {
    Error::invalid(format!("image {}: {error}", index + 1))
}
