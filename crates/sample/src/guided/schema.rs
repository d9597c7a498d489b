//! Checks a JSON schema, naming the place of each fault, and rewrites it in the terms that llguidance enforces exactly.

use std::collections::HashMap;

use puna_text::reply::pointer_within;
use serde_json::{Map, Value, json};

use super::references::References;
use super::{keywords, numbers, patterns, proofs};
use crate::constraint::SchemaFault;

const MOST_PARTS: usize = 10_000;
/// In all its `enum`s and `const`s. Compiled, each takes about a kilobyte.
const MOST_CONSTANTS: usize = 100_000;
/// Each becomes an optional key. Leaving out the rest only narrows.
const MOST_LISTED_NAMES: usize = 256;
const MOST_DEPTH: usize = 50;
/// Between two tokens of JSON: a space, or a new line and its indent.
const WHITESPACE: &str = r" |\n[ \t]{0,40}";
/// A schema with any of these says something of keys or items, which a second one for the same value may add to.
const STRUCTURAL: &str =
    "properties patternProperties additionalProperties required minProperties items prefixItems additionalItems";

type Result<T> = std::result::Result<T, SchemaFault>;

pub(super) struct Prepared {
    /// Self-contained.
    pub schema: Value,
    /// Where the schemas directly within it are in the original.
    pub children: Vec<String>,
    pub parts: usize,
}

/// Prepares the part of `root` at the JSON pointer `place`.
pub(super) fn prepare(root: &Value, place: &str) -> Result<Prepared> {
    let mut rewriter = Rewriter {
        root,
        references: References::new(root),
        targets: Vec::new(),
        numbers: HashMap::new(),
        children: Vec::new(),
        parts: 0,
        constants: 0,
        has_open_keys: false,
    };
    let schema = rewriter.rewrite(place, false, 0)?;
    let children = std::mem::take(&mut rewriter.children);
    let mut definitions = Vec::new();
    while let Some((target, is_shared)) = rewriter.targets.get(definitions.len()).cloned() {
        definitions.push(rewriter.rewrite(&target, is_shared, 1)?);
    }
    if let Some(number) = proofs::endless_definition(&definitions) {
        return Err(fault(
            &rewriter.targets[number].0,
            "it always contains itself, so no value is finite; make that part optional",
        ));
    }
    // A key spelled with \u would pass for another key than the listed one that it is.
    let escapes = if rewriter.has_open_keys { r#"nrbtf\""# } else { r#"nrbtf\"u"# };
    let options = json!({"whitespace_pattern": WHITESPACE, "json_allowed_escapes": escapes, "json_allow_general_unicode_escapes": true});
    let definitions: Map<_, _> =
        definitions.into_iter().enumerate().map(|(number, one)| (number.to_string(), one)).collect();
    Ok(Prepared {
        schema: json!({"x-guidance": options, "allOf": [schema], "$defs": definitions}),
        children,
        parts: rewriter.parts,
    })
}

fn fault(place: &str, problem: impl Into<String>) -> SchemaFault {
    SchemaFault { place: place.into(), problem: problem.into() }
}

/// The required keys that `properties` lacks. Each becomes a part.
fn unlisted_keys(schema: &Value) -> usize {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required.filter(|&key| schema["properties"].get(key).is_none()).count()
}

fn constants(value: &Value) -> usize {
    let count: usize = match value {
        Value::Array(items) => items.iter().map(constants).sum(),
        Value::Object(fields) => fields.values().map(constants).sum(),
        _ => 0,
    };
    count.max(1)
}

struct Rewriter<'a> {
    root: &'a Value,
    references: References<'a>,
    /// What `$ref`s point at, and whether it is shared there. Each becomes the definition named by its index.
    targets: Vec<(String, bool)>,
    numbers: HashMap<(String, bool), usize>,
    children: Vec<String>,
    parts: usize,
    constants: usize,
    /// Some object has both listed keys and others.
    has_open_keys: bool,
}

