//! A small vocabulary, and replies under constraints.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use puna_format::{Settings, read_json};
use puna_sample::constraint::{AnswerRule, Compiler, Constraint, ConstraintError, ReplyRules};
use puna_sample::{Sampler, SamplingParams};
use puna_text::reply::{ReplyFormat, ReplyParser, ReplyPart};
use puna_text::{ChatOptions, ChatTemplate, EncodeOptions, Message, Tokenizer, Tool};
use serde_json::{Value, json};

pub const END: u32 = 2;
const CONTROLS: [&str; 7] =
    ["[TOOL_CALLS]", "<|\"|>", "｜DSML｜", "<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"];
/// The last two reach past marks.
const WORDS: [&str; 5] = ["<think>", "</think>", "<tool_call>", "call>x", "nk>x"];

/// The tiny model's, with some formats' marks as tokens and the others left to be spelled out.
pub static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| {
    let mut file =
        read_json(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tiny-llama/tokenizer.json")).unwrap();
    let added =
        CONTROLS.iter().chain(&WORDS).zip(320..).map(
            |(text, id)| json!({"id": id, "content": text, "special": CONTROLS.contains(text), "normalized": false}),
        );
    file["added_tokens"].as_array_mut().unwrap().extend(added);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    let config = json!({"bos_token_id": 1, "eos_token_id": END});
    Arc::new(Tokenizer::from_settings(&Settings::HuggingFace { folder: folder.path().into(), config }).unwrap())
});

pub static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(Arc::clone(&TOKENIZER), TOKENIZER.len()));

pub fn shared(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("PUNA_SHARED").unwrap()).join("data").join(name)
}

pub fn encode(text: &str) -> Vec<u32> {
    TOKENIZER.encode(text, EncodeOptions { add_special: false, parse_special: true })
}

pub fn answer_rule(rule: AnswerRule) -> Result<Box<dyn Constraint>, ConstraintError> {
    Ok(COMPILER.compile(&ReplyRules { answer: Some(rule), ..ReplyRules::default() }, &ReplyFormat::default())?.unwrap())
}

pub fn takes(constraint: &mut dyn Constraint, token: u32) -> bool {
    let is_allowed =
        constraint.allowed().unwrap().is_none_or(|mask| mask[token as usize / 64] >> (token % 64) & 1 == 1);
    is_allowed && constraint.accept(token).unwrap()
}

/// Whether `text` can be a whole reply.
pub fn accepts(constraint: &dyn Constraint, text: &str) -> bool {
    let mut constraint = constraint.fork();
    encode(text).into_iter().chain([END]).all(|token| takes(&mut *constraint, token))
}

/// The pieces of a whole reply that begins with `start` and goes on at random, with a leaning to close what is open.
pub fn wander(constraint: &dyn Constraint, start: &str, seed: u64) -> Vec<Vec<u8>> {
    let (mut constraint, mut tokens) = (constraint.fork(), encode(start));
    assert!(tokens.iter().all(|&token| takes(&mut *constraint, token)), "{start:?}");
    let params =
        SamplingParams { seed, top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 1.0, ..SamplingParams::default() };
    let (mut sampler, mut random) = (Sampler::new(params, TOKENIZER.len()).unwrap(), fastrand::Rng::with_seed(seed));
    let ends =
        ["\"", "\n</parameter>", "</arg_value>", "</｜DSML｜parameter>", "<|\"|>", "</think>", "<|end|>"].map(encode);
    let mut wish: &[u32] = &[];
    while !tokens.last().is_some_and(|&token| TOKENIZER.is_end_of_generation(token)) {
        assert!(tokens.len() < 20_000, "endless reply");
        let mut logits = vec![0.0; TOKENIZER.len()];
        encode("]}").into_iter().chain([END]).for_each(|token| logits[token as usize] = 2.0);
        // Exponents of many digits are JSON, but no double holds them.
        encode("eE").into_iter().for_each(|token| logits[token as usize] = -20.0);
        if wish.is_empty() && random.bool() {
            wish = random.choice(&ends).unwrap();
        }
        wish.first().into_iter().for_each(|&token| logits[token as usize] = 30.0);
        let token = sampler.sample_within(&mut *constraint, &logits, &tokens).unwrap();
        wish = if wish.first() == Some(&token) { &wish[1..] } else { &[] };
        tokens.push(token);
    }
    let is_shown = |token: &u32| !TOKENIZER.is_control(*token) || COMPILER.marks().contains(token);
    tokens.into_iter().filter(is_shown).map(|token| TOKENIZER.piece(token).to_vec()).collect()
}

