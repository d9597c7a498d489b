//! JSON schemas, regular expressions and tool calls, matched by llguidance.

mod calls;
mod keywords;
mod matcher;
mod numbers;
mod patterns;
mod proofs;
mod references;
mod schema;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, regex_to_lark};
use puna_text::Tool;
use puna_text::reply::CallSyntax;
use serde_json::Value;

use crate::constraint::{ConstraintError, SchemaFault};
pub(crate) use matcher::GuidedMatcher;
use matcher::Tokens;

/// llguidance's compiler recurses, by as many levels as a schema has parts.
const COMPILER_STACK_BYTES: usize = 128 << 20;
const RECENT_GRAMMARS: usize = 4;
/// Its trie cannot hold longer ones.
const LONGEST_TOKEN: usize = 250;
/// How many parts of a schema are compiled again in all, to find the one at fault.
const MOST_PARTS_RETRIED: usize = 100_000;

/// A model's vocabulary, as llguidance wants it.
pub(crate) struct Guide {
    factory: ParserFactory,
    tokens: Arc<Tokens>,
    /// By their source, oldest first. An agent sends the same tools with every turn.
    recent: Mutex<VecDeque<(String, GuidedMatcher)>>,
}

impl Guide {
    /// `pieces` has the text of each logit's token. `marks` are control tokens that have some, for calls alone.
    pub fn new<'a>(
        pieces: impl Iterator<Item = &'a [u8]>,
        ends: &[u32],
        marks: Arc<[u32]>,
    ) -> Result<Self, ConstraintError> {
        let is_text = |piece: &[u8]| piece.len() <= LONGEST_TOKEN && !piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER);
        let mut words: Vec<_> = pieces.map(|piece| if is_text(piece) { piece.to_vec() } else { Vec::new() }).collect();
        let tokens = Tokens { size: words.len() as u32, ends: ends.into(), marks };
        words.extend(Tokens::extra_words());
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, tokens.end()), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory =
            ParserFactory::new_simple(&environment).map_err(|error| ConstraintError::Tools(error.to_string()))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, tokens: Arc::new(tokens), recent: Mutex::default() })
    }

    pub fn regex(&self, pattern: &str) -> Result<GuidedMatcher, ConstraintError> {
        patterns::check(pattern).map_err(ConstraintError::Regex)?;
        let lark = format!("start: /(?:{})/", regex_to_lark(pattern, "dw"));
        self.compile(TopLevelGrammar::from_lark(lark), false).map_err(|cause| ConstraintError::Regex(explain(&cause)))
    }

    pub fn schema(&self, schema: &Value) -> Result<GuidedMatcher, ConstraintError> {
        let prepared = schema::prepare(schema, "").map_err(ConstraintError::Schema)?;
        let matcher = self.compile(TopLevelGrammar::from_json_schema(prepared.schema), false);
        matcher.map_err(|cause| ConstraintError::Schema(self.locate(schema, "", &cause)))
    }

    /// Matches a reply's calls, from their trigger on.
    pub fn calls(
        &self,
        syntaxes: &[CallSyntax],
        tools: &[&Tool],
        has_one_call: bool,
    ) -> Result<GuidedMatcher, ConstraintError> {
        let grammar = calls::grammar(syntaxes, tools, has_one_call)?;
        self.compile(TopLevelGrammar::from_lark(grammar.lark), true).map_err(|cause| {
            let fault = grammar.schemas.iter().find_map(|(tool, place)| {
                let cause = self.failure(schema::prepare(tool.parameters(), place).ok()?.schema)?;
                let fault = self.locate(tool.parameters(), place, &cause);
                Some(ConstraintError::Parameters { tool: tool.name().into(), fault })
            });
            fault.unwrap_or(ConstraintError::Tools(cause))
        })
    }

    /// The error is the first cause of the failure.
    fn compile(&self, grammar: TopLevelGrammar, allows_marks: bool) -> Result<GuidedMatcher, String> {
        let source = serde_json::to_string(&grammar).map_err(|error| error.to_string())?;
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, matcher)) = recent().iter().find(|(known, _)| *known == source) {
            return Ok(matcher.clone());
        }
        let build = || {
            let parser = self.factory.create_parser(grammar).map_err(|error| error.root_cause().to_string())?;
            GuidedMatcher::new(Matcher::new(Ok(parser)), Arc::clone(&self.tokens), allows_marks)
        };
        let matcher = thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, build);
            compiler.map_err(|error| error.to_string())?.join().map_err(|_| "its compiler failed".to_owned())?
        })?;
        let mut recent = recent();
        recent.push_back((source, matcher.clone()));
        if recent.len() > RECENT_GRAMMARS {
            recent.pop_front();
        }
        Ok(matcher)
    }

    fn failure(&self, prepared: Value) -> Option<String> {
        self.compile(TopLevelGrammar::from_json_schema(prepared), false).err()
    }

    /// llguidance does not say where a fault is, so this looks for the innermost part that fails alike.
    fn locate(&self, root: &Value, place: &str, cause: &str) -> SchemaFault {
        let (mut path, mut retried) = (vec![place.to_owned()], 0);
        let mut candidates = schema::prepare(root, place).map_or(Vec::new(), |prepared| prepared.children).into_iter();
        while let Some(child) = candidates.find(|child| !path.contains(child)).filter(|_| retried < MOST_PARTS_RETRIED)
        {
            let Ok(prepared) = schema::prepare(root, &child) else { continue };
            retried += prepared.parts + 50;
            if self.failure(prepared.schema).as_deref() == Some(cause) {
                path.push(child);
                candidates = prepared.children.into_iter();
            }
        }
        SchemaFault { place: path.pop().unwrap_or_default(), problem: explain(cause) }
    }
}

/// llguidance's complaint, with its cure.
fn explain(cause: &str) -> String {
    let cause: String = cause.lines().next().unwrap_or_default().chars().take(200).collect();
    match cause.strip_prefix("Unsatisfiable schema: ") {
        Some(reason) => format!("nothing can match it ({reason}); loosen it"),
        None if cause.starts_with("oneOf") => {
            "the choices of oneOf may overlap; use anyOf, or tell them apart by a const".into()
        }
        None => format!("{cause}; simplify it"),
    }
}
