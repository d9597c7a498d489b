//! Reasoning before a constrained answer, and its budget.

use puna_sample::constraint::{AnswerRule, Constraint, ReplyRules};
use puna_text::reply::ReplyFormat;
use puna_text::{ChatOptions, ChatTemplate, Message};
use serde_json::{Map, json};

use crate::support::*;

fn options(opening: &str) -> ChatOptions {
    ChatOptions { variables: Map::from_iter([("opening".into(), json!(opening))]), ..ChatOptions::default() }
}

fn compile(family: &str, opening: &str, rules: &ReplyRules) -> (ReplyFormat, Box<dyn Constraint>) {
    let format = format_of(&template(family), &ChatOptions { is_verbatim: rules.answer.is_some(), ..options(opening) });
    (format.clone(), COMPILER.compile(rules, &format).unwrap().unwrap())
}

fn yes() -> ReplyRules {
    ReplyRules { answer: Some(AnswerRule::Grammar("root ::= \"yes\"".into())), ..ReplyRules::default() }
}

#[test]
fn a_grammar_applies_to_the_answer_and_not_the_reasoning() {
    for (family, opening) in [("hermes", ""), ("hermes", "<think>\n"), ("hermes", "<think></think>"), ("harmony", "")] {
        let (format, constraint) = compile(family, opening, &yes());
        let replies: Vec<_> = (0..30).map(|seed| parse(&format, &wandered_text(&*constraint, "", seed))).collect();
        assert!(replies.iter().all(|reply| reply.text == "yes"), "{family} {opening}: {replies:?}");
        assert_eq!(replies.iter().any(|reply| !reply.reasoning.is_empty()), !opening.ends_with("</think>"));
    }
    let (_, constraint) = compile("hermes", "", &yes());
    assert!(accepts(&*constraint, "yes") && accepts(&*constraint, "<think>no</think>\n\nyes"));
    assert!(!accepts(&*constraint, "<think>no") && !accepts(&*constraint, "<think></think>x"));
}

#[test]
fn a_budget_ends_reasoning_between_characters() {
    let rules =
        ReplyRules { reasoning_budget: Some(2), budget_message: " Enough.</think>".into(), ..ReplyRules::default() };
    let (_, constraint) = compile("hermes", "<think>", &rules);
    assert!(accepts(&*constraint, "ab Enough.\n</think>Any text") && accepts(&*constraint, "a</think>Any text"));
    assert!(accepts(&*constraint, "a鬱 Enough.\n</think>") && !accepts(&*constraint, "abc</think>"));
}

#[test]
fn reasoning_can_be_turned_off() {
    let template = ChatTemplate::from_source("{{ 'off ' if enable_thinking is false }}<think>\n").unwrap();
    let off = ChatOptions { thinking: Some(false), ..ChatOptions::default() };
    assert_eq!(template.apply(&TOKENIZER, &[Message::user("U")], &off).unwrap().text, "off <think>\n</think>\n\n");

    let (_, constraint) = compile("hermes", "", &ReplyRules { reasoning_budget: Some(0), ..ReplyRules::default() });
    assert!(
        accepts(&*constraint, "Text")
            && accepts(&*constraint, "<think>\n</think>Text")
            && !accepts(&*constraint, "<think>a")
    );
}
