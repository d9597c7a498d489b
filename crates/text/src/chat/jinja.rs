//! minijinja, set up to render as transformers' Jinja does.

use std::error::Error as _;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Output, State};
use serde_json::Map;

use super::{json, rewrite};
use crate::TemplateError;

const NAME: &str = "template";
/// A unit of fuel is one instruction, or about 64 bytes of text made.
const BASE_FUEL: u64 = 5_000_000;
/// Templates that scan or copy the conversation once for each message need more as it grows.
const FUEL_PER_MESSAGE: u64 = 20_000;

/// A template's own call of `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

#[derive(Debug, Clone)]
pub(super) struct Jinja(Environment<'static>);

impl Jinja {
    pub fn compile(source: &str) -> Result<Self, TemplateError> {
        let invalid = |error: Error| TemplateError::Invalid(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.set_formatter(format);
        environment.add_filter("indent", indent);
        environment.add_filter("tojson", json::tojson);
        // In Python, None cannot be iterated, and whatever has a length and an index is a sequence.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_test("sequence", |value: &Value| {
            matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String | ValueKind::Undefined)
        });
        environment.add_template_owned(NAME, rewrite::for_minijinja(source)).map_err(invalid)?;
        Ok(Self(environment))
    }

    pub fn render(&self, context: &Map<String, serde_json::Value>) -> Result<String, TemplateError> {
        let message_count = context.get("messages").and_then(|messages| messages.as_array()).map_or(0, Vec::len);
        let mut environment = self.0.clone();
        environment.set_fuel(Some(BASE_FUEL + FUEL_PER_MESSAGE * message_count as u64));
        environment.get_template(NAME).and_then(|template| template.render(Serde(context))).map_err(classify)
    }
}

fn classify(error: Error) -> TemplateError {
    for cause in std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source()) {
        if let Some(Raised(message)) = cause.downcast_ref() {
            return TemplateError::Refused(message.clone());
        }
        if cause.downcast_ref::<Error>().is_some_and(|cause| cause.kind() == ErrorKind::OutOfFuel) {
            return TemplateError::Runaway;
        }
    }
    TemplateError::Failed(error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")))
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.to_string())))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

/// Jinja's `indent`, which unlike minijinja's keeps a final line end.
fn indent(
    text: &str,
    width: Option<Value>,
    first: Option<bool>,
    blank: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let width = width.or(options.get("width")?).unwrap_or(Value::from(4));
    let first = first.or(options.get("first")?).unwrap_or(false);
    let blank = blank.or(options.get("blank")?).unwrap_or(false);
    options.assert_all_used()?;
    let margin = json::margin(&width)?;
    let indented = text.split('\n').enumerate().map(|(index, line)| {
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        [if is_indented { margin.as_str() } else { "" }, line].concat()
    });
    Ok(indented.collect::<Vec<_>>().join("\n"))
}

/// Where escaping is on, escapes with Python's entities, which are not minijinja's.
fn format(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    const ENTITIES: [(char, &str); 5] = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    if value.is_safe() || !matches!(state.auto_escape(), AutoEscape::Html) {
        return minijinja::escape_formatter(out, state, value);
    }
    let escaped = ENTITIES.into_iter().fold(value.to_string(), |text, (c, entity)| text.replace(c, entity));
    Ok(out.write_str(&escaped)?)
}
