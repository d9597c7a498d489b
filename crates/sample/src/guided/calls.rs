//! The grammar of a reply's tool calls, in llguidance's Lark.
//!
//! Its lexer takes the longest match and never backs up. So texts that may begin alike, such as a separator and the
//! mark that closes a list, are written out whole, as alternatives.

use std::collections::HashMap;

use puna_text::Tool;
use puna_text::reply::{CallSyntax, GEMMA_QUOTE, Member, Notation, Shape, Slot, Tags};
use serde_json::Value;

use super::schema;
use crate::constraint::ConstraintError;

const INTEGER: &str = "-?(0|[1-9][0-9]{0,17})";
/// Longer than any reply, and within what Lark can count.
const LARGEST_COUNT: u64 = 1 << 30;

type Result<T> = std::result::Result<T, ConstraintError>;

pub(super) struct CallGrammar<'a> {
    pub lark: String,
    /// The places in each tool's parameters that went into it as JSON schemas.
    pub schemas: Vec<(&'a Tool, String)>,
    /// The name of each rule, by its attributes and its body.
    rules: HashMap<(&'static str, String), String>,
}

pub(super) fn grammar<'a>(syntaxes: &[CallSyntax], tools: &[&'a Tool], has_one_call: bool) -> Result<CallGrammar<'a>> {
    let mut grammar = CallGrammar { lark: String::new(), schemas: Vec::new(), rules: HashMap::new() };
    let mut ways = Vec::new();
    for syntax in syntaxes {
        let arguments =
            tools.iter().map(|tool| grammar.arguments(tool, syntax.notation)).collect::<Result<Vec<_>>>()?;
        let mut any_call = |lead| {
            let calls =
                tools.iter().zip(&arguments).map(|(tool, arguments)| call(syntax, lead, tool.name(), arguments));
            grammar.rule(calls.collect::<Vec<_>>().join(" | "))
        };
        let first = any_call(syntax.open);
        // Models of one syntax differ in whether they put whitespace between calls.
        let mut separated = |separator| format!("({} | {})*", any_call(separator), any_call(str::trim(separator)));
        let more = syntax.separator.filter(|_| !has_one_call).map_or(String::new(), &mut separated);
        ways.push(format!("{first} {more} {}", quote(syntax.close)));
    }
    grammar.lark += &format!("start: {}\n", ways.join(" | "));
    Ok(grammar)
}

fn call(syntax: &CallSyntax, lead: &str, name: &str, arguments: &str) -> String {
    let (mut items, mut text) = (Vec::new(), lead.to_owned());
    for slot in syntax.slots() {
        match slot {
            Slot::Text(more) => text.push_str(more),
            Slot::Name => text.push_str(name),
            Slot::Arguments | Slot::Id | Slot::Index => items.push(quote(&std::mem::take(&mut text))),
        }
        items.extend(match slot {
            Slot::Arguments => Some(arguments.into()),
            Slot::Id => Some("/[a-zA-Z0-9]{9}/".into()),
            Slot::Index => Some("/[0-9]{1,4}/".into()),
            Slot::Text(_) | Slot::Name => None,
        });
    }
    format!("{} {}", items.join(" "), quote(&text))
}

