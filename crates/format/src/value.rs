//! The values of GGUF metadata.

use std::fmt;

macro_rules! values {
    ($($name:ident($ty:ty)),*) => {
        /// A metadata value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $(#[doc = concat!("One `", stringify!($ty), "`.")] $name($ty),)*
            /// A list of values of one type.
            Array(Array),
        }

        /// A list of metadata values of one type.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $(#[doc = concat!("A list of `", stringify!($ty), "`.")] $name(Vec<$ty>),)*
            /// A list of strings, some of which are not UTF-8.
            RawString(RawStrings),
            /// A list of lists.
            Array(Vec<Array>),
        }

        $(
            impl From<$ty> for Value {
                fn from(value: $ty) -> Self {
                    Self::$name(value)
                }
            }

            impl From<Vec<$ty>> for Value {
                fn from(values: Vec<$ty>) -> Self {
                    Self::Array(Array::$name(values))
                }
            }
        )*

        impl Value {
            /// The value of the same type that `text` spells. Nothing spells a list.
            pub fn parse_alike(&self, text: &str) -> Option<Self> {
                match self {
                    $(Self::$name(_) => text.parse().ok().map(Self::$name),)*
                    Self::Array(_) => None,
                }
            }

            /// The name of the type, such as `U32` or `Array`.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                    Self::Array(_) => "Array",
                }
            }
        }

        /// Shows a scalar or string as it is, and an array as its type and length.
        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name(value) => value.fmt(f),)*
                    Self::Array(array) => write!(f, "[{}; {}]", array.element_type_name(), array.len()),
                }
            }
        }

        impl Array {
            /// The name of the elements' type, such as `U32`.
            fn element_type_name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                    Self::RawString(_) => "String",
                    Self::Array(_) => "Array",
                }
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$name(values) => values.len(),)*
                    Self::RawString(strings) => strings.text.len(),
                    Self::Array(arrays) => arrays.len(),
                }
            }

            /// Copies of the elements, in order.
            pub fn iter(&self) -> impl Iterator<Item = Value> {
                (0..self.len()).map(move |i| match self {
                    $(Self::$name(values) => Value::$name(values[i].clone()),)*
                    Self::RawString(strings) => Value::String(strings.text[i].clone()),
                    Self::Array(arrays) => Value::Array(arrays[i].clone()),
                })
            }
        }
    };
}

values!(
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    String(String)
);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl Value {
    /// An integer of any width and sign.
    pub(crate) fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }

    /// Any number, rounded to the nearest `f32`.
    pub(crate) fn float(&self) -> Option<f32> {
        match *self {
            Self::F32(x) => Some(x),
            Self::F64(x) => Some(x as f32),
            _ => self.integer().map(|n| n as f32),
        }
    }
}

impl Array {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A list of strings: [`Array::String`] if all are UTF-8, and otherwise [`Array::RawString`].
    pub fn from_byte_strings(strings: &[&[u8]]) -> Self {
        let mut originals = Vec::new();
        let to_text = |(i, bytes): (usize, &&[u8])| match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => {
                originals.push((i, bytes.to_vec()));
                String::from_utf8_lossy(bytes).into_owned()
            }
        };
        let text = strings.iter().enumerate().map(to_text).collect();
        if originals.is_empty() { Self::String(text) } else { Self::RawString(RawStrings { text, originals }) }
    }
}

/// Strings of which some are not UTF-8, as in vocabularies whose tokens hold parts of characters.
#[derive(Clone, Debug, PartialEq)]
pub struct RawStrings {
    text: Vec<String>,
    /// The index and bytes of each string that `text` had to alter.
    originals: Vec<(usize, Vec<u8>)>,
}

impl RawStrings {
    /// The strings with U+FFFD in place of whatever is not UTF-8.
    pub(crate) fn lossy(&self) -> &[String] {
        &self.text
    }

    /// The strings exactly as stored.
    pub fn bytes(&self) -> Vec<&[u8]> {
        let mut strings: Vec<_> = self.text.iter().map(String::as_bytes).collect();
        for (i, original) in &self.originals {
            strings[*i] = original;
        }
        strings
    }
}
