//! Grammars against other ways of recognizing the same languages.
#![cfg(test)]

use std::sync::Arc;

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_sample::grammar::{Grammar, Matcher, TokenIndex};
use puna_sample::{SampleError, Sampler, SamplingParams};
use regex_automata::meta::Regex;

/// After a token for each byte.
const WORDS: [&[u8]; 9] = [b"", b"", b"ab", b"ab", b"abc", b"aa", b"b\xc3", b"\xa9a", b"\":"];
const END: u32 = 256;
const CONTROL: u32 = 257;

fn pieces() -> Vec<Vec<u8>> {
    (0..=255).map(|byte| vec![byte]).chain(WORDS.map(Vec::from)).collect()
}

fn start(source: &str) -> Matcher {
    let grammar = Grammar::new(source, |name| (name == "<think>").then_some(CONTROL)).unwrap();
    let pieces = pieces();
    let index = TokenIndex::new(&pieces.iter().map(Vec::as_slice).collect::<Vec<_>>(), &[END]);
    Matcher::new(Arc::new(grammar), Arc::new(index)).unwrap()
}

fn allows(matcher: &mut Matcher, token: u32) -> bool {
    matcher.allowed().unwrap()[token as usize / 64] >> (token % 64) & 1 == 1
}

fn takes(matcher: &mut Matcher, tokens: impl IntoIterator<Item = impl Into<u32>>) -> bool {
    tokens.into_iter().map(Into::into).all(|token| allows(matcher, token) && matcher.accept(token).is_ok())
}

fn matches(matcher: &Matcher, text: &str) -> bool {
    takes(&mut matcher.clone(), text.bytes().map(u32::from).chain([END]))
}

/// Every text of up to `length` of these characters.
fn texts(alphabet: &str, length: usize) -> Vec<String> {
    let longer = |texts: &Vec<String>| {
        Some(texts.iter().flat_map(|text| alphabet.chars().map(move |c| format!("{text}{c}"))).collect())
    };
    std::iter::successors(Some(vec![String::new()]), longer).take(length + 1).flatten().collect()
}

