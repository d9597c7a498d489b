//! Two facts about a schema that llguidance cannot see through a `$ref`.

use std::collections::HashSet;

use serde_json::Value;

use super::references::References;

/// Each pair of choices is compared.
const MOST_CHOICES: usize = 256;

/// Whether no value matches two of `choices`, going by their types, their constants, or those of a required key.
pub(super) fn are_disjoint<'a>(references: &References<'a>, choices: &'a Value) -> bool {
    let mut budget = MOST_CHOICES;
    let choices: Vec<_> = items(choices).iter().map(|choice| leaves(references, choice, &mut budget)).collect();
    let by_key = |a: &'a Value, b: &'a Value| {
        let required: HashSet<_> = items(&b["required"]).iter().filter_map(Value::as_str).collect();
        let keys = items(&a["required"]).iter().filter_map(Value::as_str).filter(|key| required.contains(key));
        let mut pairs = keys.map(|key| [a, b].map(|schema| references.follow(&schema["properties"][key])));
        a["type"] == "object" && b["type"] == "object" && pairs.any(|[a, b]| differ(a, b))
    };
    let is_apart = |(index, own): (usize, &Vec<&'a Value>)| {
        choices[..index].iter().flatten().all(|b| own.iter().all(|a| differ(a, b) || by_key(a, b)))
    };
    budget > 0 && choices.iter().enumerate().all(is_apart)
}

/// Schemas that together allow at least what `schema` does, and are no choices themselves.
fn leaves<'a>(references: &References<'a>, schema: &'a Value, budget: &mut usize) -> Vec<&'a Value> {
    let schema = references.follow(schema);
    *budget = budget.saturating_sub(1);
    match schema.get("oneOf").or(schema.get("anyOf")).filter(|_| *budget > 0 && schema.get("type").is_none()) {
        Some(choices) => items(choices).iter().flat_map(|choice| leaves(references, choice, budget)).collect(),
        None => vec![schema],
    }
}

fn differ(a: &Value, b: &Value) -> bool {
    fn kind(schema: &Value) -> Option<&str> {
        schema["type"].as_str().map(|name| if name == "integer" { "number" } else { name })
    }
    fn constants(schema: &Value) -> Option<HashSet<Value>> {
        let values = schema.get("const").map(std::slice::from_ref).or_else(|| Some(schema["enum"].as_array()?))?;
        let comparable = |value: &Value| match value {
            Value::Array(_) | Value::Object(_) => None,
            // 1 and 1.0 are one number, as are 0 and -0.
            Value::Number(number) => number.as_f64().map(|number| Value::from(number + 0.0)),
            other => Some(other.clone()),
        };
        values.iter().map(comparable).collect()
    }
    kind(a).zip(kind(b)).is_some_and(|(a, b)| a != b)
        || constants(a).zip(constants(b)).is_some_and(|(a, b)| a.is_disjoint(&b))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The first of the rewritten `definitions` that has no finite value.
pub(super) fn endless_definition(definitions: &[Value]) -> Option<usize> {
    let mut finite = vec![false; definitions.len()];
    loop {
        let mut has_grown = false;
        // Backwards, as a definition comes before those that it is the first to use.
        for (number, definition) in definitions.iter().enumerate().rev() {
            if !finite[number] && is_finite(definition, &finite) {
                (finite[number], has_grown) = (true, true);
            }
        }
        if !has_grown {
            return finite.iter().rposition(|is_finite| !is_finite);
        }
    }
}

fn is_finite(schema: &Value, definitions: &[bool]) -> bool {
    let ends = |part: &Value| is_finite(part, definitions);
    let target = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()?.parse::<usize>().ok());
    let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
    let (least, first) = (schema["minItems"].as_u64().unwrap_or(0) as usize, items(&schema["prefixItems"]));
    target.is_none_or(|number| definitions[number])
        && items(&schema["allOf"]).iter().all(ends)
        && ["anyOf", "oneOf"].iter().all(|&key| items(&schema[key]).is_empty() || items(&schema[key]).iter().any(ends))
        && (schema["type"] != "object" || required.all(|key| ends(&schema["properties"][key])))
        && (schema["type"] != "array" || first.iter().chain([&schema["items"]]).take(least).all(ends))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Comparing each pair of entries would take many minutes.
    #[test]
    fn long_lists_are_compared_in_linear_time() {
        let words = |first: usize| Value::from_iter((first..first + 200_000).map(|index| index.to_string()));
        let are_apart = |second| {
            are_disjoint(&References::new(&Value::Null), &json!([{"enum": words(0)}, {"enum": words(second)}]))
        };
        assert!(are_apart(200_000) && !are_apart(199_999));
        let requiring = [0, 200_000].map(|first| json!({"type": "object", "required": words(first)}));
        assert!(!are_disjoint(&References::new(&Value::Null), &json!(requiring)));
    }
}
