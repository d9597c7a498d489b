//! Python's operators, as functions that patched instructions call. No template can spell their names.

use minijinja::value::{Object, ObjectRepr, Tuple, Value, ValueKind};
use minijinja::{Environment, Error, State};

use super::{formatting, invalid, limits, namespaces, text};

pub(super) const ADD: &str = "+";
pub(super) const ASSIGNMENT: &str = "=";
pub(super) const ATTRIBUTE: &str = ".";
pub(super) const CONCATENATE: &str = "~";
pub(super) const EAGER: &str = "<eager>";
pub(super) const HAYSTACK: &str = "<haystack>";
pub(super) const ITEM: &str = "[]";
pub(super) const LOOP_ITEMS: &str = "<loop items>";
pub(super) const MEASURED: &str = "<measured>";
pub(super) const REMAINDER: &str = "%";

/// Names that are both a dict's methods and likely keys.
pub(super) const DICT_METHODS: [&str; 3] = ["items", "keys", "values"];

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_function(ADD, add);
    environment.add_function(CONCATENATE, |state: &State, left: &Value, right: &Value| -> Result<String, Error> {
        Ok([text::of(state, left)?, text::of(state, right)?].concat())
    });
    environment.add_function(REMAINDER, remainder);
    // On a dict, Jinja's dot prefers a method to a key, and its brackets fall back on one.
    environment.add_function(ATTRIBUTE, |value: &Value, name: &str| {
        if is_dict(value) { Ok(Value::from_object(Method)) } else { value.get_attr(name) }
    });
    environment.add_function(ITEM, |value: &Value, key: &Value| {
        let is_method = is_dict(value) && key.as_str().is_some_and(|key| DICT_METHODS.contains(&key));
        value.get_item(key).map(|item| if is_method && item.is_undefined() { Value::from_object(Method) } else { item })
    });
    // minijinja's `loop` does not know the length of a string.
    environment.add_function(LOOP_ITEMS, |state: &State, value: Value| match value.as_str() {
        Some(text) => limits::list(state, text.chars()).map(Value::from),
        None => Ok(value),
    });
    environment.add_function(HAYSTACK, |state: &State, value: Value| {
        if value.kind() == ValueKind::Seq { limits::measured(state, value) } else { Ok(value) }
    });
    environment.add_function(EAGER, limits::eager);
    environment.add_function(MEASURED, limits::measured);
    environment.add_function(ASSIGNMENT, namespaces::assignment);
}

/// A method that was named and not called.
#[derive(Debug)]
struct Method;

impl Object for Method {
    fn repr(self: &std::sync::Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn is_dict(value: &Value) -> bool {
    value.kind() == ValueKind::Map && !["::Namespace", "::Loop", "::Macro"].iter().any(|name| limits::is_a(value, name))
}

/// Narrow where it can be, as minijinja is quicker with those.
pub(super) fn whole(number: i128) -> Value {
    i64::try_from(number).map_or(number.into(), Value::from)
}

fn add(state: &State, left: &Value, right: &Value) -> Result<Value, Error> {
    let is_sequence = |value: &Value| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    match (left.as_str(), right.as_str()) {
        // Adding to text marked safe escapes the other side, even with escaping off.
        (Some(_), Some(_)) if left.is_safe() || right.is_safe() => {
            Ok(Value::from_safe_string([text::html(state, left)?, text::html(state, right)?].concat()))
        }
        (Some(left), Some(right)) => Ok([left, right].concat().into()),
        _ if is_sequence(left) && is_sequence(right) && left.is_tuple() == right.is_tuple() => {
            // With the shorter side paid for in full, appending is cheap and doubling is not.
            limits::measure(state, if left.len() < right.len() { left } else { right }, 0)?;
            let items = limits::list(state, left.try_iter()?.chain(right.try_iter()?))?;
            Ok(if left.is_tuple() { Tuple::from(items).into() } else { items.into() })
        }
        _ => arithmetic(ADD, left, right, i128::checked_add, |left, right| Some(left + right)),
    }
}

fn remainder(state: &State, left: &Value, right: &Value) -> Result<Value, Error> {
    if let Some(pattern) = left.as_str() {
        limits::pay(state, pattern.len())?;
        return formatting::percent(state, pattern, right);
    }
    // The result has the divisor's sign.
    arithmetic(
        REMAINDER,
        left,
        right,
        |left, right| {
            left.checked_rem_euclid(right).map(|rest| if right < 0 && rest > 0 { rest + right } else { rest })
        },
        |left, right| {
            let rest = left.rem_euclid(right).abs();
            (right != 0.0).then_some(if right < 0.0 && rest > 0.0 { rest + right } else { rest.copysign(right) })
        },
    )
}

fn arithmetic(
    sign: &str,
    left: &Value,
    right: &Value,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> Option<f64>,
) -> Result<Value, Error> {
    let failure = || invalid(format!("cannot compute {} {sign} {}", left.kind(), right.kind()));
    let number = |value: &Value| match value.kind() {
        ValueKind::Bool => Ok(Value::from(i64::from(value.is_true()))),
        ValueKind::Number => Ok(value.clone()),
        _ => Err(failure()),
    };
    let (left, right) = (number(left)?, number(right)?);
    let result = if left.is_integer() && right.is_integer() {
        on_integers(left.try_into()?, right.try_into()?).map(whole)
    } else {
        on_floats(left.try_into()?, right.try_into()?).map(Value::from)
    };
    result.ok_or_else(failure)
}
