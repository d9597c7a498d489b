//! From a response's items to messages.

use puna::{Message, Part, ToolCall};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::media::Media;
use crate::routes::conversation::{self, arguments};

const TEXT: &[&str] = &["input_text", "output_text", "text"];

/// An assistant's turn is several items: its reasoning, its text and its calls.
#[derive(Default)]
struct Turn {
    reasoning: String,
    text: String,
    calls: Vec<ToolCall>,
}

#[derive(Default)]
struct Conversation {
    messages: Vec<Message>,
    turn: Option<Turn>,
}

/// The conversation of the earlier `items` and the body's input, which is added to them.
pub fn read(app: &App, body: &Field, items: &mut Vec<Value>) -> Result<Vec<Message>> {
    let (media, mut conversation) = (&Media::new(app), Conversation::default());
    conversation.messages.extend(body.get("instructions").optional::<&str>()?.map(Message::system));
    let input = body.get("input");
    items.extend(input.value.as_str().map(|text| json!({"role": "user", "content": text})));
    items.iter().try_for_each(|item| conversation.add(media, &Field::root(item)))?;
    if !input.value.is_string() && (input.is_given() || items.is_empty()) {
        for item in input.some_items().map_err(|_| input.mismatch("a string, or a list with at least one item"))? {
            conversation.add(media, &item)?;
            items.push(item.value.clone());
        }
    }
    conversation.end_turn();
    Ok(conversation.messages)
}

impl Conversation {
    fn add(&mut self, media: &Media, item: &Field) -> Result<()> {
        let kind = item.clone().object()?.get("type");
        match if kind.is_given() {
            kind.one_of(&["message", "function_call", "function_call_output", "reasoning"])?
        } else {
            "message"
        } {
            "function_call" => {
                let call = ToolCall::new(
                    item.get("call_id").need::<&str>()?,
                    item.get("name").need::<&str>()?,
                    arguments(&item.get("arguments")),
                );
                self.turn.get_or_insert_default().calls.push(call);
            }
            "function_call_output" => {
                let parts = media.content(&item.get("output"), TEXT)?;
                self.push(Message::tool(item.get("call_id").need::<&str>()?, "").with_parts(parts));
            }
            "reasoning" => {
                let parts = Some(item.any(&["content", "summary"])).filter(Field::is_given);
                let reasoning = parts.map(|parts| parts.content(&["reasoning_text", "summary_text"])).transpose()?;
                self.end_turn();
                self.turn = Some(Turn { reasoning: reasoning.unwrap_or_default(), ..Turn::default() });
            }
            _ => match (conversation::role(media.app, &item.get("role"))?, item.get("content")) {
                ("assistant", content) => self.turn.get_or_insert_default().text.push_str(&content.content(TEXT)?),
                // Many templates take only one system message, and `instructions` is one already.
                ("system" | "developer", content)
                    if self.turn.is_none() && self.messages.len() == 1 && self.messages[0].role() == "system" =>
                {
                    let parts = [Part::Text("\n\n".into())].into_iter().chain(media.content(&content, TEXT)?);
                    let first = self.messages.remove(0);
                    self.messages.push(first.with_parts(parts));
                }
                (role, content) => self.push(Message::new(role, "").with_parts(media.content(&content, TEXT)?)),
            },
        }
        Ok(())
    }

    fn push(&mut self, message: Message) {
        self.end_turn();
        self.messages.push(message);
    }

    fn end_turn(&mut self) {
        let message =
            |turn: Turn| Message::assistant(turn.text).with_reasoning(turn.reasoning).with_tool_calls(turn.calls);
        self.messages.extend(self.turn.take().map(message));
    }
}
