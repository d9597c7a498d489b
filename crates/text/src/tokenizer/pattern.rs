//! Regular expressions from a tokenizer's file, run by finite automata so that no text takes exponential time.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::ast::{self, Ast};
use regex_syntax::hir::ClassUnicode;

use crate::TokenizerError;

/// One search for all `alternatives`, the earliest preferred. `whole` is how the file wrote them.
pub(super) fn compile_alternatives(whole: &str, alternatives: &[&str]) -> Result<Regex, TokenizerError> {
    let is_faithful = |pattern: &&str| {
        ast::parse::Parser::new().parse(pattern).is_ok_and(|tree| ast::visit(&tree, RefusePossessive).is_ok())
            && syntax::parse(pattern).is_ok_and(|hir| hir.properties().minimum_len() != Some(0))
    };
    // Patterns are written for Oniguruma, where `^` and `$` match at every line.
    let build = || Regex::builder().syntax(syntax::Config::new().multi_line(true)).build_many(alternatives).ok();
    let regex = alternatives.iter().all(is_faithful).then(build).flatten();
    regex.ok_or_else(|| TokenizerError::Unsupported(format!("the pattern {whole:?}")))
}

/// The result never matches the empty string.
pub(super) fn compile(pattern: &str) -> Result<Regex, TokenizerError> {
    compile_alternatives(pattern, &[pattern])
}

pub(super) fn class_holds(class: &ClassUnicode, c: char) -> bool {
    let ranges = class.ranges();
    ranges.get(ranges.partition_point(|range| range.end() < c)).is_some_and(|range| range.start() <= c)
}

/// `a++` is possessive in Oniguruma but would be read here as `(a+)+`, which can match differently.
struct RefusePossessive;

impl ast::Visitor for RefusePossessive {
    type Output = ();
    type Err = ();

    fn finish(self) -> Result<(), ()> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            Ast::Repetition(outer) if matches!(*outer.ast, Ast::Repetition(_)) => Err(()),
            _ => Ok(()),
        }
    }
}
