//! JSON schemas and regular expressions.

use puna_sample::constraint::{AnswerRule, Constraint, ConstraintError, ReplyRules};
use puna_text::reply::ReplyFormat;
use serde_json::{Value, json};

use crate::support::*;

fn schema(schema: Value) -> Box<dyn Constraint> {
    answer_rule(AnswerRule::Schema(schema)).unwrap()
}

#[track_caller]
fn check(constraint: Box<dyn Constraint>, valid: &[&str], invalid: &[&str]) {
    valid.iter().for_each(|text| assert!(accepts(&*constraint, text), "refused {text}"));
    invalid.iter().for_each(|text| assert!(!accepts(&*constraint, text), "accepted {text}"));
}

#[test]
fn random_replies_are_valid() {
    let constraint = schema(json!({
        "type": "object",
        "properties": {
            "n": {"type": "integer", "minimum": -150, "exclusiveMaximum": 200, "multipleOf": 7},
            "x": {"type": "number", "exclusiveMinimum": -0.25, "maximum": 1e-3},
            "code": {"type": "string", "pattern": "^\\d{2}-[a-c\"]+$", "maxLength": 6},
            "note": {"type": "string", "minLength": 2, "maxLength": 3},
            "tags": {"type": "array", "items": {"enum": [null, "a", 1.5]}, "minItems": 1, "maxItems": 2},
        },
        "required": ["n", "x", "code", "note", "tags"],
    }));
    for seed in 0..200 {
        let text = wandered_text(&*constraint, "", seed);
        let value: Value = serde_json::from_str(&text).unwrap();
        let (n, x, tags) =
            (value["n"].as_i64().unwrap_or(0), value["x"].as_f64().unwrap(), value["tags"].as_array().unwrap());
        let (digits, letters) = value["code"].as_str().unwrap().split_once('-').unwrap();
        assert!((-150..200).contains(&n) && n % 7 == 0 && (-0.25..=1e-3).contains(&x), "{text}");
        assert!(digits.len() == 2 && digits.parse::<u8>().is_ok() && (1..=3).contains(&letters.len()), "{text}");
        assert!((2..=3).contains(&value["note"].as_str().unwrap().chars().count()), "{text}");
        assert!(
            (1..=2).contains(&tags.len()) && tags.iter().all(|tag| [json!(null), json!("a"), json!(1.5)].contains(tag)),
            "{text}"
        );
        assert_eq!(value.as_object().unwrap().len(), 5);
    }
}

#[test]
fn whitespace_is_bounded() {
    let indented = format!("[\n{}1\n]", " ".repeat(40));
    check(
        schema(json!({})),
        &["[1, 2]", "{ \"a\" : 1 }", &indented],
        &["[1,  2]", "[\n\n1]", " 1", "1 ", "[]\n", &indented.replace('1', " 1")],
    );
}

