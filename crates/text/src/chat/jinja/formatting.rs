//! Python's `%` and `str.format`. minijinja formats each field, once its size is known to be sane.

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Value, ValueKind};
use minijinja::{Error, State};

use super::{arguments, invalid, limits, text};

const MAX_WIDTH: usize = 10_000;

/// `pattern % operand`.
pub(super) fn percent(state: &State, mut pattern: &str, operand: &Value) -> Result<Value, Error> {
    let placed = if operand.is_tuple() { operand.try_iter()?.collect() } else { vec![operand.clone()] };
    let (mut placed, mut out) = (placed.into_iter(), String::new());
    while let Some((before, rest)) = pattern.split_once('%') {
        out.push_str(before);
        let named = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let rest = named.map_or(rest, |(_, rest)| rest);
        let end = rest.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or_else(|| invalid("an unfinished %"))?;
        let (options, kind) = (&rest[..end], &rest[end..=end]);
        pattern = &rest[end + 1..];
        if kind == "%" {
            out.push('%');
            continue;
        }
        let value = match named {
            Some((name, _)) => Some(operand.get_attr(name)?).filter(|value| !value.is_undefined()),
            None => placed.next(),
        };
        let value = value.ok_or_else(|| invalid("too few values for the format"))?;
        let (value, kind) =
            if matches!(kind, "r" | "s") { (convert(state, &value, kind)?, "s") } else { (value, kind) };
        out.push_str(&field(state, FormatStyle::Printf, &format!("%{options}{kind}"), value)?);
    }
    if placed.next().is_some() && operand.kind() != ValueKind::Map {
        return Err(invalid("too many values for the format"));
    }
    Ok((out + pattern).into())
}

/// `pattern.format(...)`.
pub(super) fn braces(state: &State, mut pattern: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (placed, named) = arguments::split(arguments);
    let (mut in_order, mut out) = (placed.iter(), String::new());
    while let Some(at) = pattern.find(['{', '}']) {
        let (brace, rest) = pattern[at..].split_at(1);
        out.push_str(&pattern[..at]);
        if let Some(rest) = rest.strip_prefix(brace) {
            out.push_str(brace);
            pattern = rest;
            continue;
        }
        let inside;
        (inside, pattern) = rest.split_once('}').filter(|_| brace == "{").ok_or_else(|| invalid("a lone brace"))?;
        let (inside, options) = inside.split_once(':').unwrap_or((inside, ""));
        let (path, conversion) = inside.split_once('!').unwrap_or((inside, ""));
        let (name, path) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        let value = match name.parse::<usize>() {
            Ok(index) => placed.get(index).cloned(),
            Err(_) if name.is_empty() => in_order.next().cloned(),
            Err(_) => named.get_attr(name).ok().filter(|value| !value.is_undefined()),
        };
        let value = follow(value.ok_or_else(|| invalid("too few values for the format"))?, path)?;
        let is_number = value.is_number() && conversion.is_empty() && !options.is_empty();
        let value = if is_number { value } else { convert(state, &value, conversion)? };
        out.push_str(&field(state, FormatStyle::StrFormat, &format!("{{:{options}}}"), value)?);
    }
    Ok((out + pattern).into())
}

/// The part of `value` at a path such as `a.0` or `[a][0]`.
pub(super) fn follow(value: Value, path: &str) -> Result<Value, Error> {
    let mut keys = path.split(['.', '[', ']']).filter(|key| !key.is_empty());
    keys.try_fold(value, |value, key| value.get_item(&key.parse::<i64>().map_or(key.into(), Value::from)))
}

fn convert(state: &State, value: &Value, conversion: &str) -> Result<Value, Error> {
    match conversion {
        "r" => Ok(text::repr(state, value)?.into()),
        "s" | "" => Ok(text::of(state, value)?.into()),
        _ => Err(invalid(format!("the conversion {conversion} is unknown"))),
    }
}

fn field(state: &State, style: FormatStyle, field: &str, value: Value) -> Result<String, Error> {
    let mut numbers = field.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    if numbers.any(|digits| !digits.parse().is_ok_and(|number: usize| number <= MAX_WIDTH)) {
        return Err(limits::exceeded());
    }
    let text = format(style, field, &[value])?;
    limits::pay(state, text.len())?;
    Ok(text)
}
