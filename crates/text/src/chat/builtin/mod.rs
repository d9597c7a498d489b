//! The templates that llama.cpp knows by name.

mod formats;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::TemplateError;

const SYSTEM: &str = "role == 'system'";
const FIRST_SYSTEM: &str = "role == 'system' and loop.first";
const USER: &str = "role == 'user'";
const ASSISTANT: &str = "role == 'assistant'";
const OTHERS: &str = "true";

/// A Jinja condition on a message, and the pattern for those that meet it.
type Turn = (&'static str, &'static str);

/// A format, as patterns: text with Jinja expressions in single braces.
struct Format {
    name: &'static str,
    /// May use `has_system`.
    start: &'static str,
    /// The first that fits is used, and a message that none fits is refused.
    turns: &'static [Turn],
    /// The opening of the assistant's reply.
    reply: &'static str,
}

/// The loop over messages, and the variables that a turn may use. llama.cpp trims only ASCII's spaces.
const READ_MESSAGE: &str = r#"{% for message in messages %}
    {% set role, content = message.role, message.content or '' %}
    {% if content is not string %}{{ raise_exception('a message must be plain text') }}{% endif %}
    {% set trimmed = content.strip(' \t\n\r\x0b\x0c') %}
    {% set after_reply = not loop.first and loop.previtem.role not in ['system', 'user'] %}
"#;

/// These have no turn for system messages, and hold their text back for a later one.
const MERGING: [(&str, &str); 2] = [("gemma", include_str!("gemma.jinja")), ("orion", include_str!("orion.jinja"))];

static SOURCES: LazyLock<BTreeMap<&str, String>> = LazyLock::new(|| {
    let regular = formats::FORMATS.iter().map(|format| (format.name, format.source()));
    let merging = MERGING.map(|(name, source)| (name, source.replace("{% for message in messages %}\n", READ_MESSAGE)));
    regular.chain(merging).collect()
});

pub(super) fn source(name: &str) -> Result<&'static str, TemplateError> {
    SOURCES.get(name).map(String::as_str).ok_or_else(|| TemplateError::UnknownName {
        name: name.into(),
        known: SOURCES.keys().copied().collect::<Vec<_>>().join(", "),
    })
}

impl Format {
    const fn new(name: &'static str, turns: &'static [Turn]) -> Self {
        Self { name, start: "", turns, reply: "" }
    }

    const fn start(self, start: &'static str) -> Self {
        Self { start, ..self }
    }

    const fn reply(self, reply: &'static str) -> Self {
        Self { reply, ..self }
    }

    fn source(&self) -> String {
        let print = |expression: &str| ["{{- ", expression, " -}}\n"].concat();
        let choice = |&(condition, pattern): &Turn| format!("{} if {condition} else\n        ", expression(pattern));
        let choices: String = self.turns.iter().map(choice).collect();
        [
            "{% set has_system = messages and messages[0].role == 'system' %}\n",
            &print(&expression(self.start)),
            READ_MESSAGE,
            "    ",
            &print(&(choices + "raise_exception('the format has no place for this ' ~ role ~ ' message')")),
            "{% endfor %}\n",
            &print(&(expression(self.reply) + " if add_generation_prompt")),
        ]
        .concat()
    }
}

fn expression(pattern: &str) -> String {
    let parts = pattern.split(['{', '}']).enumerate().map(|(index, part)| match index % 2 {
        0 => serde_json::Value::from(part).to_string(),
        _ => format!("({part})"),
    });
    parts.collect::<Vec<_>>().join(" ~ ")
}
