//! Holds each part of a reply to its own rule.
//!
//! Reasoning and free text cost nothing: the reply's parser watches them, and a matcher takes over only where a
//! constrained answer or a call begins. Where the reply has to go one of a few ways, their marks are dictated.

use std::collections::VecDeque;
use std::sync::Arc;

use puna_text::reply::{ReplyFormat, ReplyParser, Section, Start};
use puna_text::{EncodeOptions, Tokenizer};

use super::{Constraint, ReplyRules, ToolChoice, has_bit, set_bit};
use crate::SampleError;
use crate::guided::GuidedMatcher;

/// Each token of a text that the tokenizer will not spell takes a search of the vocabulary.
const LONGEST_RESPELLED: usize = 1024;

/// Between tokens and the text that a reply's parser sees.
#[derive(Debug, Clone)]
pub(super) struct Speller {
    pub tokenizer: Arc<Tokenizer>,
    pub marks: Arc<[u32]>,
    pub size: usize,
}

impl Speller {
    pub fn piece(&self, token: u32) -> &[u8] {
        let is_hidden = self.tokenizer.is_control(token) && self.marks.binary_search(&token).is_err();
        if is_hidden || self.tokenizer.is_end_of_generation(token) { &[] } else { self.tokenizer.piece(token) }
    }

    /// Tokens that spell exactly `text`, or as much of it as they can.
    pub fn spell(&self, text: &str, parse_special: bool) -> VecDeque<u32> {
        let usual = self.tokenizer.encode(text, EncodeOptions { add_special: false, parse_special });
        if usual.iter().flat_map(|&token| self.piece(token)).eq(text.as_bytes()) {
            return usual.into();
        }
        // SentencePiece puts a space before a text, which is then part of the first token.
        let (mut tokens, mut rest) = (VecDeque::new(), text.as_bytes());
        let mut tail = usual.get(1..).unwrap_or_default();
        let tail_bytes: Vec<u8> = tail.iter().flat_map(|&token| self.piece(token)).copied().collect();
        match rest.strip_suffix(&tail_bytes[..]) {
            Some(head) => rest = head,
            None => (rest, tail) = (&rest[..rest.len().min(LONGEST_RESPELLED)], &[]),
        }
        let longest = |rest: &[u8]| {
            let fits = |&token: &u32| !self.piece(token).is_empty() && rest.starts_with(self.piece(token));
            (0..self.size as u32).filter(fits).max_by_key(|&token| self.piece(token).len())
        };
        while let Some(token) = longest(rest) {
            rest = &rest[self.piece(token).len()..];
            tokens.push_back(token);
        }
        tokens.extend(tail);
        tokens
    }
}

#[derive(Debug, Clone)]
enum Phase {
    Free,
    /// The reply goes on with one of `scripts`, or else with what `unmarked` allows.
    Choosing {
        scripts: Vec<VecDeque<u32>>,
        unmarked: Option<Box<dyn Constraint>>,
    },
    /// To the end of the reply.
    Matching(Box<dyn Constraint>),
}

#[derive(Debug, Clone)]
pub(super) struct ReplyGuard {
    speller: Speller,
    format: ReplyFormat,
    parser: ReplyParser,
    phase: Phase,
    answer: Option<Box<dyn Constraint>>,
    calls: Option<GuidedMatcher>,
    must_call: bool,
    /// Tokens of reasoning that are left.
    budget: usize,
    budget_message: String,
    may_reason: bool,
    owes_gap: bool,
    /// Bytes that the last character still lacks.
    missing_bytes: u32,
    mask: Vec<u64>,
}

impl ReplyGuard {
    pub fn new(
        speller: Speller,
        format: &ReplyFormat,
        rules: &ReplyRules,
        answer: Option<Box<dyn Constraint>>,
        calls: Option<GuidedMatcher>,
    ) -> Result<Self, SampleError> {
        let (must_call, budget) = (rules.tool_choice != ToolChoice::Auto, rules.reasoning_budget.unwrap_or(usize::MAX));
        // The guard closes the reasoning itself.
        let close = format.frame.map(|frame| frame.close.trim()).filter(|close| !close.is_empty());
        let message = close.and_then(|close| rules.budget_message.split(close).next()).unwrap_or_default();
        let mut guard = Self {
            mask: vec![0; speller.size.div_ceil(64)],
            speller,
            format: format.clone(),
            parser: ReplyParser::new(format.clone()),
            phase: Phase::Free,
            answer: answer.filter(|_| !must_call),
            calls,
            must_call,
            budget,
            budget_message: if budget == 0 { String::new() } else { message.into() },
            may_reason: format.start == Start::Fresh && budget > 0,
            owes_gap: false,
            missing_bytes: 0,
        };
        guard.phase = guard.next_phase()?;
        Ok(guard)
    }

    /// Whether what follows any reasoning is not up to the model alone.
    fn is_bound(&self) -> bool {
        self.must_call || self.answer.is_some() || self.has_unmarked_calls()
    }

    fn has_unmarked_calls(&self) -> bool {
        self.format.syntaxes.iter().any(|syntax| syntax.trigger.is_empty())
    }

