//! Finds what a schema's `$ref`s point at.

use std::cell::OnceCell;
use std::collections::HashMap;

use puna_text::reply::pointer_within;
use serde_json::Value;

pub(super) struct References<'a> {
    root: &'a Value,
    /// The list and the name of the first definition with each `$anchor`.
    anchors: OnceCell<HashMap<&'a str, (&'static str, &'a str)>>,
}

impl<'a> References<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, anchors: OnceCell::new() }
    }

    /// The JSON pointer of the target of `reference`.
    pub fn resolve(&self, reference: &str) -> Result<String, &'static str> {
        let own = self.root["$id"].as_str().and_then(|id| reference.strip_prefix(id.trim_end_matches('#')));
        let local =
            reference.strip_prefix('#').or_else(|| own?.strip_prefix('#')).or(own.filter(|rest| rest.is_empty()));
        let local = local.ok_or("it points outside the schema, and nothing is fetched; copy its target into $defs")?;
        let pointer = percent_encoding::percent_decode_str(local).decode_utf8_lossy();
        let found = self.root.pointer(&pointer).map(|_| pointer.to_string()).or_else(|| self.anchored(&pointer));
        found.ok_or("it points at nothing; correct it, or add the definition")
    }

    /// The target of the `$ref` in `schema`, or else `schema` itself.
    pub fn follow(&self, schema: &'a Value) -> &'a Value {
        let target = schema["$ref"].as_str().and_then(|reference| self.root.pointer(&self.resolve(reference).ok()?));
        target.unwrap_or(schema)
    }

    fn anchored(&self, anchor: &str) -> Option<String> {
        let anchors = self.anchors.get_or_init(|| {
            let mut anchors = HashMap::new();
            for list in ["$defs", "definitions"] {
                for (name, schema) in self.root[list].as_object().into_iter().flatten() {
                    if let Some(anchor) = schema["$anchor"].as_str() {
                        anchors.entry(anchor).or_insert((list, name.as_str()));
                    }
                }
            }
            anchors
        });
        anchors.get(anchor).map(|(list, name)| pointer_within(&format!("/{list}"), name))
    }
}
