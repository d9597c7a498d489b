//! Python's way of passing arguments: each by its place or by its name.

use minijinja::Error;
use minijinja::value::{Rest, Value, ValueOrKwargs};

use super::invalid;

pub(super) type Arguments = Rest<ValueOrKwargs>;

pub(super) fn values(arguments: Arguments) -> Vec<Value> {
    arguments.0.into_iter().map(Value::from).collect()
}

/// Those given by place, and a map of those given by name.
pub(super) fn split(arguments: &[Value]) -> (&[Value], &Value) {
    match arguments {
        [placed @ .., named] if named.is_kwargs() => (placed, named),
        _ => (arguments, const { &Value::UNDEFINED }),
    }
}

/// The value for each of `names`, which is undefined if there is none.
pub(super) fn bind<const N: usize>(arguments: &[Value], names: [&str; N]) -> Result<[Value; N], Error> {
    let (placed, named) = split(arguments);
    let free = names.get(placed.len()..).ok_or_else(|| invalid(format!("more than {N} arguments")))?;
    if let Some(name) = named.try_iter()?.find(|name| !free.contains(&name.as_str().unwrap_or_default())) {
        return Err(invalid(format!("unexpected argument {name}")));
    }
    let by_name = |name| named.get_attr(name).unwrap_or_default();
    Ok(std::array::from_fn(|index| placed.get(index).cloned().unwrap_or_else(|| by_name(names[index]))))
}

pub(super) fn given(argument: &Value) -> Option<&Value> {
    (!argument.is_undefined() && !argument.is_none()).then_some(argument)
}

pub(super) fn string(argument: &Value) -> Result<&str, Error> {
    argument.as_str().ok_or_else(|| invalid(format!("expected a string, not {}", argument.kind())))
}

pub(super) fn integer(argument: &Value) -> Result<Option<i64>, Error> {
    given(argument).map(|number| number.clone().try_into()).transpose()
}
