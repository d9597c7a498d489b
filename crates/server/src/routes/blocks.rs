//! A reply as a list of blocks, which is how the Responses and Messages APIs give it.

use puna::{Event, Reply, ToolCall};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Reasoning,
    Text,
    Call(ToolCall),
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: Kind,
    /// A call's is its arguments.
    pub text: String,
}

/// What an event does to the list.
pub struct Change<'a> {
    /// The last block is complete.
    pub closes: bool,
    /// Then this one begins.
    pub opens: Option<Block>,
    /// And then the last block grows by this.
    pub text: &'a str,
}

pub fn change<'a>(last: Option<&Block>, event: &'a Event) -> Option<Change<'a>> {
    let (kind, text) = match event {
        Event::Reasoning(text) => (Kind::Reasoning, text.as_str()),
        Event::Text(text) => (Kind::Text, text.as_str()),
        Event::ToolCall(call) => (Kind::Call(call.clone()), ""),
        Event::ToolArguments(text) => (last?.kind.clone(), text.as_str()),
        Event::Finished(_) => return Some(Change { closes: last.is_some(), opens: None, text: "" }),
        _ => return None,
    };
    let opens = last.is_none_or(|last| last.kind != kind).then(|| Block { kind, text: String::new() });
    Some(Change { closes: opens.is_some() && last.is_some(), opens, text })
}

/// The blocks of a whole reply.
pub fn of(reply: &Reply) -> Vec<Block> {
    let texts = [(Kind::Reasoning, &reply.reasoning), (Kind::Text, &reply.text)]
        .into_iter()
        .filter(|(_, text)| !text.is_empty());
    let calls = reply.tool_calls.iter().map(|call| (Kind::Call(call.clone()), &call.arguments));
    texts.chain(calls).map(|(kind, text)| Block { kind, text: text.clone() }).collect()
}
