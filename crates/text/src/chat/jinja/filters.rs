//! Jinja's filters, tests and globals, where minijinja's are missing or differ.

use minijinja::value::{Kwargs, Tuple, Value, ValueKind};
use minijinja::{Environment, Error, State, filters, functions};
use minijinja_contrib::{filters as extras, globals};

use super::arguments::{self, Arguments, bind, given, integer, string, values};
use super::{formatting, invalid, json, limits, namespaces, operators, strings, text};

type Filter = fn(&mut State, &Value, &[Value]) -> Result<Value, Error>;

const FILTERS: [(&str, Filter); 15] = [
    ("center", |state, value, arguments| as_method(state, value, "center", arguments)),
    ("d", default),
    ("default", default),
    ("e", escape),
    ("escape", escape),
    ("float", float),
    ("forceescape", |state, value, arguments| escape(state, &text::of(state, value)?.into(), arguments)),
    ("format", format),
    ("indent", indent),
    ("int", int),
    ("join", join),
    ("string", |state, value, _| as_string(state, value)),
    ("tojson", json::tojson),
    ("trim", |state, value, arguments| as_method(state, value, "strip", arguments)),
    ("wordcount", |state, value, _| {
        let text = text::of(state, value)?;
        Ok(text.split(|c| !strings::is_in_word(c)).filter(|word| !word.is_empty()).count().into())
    }),
];

pub(super) fn add_to(environment: &mut Environment) {
    for (name, filter) in FILTERS {
        environment.add_filter(name, move |state: &mut State, value: &Value, rest: Arguments| {
            filter(state, value, &values(rest))
        });
    }
    add_by_name(environment, "dictsort", Value::from_function(filters::dictsort), &["case_sensitive", "by", "reverse"]);
    add_by_name(environment, "sort", Value::from_function(filters::sort), &["reverse", "case_sensitive", "attribute"]);
    add_by_name(
        environment,
        "truncate",
        Value::from_function(extras::truncate),
        &["length", "killwords", "end", "leeway"],
    );
    environment.add_filter("map", map);
    environment.add_filter("filesizeformat", extras::filesizeformat);
    environment.add_filter("striptags", extras::striptags);
    // Jinja has none of these, and the limits do not know them.
    environment.remove_filter("chain");
    environment.remove_filter("zip");
    environment.remove_global("debug");

    // In Python, None cannot be iterated, and whatever has a length and an index is a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("mapping", operators::is_dict);
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Undefined) || operators::is_dict(value)
    });
    environment.add_test("callable", |value: &Value| {
        matches!(value.kind(), ValueKind::Plain | ValueKind::Undefined) || limits::is_a(value, "::Macro")
    });

    add_holder(environment, "dict", Value::from_function(functions::dict));
    environment.add_function("namespace", namespaces::new);
    add_holder(environment, "cycler", Value::from_function(|items: Arguments| globals::cycler(values(items))));
    add_holder(environment, "joiner", Value::from_function(globals::joiner));
}

/// Adds a filter that in minijinja takes its arguments only by name.
fn add_by_name(environment: &mut Environment, name: &'static str, filter: Value, names: &'static [&str]) {
    environment.add_filter(name, move |state: &mut State, value: Value, rest: Arguments| {
        let rest = values(rest);
        let (placed, named) = arguments::split(&rest);
        if placed.len() > names.len() {
            return Err(invalid(format!("too many arguments for {name}")));
        }
        let placed = names.iter().map(|&name| name.to_owned()).zip(placed.iter().cloned());
        let named = named.try_iter()?.map(|name| (name.to_string(), named.get_item(&name).unwrap_or_default()));
        filter.call(state, &[value, Kwargs::from_iter(placed.chain(named)).into()])
    });
}

/// Adds a function that makes a value out of its arguments.
fn add_holder(environment: &mut Environment, name: &'static str, make: Value) {
    environment.add_function(name, move |state: &mut State, rest: Arguments| {
        let rest = values(rest);
        limits::measured(state, rest.clone().into())?;
        make.call(state, &rest)
    });
}

fn map(state: &mut State, arguments: Arguments) -> Result<Value, Error> {
    // Each argument may name `map` again, which recurses.
    limits::check_depth(arguments.len())?;
    Value::from_function(filters::map).call(state, &values(arguments))
}

fn as_string(state: &State, value: &Value) -> Result<Value, Error> {
    Ok(if value.as_str().is_some() { value.clone() } else { text::of(state, value)?.into() })
}

fn as_method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let text = text::of(state, value)?;
    let result = strings::call(state, &text, name, arguments)?;
    Ok(if value.is_safe() { Value::from_safe_string(result.to_string()) } else { result })
}

fn default(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [fallback, if_false] = bind(arguments, ["default_value", "boolean"])?;
    if !value.is_undefined() && (value.is_true() || !if_false.is_true()) {
        return Ok(value.clone());
    }
    Ok(if fallback.is_undefined() && arguments::split(arguments).0.is_empty() { "".into() } else { fallback })
}

fn escape(state: &mut State, value: &Value, _: &[Value]) -> Result<Value, Error> {
    Ok(Value::from_safe_string(text::html(state, value)?.into()))
}

fn number(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::String => value.as_str()?.trim().parse().ok(),
        ValueKind::Bool => Some(value.is_true().into()),
        _ => value.clone().try_into().ok(),
    }
}

fn float(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [fallback] = bind(arguments, ["default"])?;
    Ok(number(value).map_or(if fallback.is_undefined() { 0.0.into() } else { fallback }, Value::from))
}

fn int(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [fallback, base] = bind(arguments, ["default", "base"])?;
    let (base, prefix) = match integer(&base)?.unwrap_or(10) {
        2 => (2, "0b"),
        8 => (8, "0o"),
        16 => (16, "0x"),
        base @ 3..=36 => (base as u32, ""),
        base => return Err(invalid(format!("{base} is not a base"))),
    };
    let whole = match value.as_str().map(str::trim) {
        Some(digits) => i128::from_str_radix(digits.strip_prefix(prefix).unwrap_or(digits), base).ok(),
        None => value.clone().try_into().ok(),
    };
    let whole = whole.or_else(|| number(value).filter(|number| number.is_finite()).map(|number| number as i128));
    Ok(whole.map_or(if fallback.is_undefined() { 0.into() } else { fallback }, operators::whole))
}

fn format(state: &mut State, pattern: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let operand = match arguments::split(arguments) {
        ([], named) if !named.is_undefined() => named.clone(),
        _ => Tuple::from(arguments.to_vec()).into(),
    };
    formatting::percent(state, &text::of(state, pattern)?, &operand)
}

fn indent(state: &mut State, value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [width, first, blank] = bind(arguments, ["width", "first", "blank"])?;
    let margin = json::margin(given(&width).unwrap_or(&4.into()))?;
    let mut out = String::from(if first.is_true() { margin.as_str() } else { "" });
    // The added line end keeps a final one of the text's own.
    for (index, line) in strings::lines(&[string(value)?, "\n"].concat(), false).enumerate() {
        limits::pay(state, margin.len())?;
        if index > 0 {
            out.extend(["\n", if blank.is_true() || !line.is_empty() { &margin } else { "" }]);
        }
        out.push_str(line);
    }
    Ok(out.into())
}

fn join(state: &mut State, items: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [separator, path] = bind(arguments, ["d", "attribute"])?;
    let path = text::of(state, given(&path).unwrap_or(const { &Value::UNDEFINED }))?;
    strings::join(state, &text::of(state, &separator)?, items, |item| {
        Ok(text::of(state, &formatting::follow(item.clone(), &path)?)?.into())
    })
}
