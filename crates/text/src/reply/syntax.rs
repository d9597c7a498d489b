//! One way of writing tool calls.

use serde_json::{Map, Value};

use super::markers::is_name_byte;
use super::{Shape, Tool};

/// What Gemma writes around a string, which has no escapes.
pub const GEMMA_QUOTE: &str = "<|\"|>";

/// A reply's calls are `open`, then `call` for each with `separator` between them, then `close`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallSyntax {
    /// As much of their beginning as tells calls from an answer.
    pub trigger: &'static str,
    /// Whether they may follow some of an answer.
    pub follows_text: bool,
    /// Comes before the first.
    pub open: &'static str,
    /// Text with the [slots](Slot) `$NAME`, `$ARGS`, `$ID` and `$INDEX`.
    pub call: &'static str,
    /// `None` if a reply has at most one.
    pub separator: Option<&'static str>,
    /// Comes after the last.
    pub close: &'static str,
    /// How `$ARGS` is written.
    pub notation: Notation,
    /// Found in the source of templates that want this syntax but cannot write it.
    pub(crate) hint: Option<&'static str>,
}

/// How arguments are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// A JSON object.
    Json,
    /// JSON with bare, sorted keys, and [`GEMMA_QUOTE`] for quotes.
    Gemma,
    /// `(key=value, ...)`, with values in JSON.
    Keywords,
    /// Each in tags of its own. Strings are bare and other values are JSON.
    Tags(Tags),
}

/// The text around one argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tags {
    /// Comes first.
    pub before_key: &'static str,
    /// Between the key and a bare string.
    pub before_text: &'static str,
    /// Between the key and JSON.
    pub before_json: &'static str,
    /// Comes last.
    pub after: &'static str,
}

/// A stretch of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    /// Fixed text.
    Text(&'static str),
    /// The tool's name.
    Name,
    /// Its arguments.
    Arguments,
    /// Nine letters or digits.
    Id,
    /// The call's number.
    Index,
}

impl CallSyntax {
    /// The stretches of one call, in order.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        const NAMES: [(&str, Slot); 4] =
            [("NAME", Slot::Name), ("ARGS", Slot::Arguments), ("ID", Slot::Id), ("INDEX", Slot::Index)];
        let parts = self.call.split('$').flat_map(|part| {
            match NAMES.into_iter().find_map(|(name, slot)| Some((slot, part.strip_prefix(name)?))) {
                Some((slot, text)) => [slot, Slot::Text(text)],
                None => [Slot::Text(part), Slot::Text("")],
            }
        });
        parts.filter(|slot| *slot != Slot::Text(""))
    }

    /// Whether every call of `tool` can be written so, and read back.
    pub(crate) fn can_write(&self, tool: &Tool) -> bool {
        let is_bare =
            |key: &str| !key.is_empty() && key.bytes().all(|byte| is_name_byte(byte) || b"$@".contains(&byte));
        let has_keys = || matches!(tool.shape(), Shape::Object(members) if members.iter().all(|one| is_bare(&one.key)));
        let has_arguments = matches!(self.notation, Notation::Json | Notation::Gemma) || has_keys();
        has_arguments && !(tool.name().contains(':') && self.call.contains("$NAME:"))
    }

    /// The text of calls, each a name and its arguments.
    pub(crate) fn write<'a>(&self, calls: impl IntoIterator<Item = (&'a str, &'a Map<String, Value>)>) -> String {
        let write_call = |(index, (name, arguments))| {
            let write_slot = |slot| match slot {
                Slot::Text(text) => text.to_owned(),
                Slot::Name => String::from(name),
                Slot::Arguments => self.notation.write(arguments),
                Slot::Id => format!("call{index:05}"),
                Slot::Index => format!("{index}"),
            };
            self.slots().map(write_slot).collect::<String>()
        };
        let calls: Vec<_> = calls.into_iter().enumerate().map(write_call).collect();
        [self.open, &calls.join(self.separator.unwrap_or("\n")), self.close].concat()
    }

    pub(super) fn marks(&self) -> impl Iterator<Item = &'static str> + use<> {
        let inner = match self.notation {
            Notation::Tags(tags) => [tags.before_key, tags.before_text, tags.after],
            Notation::Gemma => [GEMMA_QUOTE, "", ""],
            Notation::Json | Notation::Keywords => [""; 3],
        };
        [self.open, self.call, self.close].into_iter().chain(inner)
    }
}

impl Notation {
    fn write(self, arguments: &Map<String, Value>) -> String {
        let each = |write: &dyn Fn(&str, &Value) -> String| {
            arguments.iter().map(|(key, value)| write(key, value)).collect::<Vec<_>>()
        };
        match self {
            Self::Json => spaced_json(&arguments.clone().into()),
            Self::Gemma => gemma(&arguments.clone().into()),
            Self::Keywords => format!("({})", each(&|key, value| format!("{key}={}", spaced_json(value))).join(", ")),
            Self::Tags(Tags { before_key, before_text, before_json, after }) => each(&|key, value| match value {
                Value::String(text) => [before_key, key, before_text, text, after].concat(),
                _ => [before_key, key, before_json, &spaced_json(value), after].concat(),
            })
            .concat(),
        }
    }
}

/// JSON as Python writes it, which is how models saw it in training.
pub(crate) fn spaced_json(value: &Value) -> String {
    nested(value, ", ", &|key| format!("{}: ", Value::from(key)), &Value::to_string)
}

fn gemma(value: &Value) -> String {
    let scalar =
        |value: &Value| value.as_str().map_or(value.to_string(), |text| [GEMMA_QUOTE, text, GEMMA_QUOTE].concat());
    nested(value, ",", &|key| format!("{key}:"), &scalar)
}

fn nested(value: &Value, comma: &str, key: &dyn Fn(&str) -> String, scalar: &dyn Fn(&Value) -> String) -> String {
    let inner = |value| nested(value, comma, key, scalar);
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(comma)),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields.iter().map(|(name, value)| key(name) + &inner(value)).collect::<Vec<_>>().join(comma)
            )
        }
        _ => scalar(value),
    }
}
