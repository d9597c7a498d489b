//! Tells control tokens that a user typed from those that the template wrote.
//!
//! A mark goes after the first character of each typed one, the template is rendered, and the marks are taken out again
//! with their places noted. A mark is a number, so trimming, JSON, `repr` and changes of case all leave it alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::Tokenizer;

pub(super) struct Guard<'a> {
    tokenizer: &'a Tokenizer,
    mark: String,
    has_marked: bool,
}

impl<'a> Guard<'a> {
    /// The mark comes from a hash of the unmarked `prompt`, which therefore cannot feasibly contain it.
    pub fn new(tokenizer: &'a Tokenizer, prompt: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        prompt.hash(&mut hasher);
        // Octal after a 9: as no other digit is a 9, neighbouring digits cannot form a mark with part of this one.
        Self { tokenizer, mark: format!("9{:022o}", hasher.finish()), has_marked: false }
    }

    pub fn has_marked(&self) -> bool {
        self.has_marked
    }

    /// Marks every string in `value`, keys included.
    pub fn mark(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.marked(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mark(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.mark(field));
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (self.marked(&key), field)).collect();
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn marked(&mut self, text: &str) -> String {
        let (mut marked, mut done) = (String::with_capacity(text.len()), 0);
        for start in self.tokenizer.control_starts(text) {
            let end = text.ceil_char_boundary(start + 1);
            marked.extend([&text[done..end], &self.mark]);
            (done, self.has_marked) = (end, true);
        }
        marked + &text[done..]
    }

    /// `rendered` without its marks, and the offsets of the characters that they followed.
    pub fn unmark(&self, rendered: &str) -> (String, Vec<usize>) {
        let (mut text, mut typed) = (String::with_capacity(rendered.len()), Vec::new());
        for (index, part) in rendered.split(&self.mark).enumerate() {
            if index > 0 {
                typed.extend(text.char_indices().next_back().map(|(at, _)| at));
            }
            text.push_str(part);
        }
        (text, typed)
    }
}
