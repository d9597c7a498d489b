use std::path::Path;

use puna_format::{FormatError, read_json};
use serde_json::Value;

/// One of the optional JSON files of a Hugging Face folder, or null if it is absent.
pub(crate) fn optional_json(folder: &Path, name: &str) -> Result<Value, FormatError> {
    let path = folder.join(name);
    if path.exists() { read_json(&path) } else { Ok(Value::Null) }
}
