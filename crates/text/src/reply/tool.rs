//! Functions that a model may call, and its calls.

use serde_json::{Map, Value, json};

use super::Shape;
use super::markers::is_name_byte;
use crate::ToolError;

const LONGEST_NAME: usize = 256;

/// A function that a model may call.
#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    /// OpenAI's `function` object, with its fields in the order given, since templates print it.
    function: Map<String, Value>,
    shape: Shape,
}

impl Tool {
    /// From `{"name", "description", "parameters"}`, of which only the name is needed.
    pub fn new(mut function: Map<String, Value>) -> Result<Self, ToolError> {
        function.retain(|_, value| !value.is_null());
        let name = function.get("name").and_then(Value::as_str).ok_or(ToolError::NoName)?.to_owned();
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_name_character) {
            return Err(ToolError::BadName(name.chars().take(64).collect()));
        }
        // Many templates fail without these.
        if !function.entry("description").or_insert("".into()).is_string() {
            return Err(ToolError::BadDescription(name));
        }
        let parameters = function.entry("parameters").or_insert(json!({}));
        let Some(schema) = parameters.as_object_mut() else { return Err(ToolError::BadParameters(name)) };
        if schema.keys().all(|key| key == "type") {
            schema.entry("type").or_insert("object".into());
            schema.insert("properties".into(), json!({}));
        }
        if !schema.contains_key("$ref") && schema.entry("type").or_insert("object".into()) != "object" {
            return Err(ToolError::BadParameters(name));
        }
        Ok(Self { shape: Shape::of(parameters), function })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.function["name"].as_str().unwrap_or_default()
    }

    /// The JSON schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.function["parameters"]
    }

    /// What notations other than JSON make of that schema.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({"type": "function", "function": self.function})
    }
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == ':' || (character.is_ascii() && is_name_byte(character as u8))
}

/// A call in an earlier reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// What its result refers to.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl ToolCall {
    /// Arguments that are no JSON object, as in a reply that was cut short, are kept as the text of one argument.
    pub(crate) fn to_json(&self) -> Value {
        let arguments = match serde_json::from_str::<Map<String, Value>>(&self.arguments) {
            Ok(arguments) => arguments.into(),
            Err(_) if self.arguments.trim().is_empty() => json!({}),
            Err(_) => json!({"arguments": self.arguments}),
        };
        json!({"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}})
    }
}
