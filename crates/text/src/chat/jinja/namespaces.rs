//! Namespaces, the only values that change, and so the only way to a circle or a chain that was never measured.
//!
//! One rule prevents both: once a namespace is held by another value, it cannot be given a namespace to hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use minijinja::value::{Object, ObjectRepr, Value};
use minijinja::{Error, State};

use super::arguments::{Arguments, values};
use super::{invalid, limits};

/// Where a namespace keeps its [`IsHeld`].
const FLAG: &str = "<is held>";

/// Each namespace has one, and the render has one that stands for any of them.
#[derive(Debug, Default)]
struct IsHeld(AtomicBool);

impl Object for IsHeld {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn new(state: &mut State, arguments: Arguments) -> Result<Value, Error> {
    state.get_or_insert_extension_with(IsHeld::default);
    let mut fields = Vec::new();
    for map in values(arguments) {
        let map = limits::measured(state, map)?;
        for name in map.try_iter()? {
            fields.push((name.clone(), map.get_item(&name)?));
        }
    }
    fields.push((FLAG.into(), Value::from_object(IsHeld::default())));
    Value::from_function(minijinja::functions::namespace).call(state, &[Value::from_pairs(fields)])
}

fn flag(value: &Value) -> Option<Arc<IsHeld>> {
    limits::is_a(value, "::Namespace").then(|| value.get_attr(FLAG).ok()?.downcast_object())?
}

/// Notes that another value holds `value`, and tells whether it is a namespace.
pub(super) fn hold(state: &State, value: &Value) -> bool {
    let Some(flag) = flag(value) else { return false };
    state.get_extension().into_iter().chain([&*flag]).for_each(|IsHeld(is_held)| is_held.store(true, Relaxed));
    true
}

/// Checks `namespace.field = value`, and hands both back.
pub(super) fn assignment(state: &State, value: Value, namespace: Value) -> Result<Vec<Value>, Error> {
    limits::check_storable(&value)?;
    hold(state, &value);
    // Most templates never put a namespace into anything, and are spared a walk through the value.
    let any_is_held = state.get_extension().is_some_and(|IsHeld(is_held)| is_held.load(Relaxed));
    if any_is_held && limits::measure(state, &value, 0)? && flag(&namespace).is_some_and(|flag| flag.0.load(Relaxed)) {
        return Err(invalid("a namespace that is inside another value cannot be given a namespace"));
    }
    Ok(vec![namespace, value])
}
