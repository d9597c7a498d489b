//! `inspect`: what is in a model's files, whether or not puna can run it.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use puna::internal::Size;
use puna_format::{Array, Checkpoint, Settings, Value};
use puna_models::Overrides;
use serde_json::{Map, Value as Json, json};

use crate::args::source::SourceArgs;
use crate::output;

/// Longer lists, such as vocabularies, are shown as their type and length.
const LONGEST_LIST: usize = 128;
const LONGEST_CELL: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Also list every tensor
    #[arg(long)]
    tensors: bool,
    /// Print JSON, with every tensor and with strings in full
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let checkpoint = Checkpoint::open(&args.source.fetch(&args.source.reference()?)?)?;
    let (format, settings) = match checkpoint.settings() {
        Settings::Gguf(metadata) => {
            ("GGUF", metadata.iter().map(|(key, value)| (key.into(), to_json(value))).collect())
        }
        Settings::HuggingFace { config, .. } => ("safetensors", config.as_object().cloned().unwrap_or_else(Map::new)),
    };
    let architecture = ["general.architecture", "model_type"].iter().find_map(|&key| settings.get(key)?.as_str());
    let model = puna_models::build(&checkpoint, &Overrides::default());
    let context = model.as_ref().ok().map(|model| model.trained_context);
    let problem = match model {
        Ok(_) => puna::Tokenizer::load(checkpoint.path()).err().map(|error| error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    let size = Size::of(&checkpoint);
    let files: Vec<_> = checkpoint.files().iter().map(|file| file.display().to_string()).collect();

    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        let tensors = checkpoint.tensors().iter().map(|tensor| {
            json!({"name": tensor.name, "type": tensor.ty.name(), "shape": tensor.shape, "bytes": tensor.data.len()})
        });
        let report = json!({
            "files": files, "format": format, "architecture": architecture, "parameters": size.parameters,
            "bytes": size.bytes, "context": context, "problem": problem, "settings": settings,
            "tensors": tensors.collect::<Vec<_>>(),
        });
        writeln!(out, "{report:#}")?;
        return Ok(out.flush()?);
    }

    let summary = files.into_iter().map(|file| ("file", file)).chain([
        ("format", format.into()),
        ("architecture", architecture.unwrap_or("unknown").into()),
        ("parameters", indicatif::HumanCount(size.parameters).to_string()),
        ("size", output::bytes(size.bytes)),
        ("tensors", tensor_types(&checkpoint)),
        ("context", context.map_or("unknown".into(), |tokens| tokens.to_string())),
        ("supported", problem.map_or("yes".into(), |problem| format!("no: {problem}"))),
    ]);
    output::table(&mut out, summary.map(|(name, value)| [name.into(), value]))?;
    writeln!(out)?;
    output::table(&mut out, settings.iter().map(|(key, value)| [key.clone(), cell(value)]))?;
    if args.tensors {
        writeln!(out)?;
        let rows = checkpoint.tensors().iter().map(|tensor| {
            let bytes = output::bytes(tensor.data.len() as u64);
            [tensor.name.clone(), tensor.ty.to_string(), format!("{:?}", tensor.shape), bytes]
        });
        output::table(&mut out, rows)?;
    }
    Ok(out.flush()?)
}

/// How many tensors there are of each type.
fn tensor_types(checkpoint: &Checkpoint) -> String {
    let mut counts = BTreeMap::new();
    checkpoint.tensors().iter().for_each(|tensor| *counts.entry(tensor.ty.name()).or_insert(0) += 1);
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Array(Array::Array(_)) => value.to_string().into(),
        Value::Array(list) if list.len() <= LONGEST_LIST => list.iter().map(|item| to_json(&item)).collect(),
        // Through text, an F32 keeps its short spelling. What JSON cannot hold, such as NaN, stays text.
        _ => value.to_string().parse().unwrap_or_else(|_| value.to_string().into()),
    }
}

fn cell(value: &Json) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
