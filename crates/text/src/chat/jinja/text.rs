//! Values as text: Python's `str` and `repr`, and HTML escapes.

use std::borrow::Cow;
use std::sync::LazyLock;

use minijinja::value::{Value, ValueKind};
use minijinja::{AutoEscape, Error, Output, State};
use regex_automata::meta::Regex;

use super::limits;

static UNPRINTABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[\p{C}\p{Z}\\'"--\x20]"#).expect("the pattern is valid"));

pub(super) fn print(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    let escapes = matches!(state.auto_escape(), AutoEscape::Html);
    Ok(out.write_str(&if escapes { html(state, value)? } else { of(state, value)? })?)
}

/// Python's `str`.
pub(super) fn of<'a>(state: &State, value: &'a Value) -> Result<Cow<'a, str>, Error> {
    match value.as_str() {
        Some(text) => Ok(text.into()),
        None if value.is_undefined() => Ok("".into()),
        None => repr(state, value).map(Cow::from),
    }
}

/// Escaped with Python's entities, which are not minijinja's, unless it is marked safe.
pub(super) fn html<'a>(state: &State, value: &'a Value) -> Result<Cow<'a, str>, Error> {
    const ENTITIES: [(char, &str); 5] = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    let text = of(state, value)?;
    if value.is_safe() {
        return Ok(text);
    }
    limits::pay(state, text.len() * limits::ESCAPE_BYTES)?;
    Ok(ENTITIES.into_iter().fold(text, |text, (c, entity)| text.replace(c, entity).into()))
}

pub(super) fn repr(state: &State, value: &Value) -> Result<String, Error> {
    let mut out = String::new();
    write_repr(state, value, 0, &mut out)?;
    Ok(out)
}

fn write_repr(state: &State, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
    limits::pay(state, value.as_str().map_or(0, str::len) * limits::ESCAPE_BYTES)?;
    match value.kind() {
        ValueKind::Undefined => out.push_str("Undefined"),
        ValueKind::String => write_quoted(state, value.as_str().unwrap_or_default(), out)?,
        ValueKind::Number if !value.is_integer() => out.push_str(&float(value.clone().try_into()?)),
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => write_collection(state, value, depth, out)?,
        _ => out.push_str(&value.to_string()),
    }
    Ok(())
}

fn write_collection(state: &State, collection: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
    limits::check_depth(depth)?;
    let is_map = collection.kind() == ValueKind::Map;
    let (opening, closing) = match (is_map, collection.is_tuple()) {
        (true, _) => ("{", "}"),
        (_, true) => ("(", if collection.len() == Some(1) { ",)" } else { ")" }),
        _ => ("[", "]"),
    };
    out.push_str(opening);
    for (index, item) in collection.try_iter()?.enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        write_repr(state, &item, depth + 1, out)?;
        if is_map {
            out.push_str(": ");
            write_repr(state, &collection.get_item(&item)?, depth + 1, out)?;
        }
    }
    out.push_str(closing);
    Ok(())
}

fn write_quoted(state: &State, text: &str, out: &mut String) -> Result<(), Error> {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(quote);
    let mut done = 0;
    for found in UNPRINTABLE.find_iter(text) {
        limits::pay(state, 0)?;
        out.push_str(&text[done..found.start()]);
        done = found.end();
        out.extend(text[found.range()].chars().map(|c| match c {
            '"' | '\'' if c != quote => c.to_string(),
            '\'' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
            ..='\u{ff}' => format!("\\x{:02x}", c as u32),
            '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", c as u32),
            _ => format!("\\U{:08x}", c as u32),
        }));
    }
    out.push_str(&text[done..]);
    out.push(quote);
    Ok(())
}

pub(super) fn float(number: f64) -> String {
    // Rust turns to an exponent at the same sizes as Python, which also gives it a sign and two digits.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
