//! transformers' `tojson`, which is Python's `json.dumps`: spaces after separators, and no HTML escapes.

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, State};

use super::arguments::{bind, given};
use super::{invalid, limits, text};

const MAX_INDENT: usize = 64;

pub(super) fn tojson(state: &mut State, value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        bind(arguments, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = given(&indent).map(margin).transpose()?;
    let separator =
        |pair: &Value, index| Ok::<_, Error>(text::of(state, &pair.get_item_by_index(index)?)?.into_owned());
    let (comma, colon) = match given(&separators) {
        Some(pair) => (separator(pair, 0)?, separator(pair, 1)?),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let (ensure_ascii, sort_keys) = (ensure_ascii.is_true(), sort_keys.is_true());
    let mut writer = Writer { state, indent, comma, colon, ensure_ascii, sort_keys, out: String::new(), paid_for: 0 };
    writer.value(value, 0)?;
    Ok(writer.out.into())
}

/// One level of indentation, given as text or as a number of spaces.
pub(super) fn margin(indent: &Value) -> Result<String, Error> {
    match (indent.as_str(), indent.as_usize()) {
        (Some(text), _) if text.len() <= MAX_INDENT => Ok(text.into()),
        (_, Some(width @ ..=MAX_INDENT)) => Ok(" ".repeat(width)),
        _ => Err(invalid(format!("an indent must be 0 to {MAX_INDENT} characters"))),
    }
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
    out: String,
    /// How much of `out` has been charged to the template's fuel.
    paid_for: usize,
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        // Lists that share their members can be exponentially larger as text, so pay while writing.
        let unpaid = self.out.len() - std::mem::replace(&mut self.paid_for, self.out.len());
        limits::pay(self.state, unpaid)?;
        match value.kind() {
            ValueKind::None => self.out.push_str("null"),
            ValueKind::Bool => self.out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => self.out.push_str(&value.to_string()),
            ValueKind::Number => {
                let number = text::float(value.clone().try_into()?);
                self.out.push_str(&number.replace("inf", "Infinity").replace("nan", "NaN"));
            }
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.collection(value, depth)?,
            kind => return Err(invalid(format!("a value that is {kind} has no JSON form"))),
        }
        Ok(())
    }

    fn collection(&mut self, collection: &Value, depth: usize) -> Result<(), Error> {
        limits::check_depth(depth)?;
        let is_map = collection.kind() == ValueKind::Map;
        let mut items: Vec<Value> = collection.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            if is_map {
                self.key(item, depth + 1)?;
                self.value(&collection.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn key(&mut self, key: &Value, depth: usize) -> Result<(), Error> {
        let quote = if key.kind() == ValueKind::String { "" } else { "\"" };
        self.out.push_str(quote);
        self.value(key, depth)?;
        self.out.extend([quote, &self.colon]);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        limits::pay(self.state, text.len() * limits::ESCAPE_BYTES)?;
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && c > '~' {
                self.out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.out.push(c);
            }
        }
        Ok(())
    }
}
