//! The templates known by name, against llama.cpp. `tools/template_fixtures.py` writes the data.

use std::collections::BTreeMap;

use puna_text::{ChatOptions, ChatTemplate, Message, TemplateError};
use serde::Deserialize;

use crate::support::*;

#[derive(Deserialize)]
struct Fixture {
    /// Roles with their contents, and whether a reply is opened.
    conversations: Vec<(Vec<(String, String)>, bool)>,
    /// `None` where llama.cpp drops a message.
    prompts: BTreeMap<String, Vec<Option<String>>>,
}

#[test]
fn every_name_renders_as_in_llama_cpp_or_refuses_what_that_drops() {
    let fixture: Fixture = serde_json::from_value(read_json(&data("built-in-templates.json"))).unwrap();
    let tokenizer = gguf("byte-level", |_| {}).unwrap();
    assert_eq!(fixture.prompts.len(), 53);
    for (name, prompts) in fixture.prompts {
        let template = ChatTemplate::builtin(&name).unwrap();
        for ((turns, with_reply), expected) in fixture.conversations.iter().zip(prompts) {
            let messages: Vec<_> = turns.iter().map(|(role, text)| Message::new(role, text.as_str())).collect();
            let options =
                ChatOptions { add_generation_prompt: *with_reply, continues_reply: false, ..ChatOptions::default() };
            let prompt = match text_of(&template, &tokenizer, &messages, &options) {
                Err(TemplateError::Refused(_)) => None,
                rendered => Some(rendered.unwrap()),
            };
            assert_eq!(prompt, expected, "{name}, {turns:?}");
        }
    }
}
