//! The sampling settings that a model's publisher recommends.

use puna_format::{FormatError, Settings, read_json};
use puna_sample::SamplingParams;

/// The usual defaults, changed by GGUF's `general.sampling.*` or by the `generation_config.json` they are made from.
pub(crate) fn sampling(settings: &Settings) -> Result<SamplingParams, FormatError> {
    let generation_config = match settings {
        Settings::HuggingFace { folder, .. } => Some(folder.join("generation_config.json")),
        Settings::Gguf(_) => None,
    };
    let json = generation_config.filter(|path| path.exists()).map(|path| read_json(&path)).transpose()?;
    let number = |gguf: &str, hugging_face: &str| match settings {
        Settings::Gguf(metadata) => metadata.float(&format!("general.sampling.{gguf}")),
        Settings::HuggingFace { .. } => {
            Ok(json.as_ref().and_then(|json| json[hugging_face].as_f64()).map(|x| x as f32))
        }
    };
    let usual = SamplingParams::default();
    let window = |tokens: f32| if tokens < 0.0 { usize::MAX } else { tokens as usize };
    Ok(SamplingParams {
        temperature: number("temp", "temperature")?.unwrap_or(usual.temperature),
        top_k: number("top_k", "top_k")?.map_or(usual.top_k, |count| count as usize),
        top_p: number("top_p", "top_p")?.unwrap_or(usual.top_p),
        min_p: number("min_p", "min_p")?.unwrap_or(usual.min_p),
        repeat_penalty: number("penalty_repeat", "penalty_repeat")?.unwrap_or(usual.repeat_penalty),
        repeat_last_n: number("penalty_last_n", "penalty_last_n")?.map_or(usual.repeat_last_n, window),
        ..usual
    })
}
