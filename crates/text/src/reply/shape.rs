//! As much of a JSON schema as notations other than JSON can follow. The rest is written as JSON within them.

use std::collections::HashSet;

use serde_json::{Map, Value};

/// Keywords that say nothing of which values are valid.
const ANNOTATIONS: &str =
    "title description default examples deprecated readOnly writeOnly $comment $schema $defs definitions";
const MOST_DEPTH: usize = 8;
/// Bounds the work on schemas that refer to their parts many times over.
const MOST_PARTS: usize = 4096;
/// Places and words are copied at each use, so long ones count as several parts.
const BYTES_PER_PART: usize = 1024;

/// The values that a schema allows, or some of them.
#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    /// Every value.
    Any,
    /// Every value of the type `null`, `boolean`, `integer` or `number`.
    Scalar(&'static str),
    /// Every string with at least and at most so many characters.
    Text(u64, Option<u64>),
    /// These strings.
    Words(Vec<String>),
    /// What any of these allows. They are scalars, texts and words.
    Union(Vec<Self>),
    /// Arrays of such items, with at least and at most so many.
    Array(Box<Self>, u64, Option<u64>),
    /// Objects with these keys alone.
    Object(Vec<Member>),
    /// Too intricate: only the schema at this JSON pointer says.
    Json(String),
}

/// A key of an object.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// Its name.
    pub key: String,
    /// Whether it must be there.
    pub is_required: bool,
    /// Its values.
    pub shape: Shape,
    /// A JSON pointer to their schema.
    pub place: String,
}

impl Shape {
    pub(super) fn of(schema: &Value) -> Self {
        Reader { root: schema, parts: 0 }.shape("", 0)
    }

    /// Whether a string of this shape needs no quotes to be told from its other values.
    pub fn is_bare(&self) -> bool {
        match self {
            Self::Any | Self::Text(..) | Self::Words(_) => true,
            Self::Union(shapes) => shapes.iter().any(Self::is_bare),
            _ => false,
        }
    }

    /// Whether bare text that spells `value` in JSON means that value, and not a string.
    pub(super) fn admits_bare(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Any, value) => !value.is_string(),
            (Self::Scalar("null"), Value::Null) | (Self::Scalar("boolean"), Value::Bool(_)) => true,
            (Self::Scalar(kind), Value::Number(number)) => {
                *kind == "number" || (*kind == "integer" && !number.is_f64())
            }
            (Self::Union(shapes), value) => shapes.iter().any(|shape| shape.admits_bare(value)),
            _ => false,
        }
    }

    pub(super) fn member(&self, key: &str) -> &Self {
        let Self::Object(members) = self else { return &Self::Any };
        members.iter().find(|member| member.key == key).map_or(&Self::Any, |member| &member.shape)
    }
}

struct Reader<'a> {
    root: &'a Value,
    parts: usize,
}

