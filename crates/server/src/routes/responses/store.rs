//! Recent responses, in memory, for conversations that go on from them.

use std::collections::VecDeque;

use serde_json::Value;

const MOST_BYTES: usize = 64 << 20;
const MOST_RESPONSES: usize = 1024;

/// As JSON text, which is smaller than parsed JSON and has a known size.
struct Stored {
    id: String,
    response: String,
    /// The conversation up to and with the response.
    items: String,
}

#[derive(Default)]
pub struct Store {
    /// Oldest first.
    all: VecDeque<Stored>,
}

impl Store {
    pub fn insert(&mut self, id: &str, response: &Value, items: Vec<Value>) {
        self.all.push_back(Stored {
            id: id.into(),
            response: response.to_string(),
            items: Value::from(items).to_string(),
        });
        let size = |stored: &Stored| stored.response.len() + stored.items.len();
        let mut bytes: usize = self.all.iter().map(size).sum();
        while bytes > MOST_BYTES || self.all.len() > MOST_RESPONSES {
            bytes -= self.all.pop_front().as_ref().map_or(bytes, size);
        }
    }

    pub fn response(&self, id: &str) -> Option<String> {
        Some(self.find(id)?.response.clone())
    }

    pub fn items(&self, id: &str) -> Option<Vec<Value>> {
        serde_json::from_str(&self.find(id)?.items).ok()
    }

    pub fn remove(&mut self, id: &str) -> bool {
        self.all.iter().position(|stored| stored.id == id).and_then(|index| self.all.remove(index)).is_some()
    }

    fn find(&self, id: &str) -> Option<&Stored> {
        self.all.iter().rfind(|stored| stored.id == id)
    }
}
