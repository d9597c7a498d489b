use serde_json::{Map, Value};

/// One turn of a conversation.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Message {
    /// Usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// The text.
    pub content: String,
    /// Further fields for the template, such as `name` or `tool_calls`.
    pub extra: Map<String, Value>,
}

impl Message {
    /// A message with no further fields.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), extra: Map::new() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    pub(super) fn to_json(&self) -> Value {
        let fields = [("role", &self.role), ("content", &self.content)];
        let fields = fields.map(|(name, text)| (name.to_owned(), Value::from(text.as_str())));
        fields.into_iter().chain(self.extra.clone()).collect()
    }
}
