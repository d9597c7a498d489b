//! The models in a folder of the user's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::gguf_names::GgufModel;

/// The path to open for each GGUF model and each checkpoint, in `folder` or one level below it, by name.
///
/// A file is called by its stem, and a folder's only model by the folder's name. Any other is `FOLDER/STEM`.
pub fn models_in(folder: &Path) -> io::Result<BTreeMap<String, PathBuf>> {
    let ggufs = |folder: &Path, names: &[String]| -> Vec<(String, PathBuf)> {
        let all = GgufModel::all(names).into_iter().map(|model| (model.stem().into(), folder.join(model.first_file())));
        all.filter(|(_, path)| path.is_file()).collect()
    };
    let names = unhidden_names_in(folder)?;
    let mut models: BTreeMap<_, _> = ggufs(folder, &names).into_iter().collect();
    for name in names {
        let path = folder.join(&name);
        // It is a file, or a folder that is not ours to read, such as lost+found.
        let Ok(files) = unhidden_names_in(&path) else { continue };
        let mut inner = ggufs(&path, &files);
        if files.iter().any(|file| file == "config.json") && files.iter().any(|file| file.ends_with(".safetensors")) {
            inner.push((String::new(), path));
        }
        let is_alone = inner.len() == 1;
        for (stem, path) in inner {
            let takes_name = (is_alone || stem.is_empty()) && !models.contains_key(&name);
            models.insert(if takes_name { name.clone() } else { format!("{name}/{stem}") }, path);
        }
    }
    Ok(models)
}

pub(crate) fn unhidden_names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}
