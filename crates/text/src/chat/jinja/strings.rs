//! The methods of Python's strings, where minijinja's are missing, differ or have no bound on their work.

use std::sync::LazyLock;

use minijinja::value::{Tuple, Value};
use minijinja::{Error, State};
use minijinja_contrib::pycompat;
use regex_automata::meta::Regex;

use super::arguments::{bind, given, integer, string};
use super::{formatting, invalid, limits};

static DECIMAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\d+$").expect("the pattern is valid"));

pub(super) fn call(state: &mut State, text: &str, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let plain = |result: Value| bind(arguments, []).map(|[]| result);
    match name {
        "strip" | "lstrip" | "rstrip" => strip(state, text, name, arguments),
        "split" | "rsplit" => split(state, text, name == "rsplit", arguments),
        "splitlines" => {
            let [keeps_ends] = bind(arguments, ["keepends"])?;
            Ok(limits::list(state, lines(text, keeps_ends.is_true()))?.into())
        }
        "partition" | "rpartition" => partition(text, name == "rpartition", arguments),
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(state, text, name, arguments)
        }
        "removeprefix" | "removesuffix" => {
            let [part] = bind(arguments, ["part"])?;
            let part = string(&part)?;
            Ok(if name == "removeprefix" { text.strip_prefix(part) } else { text.strip_suffix(part) }
                .unwrap_or(text)
                .into())
        }
        "ljust" | "rjust" | "center" | "zfill" => pad(state, text, name, arguments),
        "join" => {
            let [items] = bind(arguments, ["iterable"])?;
            join(state, text, &items, |item| Ok(string(item)?.into()))
        }
        "format" => formatting::braces(state, text, arguments),
        "title" => plain(title(text).into()),
        "istitle" => plain((text.chars().any(is_cased) && title(text) == text).into()),
        "swapcase" => plain(recase(text, char::is_lowercase).into()),
        "casefold" => plain(text.to_uppercase().chars().flat_map(char::to_lowercase).collect::<String>().into()),
        "isdecimal" | "isdigit" => plain(DECIMAL.is_match(text).into()),
        "isidentifier" => plain((text.starts_with(|c: char| !c.is_numeric()) && text.chars().all(is_in_word)).into()),
        _ => pycompat::unknown_method_callback(state, &text.into(), name, arguments),
    }
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase()
}

pub(super) fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn recase(text: &str, mut to_upper: impl FnMut(char) -> bool) -> String {
    text.chars().fold(String::new(), |mut out, c| {
        if to_upper(c) {
            out.extend(c.to_uppercase())
        } else {
            out.extend(c.to_lowercase())
        }
        out
    })
}

fn title(text: &str) -> String {
    let mut follows_letter = false;
    recase(text, |c| !std::mem::replace(&mut follows_letter, is_cased(c)))
}

fn strip(state: &State, mut text: &str, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let [set] = bind(arguments, ["chars"])?;
    let set = given(&set).map(string).transpose()?;
    limits::pay(state, set.map_or(0, |set| set.len().saturating_mul(1 + text.len() / 64)))?;
    let is_stripped = |c| set.map_or(is_space(c), |set| set.contains(c));
    if name != "rstrip" {
        text = text.trim_start_matches(is_stripped);
    }
    if name != "lstrip" {
        text = text.trim_end_matches(is_stripped);
    }
    Ok(text.into())
}

fn split(state: &State, text: &str, from_end: bool, arguments: &[Value]) -> Result<Value, Error> {
    let [separator, cuts] = bind(arguments, ["sep", "maxsplit"])?;
    let most = integer(&cuts)?.and_then(|cuts| usize::try_from(cuts).ok()).map_or(usize::MAX, |cuts| cuts + 1);
    let mut parts = match given(&separator).map(string).transpose()? {
        Some("") => return Err(invalid("the separator is empty")),
        Some(separator) if from_end => limits::list(state, text.rsplitn(most, separator))?,
        Some(separator) => limits::list(state, text.splitn(most, separator))?,
        None => limits::list(state, words(text, from_end, most))?,
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts.into())
}

/// The last of `most` holds all that remains.
fn words(mut text: &str, from_end: bool, most: usize) -> impl Iterator<Item = &str> {
    (0..most).rev().map_while(move |cuts_left| {
        text = if from_end { text.trim_end_matches(is_space) } else { text.trim_start_matches(is_space) };
        let cut = match from_end {
            _ if cuts_left == 0 => None,
            true => text.rsplit_once(is_space).map(|(rest, word)| (word, rest)),
            false => text.split_once(is_space),
        };
        let (word, rest) = cut.unwrap_or((text, ""));
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

pub(super) fn lines(mut text: &str, keeps_ends: bool) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let is_end = |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
        let end = text.find(is_end).unwrap_or(text.len());
        let next = if text[end..].starts_with("\r\n") { end + 2 } else { text.ceil_char_boundary(end + 1) };
        let line = &text[..if keeps_ends { next } else { end }];
        text = &text[next..];
        (next > 0).then_some(line)
    })
}

fn partition(text: &str, from_end: bool, arguments: &[Value]) -> Result<Value, Error> {
    let [separator] = bind(arguments, ["sep"])?;
    let separator = string(&separator)?;
    let parts = match if from_end { text.rsplit_once(separator) } else { text.split_once(separator) } {
        Some((before, after)) => [before, separator, after],
        None if from_end => ["", "", text],
        None => [text, "", ""],
    };
    Ok(Tuple::from(parts.map(Value::from)).into())
}

fn search(state: &mut State, text: &str, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let [wanted, start, end] = bind(arguments, ["sub", "start", "end"])?;
    let offset = |index: i64| match usize::try_from(index) {
        Ok(index) => text.char_indices().nth(index).map_or(text.len(), |(at, _)| at),
        Err(_) => text.char_indices().nth_back(!index as usize).map_or(0, |(at, _)| at),
    };
    let start = integer(&start)?.map_or(0, offset);
    let part = &text[start..integer(&end)?.map_or(text.len(), offset).max(start)];
    let found = match name {
        "find" | "index" => part.find(string(&wanted)?),
        "rfind" | "rindex" => part.rfind(string(&wanted)?),
        _ => return pycompat::unknown_method_callback(state, &part.into(), name, &[wanted]),
    };
    match found {
        Some(at) => Ok(text[..start + at].chars().count().into()),
        None if name.ends_with("find") => Ok((-1).into()),
        None => Err(invalid("the substring was not found")),
    }
}

fn pad(state: &State, text: &str, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let [width, fill] = bind(arguments, ["width", "fillchar"])?;
    let width = usize::try_from(integer(&width)?.unwrap_or(80)).unwrap_or(0);
    let fill = given(&fill).map_or(Ok(if name == "zfill" { "0" } else { " " }), string)?;
    let missing = width.saturating_sub(text.chars().count());
    limits::pay(state, missing.saturating_mul(fill.len()))?;
    let left = match name {
        "ljust" => 0,
        "center" => (missing + width % 2) / 2,
        _ => missing,
    };
    let (sign, text) = text.split_at((name == "zfill" && text.starts_with(['+', '-'])).into());
    Ok([sign, &fill.repeat(left), text, &fill.repeat(missing - left)].concat().into())
}

pub(super) fn join(
    state: &State,
    separator: &str,
    items: &Value,
    to_text: impl Fn(&Value) -> Result<String, Error>,
) -> Result<Value, Error> {
    let mut out = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        let item = to_text(&item)?;
        limits::pay(state, separator.len() + item.len())?;
        out.extend([if index > 0 { separator } else { "" }, &item]);
    }
    Ok(out.into())
}