pub fn wandered_text(constraint: &dyn Constraint, start: &str, seed: u64) -> String {
    String::from_utf8_lossy(&wander(constraint, start, seed).concat()).into()
}

pub fn tool(name: &str, parameters: Value) -> Tool {
    Tool::new(
        serde_json::from_value(json!({"name": name, "description": "Does it", "parameters": parameters})).unwrap(),
    )
    .unwrap()
}

pub fn format_of(template: &str, options: &ChatOptions) -> ReplyFormat {
    ChatTemplate::from_source(template)
        .unwrap()
        .apply(&TOKENIZER, &[Message::user("Question")], options)
        .unwrap()
        .format
}

#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<(String, Value)>,
}

/// Parses `reply` whole, a character at a time and in random pieces, which must all agree.
pub fn parse(format: &ReplyFormat, reply: &str) -> Parsed {
    let in_pieces = |size: &mut dyn FnMut() -> usize| {
        let (mut parser, mut parts, mut rest) = (ReplyParser::new(format.clone()), Vec::new(), reply);
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.ceil_char_boundary(size()));
            parser.push(piece.as_bytes(), &mut parts);
        }
        parser.finish(&mut parts);
        let (mut reasoning, mut text, mut calls) = (String::new(), String::new(), Vec::<(String, String)>::new());
        for part in parts {
            match part {
                ReplyPart::Reasoning(more) => reasoning += &more,
                ReplyPart::Text(more) => text += &more,
                ReplyPart::Call(name) => calls.push((name, String::new())),
                ReplyPart::Arguments(more) => calls.last_mut().unwrap().1 += &more,
            }
        }
        (reasoning, text, calls)
    };
    let (whole, mut random) = (in_pieces(&mut || reply.len()), fastrand::Rng::with_seed(reply.len() as u64));
    assert_eq!(in_pieces(&mut || 1), whole, "{reply:?}");
    assert_eq!(in_pieces(&mut || random.usize(1..12)), whole, "{reply:?}");
    let (reasoning, text, calls) = whole;
    let as_json = |(name, json): (String, String)| (name, serde_json::from_str(&json).unwrap_or(Value::String(json)));
    Parsed { reasoning, text, calls: calls.into_iter().map(as_json).collect() }
}

/// Each family's name, and how its template writes the call `name` with `arguments`.
#[rustfmt::skip]
const CALLS: [(&str, &str); 11] = [
    ("generic", ""),
    ("hermes", "<tool_call>\n{{ {'name': name, 'arguments': arguments} | tojson }}\n</tool_call>"),
    ("qwen-xml", "<tool_call>\n<function={{ name }}>\n{% for k, v in arguments | items %}<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"),
    ("llama3", "{{ {'name': name, 'parameters': arguments} | tojson }}"),
    ("mistral", "[TOOL_CALLS]{{ name }}[CALL_ID]{{ call.id }}[ARGS]{{ arguments | tojson }}"),
    ("deepseek", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{{ name }}<｜tool▁sep｜>{{ arguments | tojson }}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"),
    ("dsml", "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"{{ name }}\">\n{% for k, v in arguments | items %}<｜DSML｜parameter name=\"{{ k }}\" string=\"true\">{{ v }}</｜DSML｜parameter>\n{% endfor %}</｜DSML｜invoke>\n</｜DSML｜tool_calls>"),
    ("glm", "<tool_call>{{ name }}{% for k, v in arguments | items %}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>"),
    ("gemma", "<|tool_call>call:{{ name }}{{ '{' }}{% for k, v in arguments | items %}{{ k }}:<|\"|>{{ v }}<|\"|>{% endfor %}}<tool_call|>"),
    ("harmony", "{# <|channel|>analysis<|message|> #} to=functions.{{ name }}<|channel|>commentary json<|message|>{{ arguments | tojson }}"),
    ("keywords", "<|tool_call_start|>[{{ name }}({% for k, v in arguments | items %}{{ k }}={{ v | tojson }}{% endfor %})]<|tool_call_end|>"),
];

pub fn families() -> impl Iterator<Item = &'static str> {
    CALLS.into_iter().map(|(family, _)| family)
}

/// A template of `family`, which knows `<think>` unless it has marks of its own.
pub fn template(family: &str) -> String {
    let (_, call) = CALLS.into_iter().find(|(name, _)| *name == family).unwrap();
    let names = "{% set name = call.function.name %}{% set arguments = call.function.arguments %}";
    let turn = format!("{{{{ m.content }}}}{{% for call in m.tool_calls %}}{names}{call}{{% endfor %}}");
    format!("{{# </think> #}}{{{{ tools }}}}{{% for m in messages %}}{turn}{{% endfor %}}{{{{ opening }}}}")
}
