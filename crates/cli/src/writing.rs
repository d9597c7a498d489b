//! Long work on a model's files, with a progress bar, so that Ctrl-C leaves nothing behind.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use puna::internal::{self, Isa, MOST_THREADS, default_threads};
use puna_convert::{Draft, Job, Progress, Shard};
use puna_format::{Checkpoint, Settings};
use puna_hub::{Conversion, Reference};

use crate::{interrupt, output};

/// 0 threads means one a core. While the job exists, a signal stops its work and not the program.
pub fn job(threads: usize) -> Result<Job<'static>> {
    anyhow::ensure!(threads <= MOST_THREADS, "{threads} threads are too many; give at most {MOST_THREADS}");
    let deferred = interrupt::defer();
    let style = ProgressStyle::with_template("{prefix} {msg:32!} {wide_bar} {percent}% {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = if output::is_quiet() { ProgressBar::hidden() } else { ProgressBar::new(1).with_style(style) };
    let (bar, mut shown) = (bar.with_finish(ProgressFinish::AndClear), ("", 0));
    let report = move |Progress { phase, tensor, done, total }: Progress| {
        let _as_long_as_the_job = &deferred;
        if phase != shown.0 {
            bar.reset();
            bar.set_prefix(phase);
            shown = (phase, 0);
        }
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(output::printable(tensor));
        // A log gets a line now and then, but none for work that is over at once.
        if bar.is_hidden() && bar.elapsed().as_secs() / 5 > shown.1 {
            shown.1 = bar.elapsed().as_secs() / 5;
            output::status(format_args!("{phase}: {}%", 100 * done / total.max(1)));
        }
        if done == total {
            bar.finish_and_clear();
        }
        if interrupt::was_asked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    Ok(Job::new(Isa::detect()?, if threads == 0 { default_threads() } else { threads }, report)?)
}

/// Writes the files and says so. The result is that of [`Draft::write`].
pub fn write(draft: Draft, shards: &[Shard], measures: bool, job: &mut Job) -> Result<Vec<f64>> {
    let errors = draft.write(shards, measures, job)?;
    for Shard { path, bytes, .. } in shards {
        output::status(format_args!("wrote {} ({})", path.display(), output::bytes(*bytes)));
    }
    Ok(errors)
}

/// Converts a repository's checkpoint into the cache, and says so.
pub fn convert(conversion: Conversion) -> Result<PathBuf> {
    let (model, mut job) = (conversion.reference(), job(0)?);
    output::status(format_args!("converting the checkpoint to {}; later runs use the result", conversion.label()));
    if internal::calibrates(&conversion) {
        output::notice(
            "this type needs calibration, which runs on a short built-in text; `puna quantize -f` takes your own",
        );
    }
    let path = internal::convert(conversion, &mut job)?;
    drop(job);
    // A signal that came too late to stop the work must still stop the command.
    anyhow::ensure!(!interrupt::was_asked(), "stopped; {model} is whole, and stays in the cache");
    output::status(format_args!("converted {model} ({})", output::bytes(path.metadata()?.len())));
    Ok(path)
}

/// What to call a model in its metadata and its file's name.
pub fn name_of(reference: &Reference, checkpoint: &Checkpoint) -> String {
    let path = match (reference, checkpoint.settings()) {
        (Reference::Repo { repo, .. }, _) => PathBuf::from(repo.to_string()),
        (_, Settings::HuggingFace { folder, .. }) => std::path::absolute(folder).unwrap_or_default(),
        _ => checkpoint.path().with_extension(""),
    };
    path.file_name().map_or("model".into(), |name| name.to_string_lossy().into_owned())
}