impl Reader<'_> {
    fn shape(&mut self, place: &str, depth: usize) -> Shape {
        self.parts += 1 + place.len() / BYTES_PER_PART;
        let shape = match self.root.pointer(place) {
            _ if depth > MOST_DEPTH || self.parts > MOST_PARTS => None,
            None | Some(Value::Bool(true)) => Some(Shape::Any),
            Some(Value::Object(schema)) => self.simple(schema, place, depth + 1),
            Some(_) => None,
        };
        shape.unwrap_or_else(|| Shape::Json(place.into()))
    }

    fn simple(&mut self, schema: &Map<String, Value>, place: &str, depth: usize) -> Option<Shape> {
        let listed =
            schema.values().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let bytes: usize = listed.map(|item| size_of::<String>() + item.as_str().map_or(0, str::len)).sum();
        self.parts += bytes / BYTES_PER_PART;
        let has_only = |known: &[&str]| {
            schema.keys().all(|key| known.contains(&key.as_str()) || ANNOTATIONS.split(' ').any(|name| name == key))
        };
        let bounds = |least, most| {
            let count = |key| schema.get(key).map_or(Some(None), |count: &Value| count.as_u64().map(Some));
            let (least, most) = (count(least)?.unwrap_or(0), count(most)?);
            most.is_none_or(|most| least <= most).then_some((least, most))
        };
        let kind = schema.get("type").and_then(Value::as_str);
        if has_only(&[]) {
            Some(Shape::Any)
        } else if has_only(&["$ref"]) {
            let target =
                schema["$ref"].as_str()?.strip_prefix('#').filter(|target| self.root.pointer(target).is_some())?;
            Some(self.shape(target, depth))
        } else if has_only(&["anyOf"]) {
            let count = schema["anyOf"].as_array()?.len();
            union((0..count).map(|index| Some(self.shape(&format!("{place}/anyOf/{index}"), depth))))
        } else if kind == Some("object") && has_only(&["type", "properties", "required", "additionalProperties"]) {
            self.object(schema, place, depth)
        } else if kind == Some("array") && has_only(&["type", "items", "minItems", "maxItems"]) {
            let (least, most) = bounds("minItems", "maxItems")?;
            let is_list = schema.get("items").is_none_or(|items| items.is_object() || items == true);
            is_list.then(|| Shape::Array(Box::new(self.shape(&format!("{place}/items"), depth)), least, most))
        } else if kind == Some("string") && has_only(&["type", "minLength", "maxLength"]) {
            bounds("minLength", "maxLength").map(|(least, most)| Shape::Text(least, most))
        } else if has_only(&["type"]) {
            let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            union(kinds.iter().map(|kind| match kind.as_str()? {
                "string" => Some(Shape::Text(0, None)),
                kind => {
                    ["null", "boolean", "integer", "number"].into_iter().find(|&known| known == kind).map(Shape::Scalar)
                }
            }))
        } else if kind != Some("string") && schema.contains_key("type") {
            None
        } else if has_only(&["type", "const"]) {
            Some(Shape::Words(vec![schema["const"].as_str()?.into()]))
        } else if has_only(&["type", "enum"]) {
            let words = schema["enum"].as_array().filter(|words| !words.is_empty())?;
            words.iter().map(|word| word.as_str().map(String::from)).collect::<Option<_>>().map(Shape::Words)
        } else {
            None
        }
    }

    fn object(&mut self, schema: &Map<String, Value>, place: &str, depth: usize) -> Option<Shape> {
        let none = Map::new();
        let properties = schema.get("properties").map_or(Some(&none), Value::as_object)?;
        let required = schema.get("required").map_or(Some(&[][..]), |keys| keys.as_array().map(Vec::as_slice))?;
        let required = required.iter().map(Value::as_str).collect::<Option<HashSet<_>>>()?;
        // Parameters that list no keys have none, but an object within them that lists none is free.
        let is_free = schema.get("additionalProperties").map_or(!place.is_empty(), |others| others != false);
        let is_listed = |key: &&str| properties.contains_key(*key);
        let has_others = schema.get("additionalProperties").is_some_and(Value::is_object);
        if has_others || (is_free && properties.is_empty()) || !required.iter().all(is_listed) {
            return None;
        }
        let members = properties.keys().map(|key| {
            let place = pointer_within(&format!("{place}/properties"), key);
            let (is_required, shape) = (required.contains(key.as_str()), self.shape(&place, depth));
            (self.parts <= MOST_PARTS).then(|| Member { key: key.clone(), is_required, shape, place })
        });
        members.collect::<Option<_>>().map(Shape::Object)
    }
}

/// The JSON pointer to `key` of the object at `place`.
pub fn pointer_within(place: &str, key: &str) -> String {
    format!("{place}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn union(shapes: impl Iterator<Item = Option<Shape>>) -> Option<Shape> {
    let is_flat = |shape: &Shape| matches!(shape, Shape::Scalar(_) | Shape::Text(..) | Shape::Words(_));
    let mut shapes: Vec<_> = shapes.map(|shape| shape.filter(is_flat)).collect::<Option<_>>()?;
    if shapes.len() > 1 { Some(Shape::Union(shapes)) } else { shapes.pop() }
}
