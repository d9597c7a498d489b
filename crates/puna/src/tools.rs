//! Functions that a model may call.

use serde_json::{Value, json};

use crate::{Error, Request, Result};

/// A function that a model may call. Its arguments always match its JSON schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool(pub(crate) puna_text::Tool);

impl Tool {
    /// `parameters` is the JSON schema of an object.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Result<Self> {
        Self::from_json(json!({"name": name.into(), "description": description.into(), "parameters": parameters}))
    }

    /// From OpenAI's `{"type": "function", "function": {"name", "description", "parameters"}}`, or its inner object.
    pub fn from_json(mut tool: Value) -> Result<Self> {
        if let Some(kind) = tool.get("type").filter(|&kind| kind != "function") {
            return Err(Error::invalid(format!("tools of the type {kind} are not supported; use \"function\"")));
        }
        match tool.get_mut("function").map(Value::take).unwrap_or(tool) {
            Value::Object(mut function) => {
                function.shift_remove("type");
                puna_text::Tool::new(function).map(Self).map_err(Error::invalid)
            }
            _ => Err(Error::invalid("a tool is not a JSON object; give it a name, a description and parameters")),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// For the [message](crate::Message::tool) with its result.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, which is unfinished if the reply was cut short.
    pub arguments: String,
}

impl ToolCall {
    /// A call for the history of a conversation.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }
}

/// Whether a reply calls tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It calls none, and is not shown them.
    None,
    /// It calls at least one, and writes no answer.
    Required,
    /// It calls this one, once.
    Named(String),
}

impl Request {
    /// Offers tools to a chat. A model whose template has no place for them is told of them in its system prompt.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.chat.tools = self.chat.tools.iter().cloned().chain(tools.into_iter().map(|tool| tool.0)).collect();
        self
    }

    /// Whether the reply calls them.
    pub fn tool_choice(self, tool_choice: ToolChoice) -> Self {
        Self { tool_choice, ..self }
    }

    /// Whether one reply may make several calls, as it may by default where the model's format allows.
    pub fn parallel_tool_calls(mut self, allow: bool) -> Self {
        self.rules.has_one_call = !allow;
        self
    }
}