fn quote(text: &str) -> String {
    // Lark has no way to write DEL but as an escape.
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

fn scalar(kind: &str) -> String {
    match kind {
        "null" => "/null/".into(),
        "boolean" => "/true|false/".into(),
        "integer" => format!("/{INTEGER}/"),
        _ => format!(r"/{INTEGER}(\.[0-9]{{1,20}})?([eE][+-]?[0-9]{{1,2}})?/"),
    }
}

fn range(least: u64, most: Option<u64>) -> String {
    let most = most.filter(|&most| most < LARGEST_COUNT).map_or(String::new(), |most| most.to_string());
    format!("{{{},{most}}}", least.min(LARGEST_COUNT))
}

fn choices(shape: &Shape) -> &[Shape] {
    if let Shape::Union(shapes) = shape { shapes } else { std::slice::from_ref(shape) }
}

impl<'a> CallGrammar<'a> {
    fn rule(&mut self, body: String) -> String {
        self.define("r", body)
    }

    /// `kind` is `r` for a rule, `T` for a terminal, and `lazy` for a terminal that ends as soon as it can.
    fn define(&mut self, kind: &'static str, body: String) -> String {
        let name = format!("{kind}{}", self.rules.len());
        let define = |(_, body): &(_, String)| {
            self.lark += &format!("{name}{}: {body}\n", if kind == "lazy" { "[lazy]" } else { "" });
            name.clone()
        };
        self.rules.entry((kind, body)).or_insert_with_key(define).clone()
    }

    fn json(&mut self, tool: &'a Tool, place: &str) -> Result<String> {
        let prepared = schema::prepare(tool.parameters(), place);
        let prepared = prepared.map_err(|fault| ConstraintError::Parameters { tool: tool.name().into(), fault })?;
        self.schemas.push((tool, place.into()));
        Ok(self.rule(format!("%json {}", prepared.schema)))
    }

    fn arguments(&mut self, tool: &'a Tool, notation: Notation) -> Result<String> {
        match (notation, tool.shape()) {
            (Notation::Gemma, shape) => self.gemma(tool, shape),
            (Notation::Keywords, Shape::Object(members)) => {
                let mut argument = |one: &Member| {
                    Ok((
                        format!("{} {}", quote(&format!("{}=", one.key)), self.json(tool, &one.place)?),
                        one.is_required,
                    ))
                };
                let arguments = members.iter().map(&mut argument).collect::<Result<_>>()?;
                Ok(format!(r#""(" {} ")""#, self.separated(arguments, ", ")))
            }
            (Notation::Tags(tags), Shape::Object(members)) => {
                let argument =
                    |one: &Member| Ok(self.tagged(tool, one, tags)? + if one.is_required { "" } else { "?" });
                Ok(members.iter().map(argument).collect::<Result<Vec<_>>>()?.join(" "))
            }
            _ => self.json(tool, ""),
        }
    }

    /// Items in order, each with whether it is required.
    fn separated(&mut self, items: Vec<(String, bool)>, comma: &str) -> String {
        // What may follow at each point, if no item has been written yet and if one has.
        let (mut first, mut later) = (quote(""), quote(""));
        for (item, is_required) in items.into_iter().rev() {
            first =
                self.rule(if is_required { format!("{item} {later}") } else { format!("{item} {later} | {first}") });
            later = self.rule(format!("({} {item}){} {later}", quote(comma), if is_required { "" } else { "?" }));
        }
        first
    }

    /// A string of `shape` without quotes or escapes, and then `after`, which it therefore cannot contain.
    fn bare(&mut self, shape: &Shape, after: &str) -> Option<String> {
        let (end, rest) = after.split_at(after.trim_end().len());
        let mark = quote(end.trim_start());
        let text = match shape {
            Shape::Any | Shape::Text(0, None) => self.define("lazy", format!("/(?s:.*)/ {mark}")),
            &Shape::Text(least, most) => {
                let count = range(least, most);
                self.define("T", format!("(/(?s:.{count})/ & ~(/(?s:.*)/ {mark} /(?s:.*)/)) {}", quote(end)))
            }
            Shape::Words(words) => {
                let words: Vec<_> = words.iter().map(|word| quote(word)).collect();
                self.define("T", format!("({}) {}", words.join(" | "), quote(end)))
            }
            _ => return None,
        };
        Some(format!("{text} {}", quote(rest)))
    }

    fn tagged(&mut self, tool: &'a Tool, member: &Member, tags: Tags) -> Result<String> {
        let [as_text, as_json] =
            [tags.before_text, tags.before_json].map(|tag| quote(&[tags.before_key, &member.key, tag].concat()));
        // Where the tags do not say which a value is, free text covers JSON too.
        let is_free = |shape: &Shape| matches!(shape, Shape::Any | Shape::Text(0, None));
        let is_covered = as_text == as_json && choices(&member.shape).iter().any(is_free);
        let mut ways = Vec::new();
        for shape in choices(&member.shape) {
            ways.extend(self.bare(shape, tags.after).map(|text| format!("{as_text} {text}")));
            let value = match shape {
                _ if is_covered => continue,
                Shape::Text(..) | Shape::Words(_) => continue,
                Shape::Scalar("boolean") => self.define("T", format!("/[tT]rue|[fF]alse/ {}", quote(tags.after))),
                Shape::Scalar(kind) => self.define("T", format!("{} {}", scalar(kind), quote(tags.after))),
                _ => format!("{} {}", self.json(tool, &member.place)?, quote(tags.after)),
            };
            ways.push(format!("{as_json} {value}"));
        }
        Ok(self.rule(ways.join(" | ")))
    }

    fn gemma(&mut self, tool: &'a Tool, shape: &Shape) -> Result<String> {
        let body = match shape {
            Shape::Any => return Ok(self.any_gemma_value()),
            Shape::Json(place) => return self.json(tool, place),
            Shape::Scalar(kind) => scalar(kind),
            Shape::Text(..) | Shape::Words(_) => {
                format!("{} {}", quote(GEMMA_QUOTE), self.bare(shape, GEMMA_QUOTE).unwrap_or_default())
            }
            Shape::Union(shapes) => {
                shapes.iter().map(|shape| self.gemma(tool, shape)).collect::<Result<Vec<_>>>()?.join(" | ")
            }
            Shape::Array(_, _, Some(0)) => quote("[]"),
            Shape::Array(item, least, most) => {
                let (item, more) = (self.gemma(tool, item)?, range(least.saturating_sub(1), most.map(|most| most - 1)));
                format!(r#""[" ({item} ("," {item}){more}){} "]""#, if *least == 0 { "?" } else { "" })
            }
            Shape::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|one| one.key.to_lowercase());
                let field = |one: &Member| {
                    let is_bare =
                        !one.key.is_empty() && one.key.chars().all(|c| c.is_alphanumeric() || "_-.$@".contains(c));
                    let key = if is_bare { one.key.clone() } else { Value::from(one.key.as_str()).to_string() };
                    Ok((format!("{} {}", quote(&(key + ":")), self.gemma(tool, &one.shape)?), one.is_required))
                };
                let fields = members.into_iter().map(field).collect::<Result<_>>()?;
                format!(r#""{{" {} "}}""#, self.separated(fields, ","))
            }
        };
        Ok(self.rule(body))
    }

    fn any_gemma_value(&mut self) -> String {
        let text = self.bare(&Shape::Any, GEMMA_QUOTE).unwrap_or_default();
        let (quote, scalars) = (quote(GEMMA_QUOTE), ["null", "boolean", "number"].map(scalar).join(" | "));
        let field = self.rule("/[a-zA-Z0-9_-]+:/ anything".into());
        if !self.lark.contains("\nanything:") {
            self.lark += &format!(
                r#"anything: {scalars} | {quote} {text} | "[" (anything ("," anything)*)? "]" | "{{" ({field} ("," {field})*)? "}}""#
            );
            self.lark.push('\n');
        }
        "anything".into()
    }
}
