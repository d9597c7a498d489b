//! Makes the GGUF file that `owner/repo:TYPE` names, where the repository has only a checkpoint.

use std::path::PathBuf;

use puna_convert::{Calibration, Choices, ConvertError, Draft, Job, Mix, Requantize, Split};
use puna_format::Checkpoint;

use crate::{Error, Result};

/// How far the conversion of a checkpoint has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Conversion<'a> {
    /// The model that is being made, as `owner/repo:TYPE`.
    pub model: &'a str,
    /// What is being done, in words for people. The smallest types have a phase of calibration before the writing.
    pub phase: &'a str,
    /// The phase's work so far, in units of its own.
    pub done: u64,
    /// All of the phase's work.
    pub total: u64,
}

/// The usual spelling of a type that a checkpoint can be converted to.
pub fn type_label(wanted: &str) -> Option<String> {
    // `quantize` takes a type's number too, but after a colon that is more likely a size or a version.
    let is_name = wanted.starts_with(char::is_alphabetic);
    wanted.parse::<Mix>().ok().filter(|_| is_name).map(|mix| mix.to_string())
}

/// Whether the conversion first runs the model on the built-in text.
pub fn calibrates(conversion: &puna_hub::Conversion) -> bool {
    conversion.label().parse().is_ok_and(Mix::needs_importance)
}

/// Writes the file into the cache, and gives its path.
pub fn convert(conversion: puna_hub::Conversion, job: &mut Job) -> Result<PathBuf> {
    write(&conversion, job).map_err(|error| {
        let error = Error::convert(error);
        Error::new(error.kind(), format!("cannot make {}: {error}", conversion.reference()))
    })?;
    conversion.finish().map_err(Error::hub)
}

fn write(conversion: &puna_hub::Conversion, job: &mut Job) -> Result<(), ConvertError> {
    let (mix, output): (Mix, _) = (conversion.label().parse()?, conversion.output());
    let checkpoint = Checkpoint::open(conversion.checkpoint())?;
    let mut draft = Draft::of_model(&checkpoint, conversion.name())?;
    draft.check_output(&output)?;
    if mix.usual_type().is_quantized() {
        if mix.needs_importance() {
            let (imatrix, _) = draft.measure_importance(&Calibration::sample(), job)?;
            draft.set_imatrix(imatrix)?;
        }
        draft.choose(mix, &Choices { requantize: Requantize::Keep, ..Choices::default() }, job)?;
        draft.check_importance(Some(mix))?;
    } else {
        draft.set_precision(mix.usual_type());
    }
    // A model whose tower puna lacks is still of use for text.
    if let Some(Ok(projector)) = Draft::of_projector(&checkpoint, conversion.name()) {
        let shards = projector.shards(&puna_hub::projector_beside(&output), Split::None)?;
        projector.write(&shards, false, job)?;
    }
    let shards = draft.shards(&output, Split::None)?;
    draft.write(&shards, false, job).map(drop)
}
