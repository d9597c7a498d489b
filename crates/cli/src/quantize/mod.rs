//! `quantize`: a smaller GGUF file of a model in either format.

mod args;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use puna_convert::{Calibration, Choices, Draft, Imatrix, Job, Split};
use puna_format::{Checkpoint, Settings};
use puna_hub::Reference;

use crate::{edit, imatrix, output, text, writing};
pub use args::Args;
use args::{Goal, Order};

pub fn run(mut args: Args) -> Result<()> {
    let Order { goal, output, threads } = args.order()?;
    let (choices, reference) = (args.choices(goal)?, args.source.reference()?);
    let imatrix = args.imatrix.as_deref().map(|path| read_imatrix(&args, path)).transpose()?;
    let checkpoint = Checkpoint::open(&args.source.fetch(&reference)?)?;
    ensure!(
        !args.keep_split || (matches!(checkpoint.settings(), Settings::Gguf(_)) && !matches!(goal, Goal::Size(_))),
        "--keep-split is for a GGUF model and a type; leave it out, and use `puna split` afterwards"
    );
    let name = writing::name_of(&reference, &checkpoint);
    let (mut draft, mut job) = (Draft::open(&checkpoint, &name)?, writing::job(threads)?);
    args.imatrix.iter().chain(&args.file).chain(&args.tensor_type_file).for_each(|input| draft.protect(input));
    edit::set_all(draft.metadata_mut(), &args.override_kv)?;

    let path = output.unwrap_or_else(|| usual_path(&reference, &checkpoint, &name, goal));
    let split = if args.keep_split { Split::AsSource } else { Split::None };
    if !args.dry_run {
        draft.shards(&path, split)?.iter().try_for_each(|shard| draft.check_output(&shard.path))?;
    }
    plan(&args, (goal, &choices), imatrix, &mut draft, &mut job)?;
    // Planning read the overrides, and then set keys that they may name.
    edit::set_all(draft.metadata_mut(), &args.override_kv)?;
    let unfitting: Vec<_> = draft.tensors().iter().filter_map(|planned| Some((planned, planned.unfitting?))).collect();
    if let Some((first, wanted)) = unfitting.first() {
        let (count, name, ty) = (unfitting.len(), &first.tensor.name, first.ty);
        output::notice(format_args!(
            "{count} tensors have rows that do not divide into blocks, so {name} is {ty} and not {wanted}"
        ));
    }

    let (shards, mut rows) = (draft.shards(&path, split)?, table(&draft));
    let (bytes, numbers) = (
        shards.iter().map(|shard| shard.bytes).sum::<u64>(),
        draft.tensors().iter().map(|planned| planned.tensor.numbers()).sum::<usize>(),
    );
    if !args.dry_run {
        let errors = writing::write(draft, &shards, args.report, &mut job)?;
        rows.iter_mut().zip(errors).for_each(|(row, error)| row[5] = format!("{:.2}%", 100.0 * error));
    }
    if args.dry_run || args.report {
        let head = ["tensor", "shape", "from", "to", "size", if args.report { "error" } else { "" }].map(String::from);
        let bits = format!("{:.2} bits a weight", 8.0 * bytes as f64 / numbers.max(1) as f64);
        let total = ["total".into(), bits, String::new(), String::new(), output::bytes(bytes), String::new()];
        output::table(&mut io::stdout().lock(), [head].into_iter().chain(rows).chain([total]))?;
    }
    Ok(())
}

/// Gives each tensor its type. Whatever can be refused is, before any calibration.
fn plan(
    args: &Args,
    (goal, choices): (Goal, &Choices),
    given: Option<Imatrix>,
    draft: &mut Draft,
    job: &mut Job,
) -> Result<()> {
    let text = args.file.as_deref().map(text::read_as_is).transpose()?;
    let own = text.as_deref().zip(args.file.as_deref());
    let whole =
        own.map_or_else(Calibration::sample, |(text, path)| Calibration::new(text, imatrix::dataset_name(path)));
    let calibration = Calibration { most_chunks: args.chunks.get(), ..whole };
    let has_all =
        given.as_ref().is_some_and(|imatrix| !matches!(goal, Goal::Size(_)) || !imatrix.sensitivities.is_empty());
    if has_all && text.is_some() {
        output::notice("the importance matrix has all that is needed, so the text is not used");
    }
    let importance = |draft: &Draft, job: &mut Job| match given.clone() {
        Some(imatrix) => anyhow::Ok(imatrix),
        None => Ok(draft.measure_importance(&calibration, job)?.0),
    };
    match goal {
        Goal::Copy => {}
        Goal::Mix(mix) => {
            draft.choose(mix, choices, job)?;
            if given.is_some() || args.calibrates() {
                draft.set_imatrix(importance(draft, job)?)?;
                draft.choose(mix, choices, job)?;
            }
            match draft.check_importance(Some(mix)) {
                Err(error) if args.dry_run => output::notice(error),
                checked => checked?,
            }
        }
        Goal::Size(bytes) => {
            draft.check_size(bytes, choices, job)?;
            if !has_all && text.is_none() {
                output::notice("measuring on a short text that is built in; -f gives one of your own");
            }
            draft.measure_sensitivity(importance(draft, job)?, &calibration, job)?;
            draft.fit(bytes, choices, job)?;
        }
    }
    Ok(())
}

fn read_imatrix(args: &Args, path: &Path) -> Result<Imatrix> {
    let mut imatrix = Imatrix::read(path)?;
    for part in args.include_weights.iter().chain(&args.exclude_weights) {
        let is_known = imatrix.entries.keys().any(|name| name.contains(part));
        ensure!(
            is_known,
            "no name in the importance matrix has {part:?} in it; `puna imatrix --show-statistics` lists them"
        );
    }
    let has = |name: &str, parts: &[String]| parts.iter().any(|part| name.contains(part));
    let is_included = |name: &str| args.include_weights.is_empty() || has(name, &args.include_weights);
    imatrix.entries.retain(|name, _| is_included(name) && !has(name, &args.exclude_weights));
    Ok(imatrix)
}

/// Beside a local GGUF file, under the name that llama.cpp's scripts expect. Otherwise in the working folder.
fn usual_path(reference: &Reference, checkpoint: &Checkpoint, name: &str, goal: Goal) -> PathBuf {
    let suffix = match goal {
        Goal::Copy => "COPY".into(),
        Goal::Mix(mix) => mix.to_string(),
        Goal::Size(bytes) => format!("{}MB", bytes as f64 / 1e6),
    };
    match (reference, checkpoint.settings()) {
        (Reference::Local(path), Settings::Gguf(_)) => path.with_file_name(format!("ggml-model-{suffix}.gguf")),
        _ => format!("{name}-{suffix}.gguf").into(),
    }
}

fn table(draft: &Draft) -> Vec<[String; 6]> {
    let row = |planned: &puna_convert::Planned| {
        let (tensor, size) = (&planned.tensor, output::bytes(planned.bytes() as u64));
        [
            tensor.name.clone(),
            format!("{:?}", tensor.shape),
            tensor.ty.to_string(),
            planned.ty.to_string(),
            size,
            String::new(),
        ]
    };
    draft.tensors().iter().map(row).collect()
}
