//! Bounds on a template's work and values, where minijinja's fuel comes too late or sees too little.
//!
//! Printing, comparing and dropping a value all recurse through it. So whatever puts one value into another measures
//! the result, and no value can be very deep, or far larger than what was paid for it.

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind, State};

use super::{invalid, namespaces};

const BYTES_PER_FUEL: usize = 64;
const MAX_DEPTH: usize = 128;
/// The price of a character that may need an escape.
pub(super) const ESCAPE_BYTES: usize = 4;

pub(super) fn exceeded() -> Error {
    ErrorKind::OutOfFuel.into()
}

/// Pays for one step that makes or reads `bytes`.
pub(super) fn pay(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(1 + (bytes / BYTES_PER_FUEL) as u64)
}

pub(super) fn check_depth(depth: usize) -> Result<(), Error> {
    if depth < MAX_DEPTH { Ok(()) } else { Err(exceeded()) }
}

/// A list, paid for as it grows.
pub(super) fn list(state: &State, items: impl IntoIterator<Item = impl Into<Value>>) -> Result<Vec<Value>, Error> {
    items.into_iter().map(|item| pay(state, 0).map(|()| item.into())).collect()
}

/// minijinja's lazy sequences hold on to their sources without limit, and lack the methods of a list.
pub(super) fn eager(state: &State, value: Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::Iterable { Ok(list(state, value.try_iter()?)?.into()) } else { Ok(value) }
}

/// Whether `value` is the one of minijinja's private types that is called `name`.
pub(super) fn is_a(value: &Value, name: &str) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with(name))
}

/// Refuses what hides its contents, as that cannot be measured.
pub(super) fn check_storable(value: &Value) -> Result<(), Error> {
    if ["::Loop", "::Cycler", "::Joiner"].iter().any(|name| is_a(value, name)) {
        return Err(invalid("a loop, cycler or joiner cannot be kept inside another value"));
    }
    Ok(())
}

pub(super) fn measured(state: &State, value: Value) -> Result<Value, Error> {
    let value = eager(state, value)?;
    measure(state, &value, 0)?;
    Ok(value)
}

/// Pays for all that is in `value`, and tells whether that includes a namespace.
pub(super) fn measure(state: &State, value: &Value, depth: usize) -> Result<bool, Error> {
    pay(state, value.as_str().map_or(0, str::len))?;
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::Plain) {
        return Ok(false);
    }
    check_storable(value)?;
    check_depth(depth)?;
    let mut has_namespace = namespaces::hold(state, value);
    for item in value.try_iter().into_iter().flatten() {
        has_namespace |= measure(state, &item, depth + 1)?;
        if value.kind() == ValueKind::Map {
            has_namespace |= measure(state, &value.get_item(&item)?, depth + 1)?;
        }
    }
    Ok(has_namespace)
}
