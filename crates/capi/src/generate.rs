//! Completions and chats, by the server's own routes.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::pin::pin;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use puna::Canceller;
use puna_server::local::{Ask, Output, wait};
use serde_json::Value;

use crate::boundary::{give, json, need, object, text, without_zeros};
use crate::model::PunaModel;
use crate::status::{Failure, PunaStatus, Result, guard, invalid};

/// How long a cancellation can go unnoticed.
const PATIENCE: Duration = Duration::from_millis(20);

/// Gets each chunk of a reply, on the caller's thread, and returns whether to go on. It must not unwind.
///
/// `text` is what the chunk adds to the reply: whole characters, and perhaps none. `chunk` is OpenAI's JSON for it, which
/// also has reasoning, tool calls and log-probabilities. Neither outlives the call.
pub type PunaCallback =
    Option<unsafe extern "C" fn(text: *const c_char, chunk: *const c_char, user: *mut c_void) -> bool>;

/// A way for another thread to stop the calls that are given it.
pub struct PunaCancel(AtomicBool);

/// Makes one, which is not cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn puna_cancel_new() -> *mut PunaCancel {
    Box::into_raw(Box::new(PunaCancel(AtomicBool::new(false))))
}

/// Stops its calls, present and future. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn puna_cancel(cancel: Option<&PunaCancel>) {
    cancel.inspect(|cancel| cancel.0.store(true, Ordering::Relaxed));
}

/// Frees one that no call is using. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_cancel_free(cancel: *mut PunaCancel) {
    // SAFETY: it came from `puna_cancel_new`, and is not used again.
    drop((!cancel.is_null()).then(|| unsafe { Box::from_raw(cancel) }));
}

/// Continues a text, and blocks until that is done.
///
/// `settings` is a JSON object with other fields of the server's /v1/completions, such as {"max_tokens": 100}. `response`
/// gets that route's JSON. All arguments from `settings` on may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_complete(
    model: Option<&PunaModel>,
    prompt: *const c_char,
    settings: *const c_char,
    callback: PunaCallback,
    user: *mut c_void,
    cancel: Option<&PunaCancel>,
    response: Option<&mut MaybeUninit<*mut c_char>>,
) -> PunaStatus {
    // SAFETY: both are null or strings.
    let body = || unsafe { with_input(object(settings, "settings")?, "prompt", text(prompt, "prompt")?.into()) };
    Caller { callback, user, cancel }.run(model, body, response)
}

/// Answers a conversation, which is a JSON list such as [{"role": "user", "content": "Hello"}].
///
/// The rest is as in puna_complete, with the fields of /v1/chat/completions, such as "tools" and "response_format".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_chat(
    model: Option<&PunaModel>,
    messages: *const c_char,
    settings: *const c_char,
    callback: PunaCallback,
    user: *mut c_void,
    cancel: Option<&PunaCancel>,
    response: Option<&mut MaybeUninit<*mut c_char>>,
) -> PunaStatus {
    // SAFETY: both are null or strings.
    let body = || unsafe { with_input(object(settings, "settings")?, "messages", json(messages, "messages")?) };
    Caller { callback, user, cancel }.run(model, body, response)
}

fn with_input(mut settings: Value, key: &str, input: Value) -> Result<Value> {
    if let Some(key) = ["prompt", "messages", "stream"].iter().find(|&key| settings.get(key).is_some()) {
        return Err(invalid(format_args!("the arguments decide `{key}`; take it out of the settings")));
    }
    if input.is_null() {
        return Err(invalid(format_args!("{key} is JSON's null; give a list")));
    }
    settings[key] = input;
    Ok(settings)
}

struct Caller<'a> {
    callback: PunaCallback,
    user: *mut c_void,
    cancel: Option<&'a PunaCancel>,
}

impl Caller<'_> {
    fn run(
        &self,
        model: Option<&PunaModel>,
        body: impl FnOnce() -> Result<Value>,
        response: Option<&mut MaybeUninit<*mut c_char>>,
    ) -> PunaStatus {
        guard(|| {
            let (response, mut body) = (response.map(|place| place.write(ptr::null_mut())), body()?);
            body["stream"] = self.callback.is_some().into();
            let (model, ask) = (need(model, "model")?, Ask { body, ..Ask::default() });
            let cancelled = || Failure(PunaStatus::Cancelled, "the call was cancelled".into());
            let mut starting = pin!(model.0.start(&ask));
            let mut call = loop {
                match wait(starting.as_mut(), PATIENCE) {
                    Some(call) => break call?,
                    None if self.is_cancelled() => return Err(cancelled()),
                    None => {}
                }
            };
            let mut is_stopped = false;
            loop {
                is_stopped |= self.is_cancelled();
                call.cancellers().iter().filter(|_| is_stopped).for_each(Canceller::cancel);
                match wait(pin!(call.next()), PATIENCE) {
                    Some(None) => break,
                    Some(Some(Err(error))) => return Err(error.into()),
                    Some(Some(Ok(Output::Json(chunk)))) if !is_stopped => is_stopped = !self.send(&chunk),
                    _ => {}
                }
            }
            if let Some(response) = response {
                *response = give(call.whole().to_string().as_bytes())?.cast();
            }
            if is_stopped { Err(cancelled()) } else { Ok(()) }
        })
    }

    fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(|cancel| cancel.0.load(Ordering::Relaxed))
    }

    fn send(&self, chunk: &Value) -> bool {
        let Some(callback) = self.callback else { return true };
        let choice = &chunk["choices"][0];
        let text = choice["text"].as_str().or(choice["delta"]["content"].as_str()).unwrap_or_default();
        let [text, chunk] = [without_zeros(text), chunk.to_string()].map(|text| CString::new(text).unwrap_or_default());
        // SAFETY: the caller gave a function of this type, and both strings outlive the call.
        unsafe { callback(text.as_ptr(), chunk.as_ptr(), self.user) }
    }
}
