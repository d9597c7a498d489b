//! The keys and values of a GGUF file.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::{Array, FormatError, Value, error::excerpt};

/// Keys and values, in the order of the file.
///
/// The typed getters give `Ok(None)` for an absent key, and an error naming the key for a value of another kind.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    entries: Vec<(String, Value)>,
    positions: HashMap<String, usize>,
    /// Some keys, and whether each has been read.
    watched: Vec<(String, OnceLock<()>)>,
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl Metadata {
    /// Metadata with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The keys and values, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.watched.iter().filter(|(watched, _)| watched == key).for_each(|(_, read)| _ = read.set(()));
        self.positions.get(key).map(|&i| &self.entries[i].1)
    }

    /// Notes from now on whether `key` is read.
    pub fn watch(&mut self, key: impl Into<String>) {
        self.watched.push((key.into(), OnceLock::new()));
    }

    /// The [watched](Self::watch) keys that nothing has asked for.
    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.watched.iter().filter(|(_, read)| read.get().is_none()).map(|(key, _)| key.as_str())
    }

    /// Appends a key, or replaces its value in place and returns the old one.
    pub fn insert(&mut self, key: impl Into<String>, value: Value) -> Option<Value> {
        let key = key.into();
        if let Some(&i) = self.positions.get(&key) {
            return Some(std::mem::replace(&mut self.entries[i].1, value));
        }
        self.positions.insert(key.clone(), self.entries.len());
        self.entries.push((key, value));
        None
    }

    /// Removes a key, keeping the order of the others.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let removed = self.positions.remove(key)?;
        self.positions.values_mut().filter(|i| **i > removed).for_each(|i| *i -= 1);
        Some(self.entries.remove(removed).1)
    }

    /// An integer of any width that is not negative.
    pub fn uint(&self, key: &str) -> Result<Option<u64>, FormatError> {
        self.typed(key, "a whole number of 0 or more", |value| value.integer()?.try_into().ok())
    }

    /// A number of any type.
    pub fn float(&self, key: &str) -> Result<Option<f32>, FormatError> {
        self.typed(key, "a number", Value::float)
    }

    /// A boolean.
    pub fn bool(&self, key: &str) -> Result<Option<bool>, FormatError> {
        self.typed(key, "true or false", |value| if let Value::Bool(flag) = value { Some(*flag) } else { None })
    }

    /// A string.
    pub fn str(&self, key: &str) -> Result<Option<&str>, FormatError> {
        self.typed(key, "a string", |value| if let Value::String(text) = value { Some(text.as_str()) } else { None })
    }

    /// A list of strings, with U+FFFD in place of whatever is not UTF-8.
    pub fn strings(&self, key: &str) -> Result<Option<&[String]>, FormatError> {
        self.list(key, "a list of strings", |array| match array {
            Array::String(strings) => Some(strings.as_slice()),
            Array::RawString(strings) => Some(strings.lossy()),
            _ => None,
        })
    }

    /// A list of numbers of any type.
    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>, FormatError> {
        self.list(key, "a list of numbers", |array| array.iter().map(|value| value.float()).collect())
    }

    /// A list of integers of any width.
    pub fn ints(&self, key: &str) -> Result<Option<Vec<i64>>, FormatError> {
        self.list(key, "a list of whole numbers", |array| {
            array.iter().map(|value| value.integer()?.try_into().ok()).collect()
        })
    }

    fn list<'a, T>(
        &'a self,
        key: &str,
        expected: &'static str,
        convert: impl FnOnce(&'a Array) -> Option<T>,
    ) -> Result<Option<T>, FormatError> {
        self.typed(key, expected, |value| if let Value::Array(array) = value { convert(array) } else { None })
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, FormatError> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let mistyped = || FormatError::Mistyped { key: key.to_owned(), expected, found: describe(value) };
        convert(value).map(Some).ok_or_else(mistyped)
    }
}

impl<K: Into<String>> FromIterator<(K, Value)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        let mut metadata = Self::new();
        for (key, value) in entries {
            metadata.insert(key, value);
        }
        metadata
    }
}

/// A value and its type, short enough for a message.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => format!("the string {:?}", excerpt(text)),
        Value::Array(_) => format!("the list {value}"),
        _ => format!("{value} ({})", value.type_name()),
    }
}
