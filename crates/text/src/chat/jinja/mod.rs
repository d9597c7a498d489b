//! minijinja, set up to render as transformers' Jinja does.

mod arguments;
mod filters;
mod formatting;
mod json;
mod limits;
mod methods;
mod namespaces;
mod operators;
mod patch;
mod rewrite;
mod strings;
mod text;

use std::error::Error as _;
use std::sync::LazyLock;

use minijinja::machinery;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State};
use serde_json::Map;

use crate::TemplateError;

/// A unit of fuel is one instruction, or about 64 bytes of text made.
const BASE_FUEL: u64 = 5_000_000;
/// Templates that scan or copy the conversation once for each message need more as it grows.
const FUEL_PER_MESSAGE: u64 = 20_000;

/// A template's own call of `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_formatter(text::print);
    environment.set_unknown_method_callback(methods::call);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    filters::add_to(&mut environment);
    operators::add_to(&mut environment);
    environment
});

/// Instructions borrow from their source, so it is the source that is kept.
#[derive(Debug, Clone)]
pub(super) struct Jinja {
    source: String,
    syntax: SyntaxConfig,
}

impl Jinja {
    pub fn compile(source: &str) -> Result<Self, TemplateError> {
        let compile = || -> Result<Self, Error> {
            let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
            let source = rewrite::for_minijinja(source, &syntax)?;
            patch::compile(&source, &syntax)?;
            Ok(Self { source, syntax })
        };
        compile().map_err(|error| TemplateError::Invalid(error.to_string()))
    }

    pub fn render(&self, context: &Map<String, serde_json::Value>) -> Result<String, TemplateError> {
        let message_count = context.get("messages").and_then(|messages| messages.as_array()).map_or(0, Vec::len);
        let mut environment = ENVIRONMENT.clone();
        environment.set_fuel(Some(BASE_FUEL + FUEL_PER_MESSAGE * message_count as u64));
        let (instructions, blocks) = patch::compile(&self.source, &self.syntax).map_err(classify)?;
        let mut prompt = String::new();
        let mut out = machinery::make_string_output(&mut prompt);
        machinery::eval(&environment, &instructions, Serde(context).into(), &blocks, &mut out, AutoEscape::None)
            .map_err(classify)?;
        Ok(prompt)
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

fn invalid(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

fn raise_exception(state: &State, message: &Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(text::of(state, message)?.into())))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid)
}
