//! Fitting a conversation to a template, so that nothing in it is dropped.
//!
//! This runs after typed control tokens have been marked, so those that it writes itself count as the template's.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value, json};

use super::abilities::{Abilities, Treatment};
use crate::reply::{CallSyntax, Frame, Slot, spaced_json};

pub(super) struct Adapter<'a> {
    pub abilities: &'a Abilities,
    pub frame: Option<&'a Frame>,
    /// The syntax that the model is to use.
    pub syntax: &'a CallSyntax,
    /// Whether that is the template's own.
    pub is_native: bool,
    pub knows_developer: bool,
}

impl Adapter<'_> {
    pub fn apply(&self, context: &mut Map<String, Value>, tools: Vec<Value>) {
        let Some(Value::Array(mut messages)) = context.get_mut("messages").map(Value::take) else { return };
        messages.iter_mut().for_each(|message| self.rename(message));
        name_results(&mut messages);

        let Abilities { shows_tools, calls, results, system, .. } = *self.abilities;
        let keeps_calls = calls == Treatment::Shown || (calls == Treatment::Dropped && shows_tools);
        let uses_tools = !tools.is_empty() || messages.iter().any(|message| message["tool_calls"].is_array());
        if self.is_native && keeps_calls && results == Treatment::Shown {
            messages = self.with_calls(messages);
        } else if uses_tools || results == Treatment::Dropped {
            messages = self.as_text(messages);
        }

        let mut must_merge = system == Treatment::Dropped;
        if self.is_native && shows_tools && !tools.is_empty() {
            context.insert("tools".into(), tools.into());
        } else if !tools.is_empty() {
            if messages.first().is_none_or(|first| first["role"] != "system") {
                messages.insert(0, json!({"role": "system", "content": ""}));
            }
            append(&mut messages[0], "\n\n", &self.instructions(&tools));
            must_merge |= system == Treatment::Refused;
        }
        if must_merge && messages.first().is_some_and(|first| first["role"] == "system") {
            messages[0]["role"] = "user".into();
            if messages.get(1).is_some_and(|second| second["role"] == "user") {
                let second = messages.remove(1);
                append(&mut messages[0], "\n\n", text_of(&second));
            }
        }
        context["messages"] = messages.into();
    }

    fn rename(&self, message: &mut Value) {
        if message["role"] == "developer" && !self.knows_developer {
            message["role"] = "system".into();
        }
        // gpt-oss's template refuses a call that has both text and reasoning.
        let is_crowded = message["tool_calls"].is_array() && !text_of(message).is_empty();
        if let (Some(field), Some(reasoning)) =
            (self.frame.and_then(|frame| frame.field), message.get("reasoning_content"))
            && !is_crowded
        {
            message[field] = reasoning.clone();
        }
    }

    /// The messages with their calls as the template wants them.
    fn with_calls(&self, mut messages: Vec<Value>) -> Vec<Value> {
        let style = self.abilities.call_style;
        let fit_id = |id: &mut Value| {
            if self.syntax.slots().any(|slot| slot == Slot::Id) {
                *id = nine_characters(id.as_str().unwrap_or_default()).into();
            }
        };
        for message in &mut messages {
            message.get_mut("tool_call_id").map(fit_id);
            let Some(Value::Array(calls)) = message.get_mut("tool_calls") else { continue };
            for call in calls {
                fit_id(&mut call["id"]);
                if style.has_text_arguments {
                    call["function"]["arguments"] = spaced_json(&call["function"]["arguments"]).into();
                }
            }
        }
        if !self.abilities.shows_several_calls && self.abilities.calls == Treatment::Shown {
            messages = one_call_a_turn(messages);
        }
        if style.has_null_content {
            let calling = messages.iter_mut().filter(|message| message["tool_calls"].is_array());
            calling.for_each(|message| message["content"] = Value::Null);
        }
        messages
    }

    /// The messages with calls written into the assistant's text, and results into the user's.
    fn as_text(&self, messages: Vec<Value>) -> Vec<Value> {
        let (mut written, mut follows_result) = (Vec::<Value>::new(), false);
        for mut message in messages {
            let is_result = message["role"] == "tool";
            if is_result {
                message = json!({"role": "user", "content": format!("<tool_response>\n{}\n</tool_response>", text_of(&message))});
            }
            if let Some(Value::Array(calls)) =
                message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"))
            {
                let calls = calls.iter().map(|call| &call["function"]);
                let calls = calls.filter_map(|call| call["name"].as_str().zip(call["arguments"].as_object()));
                append(&mut message, "\n", &self.syntax.write(calls));
            }
            // Many templates insist that turns alternate.
            match written.last_mut() {
                Some(last) if follows_result && message["role"] == "user" => append(last, "\n", text_of(&message)),
                _ => written.push(message),
            }
            follows_result = is_result;
        }
        written
    }

    fn instructions(&self, tools: &[Value]) -> String {
        let listed: Vec<_> = tools.iter().map(|tool| spaced_json(&tool["function"])).collect();
        let example = Map::from_iter([("parameter".into(), "value".into())]);
        format!(
            "You can use these tools:\n<tools>\n{}\n</tools>\n\nTo call a tool, write:\n{}\n\
             Its result comes in the next message. When you need no tool, answer directly.",
            listed.join("\n"),
            self.syntax.write([("tool_name", &example)]),
        )
    }
}

