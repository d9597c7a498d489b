//! Regular expressions, and the patterns that a schema's strings must match.

use serde_json::{Map, Value};

const LONGEST_PATTERN: usize = 1 << 16;
/// How zod begins the pattern of an e-mail address, and the same without look-ahead.
const NO_STRAY_DOTS: (&str, &str) = (r"^(?!\.)(?!.*\.\.)", r"^(?:[^.]\.?)*$");
/// llguidance's own formats take the year 0, 29 February of any year, and a leap second in any minute.
const REAL_DAY: &str = concat!(
    r"^(?:(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-(?:0[13-9]|1|02-(?:[01]|2[0-8]))",
    r"|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
const REAL_SECOND: &str = r"^[^:]*:\d\d:[0-5]";

pub(super) fn check(pattern: &str) -> Result<(), String> {
    check_length(pattern).and_then(|()| check_syntax(pattern))
}

fn check_length(pattern: &str) -> Result<(), String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("it is longer than {LONGEST_PATTERN} bytes; shorten it"));
    }
    Ok(())
}

fn check_syntax(pattern: &str) -> Result<(), String> {
    let (problem, span) = match regex_syntax::parse(pattern) {
        Ok(tree) if tree.properties().look_set().contains_word() => {
            return Err(r"it has a word boundary; remove the \b".into());
        }
        Ok(_) => return Ok(()),
        Err(regex_syntax::Error::Parse(error)) => (error.kind().to_string(), *error.span()),
        Err(regex_syntax::Error::Translate(error)) => (error.kind().to_string(), *error.span()),
        Err(other) => return Err(other.to_string()),
    };
    Err(format!("at character {}, {problem}; rewrite that part", pattern[..span.start.offset].chars().count() + 1))
}

/// All that a string must match for the `pattern` and `format` of `schema`, besides llguidance's own format.
pub(super) fn of(schema: &Map<String, Value>) -> Result<Vec<String>, String> {
    let mut all: Vec<String> = match schema.get("format").and_then(Value::as_str) {
        Some("date") => vec![REAL_DAY.into()],
        Some("time") => vec![REAL_SECOND.into()],
        Some("date-time") => vec![REAL_DAY.into(), REAL_SECOND.into()],
        _ => Vec::new(),
    };
    if let Some(pattern) = schema.get("pattern") {
        let pattern = pattern.as_str().ok_or("it must be a string")?;
        match pattern.strip_prefix(NO_STRAY_DOTS.0) {
            Some(rest) => all.extend([NO_STRAY_DOTS.1.into(), from_javascript(&format!("^{rest}"))?]),
            None => all.push(from_javascript(pattern)?),
        }
    }
    Ok(all)
}

/// Schemas have JavaScript's patterns, in which more signs stand for themselves.
pub(super) fn from_javascript(pattern: &str) -> Result<String, String> {
    check_length(pattern)?;
    let is_class =
        |text: &str| text.strip_prefix('\\').is_some_and(|rest| rest.starts_with(['d', 'D', 's', 'S', 'w', 'W']));
    let is_count = |text: &str| {
        let count = text.split_once('}').map(|(count, _)| count);
        count.is_some_and(|count| {
            count.starts_with(|c: char| c.is_ascii_digit()) && count.chars().all(|c| c.is_ascii_digit() || c == ',')
        })
    };
    let (mut out, mut rest, mut is_in_class, mut previous) = (String::new(), pattern, false, "");
    while let Some(first) = rest.chars().next() {
        let is_property = rest.starts_with(r"\p{") || rest.starts_with(r"\P{") || rest.starts_with(r"\u{");
        let length = match first {
            '\\' if is_property => rest.find('}').map_or(rest.len(), |end| end + 1),
            '\\' => rest.ceil_char_boundary(2),
            _ => first.len_utf8(),
        };
        let (item, after) = rest.split_at(length);
        out.push_str(match (item, is_in_class) {
            (".", false) => r"[^\n\r\u2028\u2029]",
            ("{", false) if !is_count(&after[..after.floor_char_boundary(32)]) => r"\{",
            ("[", true) => r"\[",
            ("&", true) => r"\&",
            ("~", true) => r"\~",
            ("-", true) if is_class(previous) || is_class(after) || previous == "-" => r"\-",
            (r"\<", _) => "<",
            (r"\>", _) => ">",
            _ => item,
        });
        is_in_class = if is_in_class { item != "]" } else { item == "[" };
        (previous, rest) = (item, after);
    }
    // The original's complaint has the place that its author knows.
    check_syntax(&out).map(|()| out).map_err(|problem| check_syntax(pattern).err().unwrap_or(problem))
}
