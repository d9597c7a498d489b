//! The templates that llama.cpp knows by name.

use crate::TemplateError;

const BUILTIN: [(&str, &str); 3] = [
    ("chatml", include_str!("chatml.jinja")),
    ("llama2", include_str!("llama2.jinja")),
    ("llama3", include_str!("llama3.jinja")),
];

pub(super) fn source(name: &str) -> Result<&'static str, TemplateError> {
    let found = BUILTIN.into_iter().find(|&(known, _)| known == name).map(|(_, source)| source);
    found.ok_or_else(|| TemplateError::UnknownName {
        name: name.into(),
        known: BUILTIN.map(|(name, _)| name).join(", "),
    })
}
