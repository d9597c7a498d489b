//! The sampling settings that a model's publisher recommends.

use puna_format::{Settings, read_json};
use puna_sample::SamplingParams;

use crate::{Error, ErrorKind, Result};

/// The usual defaults, changed by GGUF's `general.sampling.*` or by the `generation_config.json` they are made from.
pub(crate) fn sampling(settings: &Settings) -> Result<SamplingParams> {
    let generation_config = match settings {
        Settings::HuggingFace { folder, .. } => Some(folder.join("generation_config.json")),
        Settings::Gguf(_) => None,
    };
    let json = generation_config
        .filter(|path| path.exists())
        .map(|path| read_json(&path).map_err(Error::format))
        .transpose()?;
    let number = |gguf: &str, hugging_face: &str| match settings {
        Settings::Gguf(metadata) => metadata.float(&format!("general.sampling.{gguf}")).map_err(Error::format),
        Settings::HuggingFace { .. } => {
            Ok(json.as_ref().and_then(|json| json[hugging_face].as_f64()).map(|x| x as f32))
        }
    };
    let usual = SamplingParams::default();
    let sequence = match settings {
        Settings::Gguf(metadata) => metadata.str("general.sampling.sequence").map_err(Error::format)?,
        Settings::HuggingFace { .. } => None,
    };
    let unknown = |error| {
        let cure = "or override that key";
        Error::new(ErrorKind::Unsupported, format!("in the model's general.sampling.sequence, {error}, {cure}"))
    };
    let steps =
        |names: &str| names.split_terminator(';').map(|name| name.parse().map_err(unknown)).collect::<Result<_>>();
    let order = sequence.filter(|names| !names.is_empty()).map(steps).transpose()?;
    let named_alike = |name| number(name, name);
    let window = |tokens: f32| if tokens < 0.0 { usize::MAX } else { tokens as usize };
    Ok(SamplingParams {
        temperature: number("temp", "temperature")?.unwrap_or(usual.temperature),
        top_k: named_alike("top_k")?.map_or(usual.top_k, |count| count as usize),
        top_p: named_alike("top_p")?.unwrap_or(usual.top_p),
        min_p: named_alike("min_p")?.unwrap_or(usual.min_p),
        repeat_penalty: named_alike("penalty_repeat")?.unwrap_or(usual.repeat_penalty),
        repeat_last_n: named_alike("penalty_last_n")?.map_or(usual.repeat_last_n, window),
        xtc_probability: named_alike("xtc_probability")?.unwrap_or(usual.xtc_probability),
        xtc_threshold: named_alike("xtc_threshold")?.unwrap_or(usual.xtc_threshold),
        mirostat: named_alike("mirostat")?.map_or(usual.mirostat, |version| version as u8),
        mirostat_tau: named_alike("mirostat_tau")?.unwrap_or(usual.mirostat_tau),
        mirostat_eta: named_alike("mirostat_eta")?.unwrap_or(usual.mirostat_eta),
        order: order.unwrap_or_else(|| usual.order.clone()),
        ..usual
    })
}