    fn next_phase(&mut self) -> Result<Phase, SampleError> {
        let (close, gap) = self.format.frame.map_or(("", ""), |frame| (frame.close, frame.gap));
        Ok(match self.parser.section() {
            Section::Calls(text) => {
                let mut calls = self.calls.take().ok_or(SampleError::NoTokenAllowed)?;
                if !calls.accept_text(text)? {
                    return Err(SampleError::NoTokenAllowed);
                }
                Phase::Matching(Box::new(calls))
            }
            Section::Reasoning => {
                (self.may_reason, self.owes_gap) = (false, !gap.is_empty());
                let is_spent = self.budget == 0 && self.missing_bytes == 0;
                if is_spent { self.choice(&[&[&self.budget_message, close].concat()], None) } else { Phase::Free }
            }
            Section::Answer if !self.must_call => self.answer.take().map_or(Phase::Free, Phase::Matching),
            Section::Between { .. } if !self.is_bound() => Phase::Free,
            _ if std::mem::take(&mut self.owes_gap) => self.choice(&[gap], None),
            section => self.opening(section == Section::Answer),
        })
    }

    /// The ways in which a bound reply may go on.
    fn opening(&self, follows_text: bool) -> Phase {
        let syntaxes = self.format.syntaxes.iter().filter(|syntax| syntax.follows_text || !follows_text);
        let mut marks: Vec<_> = syntaxes.map(|syntax| syntax.trigger).collect();
        marks.extend(self.format.frame.filter(|_| self.may_reason).map(|frame| frame.open));
        let answer_open = self.format.frame.and_then(|frame| frame.answer_opens.first());
        marks.extend(answer_open.filter(|_| !self.must_call));
        let unmarked = match answer_open {
            None => self.answer.clone(),
            Some(_) => self.calls.as_ref().filter(|_| self.has_unmarked_calls()).map(Constraint::fork),
        };
        self.choice(&marks, unmarked)
    }

    fn choice(&self, texts: &[&str], unmarked: Option<Box<dyn Constraint>>) -> Phase {
        let scripts = texts.iter().filter(|text| !text.is_empty()).map(|text| self.speller.spell(text, true));
        Phase::Choosing { scripts: scripts.filter(|script| !script.is_empty()).collect(), unmarked }
    }

    fn accept_freely(&mut self, token: u32) -> Result<bool, SampleError> {
        let was_reasoning = self.parser.section() == Section::Reasoning;
        let owes_more = was_reasoning && self.is_bound();
        if self.speller.tokenizer.is_end_of_generation(token) {
            return Ok(!owes_more);
        }
        let (piece, mut parser) = (self.speller.piece(token), self.parser.clone());
        parser.push(piece, &mut Vec::new());
        // A token may reach past a mark, into text that has rules.
        let fits = match (parser.section(), &mut self.calls) {
            (Section::Calls(text), Some(calls)) => calls.allows_text(text)?,
            (Section::Reasoning | Section::Between { has_begun: false }, _) => true,
            _ => !owes_more,
        };
        if fits {
            let lacking = |missing: u32, byte: &u8| match byte.leading_ones() {
                1 => missing.saturating_sub(1),
                length => length.saturating_sub(1).min(3),
            };
            self.missing_bytes = piece.iter().fold(self.missing_bytes, lacking);
            if self.budget == 0 && piece.first().is_none_or(|byte| byte.leading_ones() != 1) {
                self.missing_bytes = 0;
            }
            self.budget = self.budget.saturating_sub(was_reasoning.into());
            self.parser = parser;
            self.phase = self.next_phase()?;
        }
        Ok(fits)
    }
}

impl Constraint for ReplyGuard {
    fn allowed(&mut self) -> Result<Option<&[u64]>, SampleError> {
        match &mut self.phase {
            Phase::Free => Ok(None),
            Phase::Matching(matcher) => matcher.allowed(),
            Phase::Choosing { scripts, unmarked } => {
                match unmarked.as_mut().map(|matcher| matcher.allowed()).transpose()?.flatten() {
                    Some(mask) => self.mask.copy_from_slice(mask),
                    None => self.mask.fill(0),
                }
                scripts.iter().for_each(|script| set_bit(&mut self.mask, script[0], true));
                Ok(Some(&self.mask))
            }
        }
    }

    fn accept(&mut self, token: u32) -> Result<bool, SampleError> {
        let (scripts, unmarked) = match &mut self.phase {
            Phase::Free => return self.accept_freely(token),
            Phase::Matching(matcher) => return matcher.accept(token),
            Phase::Choosing { scripts, unmarked } => (scripts, unmarked),
        };
        if let Some(mut matcher) = unmarked.take()
            && matcher.allowed()?.is_some_and(|mask| has_bit(mask, token))
        {
            self.phase = Phase::Matching(matcher);
            return self.accept(token);
        }
        scripts.retain_mut(|script| script.pop_front() == Some(token));
        self.parser.push(self.speller.piece(token), &mut Vec::new());
        if scripts.iter().any(VecDeque::is_empty) {
            self.phase = self.next_phase()?;
        }
        Ok(true)
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}
