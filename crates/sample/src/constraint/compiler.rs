//! From what a request asks of its reply to the constraint that sees to it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use puna_text::reply::{ReplyFormat, Start, mark_tokens};
use puna_text::{EncodeOptions, Tokenizer, Tool};
use serde_json::Value;

use super::reply::{ReplyGuard, Speller};
use super::{Constraint, ConstraintError, has_bit};
use crate::grammar::{Grammar, Matcher, TokenIndex};
use crate::guided::{Guide, GuidedMatcher};

/// What an answer must match.
#[derive(Debug, Clone, PartialEq)]
pub enum AnswerRule {
    /// A grammar in GBNF.
    Grammar(String),
    /// A regular expression, from end to end.
    Regex(String),
    /// A JSON schema.
    Schema(Value),
}

/// Which of the tools a reply must call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// Any, or none.
    #[default]
    Auto,
    /// At least one.
    Required,
    /// This one, once.
    Named(String),
}

/// What a request asks of its reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ReplyRules {
    /// What its answer must match.
    pub answer: Option<AnswerRule>,
    /// The text that it continues. If that begins a match of the answer's rule, the reply is the rest of that match.
    pub begun: String,
    /// What it must call.
    pub tool_choice: ToolChoice,
    /// Whether it is held to one call.
    pub has_one_call: bool,
    /// The most tokens of reasoning.
    pub reasoning_budget: Option<usize>,
    /// Ends reasoning that ran out of its budget.
    pub budget_message: String,
}

/// Makes constraints for one model. Its indexes of the vocabulary are built when first needed.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    /// The number of logits, which may be above that of tokens.
    size: usize,
    speller: OnceLock<Speller>,
    index: OnceLock<Arc<TokenIndex>>,
    guide: OnceLock<Result<Guide, ConstraintError>>,
    /// With its source. The prompts of a request share it, where each would compile and hold its own.
    last_grammar: Mutex<Option<(String, Matcher)>>,
}

impl Compiler {
    /// For a model with `size` logits.
    pub fn new(tokenizer: Arc<Tokenizer>, size: usize) -> Self {
        Self {
            tokenizer,
            size,
            speller: OnceLock::new(),
            index: OnceLock::new(),
            guide: OnceLock::new(),
            last_grammar: Mutex::default(),
        }
    }

    /// The control tokens that a reply's parser must be shown, in ascending order.
    pub fn marks(&self) -> Arc<[u32]> {
        Arc::clone(&self.speller().marks)
    }

    /// `None` if the rules rule nothing out.
    pub fn compile(
        &self,
        rules: &ReplyRules,
        format: &ReplyFormat,
    ) -> Result<Option<Box<dyn Constraint>>, ConstraintError> {
        let begun = match format.frame.filter(|frame| frame.has_reasoning()) {
            _ if format.start == Start::Reasoning => "",
            frame => frame
                .and_then(|frame| rules.begun.rsplit_once(frame.close.trim()))
                .map_or(&*rules.begun, |(_, answer)| answer.trim_start()),
        };
        if format
            .syntaxes
            .iter()
            .any(|syntax| !syntax.trigger.trim().is_empty() && syntax.follows_text && begun.contains(syntax.trigger))
        {
            return Err(ConstraintError::BadBeginning("a tool call"));
        }
        let answer = rules.answer.as_ref().map(|rule| self.answer(rule, begun)).transpose()?;
        let calls = self.calls(rules, format)?;
        let has_budget = rules.reasoning_budget.is_some() && format.frame.is_some();
        if format.is_plain() || (answer.is_none() && calls.is_none() && !has_budget) {
            return Ok(answer);
        }
        Ok(Some(Box::new(ReplyGuard::new(self.speller().clone(), format, rules, answer, calls)?)))
    }

