//! The keywords of JSON schema that hold no schemas.

use serde_json::{Map, Value, json};

use super::numbers::{LARGEST_EXACT, check_factor};

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
const UNENFORCEABLE: &str = "not if contains dependencies dependentRequired dependentSchemas propertyNames uniqueItems \
    unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef";

/// The keyword's value as llguidance is to be given it, or `None` if it rules out nothing. `schema` is the one that has it.
pub(super) fn rewrite(key: &str, value: &Value, schema: &Map<String, Value>) -> Result<Option<Value>, String> {
    let expect =
        |is_valid: bool, what: &str| if is_valid { Ok(value.clone()) } else { Err(format!("it must be {what}")) };
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    let value = match key {
        "type" => {
            let is_valid = is_type(value) || value.as_array().is_some_and(|names| names.iter().all(is_type));
            expect(is_valid, &format!("one of {}, or a list of them", TYPES.join(", ")))?
        }
        "required" => expect(value.as_array().is_some_and(|keys| keys.iter().all(Value::is_string)), "a list of keys")?,
        "const" | "enum" if has_huge_number(value) => return Err("its numbers must be below 2^53; use a string".into()),
        "const" => value.clone(),
        "enum" => expect(value.as_array().is_some_and(|values| !values.is_empty()), "a list of at least one value")?,
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            let count = value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
            match count.ok_or("it must be a whole number, 0 or more")? as u64 {
                // No reply is that long.
                1_000_000_000.. if key.starts_with("max") => return Ok(None),
                count => count.into(),
            }
        }
        "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => value.clone(),
        "minimum" | "exclusiveMinimum" | "maximum" | "exclusiveMaximum" => {
            let bound = value.as_f64().ok_or("it must be a number")?;
            if bound.abs() > LARGEST_EXACT && (bound > 0.0) == key.ends_with("inimum") {
                return Err("it leaves only numbers past 2^53; use a string".into());
            }
            bound.clamp(-LARGEST_EXACT, LARGEST_EXACT).into()
        }
        "multipleOf" => check_factor(value).map(|()| value.clone())?,
        "format" => match value.as_str().ok_or("it must be a string")? {
            "iri" | "uri-reference" | "iri-reference" | "url" => "uri".into(),
            "idn-email" => "email".into(),
            "idn-hostname" => "hostname".into(),
            format if FORMATS.contains(&format) => value.clone(),
            "regex" | "uri-template" | "json-pointer" | "relative-json-pointer" => {
                return Err(format!("the format {value} has no grammar here; give a pattern instead"));
            }
            // Names outside the standard, such as OpenAPI's int32, are notes.
            _ => return Ok(None),
        },
        _ if UNENFORCEABLE.split(' ').any(|name| name == key) && !is_idle(key, value, schema) => {
            return Err(format!("{key} is beyond a grammar; remove it, and check the reply for it yourself"));
        }
        _ => return Ok(None),
    };
    Ok(Some(value))
}

/// Whether a keyword that cannot be enforced asks for nothing here.
fn is_idle(key: &str, value: &Value, schema: &Map<String, Value>) -> bool {
    let allows_all = value == true || *value == json!({});
    match key {
        "uniqueItems" => value == false || schema.get("maxItems").and_then(Value::as_u64).is_some_and(|most| most <= 1),
        "propertyNames" => listed_names(schema).is_some() || allows_all || *value == json!({"type": "string"}),
        "unevaluatedItems" | "unevaluatedProperties" => allows_all,
        "dependencies" | "dependentRequired" | "dependentSchemas" => *value == json!({}),
        "if" => !schema.contains_key("then") && !schema.contains_key("else"),
        "not" => value == false,
        _ => false,
    }
}

/// The only keys that an object may have, if `propertyNames` alone says so.
pub(super) fn listed_names(schema: &Map<String, Value>) -> Option<impl Iterator<Item = &str>> {
    let names = schema.get("propertyNames")?.as_object()?;
    let is_alone = !schema.contains_key("properties") && !schema.contains_key("patternProperties");
    let is_plain = names.iter().all(|(key, value)| key == "enum" || (key == "type" && value == "string"));
    Some(names.get("enum").filter(|_| is_alone && is_plain)?.as_array()?.iter().filter_map(Value::as_str))
}

fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(fields) => fields.values().any(has_huge_number),
        _ => value.as_f64().is_some_and(|number| number.abs() > LARGEST_EXACT),
    }
}
