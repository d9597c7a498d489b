//! The methods of Python's values. Those that change a list or a dict are missing, as in transformers' sandbox.

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind, State};
use minijinja_contrib::pycompat;

use super::arguments::bind;
use super::{invalid, limits, strings};

pub(super) fn call(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    if let Some(text) = value.as_str() {
        return strings::call(state, text, name, arguments);
    }
    match (value.kind(), name) {
        _ if limits::is_a(value, "::Namespace") => Err(ErrorKind::UnknownMethod.into()),
        (ValueKind::Seq | ValueKind::Map, "copy") => bind(arguments, []).map(|[]| value.clone()),
        (ValueKind::Map, "get") if arguments.len() == 2 => {
            let found = value.as_object().and_then(|map| map.get_value(&arguments[0]));
            Ok(found.unwrap_or_else(|| arguments[1].clone()))
        }
        (ValueKind::Seq | ValueKind::Iterable, "index" | "count") => {
            let [wanted] = bind(arguments, ["value"])?;
            let mut items = limits::measured(state, value.clone())?.try_iter()?;
            match name {
                "count" => Ok(items.filter(|item| *item == wanted).count().into()),
                _ => items.position(|item| item == wanted).map(Value::from).ok_or_else(|| invalid("not in the list")),
            }
        }
        (ValueKind::Number, "is_integer") => {
            Ok((value.is_integer() || f64::try_from(value.clone())?.fract() == 0.0).into())
        }
        _ => pycompat::unknown_method_callback(state, value, name, arguments),
    }
}
