//! Which file is a GGUF model's vision projector.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::folder::unhidden_names_in;
use crate::gguf_names::GgufModel;

/// The best first. A tower is small, and loses more by quantizing than a text model.
const TYPES: [&str; 4] = ["F16", "BF16", "Q8_0", "F32"];

/// Where puna writes the projector of a model's file, and looks for it.
pub fn projector_beside(model: &Path) -> PathBuf {
    model.with_file_name(OsString::from_iter(["mmproj-".as_ref(), model.file_name().unwrap_or_default()]))
}

/// That of a local `model`: the one named after it, or any in a folder that has no other model.
pub(crate) fn find_local(model: &Path) -> Option<PathBuf> {
    Some(projector_beside(model)).filter(|path| path.is_file()).or_else(|| {
        let names = unhidden_names_in(std::path::absolute(model).ok()?.parent()?).ok()?;
        choose(names.iter(), model).filter(|_| GgufModel::all(&names).len() == 1).map(|name| model.with_file_name(name))
    })
}

/// The one among a repository's `files` for the `model` in its snapshot: from the model's own folder, or else from the top.
pub(crate) fn choose<'a>(files: impl Iterator<Item = &'a String>, model: &Path) -> Option<&'a String> {
    let ranked = files.filter_map(|file| {
        let (label, folder) = (GgufModel::of(file).filter(GgufModel::is_projector)?.label(), Path::new(file).parent()?);
        let rank = TYPES.iter().position(|known| Some(*known) == label.as_deref()).unwrap_or(TYPES.len());
        model.parent()?.ends_with(folder).then(|| (Reverse(folder.components().count()), rank, file))
    });
    ranked.min().map(|(.., file)| file)
}