/// One language in GBNF, and as a regular expression.
fn regular() -> impl Strategy<Value = (String, String)> {
    let leaves =
        [("\"a\"", "a"), ("\"bé\"", "bé"), ("\"\"", ""), ("[a-b]", "[a-b]"), ("[^a\\u00e9]", "[^aé]"), (".", ".")];
    let leaf = prop::sample::select(leaves.to_vec()).prop_map(|(gbnf, regex)| (gbnf.to_owned(), regex.to_owned()));
    leaf.prop_recursive(4, 12, 2, |inner| {
        let counts = prop::sample::select(vec!["*", "+", "?", "{2}", "{2,}", "{1,3}", "{0}"]);
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (format!("{} {}", a.0, b.0), a.1 + &b.1)),
            (inner.clone(), inner.clone())
                .prop_map(|(a, b)| (format!("({} |\n{})", a.0, b.0), format!("(?:{}|{})", a.1, b.1))),
            (inner, counts).prop_map(|(a, count)| (format!("({}){count}", a.0), format!("(?:{}){count}", a.1))),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn regular_languages_are_those_of_a_regex_engine((first, a) in regular(), (second, b) in regular()) {
        let matcher = start(&format!("root ::= one two-2 one # a comment\r\none ::= {first}\n\ntwo-2 ::= {second}"));
        let regex = Regex::new(&format!("^(?s:{a}{b}{a})$")).unwrap();
        for text in texts("abé", 4) {
            prop_assert_eq!(matches(&matcher, &text), regex.is_match(&text), "{:?}", text);
        }
        for text in texts("abé", 2) {
            let mut matcher = matcher.clone();
            takes(&mut matcher, text.bytes());
            for (token, piece) in (0..).zip(pieces()).skip(CONTROL as usize + 1) {
                prop_assert_eq!(allows(&mut matcher, token), takes(&mut matcher.clone(), piece));
            }
        }
    }

    /// A digit names a rule. Most calls end their rules, as in a state machine.
    #[test]
    fn recursive_languages_are_those_that_the_rules_derive(rules in vec(vec("[ab]?[012]|[ab012]{0,3}", 2..4), 3)) {
        const LONGEST: usize = 7;
        let mut derived = vec![BTreeSet::<String>::new(); rules.len()];
        loop {
            let extend = |starts: BTreeSet<String>, symbol: char| {
                let ends = symbol.to_digit(10).map_or([symbol.into()].into(), |rule| derived[rule as usize].clone());
                let joined = starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
                joined.filter(|text| text.len() <= LONGEST).collect()
            };
            let derive = |choice: &String| choice.chars().fold([String::new()].into(), extend);
            let more: Vec<BTreeSet<_>> = rules.iter().map(|choices| choices.iter().flat_map(derive).collect()).collect();
            if more == derived {
                break;
            }
            derived = more;
        }
        prop_assume!(!derived[0].is_empty());
        let spell = |symbol: char| if symbol.is_ascii_digit() { format!(" r{symbol}") } else { format!(" \"{symbol}\"") };
        let mut source = String::from("root ::= r0");
        for (rule, choices) in rules.iter().enumerate() {
            let choices: Vec<String> = choices.iter().map(|choice| choice.chars().map(spell).collect()).collect();
            source += &format!("\nr{rule} ::= ({})", choices.join(" |"));
        }
        let matcher = start(&source);
        for text in texts("ab", LONGEST) {
            prop_assert_eq!(matches(&matcher, &text), derived[0].contains(&text), "{:?} by {}", text, source);
        }
    }

    #[test]
    fn no_source_panics(source in r#"(root ::= )?([a-c"\[\]()|*+?{},<>!.^\\xu09é# \n-]|::=){0,30}"#) {
        if let Err(error) = Grammar::new(&source, |_| Some(1)) {
            prop_assert!(error.line <= source.lines().count() + 1);
        }
    }
}

#[test]
fn recursion_of_any_kind_works() {
    let is_balanced = |text: &str| {
        text.bytes().try_fold(0u32, |depth, c| depth.checked_add_signed(if c == b'(' { 1 } else { -1 })) == Some(0)
    };
    for source in [
        r#"root ::= root "(" root ")" |"#,
        r#"root ::= ("(" root ")" root)?"#,
        r#"root ::= root root | "(" root ")" | root | """#,
        r#"root ::= a | stuck  a ::= b b ::= (root "(" a ")")*  stuck ::= ")" stuck"#,
    ] {
        let matcher = start(source);
        assert!(texts("()", 8).iter().all(|text| matches(&matcher, text) == is_balanced(text)), "{source}");
        assert!(!allows(&mut matcher.clone(), b')'.into()));
    }
    let palindromes = start(r#"root ::= [ab]? | "a" root "a" | "b" root "b""#);
    assert!(texts("ab", 7).iter().all(|text| matches(&palindromes, text) == text.chars().rev().eq(text.chars())));
}

#[test]
fn control_tokens_come_only_where_they_are_named() {
    assert!(!allows(&mut start("root ::= .*"), CONTROL));
    let matcher = start(r#"root ::= <think> !<think>* <think> "a" | "b""#);
    assert!(takes(&mut matcher.clone(), [CONTROL, 258, 0, CONTROL, 97, END]));
    assert!(!takes(&mut matcher.clone(), [CONTROL, CONTROL, CONTROL]) && !takes(&mut matcher.clone(), [CONTROL, END]));
}

#[test]
fn faults_are_named_with_their_place() {
    let deep = format!("root ::= {}", "(".repeat(5000));
    for (source, words) in [
        ("", "no rule named root"),
        ("root ::= \"a\"\nb ::= é", "line 2, column 7"),
        ("root ::= missing", "column 10: missing is not defined"),
        ("root ::= \"a\nb", "column 10: this is never closed"),
        ("root ::= (\"a\"", "add a )"),
        ("root ::= [z-a]", "backwards"),
        ("root ::= \"\\q\"", "unknown escape"),
        ("root ::= \"\\ud800\"", "name a character"),
        ("root ::= \"a\"{3,2}", "lower number first"),
        ("root ::= \"a\" root", "no text matches"),
        ("root ::= []", "no text matches"),
        ("root ::= <tool>", "not one token"),
        ("root ::= \"a\"\nroot ::= \"b\"", "line 2, column 1: root is defined twice"),
        ("root ::= (\"\"{9999}){99999999999999999999}", "too large"),
        (&deep, "deep"),
    ] {
        let message = Grammar::new(source, |_| None).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn long_replies_work_and_hopeless_ambiguity_is_stopped() {
    assert!(matches(&start(r#"root ::= item*  item ::= [a-z] | "(" root ")""#), &"a(b(c))".repeat(20_000)));
    assert!(matches(&start(r#"root ::= ([a-z] root)?"#), &"ab".repeat(20_000)));
    let states = r#"root ::= even "."  even ::= "a" odd | "b" even | ""  odd ::= "a" again | "b" odd  again ::= even"#;
    assert!(matches(&start(states), &("aba".repeat(20_000) + ".")));
    assert!(!matches(&start(states), &("aba".repeat(20_000) + "a.")));
    let mut matcher = start(r#"root ::= root root | "a""#);
    assert_eq!((0..100_000).try_for_each(|_| matcher.accept(97)), Err(SampleError::GrammarTooComplex));
}

#[test]
fn sampled_replies_are_whole_sentences_in_utf8() {
    let matcher = start(r#"root ::= "\"" [^"\\\x00-\x1f]{0,9} "\":" ("0" | [1-9] [0-9]?)"#);
    for seed in 0..50 {
        let (mut matcher, mut tokens) = (matcher.clone(), vec![]);
        let params = SamplingParams { seed, top_k: 0, ..SamplingParams::default() };
        let mut sampler = Sampler::new(params, pieces().len()).unwrap();
        while tokens.last() != Some(&END) {
            tokens.push(sampler.sample_within(&mut matcher, &vec![0.0; pieces().len()], &tokens).unwrap());
        }
        let text = String::from_utf8(tokens.iter().flat_map(|&token| pieces()[token as usize].clone()).collect());
        serde_json::from_str::<serde_json::Value>(&format!("{{{}}}", text.unwrap())).unwrap();
    }
}

#[test]
#[ignore = "needs PUNA_SHARED"]
fn llama_cpp_s_sample_grammars_work() {
    let folder = std::path::Path::new(&std::env::var_os("PUNA_SHARED").unwrap()).join("data/grammars");
    let load = |name: &str| start(&std::fs::read_to_string(folder.join(format!("{name}.gbnf"))).unwrap());
    for (name, good, bad) in [
        ("arithmetic", "x+(1*y)=2\n", "x+=2\n"),
        ("c", "int f(int a){return a+1;}", "int f(){return}"),
        ("chess", "1. e4 e5\n2. Nf3 O-O\n", "1. e9 e5\n2. Nf3 O-O\n"),
        ("japanese", "こんにちは 世界", "hello"),
        ("json", r#"{"a": [1.5e3, null, "é\n"]}"#, r#"{"a": 01}"#),
        ("list", "- one\n- two\n", "- one\ntwo\n"),
    ] {
        assert!(matches(&load(name), good) && !matches(&load(name), bad), "{name}");
    }
    let files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "gbnf")) {
        assert!(start(&std::fs::read_to_string(file).unwrap()).allowed().unwrap().iter().any(|&word| word != 0));
    }
}
