//! C's pointers as Rust's values, and results in memory that C owns.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use serde_json::Value;

use crate::status::{Failure, PunaStatus, Result, invalid};

pub fn need<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid(format_args!("{name} is NULL; give one")))
}

/// Clears an output, so that it is null after a failure.
pub fn output<'a, T>(place: Option<&'a mut MaybeUninit<*mut T>>, name: &str) -> Result<&'a mut *mut T> {
    Ok(need(place, name)?.write(ptr::null_mut()))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller gives null or a string.
    let text = need((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)?;
    text.to_str().map_err(|_| invalid(format_args!("{name} is not UTF-8; convert it")))
}

pub unsafe fn json(pointer: *const c_char, name: &str) -> Result<Value> {
    // SAFETY: the caller gives null or a string.
    let text = unsafe { text(pointer, name) }?;
    serde_json::from_str(text).map_err(|error| invalid(format_args!("{name} is not valid JSON: {error}; correct it")))
}

/// Null is an empty one.
pub unsafe fn object(pointer: *const c_char, name: &str) -> Result<Value> {
    // SAFETY: the caller gives null or a string.
    let value = if pointer.is_null() { serde_json::json!({}) } else { unsafe { json(pointer, name) }? };
    Some(value)
        .filter(Value::is_object)
        .ok_or_else(|| invalid(format_args!("{name} is not a JSON object; put it in {{ }}")))
}

pub unsafe fn list<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        Ok(&[])
    } else {
        // SAFETY: the caller gives null or so many items.
        need((!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer, count) }), name)
    }
}

/// A zero byte would end a C string, and lose the rest.
pub fn without_zeros(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// A copy for [`puna_free`], with a zero after it.
pub fn give<T: Copy>(items: &[T]) -> Result<*mut T> {
    // SAFETY: any sizes are allowed, and the result is aligned for any plain type.
    let copy = unsafe { libc::calloc(items.len() + 1, size_of::<T>()) }.cast::<T>();
    if copy.is_null() {
        return Err(Failure(PunaStatus::OutOfMemory, "there is no memory for the result; ask for less".into()));
    }
    // SAFETY: it is new, and has room for them.
    unsafe { copy.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    Ok(copy)
}

/// Frees a text or an array that a call gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_free(result: *mut c_void) {
    // SAFETY: it is null or came from `give`.
    unsafe { libc::free(result) }
}
