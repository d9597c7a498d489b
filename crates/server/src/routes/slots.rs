//! Looking at slots, and saving, restoring and erasing what they last computed.

use std::path::PathBuf;
use std::time::Instant;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

use crate::app::{App, lock};
use crate::choice::{Addressed, Chosen, query};
use crate::error::{ApiError, Result};
use crate::fields::Field;
use crate::openapi::Doc;
use crate::slots::Remembered;

pub const LIST_DOC: Doc = Doc::plain("Lists the slots. With ?fail_on_no_slot=1, fails if all are busy", &[]);
pub const ACTION_DOC: Doc = Doc::plain(
    "With ?action=save, restore or erase, does that to the state of a slot's last request",
    &[("filename", "string", "A file in the folder of --slot-save-path")],
);

pub async fn list(Chosen(app): Chosen, uri: Uri) -> Result<Json<Value>> {
    if !app.config.shows_slots {
        return Err(ApiError::disabled("its slots", "without --no-slots"));
    }
    let (slots, speculation) = (lock(&app.slots), &app.engine().config().speculation);
    if query(&uri, "fail_on_no_slot").is_some_and(|value| value != "0") && slots.all.iter().all(|slot| slot.users > 0) {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "every slot is busy; try again shortly"));
    }
    let speculates = speculation.lookup || speculation.model.is_some();
    let all = slots.all.iter().enumerate().map(|(id, slot)| {
        json!({"id": id, "n_ctx": app.model.context(), "speculative": speculates, "is_processing": slot.users > 0, "id_task": slot.task})
    });
    Ok(Json(all.collect()))
}

pub async fn act(
    id: Result<Path<usize>, PathRejection>,
    uri: Uri,
    Addressed(app, body): Addressed,
) -> Result<Json<Value>> {
    app.need_generation()?;
    let count = app.engine().config().sequences;
    let id = id.ok().map(|Path(id)| id).filter(|&id| id < count);
    let id = id.ok_or_else(|| ApiError::invalid(format!("there is no such slot; use an id below {count}")))?;
    let action = json!({"action": query(&uri, "action")});
    let action = Field::root(&action).get("action").one_of(&["save", "restore", "erase"])?;
    let work = move |app: &App| {
        if action == "erase" {
            let tokens = std::mem::take(&mut lock(&app.slots).all[id].last).tokens;
            (!tokens.is_empty()).then(|| app.engine().forget(&tokens)).transpose().map_err(ApiError::internal)?;
            return Ok(json!({"id_slot": id, "n_erased": tokens.len()}));
        }
        let (fields, began) = (if body.is_empty() { json!({}) } else { body.parse()? }, Instant::now());
        let (name, milliseconds) = (Field::root(&fields).get("filename"), || began.elapsed().as_secs_f64() * 1e3);
        let path = path_of(app, &name)?;
        if action == "save" {
            let Remembered { tokens, has_other_scales } = lock(&app.slots).all[id].last.clone();
            if has_other_scales {
                return Err(ApiError::invalid(
                    "the slot's last request had other adapter scales than the server started with, and only state \
                     for those can be saved; start it with the scales that you use, by --lora-scaled",
                ));
            }
            let bytes = app.model.save_state(&tokens, &path)?;
            return Ok(
                json!({"id_slot": id, "filename": name.value, "n_saved": tokens.len(), "n_written": bytes, "timings": {"save_ms": milliseconds()}}),
            );
        }
        let bytes = path.metadata().map_err(|_| name.fail("names no saved file; save one first"))?.len();
        let tokens = app.model.load_state(&path)?;
        let reply = json!({"id_slot": id, "filename": name.value, "n_restored": tokens.len(), "n_read": bytes, "timings": {"restore_ms": milliseconds()}});
        lock(&app.slots).all[id].last = Remembered { tokens, has_other_scales: false };
        Ok(reply)
    };
    app.blocking(work).await.map(Json)
}

/// Only a plain name can be told, on every system, to stay within the folder.
fn path_of(app: &App, field: &Field) -> Result<PathBuf> {
    let folder =
        app.config.slot_folder.as_ref().ok_or_else(|| ApiError::disabled("saved slots", "with --slot-save-path"))?;
    let name = field.need::<&str>()?;
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let is_device = ["CON", "PRN", "AUX", "NUL"].contains(&stem.as_str())
        || (stem.len() == 4
            && (stem.starts_with("COM") || stem.starts_with("LPT"))
            && stem.ends_with(char::is_numeric));
    let is_plain =
        name.chars().all(|c| c.is_alphanumeric() || " ._-+@=,()".contains(c)) && name.trim_matches(['.', ' ']) == name;
    let path = folder.join(name);
    if !(1..=200).contains(&name.len())
        || !is_plain
        || is_device
        || path.symlink_metadata().is_ok_and(|file| !file.is_file())
    {
        return Err(
            field.fail("must be the plain name of a file, of up to 200 bytes; use letters, digits, and . _ or -")
        );
    }
    Ok(path)
}
