//! Tells from a file's first bytes what it is, and what was saved in its place.

use std::path::Path;

use serde_json::Value;

use crate::{Problem, error::excerpt, layout::MAX_HEADER_BYTES, zero_tail::is_blank};

pub(crate) enum Container {
    Gguf,
    Safetensors,
}

/// The container of a file that is not empty. The name matters only when the contents are too damaged to tell.
pub(crate) fn container(path: &Path, file: &[u8]) -> Result<Container, Problem> {
    let header_size = file.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    let could_be_safetensors = header_size.is_some_and(|size| (2..=MAX_HEADER_BYTES).contains(&size));
    let magic_len = file.iter().zip(b"GGUF").take_while(|(byte, magic)| byte == magic).count();
    match file {
        [b'G', b'G', b'U', b'F', ..] => return Ok(Container::Gguf),
        [_, _, _, _, _, _, _, _, b'{', ..] if could_be_safetensors => return Ok(Container::Safetensors),
        [b'l', b'm', b'g', b'g', ..] => return Err(Problem::Legacy { format: "GGML" }),
        [b'f', b'm', b'g', b'g', ..] => return Err(Problem::Legacy { format: "GGMF" }),
        [b't', b'j', b'g', b'g', ..] => return Err(Problem::Legacy { format: "GGJT" }),
        [b'a', b'l', b'g', b'g', ..] => return Err(Problem::Legacy { format: "GGLA" }),
        _ if magic_len == file.len() => return Ok(Container::Gguf),
        _ if is_blank(&file[magic_len..]) => return Err(Problem::ZeroTail),
        _ if could_be_safetensors && is_blank(&file[8..]) => return Err(Problem::ZeroTail),
        [b'P', b'K', 3, 4, ..] if head(file).contains("data.pkl") => return Err(Problem::Pickle),
        [b'P', b'K', 3, 4, ..] => return Err(Problem::Zip),
        [0x80, 2..=5, _, ..] if !could_be_safetensors => return Err(Problem::Pickle),
        _ => {}
    }
    if let Some(problem) = stand_in(file) {
        return Err(problem);
    }
    // Text has no zero bytes, and the length that opens a safetensors file has several.
    let is_text = file.len() > 8 && !file[..8].contains(&0);
    if !is_text && path.extension().is_some_and(|extension| extension == "safetensors") {
        return Ok(Container::Safetensors);
    }
    Err(Problem::NotAModel { start: head(file).chars().take(48).collect() })
}

/// Recognises what a failed download or clone leaves under the wanted file's name.
pub(crate) fn stand_in(file: &[u8]) -> Option<Problem> {
    const MAX_REPLY_BYTES: usize = 1 << 16;
    let head = head(file);
    let start = head.trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase();
    if start.starts_with("version https://git-lfs.") {
        Some(Problem::LfsPointer)
    } else if start.starts_with('<') {
        if ["<!doctype html", "<html", "<head", "<body"].iter().any(|tag| start.contains(tag)) {
            return Some(Problem::Html);
        }
        // Object stores answer in XML.
        let (message, _) = head.split_once("<Message>")?.1.split_once('<')?;
        Some(Problem::ErrorReply { message: excerpt(message) })
    } else if file.len() <= MAX_REPLY_BYTES {
        error_reply(&serde_json::from_slice(file).ok()?)
    } else {
        None
    }
}

/// Recognises the usual JSON bodies of an HTTP error.
pub(crate) fn error_reply(body: &Value) -> Option<Problem> {
    let places = ["/error/message", "/error", "/message", "/Message", "/detail"];
    let message = places.iter().find_map(|place| body.pointer(place)?.as_str())?;
    Some(Problem::ErrorReply { message: excerpt(message) })
}

fn head(file: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&file[..file.len().min(1024)])
}