fn text_of(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

fn append(message: &mut Value, separator: &str, text: &str) {
    if let Value::String(content) = &mut message["content"] {
        content.extend([if content.is_empty() { "" } else { separator }, text]);
    }
}

/// Gives each result the name of the tool that was called, which some templates print.
fn name_results(messages: &mut [Value]) {
    let mut names = HashMap::new();
    for message in messages {
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            names.insert(call["id"].to_string(), call["function"]["name"].clone());
        }
        if let Some(name) = names.get(&message["tool_call_id"].to_string()).filter(|_| message["name"].is_null()) {
            message["name"] = name.clone();
        }
    }
}

/// Mistral's templates refuse any other id.
fn nine_characters(id: &str) -> String {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.into();
    }
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    format!("{:09x}", hasher.finish() >> 28)
}

/// Turns calls made together into a turn each, followed by its result.
fn one_call_a_turn(messages: Vec<Value>) -> Vec<Value> {
    let (mut turns, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        let Some(Value::Array(calls)) = message.get_mut("tool_calls").map(Value::take) else {
            turns.push(message);
            continue;
        };
        let mut results: Vec<_> = std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")).collect();
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, result) in results.iter().enumerate().rev() {
            places.entry(result["tool_call_id"].to_string()).or_default().push(place);
        }
        for call in calls {
            let result = places.get_mut(&call["id"].to_string()).and_then(Vec::pop);
            message["tool_calls"] = json!([call]);
            turns.push(std::mem::replace(&mut message, json!({"role": "assistant", "content": ""})));
            turns.extend(result.map(|place| results[place].take()));
        }
        turns.extend(results.into_iter().filter(|result| !result.is_null()));
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searching the results for each call would take minutes.
    #[test]
    fn many_results_find_their_calls_and_a_stray_one_comes_last() {
        const CALLS: usize = 100_000;
        let calls = Value::from_iter((0..CALLS).map(|id| json!({"id": id})));
        let results = (0..=CALLS).rev().map(|id| json!({"role": "tool", "tool_call_id": id}));
        let turns = one_call_a_turn([json!({"tool_calls": calls})].into_iter().chain(results).collect());
        assert_eq!(turns.len(), 2 * CALLS + 1);
        assert!(
            (0..CALLS).all(|id| turns[2 * id]["tool_calls"][0]["id"] == id && turns[2 * id + 1]["tool_call_id"] == id)
        );
        assert_eq!(turns[2 * CALLS]["tool_call_id"], CALLS);
    }
}