impl Rewriter<'_> {
    /// A value `is_shared` if other schemas apply to it too, and may ask for keys that this one does not list.
    fn rewrite(&mut self, place: &str, is_shared: bool, depth: usize) -> Result<Value> {
        let part = self.root.pointer(place).unwrap_or(&Value::Null);
        self.parts += 1 + unlisted_keys(part);
        self.constants += part.get("enum").map_or(0, constants) + part.get("const").map_or(0, constants);
        if self.constants > MOST_CONSTANTS {
            return Err(fault(place, format!("it lists over {MOST_CONSTANTS} values; give a pattern instead")));
        }
        if self.parts > MOST_PARTS || depth > MOST_DEPTH {
            return Err(fault(place, format!("it has over {MOST_PARTS} parts or {MOST_DEPTH} levels; simplify it")));
        }
        if depth == 1 {
            self.children.push(place.into());
        }
        let schema = match self.root.pointer(place) {
            Some(Value::Object(schema)) => schema,
            Some(Value::Bool(allows_all)) => return Ok((*allows_all).into()),
            _ => return Err(fault(place, "it must be a schema, which is an object, true or false")),
        };
        if schema.get("not").is_some_and(|not| not == true || *not == json!({})) {
            return Ok(false.into());
        }
        if !place.is_empty()
            && schema.contains_key("$id")
            && (schema.contains_key("$defs") || schema.contains_key("definitions"))
        {
            return Err(fault(place, "it has an $id and definitions of its own; move them to the top"));
        }
        let is_structural = STRUCTURAL.split(' ').any(|key| schema.contains_key(key));
        let others =
            ["anyOf", "oneOf", "$ref", "const", "enum"].iter().filter(|&&key| schema.contains_key(key)).count();
        let all = schema.get("allOf").and_then(Value::as_array).map_or(0, Vec::len);
        let is_shared = is_shared || usize::from(is_structural) + others + all > 1;

        let (mut own, mut conjuncts) = (Map::new(), Vec::new());
        let is_tuple = schema.get("items").is_some_and(Value::is_array);
        for (key, value) in schema {
            let here = pointer_within(place, key);
            match key.as_str() {
                "properties" | "patternProperties" => {
                    own.insert(key.clone(), self.members(&here, value, is_shared, depth)?)
                }
                "prefixItems" | "items" if value.is_array() || key == "prefixItems" => {
                    own.insert("prefixItems".into(), self.list(&here, value, is_shared, depth)?.into())
                }
                "additionalItems" if !is_tuple => None,
                "items" | "additionalItems" => own.insert("items".into(), self.rewrite(&here, is_shared, depth + 1)?),
                "additionalProperties" => own.insert(key.clone(), self.rewrite(&here, is_shared, depth + 1)?),
                "allOf" | "anyOf" | "oneOf" => {
                    let overlaps = key == "oneOf" && !proofs::are_disjoint(&self.references, value);
                    let key = if key == "oneOf" && !overlaps { "anyOf" } else { key };
                    conjuncts.push(json!({key: self.list(&here, value, is_shared || overlaps, depth)?}));
                    None
                }
                "$ref" => {
                    conjuncts.push(self.reference(&here, value, is_shared, depth)?);
                    None
                }
                _ => {
                    let rewritten = keywords::rewrite(key, value, schema).map_err(|problem| fault(&here, problem))?;
                    rewritten.and_then(|value| own.insert(key.clone(), value))
                }
            };
        }
        let patterns = patterns::of(schema).map_err(|problem| fault(&pointer_within(place, "pattern"), problem))?;
        conjuncts.extend(
            patterns.into_iter().map(|pattern| json!({"pattern": pattern})).chain(numbers::take_bounds(&mut own)),
        );
        if let Some(names) = keywords::listed_names(schema) {
            let values = match own.insert("additionalProperties".into(), false.into()) {
                // A copy for each name would multiply at each level of nesting.
                Some(Value::Object(_)) => self.definition(pointer_within(place, "additionalProperties"), is_shared),
                other => other.unwrap_or(true.into()),
            };
            own.insert("properties".into(), names.take(MOST_LISTED_NAMES).map(|name| (name, values.clone())).collect());
        }
        self.limit_keys(&mut own, is_shared)
            .map_err(|problem| fault(&pointer_within(place, "minProperties"), problem))?;
        conjuncts.splice(..0, (!own.is_empty()).then(|| own.into()));
        Ok(if conjuncts.len() == 1 { conjuncts.remove(0) } else { json!({"allOf": conjuncts}) })
    }

    /// Left to itself, a model pads an object with keys that nobody asked for. So one that lists its keys has no others.
    fn limit_keys(&mut self, own: &mut Map<String, Value>, is_shared: bool) -> std::result::Result<(), &'static str> {
        let required = own.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let says_more =
            ["additionalProperties", "patternProperties", "minProperties"].iter().any(|&key| own.contains_key(key));
        if let Some(Value::Object(properties)) = own.get_mut("properties").filter(|_| !is_shared && !says_more) {
            required.iter().filter_map(Value::as_str).for_each(|key| _ = properties.entry(key).or_insert(true.into()));
            own.insert("additionalProperties".into(), false.into());
        }
        let has_patterns = own.contains_key("patternProperties");
        let is_open = has_patterns || own.get("additionalProperties").is_none_or(|others| others != false);
        self.has_open_keys |= is_open && (has_patterns || own.contains_key("properties") || !required.is_empty());
        let least = own.get("minProperties").and_then(Value::as_u64).unwrap_or(0);
        if is_open && least > required.len() as u64 + 1 {
            return Err("a grammar cannot stop a key from being repeated; list the keys as required");
        }
        Ok(())
    }

    fn members(&mut self, place: &str, members: &Value, is_shared: bool, depth: usize) -> Result<Value> {
        let members = members.as_object().ok_or_else(|| fault(place, "it must be an object of schemas"))?;
        let is_patterned = place.ends_with("/patternProperties");
        let member = |key: &String| {
            let name = if is_patterned { patterns::from_javascript(key) } else { Ok(key.clone()) };
            let here = pointer_within(place, key);
            Ok((
                name.map_err(|problem| fault(&here, problem))?,
                self.rewrite(&here, is_shared || is_patterned, depth + 1)?,
            ))
        };
        members.keys().map(member).collect::<Result<Map<_, _>>>().map(Value::Object)
    }

    fn list(&mut self, place: &str, list: &Value, is_shared: bool, depth: usize) -> Result<Vec<Value>> {
        let list = list.as_array().ok_or_else(|| fault(place, "it must be a list of schemas"))?;
        (0..list.len()).map(|index| self.rewrite(&format!("{place}/{index}"), is_shared, depth + 1)).collect()
    }

    fn reference(&mut self, place: &str, reference: &Value, is_shared: bool, depth: usize) -> Result<Value> {
        let reference = reference.as_str().ok_or_else(|| fault(place, "it must be a string"))?;
        let target = self.references.resolve(reference).map_err(|problem| fault(place, problem))?;
        self.children.extend((depth == 0).then(|| target.clone()));
        Ok(self.definition(target, is_shared))
    }

    /// A `$ref` to the rewritten schema at `target`.
    fn definition(&mut self, target: String, is_shared: bool) -> Value {
        let number = *self.numbers.entry((target, is_shared)).or_insert_with_key(|key| {
            self.targets.push(key.clone());
            self.targets.len() - 1
        });
        json!({"$ref": format!("#/$defs/{number}")})
    }
}
