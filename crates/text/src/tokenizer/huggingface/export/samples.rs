//! Texts that tell two pre-tokenizers apart, made from the characters and literals of their own patterns.

use std::collections::{BTreeMap, BTreeSet};

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use crate::TokenizerError;
use crate::tokenizer::gguf::Preset;
use crate::tokenizer::pattern::{class_holds, compile};
use crate::tokenizer::pretokenize::PreTokenizer;

const TEXTS: usize = 4000;
const PARTS_PER_TEXT: usize = 8;
/// `(?i:'s)` matches the long s, but no preset does.
const ALWAYS_DEPARTS_ON: &str = "\u{17F}";
/// Runs and contractions, which single characters would seldom add up to.
#[rustfmt::skip]
const COMMON_PARTS: [&str; 24] = [
    " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "a", "the", "The", "THE", "1", "23", "4567890", ".", "!?", "/",
    "'s", "'T", "'re", "'Ve", "'LL", "'d",
];

pub(super) struct Sampler {
    parts: Vec<String>,
    departures: Regex,
}

impl Sampler {
    /// The texts leave out the characters on which `preset` is known to depart from its models.
    pub fn new(pre_tokenizers: [&PreTokenizer; 2], preset: &Preset) -> Result<Self, TokenizerError> {
        let departures = Vec::from_iter(preset.departs_on.into_iter().chain([ALWAYS_DEPARTS_ON])).join("|");
        let (mut classes, mut parts) = (Vec::new(), BTreeSet::new());
        let patterns = pre_tokenizers.into_iter().flat_map(PreTokenizer::patterns).chain([&*departures]);
        for tree in patterns.filter_map(|pattern| regex_syntax::parse(pattern).ok()) {
            collect_leaves(&tree, &mut classes, &mut parts);
        }
        parts.extend(representatives(&classes).map(String::from));
        let departures = compile(&departures)?;
        Ok(Self { parts: parts.into_iter().filter(|part| !departures.is_match(part)).collect(), departures })
    }

    pub fn is_fair(&self, text: &str) -> bool {
        !self.departures.is_match(text)
    }

    /// The same texts at each call.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let mut state = 0u64;
        let mut part = move || {
            // Knuth's linear congruential generator.
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let draw = (state >> 33) as usize;
            let own = self.parts.get(draw % (2 * self.parts.len()).max(1));
            own.map_or(COMMON_PARTS[(draw >> 16) % COMMON_PARTS.len()], String::as_str)
        };
        (0..TEXTS).map(move |_| (0..PARTS_PER_TEXT).map(|_| part()).collect())
    }
}

fn collect_leaves(tree: &Hir, classes: &mut Vec<ClassUnicode>, literals: &mut BTreeSet<String>) {
    match tree.kind() {
        HirKind::Class(Class::Unicode(class)) => classes.push(class.clone()),
        HirKind::Class(Class::Bytes(class)) => classes.extend(class.to_unicode_class()),
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            classes.extend(text.chars().map(|c| ClassUnicode::new([ClassUnicodeRange::new(c, c)])));
            literals.insert(text.into());
        }
        other => other.subs().iter().for_each(|sub| collect_leaves(sub, classes, literals)),
    }
}

/// One character for each combination of classes that any character belongs to.
fn representatives(classes: &[ClassUnicode]) -> impl Iterator<Item = char> {
    let ranges = classes.iter().flat_map(ClassUnicode::ranges);
    let edges: BTreeSet<_> =
        ranges.flat_map(|range| [Some(range.start()), (range.end()..=char::MAX).nth(1)]).flatten().collect();
    let memberships = |c| classes.iter().map(|class| class_holds(class, c)).collect::<Vec<_>>();
    // Backwards, so that the lowest code point stays: vocabularies know those best.
    edges.into_iter().rev().map(|c| (memberships(c), c)).collect::<BTreeMap<_, _>>().into_values()
}