#[test]
fn an_object_has_only_its_listed_keys_unless_it_asks_for_more() {
    let listed = json!({"properties": {"a": {"type": "integer"}}, "required": ["b"], "type": "object"});
    check(schema(listed), &[r#"{"a": 1, "b": []}"#, r#"{"b": "\u00e9"}"#], &[r#"{"a": 1}"#, r#"{"b": 1, "c": 1}"#]);
    let open = json!({"properties": {"a": {"type": "integer"}}, "additionalProperties": {"type": "string"}});
    check(schema(open), &[r#"{"a": 1, "b": "é"}"#], &[r#"{"a": "x"}"#, r#"{"\u0061": "x"}"#]);
    let part = |key: &str| json!({"properties": {key: {"type": "null"}}, "required": [key]});
    let joined =
        json!({"type": "object", "allOf": [{"$ref": "#/$defs/a%20b"}, part("b")], "$defs": {"a b": part("a")}});
    check(schema(joined), &[r#"{"a": null, "b": null}"#], &[r#"{"a": null}"#]);
}

#[test]
fn recursive_and_tagged_unions_work_through_references() {
    let variant = |kind: &str, inner: Value| json!({"type": "object", "properties": {"kind": {"const": kind}, "of": inner}, "required": ["kind", "of"]});
    let tree = json!({
        "oneOf": [{"$ref": "#/$defs/leaf"}, {"$ref": "#/$defs/node"}],
        "$defs": {"leaf": variant("leaf", json!({"type": "integer", "format": "int32"})), "node": variant("node", json!({"$ref": "#"}))},
    });
    check(schema(tree), &[r#"{"kind": "node", "of": {"kind": "leaf", "of": 1}}"#], &[r#"{"kind": "node", "of": 1}"#]);
}

#[test]
fn bounds_past_exact_numbers_only_narrow() {
    check(
        schema(json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX})),
        &["-9007199254740991", "0"],
        &["9223372036854775808"],
    );
    check(
        schema(json!({"type": "string", "maxLength": 100_000, "format": "date"})),
        &["\"2024-02-29\""],
        &["\"2024-13-01\""],
    );
}

#[test]
fn faults_name_their_place() {
    let within = |inner: Value| json!({"type": "object", "properties": {"ok": {}, "a/b": inner}, "required": ["a/b"]});
    let deep = (0..60).fold(json!({}), |inner, _| json!({"items": inner}));
    for (inner, place, cause) in [
        (json!({"type": "int"}), "/type", "one of"),
        (json!({"enum": []}), "/enum", "at least one"),
        (json!({"uniqueItems": true}), "/uniqueItems", "beyond a grammar"),
        (json!({"items": {"not": {"const": 1}}}), "/items/not", "beyond a grammar"),
        (json!({"pattern": "^[a-z$"}), "/pattern", "character 2"),
        (json!({"pattern": "a(?=b)"}), "/pattern", "look-around"),
        (json!({"pattern": "a".repeat(70_000)}), "/pattern", "longer than"),
        (json!({"multipleOf": 86400}), "/multipleOf", "at most"),
        (json!({"minLength": -1}), "/minLength", "whole number"),
        (json!({"const": u64::MAX}), "/const", "2^53"),
        (json!({"minProperties": 2}), "/minProperties", "repeated"),
        (json!({"$ref": "http://localhost:1/s.json"}), "/$ref", "nothing is fetched"),
        (json!({"$ref": "#/$defs/missing"}), "/$ref", "points at nothing"),
        (json!({"$ref": "#/properties/a~1b"}), "", "contains itself"),
        (json!({"type": "integer", "minimum": 9, "maximum": 3}), "", "nothing can match"),
        (
            json!({"type": "array", "minItems": 1, "items": {"type": "string", "pattern": "^a$", "minLength": 2}}),
            "/items",
            "nothing can match",
        ),
        (json!({"oneOf": [{"type": "integer"}, {"minimum": 2}]}), "", "may overlap"),
        (json!(7), "", "must be a schema"),
        (deep, &"/items".repeat(50), "levels"),
    ] {
        let Err(ConstraintError::Schema(fault)) = answer_rule(AnswerRule::Schema(within(inner.clone()))) else {
            panic!("{inner}")
        };
        assert!(fault.place == format!("/properties/a~1b{place}") && fault.problem.contains(cause), "{inner}: {fault}");
    }
}

#[test]
fn the_largest_schemas_do_not_overflow_the_stack() {
    let link = |index: usize| {
        (index.to_string(), json!({"type": "array", "items": {"$ref": format!("#/$defs/{}", (index + 1) % 4900)}}))
    };
    check(schema(json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..4900).map(link))})), &["[[]]"], &["[1]"]);
    let wide = |count: usize| json!({"properties": Value::from_iter((0..count).map(|index| (index.to_string(), json!({"const": 1}))))});
    check(schema(wide(500)), &[r#"{"7": 1, "499": 1}"#], &[r#"{"500": 1}"#]);
    assert!(answer_rule(AnswerRule::Schema(wide(20_000))).is_err());
}

#[test]
fn nested_lists_of_names_do_not_multiply() {
    let names: Vec<_> = (0..100).map(|index| format!("k{index}")).collect();
    let keyed =
        |inner: Value| json!({"type": "object", "propertyNames": {"enum": names}, "additionalProperties": inner});
    let nested = (0..6).fold(json!({"type": "null"}), |inner, _| keyed(inner));
    let text = |depth: usize| format!("{}null{}", r#"{"k7": "#.repeat(depth), "}".repeat(depth));
    check(schema(nested), &[&text(6)], &[&text(5), &text(7)]);
}

#[test]
fn a_begun_match_is_finished_and_other_text_leads_up_to_one() {
    let begun = |rule: &AnswerRule, text: &str| {
        let rules = ReplyRules { answer: Some(rule.clone()), begun: text.into(), ..ReplyRules::default() };
        COMPILER.compile(&rules, &ReplyFormat::default()).map(Option::unwrap)
    };
    let rules = [
        AnswerRule::Schema(json!({"const": [1]})),
        AnswerRule::Regex(r"\[1]".into()),
        AnswerRule::Grammar("root ::= \"[1]\"".into()),
    ];
    for rule in &rules {
        check(begun(rule, "[").unwrap(), &["1]"], &["[1]"]);
        check(begun(rule, "Here: ").unwrap(), &["[1]"], &["1]"]);
    }
    assert!(matches!(begun(&rules[0], "[2"), Err(ConstraintError::BadBeginning(_))));

    let strings = AnswerRule::Schema(json!({"type": "array", "items": {"type": "string"}}));
    for control in ["<|im_start|>", "[TOOL_CALLS]"] {
        let text = format!("[\"{}{control}\", ", "a".repeat(2000));
        check(begun(&strings, &text).unwrap(), &["\"b\"]"], &["b\"]"]);
    }
}

#[test]
fn bounds_let_through_exactly_the_numbers_between_them() {
    let numbers = [
        "-273.15", "-273.1", "-2", "-0.5", "-0.05", "0", "0.05", "0.1", "0.15", "0.5", "0.9", "0.99", "1", "1.05", "2",
        "2.5", "99.9", "99.99",
    ];
    let value = |index: usize| numbers[index].parse::<f64>().unwrap();
    for (low, high) in (0..numbers.len()).flat_map(|low| (low + 1..numbers.len()).map(move |high| (low, high))) {
        for (lower, upper, margin) in [("minimum", "maximum", 0), ("exclusiveMinimum", "exclusiveMaximum", 1)] {
            let constraint = schema(json!({"type": "number", lower: value(low), upper: value(high)}));
            for (index, text) in numbers.iter().enumerate() {
                assert_eq!(
                    accepts(&*constraint, text),
                    (low + margin..=high - margin).contains(&index),
                    "{text} {lower} {} {}",
                    numbers[low],
                    numbers[high]
                );
            }
            assert!(!(accepts(&*constraint, "-0") || accepts(&*constraint, "0.0")) || accepts(&*constraint, "0"));
        }
    }
    check(
        schema(json!({"type": "integer", "exclusiveMinimum": 1, "maximum": 3, "exclusiveMaximum": true})),
        &["2"],
        &["1", "3"],
    );
}

#[test]
fn dates_are_real_ones() {
    let valid = ["\"2024-02-29T23:59:59Z\"", "\"2000-02-29T00:00:00+01:00\"", "\"2023-12-31T00:00:00Z\""];
    let invalid = [
        "\"2023-02-29T00:00:00Z\"",
        "\"1900-02-29T00:00:00Z\"",
        "\"2023-02-11T10:15:60Z\"",
        "\"0000-01-01T00:00:00Z\"",
    ];
    check(schema(json!({"type": "string", "format": "date-time"})), &valid, &invalid);
}

#[test]
fn what_generators_of_schemas_write_is_understood() {
    let string = |pattern: &str| schema(json!({"type": "string", "pattern": pattern}));
    check(string(r"^[\w-.]+{a}[^[\]&&~~]\p{L}.$"), &["\"a-.{a}xé!\""], &["\"a{a}[é!\"", r#""a{a}xé\r""#]);
    check(string(r"^(?!\.)(?!.*\.\.)[a.]+@b$"), &["\"a.a@b\""], &["\".a@b\"", "\"a..a@b\""]);
    check(schema(json!({"oneOf": [{"oneOf": [{"const": 1}, {"const": 2}]}, {"const": null}]})), &["2", "null"], &["3"]);
    assert!(answer_rule(AnswerRule::Schema(json!({"oneOf": [{"anyOf": [{"const": 1}]}, {"const": 1.0}]}))).is_err());
    let keyed =
        json!({"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"type": "integer"}});
    check(schema(keyed), &[r#"{"b": 1}"#], &[r#"{"c": 1}"#, r#"{"a": "x"}"#]);
}

#[test]
fn a_regular_expression_matches_the_whole_reply() {
    let regex = |pattern: &str| answer_rule(AnswerRule::Regex(pattern.into()));
    check(regex(r"^\d+/(é|\w\n)$").unwrap(), &["12/é", "1/_\n"], &["12/", "٣/é", "1/é "]);
    check(regex("").unwrap(), &[""], &["a"]);
    check(regex(".*").unwrap(), &["a"], &["[TOOL_CALLS]", "<|im_start|>"]);
    for (pattern, cause) in
        [("a(", "character 2"), (r"(a)\1", "backreferences"), (r"[^\s\S]", "nothing can match"), (r"\ba", "boundary")]
    {
        assert!(regex(pattern).unwrap_err().to_string().contains(cause), "{pattern}: {:?}", regex(pattern));
    }
}