    fn answer(&self, rule: &AnswerRule, begun: &str) -> Result<Box<dyn Constraint>, ConstraintError> {
        let fresh: Box<dyn Constraint> = match rule {
            AnswerRule::Grammar(source) => Box::new(self.grammar(source)?),
            AnswerRule::Regex(pattern) => Box::new(self.guide()?.regex(pattern)?),
            AnswerRule::Schema(schema) => Box::new(self.guide()?.schema(schema)?),
        };
        if begun.is_empty() {
            return Ok(fresh);
        }
        let mut continued = fresh.clone();
        // A control token that was typed in a message is text.
        for token in self.speller().spell(begun, false) {
            if !(continued.allowed()?.is_none_or(|mask| has_bit(mask, token)) && continued.accept(token)?) {
                // Other text only leads up to the answer, as "Answer: " does.
                let is_json = matches!(rule, AnswerRule::Schema(_)) && begun.trim_start().starts_with(['{', '[', '"']);
                return if is_json {
                    Err(ConstraintError::BadBeginning("JSON outside the schema or its style"))
                } else {
                    Ok(fresh)
                };
            }
        }
        Ok(continued)
    }

    fn calls(&self, rules: &ReplyRules, format: &ReplyFormat) -> Result<Option<GuidedMatcher>, ConstraintError> {
        let is_chosen = |tool: &&Tool| !matches!(&rules.tool_choice, ToolChoice::Named(name) if name != tool.name());
        let tools: Vec<_> = format.tools.iter().filter(is_chosen).collect();
        let can_begin = format.start != Start::Answer || format.syntaxes.iter().any(|syntax| syntax.follows_text);
        match &rules.tool_choice {
            ToolChoice::Auto if tools.is_empty() => Ok(None),
            ToolChoice::Required if tools.is_empty() => Err(ConstraintError::NoSuchTool("a call".into())),
            ToolChoice::Named(name) if tools.is_empty() => Err(ConstraintError::NoSuchTool(format!("{name:?}"))),
            ToolChoice::Required | ToolChoice::Named(_) if !can_begin => Err(ConstraintError::CallAfterText),
            choice => {
                let has_one_call = rules.has_one_call || matches!(choice, ToolChoice::Named(_));
                self.guide()?.calls(format.syntaxes, &tools, has_one_call).map(Some)
            }
        }
    }

    fn grammar(&self, source: &str) -> Result<Matcher, ConstraintError> {
        let last = || self.last_grammar.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, matcher)) = last().as_ref().filter(|(known, _)| known == source) {
            return Ok(matcher.clone());
        }
        let token = |name: &str| match name.strip_prefix("<[").and_then(|name| name.strip_suffix("]>")) {
            Some(id) => id.parse().ok().filter(|&id| (id as usize) < self.size),
            None => {
                let ids = self.tokenizer.encode(name, EncodeOptions { add_special: false, parse_special: true });
                ids.first().copied().filter(|_| ids.len() == 1)
            }
        };
        let grammar = Grammar::new(source, token)?;
        let index = self.index.get_or_init(|| {
            let text = |id| if self.tokenizer.is_control(id) { &[] } else { self.tokenizer.piece(id) };
            Arc::new(TokenIndex::new(
                &(0..self.size as u32).map(text).collect::<Vec<_>>(),
                self.tokenizer.end_of_generation(),
            ))
        });
        let matcher = Matcher::new(Arc::new(grammar), Arc::clone(index))?;
        *last() = Some((source.into(), matcher.clone()));
        Ok(matcher)
    }

    fn guide(&self) -> Result<&Guide, ConstraintError> {
        let guide = self.guide.get_or_init(|| {
            let pieces = (0..self.size as u32).map(|id| self.speller().piece(id));
            Guide::new(pieces, self.tokenizer.end_of_generation(), self.marks())
        });
        guide.as_ref().map_err(Clone::clone)
    }

    fn speller(&self) -> &Speller {
        self.speller.get_or_init(|| Speller {
            tokenizer: Arc::clone(&self.tokenizer),
            marks: mark_tokens(&self.tokenizer).into(),
            size: self.size,
        })
    }
}
