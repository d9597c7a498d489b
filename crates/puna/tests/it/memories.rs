//! With every kind of memory, work that is reused, guessed or restored has the bits of a cold run.

use std::fs;
use std::path::Path;

use puna::{Finish, LoadOptions, Message, Model, Request, Summary};
use serde_json::{Map, json};
use tempfile::TempDir;

use crate::support::*;

/// Windows alone, beside full layers, and with shared caches; then states alone and beside full layers.
const BOUNDED: [&str; 6] = ["mistral-window", "gemma3", "gemma4", "mamba", "mamba2", "qwen35-moe"];
const FULL: [&str; 2] = ["qwen3", "deepseek3"];

/// Like Qwen's, it opens each reply with reasoning that later prompts leave out.
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}";
const CONTROLS: [&str; 5] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"];

/// A fixture that was given a tokenizer for its 32 tokens.
struct Subject {
    name: &'static str,
    folder: TempDir,
}

impl Subject {
    fn new(name: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for file in ["config.json", "model.safetensors"] {
            fs::copy(fixture(name).join(file), folder.path().join(file)).unwrap();
        }
        let pieces = CONTROLS.map(String::from).into_iter().chain(('a'..='y').chain(['Ġ', 'Ċ']).map(String::from));
        let added = CONTROLS.iter().zip(0..).map(|(text, id)| json!({"id": id, "content": text, "special": id < 3}));
        let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false});
        let vocabulary: Map<_, _> = pieces.zip((0..).map(|id| json!(id))).collect();
        let tokenizer = json!({
            "added_tokens": added.collect::<Vec<_>>(),
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        });
        fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
        fs::write(folder.path().join("chat_template.jinja"), TEMPLATE).unwrap();
        Self { name, folder }
    }

    fn all() -> impl Iterator<Item = Self> {
        FULL.into_iter().chain(BOUNDED).chain(["t5"]).map(Self::new)
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn load(&self, options: LoadOptions) -> Model {
        Model::load_with(self.path(), &options).unwrap()
    }

    /// T5's encoder gets the first ten.
    fn prompt(&self, length: usize) -> Vec<u32> {
        let letter = |place: usize| 5 + (place * place / 3 + place / 7) as u32 % 25;
        (0..length).map(|place| if self.name == "t5" && place == 10 { 0 } else { letter(place) }).collect()
    }

    /// Requires the reply that a new model gives without its cache or any guesses.
    #[track_caller]
    fn check(&self, model: &Model, request: Request) -> Summary {
        let cold = self.load(LoadOptions::new().context(model.context()).prompt_lookup(false).threads(1));
        let found = reply(model, request.clone());
        assert!(found.tokens == reply(&cold, request.cache(false)).tokens, "{}: {:?}", self.name, found.summary);
        found.summary
    }

    /// How many of `tokens` the model did not need to compute.
    #[track_caller]
    fn cached(&self, model: &Model, tokens: &[u32]) -> usize {
        self.check(model, drawn(Request::tokens(tokens))).cached_tokens
    }
}

fn drawn(request: Request) -> Request {
    request.seed(1).temperature(1.5).max_tokens(40).ignore_end(true).logprobs(3)
}

fn token_ids(reply: &puna::Reply) -> Vec<u32> {
    reply.tokens.iter().map(|token| token.id).collect()
}

#[test]
fn a_prompt_is_reused_when_it_is_repeated_continued_or_branched_off() {
    for subject in Subject::all() {
        let (name, model, prompt) =
            (subject.name, subject.load(LoadOptions::new().step_tokens(27)), subject.prompt(101));
        let first = token_ids(&reply(&model, drawn(Request::tokens(&*prompt))));
        assert_eq!(subject.cached(&model, &prompt), 100, "{name}");
        assert_eq!(subject.cached(&model, &[&prompt, &first, &[6, 7][..]].concat()), 140, "{name}");
        // Bounded memory needs a snapshot, which the first to branch off leaves for the second.
        let branches = [30, 31].map(|token| subject.cached(&model, &[&prompt[..50], &[token; 40]].concat()));
        assert_eq!(branches, [if BOUNDED.contains(&name) { 0 } else { 50 }, 50], "{name}");
    }
}

#[test]
fn an_encoder_s_output_is_reused_only_for_the_same_input() {
    let subject = Subject::new("t5");
    let (model, prompt) = (subject.load(LoadOptions::new()), subject.prompt(60));
    let longer_input = [&prompt[..10], &[9], &prompt[10..]].concat();
    assert_eq!([&prompt, &longer_input, &prompt].map(|tokens| subject.cached(&model, tokens)), [0, 0, 59]);
    assert_eq!(subject.cached(&model, &prompt[..11]), 10);
}

#[test]
fn guesses_that_are_right_or_wrong_change_nothing() {
    for subject in Subject::all() {
        // Steps this small are never taken for a measure of a row's cost, so a busy machine cannot stop the first guesses.
        let (name, small) = (subject.name, LoadOptions::new().step_tokens(15));
        // T5's prompt cannot be divided between steps.
        let request = drawn(Request::tokens(subject.prompt(if name == "t5" { 14 } else { 50 }))).max_tokens(150);
        let repetitive = request.clone().logit_bias(5, 12.0).logit_bias(6, 11.0);
        let Summary { drafted_tokens, accepted_tokens, .. } = subject.check(&subject.load(small.clone()), repetitive);
        assert!(
            0 < accepted_tokens && accepted_tokens < drafted_tokens,
            "{name}: {accepted_tokens} of {drafted_tokens}"
        );

        let with_draft = |draft: &Subject| {
            subject.check(&subject.load(small.clone().prompt_lookup(false).draft_model(draft.path())), request.clone())
        };
        let by_itself = with_draft(&subject);
        assert!(by_itself.accepted_tokens > 0 && by_itself.accepted_tokens == by_itself.drafted_tokens, "{name}");
        let by_another = with_draft(&Subject::new(match name {
            "t5" => "flan-t5",
            "mamba" => "gemma3",
            _ => "mamba",
        }));
        assert!(by_another.accepted_tokens < by_another.drafted_tokens, "{name}: {by_another:?}");
    }
}

#[test]
fn saved_state_serves_its_own_prompt_and_a_longer_one() {
    for subject in Subject::all() {
        // A window of 20 has just left a page at 83.
        for length in [33, 34, 64, 83] {
            let (path, tokens) = (subject.path().join("state"), subject.prompt(length));
            subject.load(LoadOptions::new()).save_state(&tokens, &path).unwrap();
            for asked in [length + 9, length] {
                let model = subject.load(LoadOptions::new());
                assert_eq!(model.load_state(&path).unwrap(), tokens);
                let cached = subject.cached(&model, &subject.prompt(asked));
                assert!(cached >= length - 1, "{}: {cached} of {length} saved, for {asked}", subject.name);
            }
        }
    }
}

#[test]
fn a_cache_folder_outlives_its_model() {
    for subject in Subject::all() {
        let options = LoadOptions::new().cache_folder(subject.path().join("cache"), u64::MAX);
        let start = || subject.load(options.clone().on_cache_fault(|error| panic!("{error}")));
        let (name, prompt) = (subject.name, subject.prompt(101));
        let first = token_ids(&reply(&start(), drawn(Request::tokens(&*prompt))));
        let cached = [[&prompt, &first, &[6, 7][..]].concat(), prompt].map(|tokens| subject.cached(&start(), &tokens));
        let expected = match name {
            "t5" => [11, 11],
            _ if BOUNDED.contains(&name) => [140, 100],
            _ => [128, 96],
        };
        assert_eq!(cached, expected, "{name}");
    }
}

/// A page and a snapshot in version 1 of the format, which every later release must find by their names.
#[test]
fn a_stored_cache_folder_gives_the_reply_of_a_cold_start() {
    let folder = tempfile::tempdir().unwrap();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cache-v1").read_dir().unwrap().flatten() {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let request = drawn(Request::tokens(Vec::from_iter(5..45)));
    let answer = |options| reply(&Model::load_with(fixture("qwen35.gguf"), &options).unwrap(), request.clone());
    let restored = answer(LoadOptions::new().cache_folder(folder.path(), 1 << 24));
    assert_eq!((restored.summary.cached_tokens, restored.tokens), (39, answer(LoadOptions::new()).tokens));
}

#[test]
fn a_new_turn_does_not_reprocess_the_history_though_reasoning_is_dropped() {
    for subject in BOUNDED.map(Subject::new) {
        let options = LoadOptions::new().context(1000).cache_folder(subject.path().join("cache"), 1 << 24);
        let (mut model, mut history) = (subject.load(options.clone()), 0);
        let mut messages = vec![Message::system("be brief and kind to all the llamas")];
        for turn in 0..5 {
            if turn == 3 {
                drop(model);
                model = subject.load(options.clone());
            }
            messages.push(Message::user("is the grass thin ".repeat(turn % 3 + 1)));
            let request = Request::chat(messages.clone());
            let summary = subject.check(&model, drawn(request.clone()).max_tokens(70));
            assert!(summary.cached_tokens >= history, "{}, turn {turn}: {summary:?}", subject.name);
            // All but the line break after the last message.
            history = model.prompt_tokens(&request.open_reply(false)).unwrap().len() - 1;
            messages.push(Message::assistant("it is").with_reasoning("let me think"));
        }
    }
}

#[test]
fn a_shifted_reply_is_that_of_the_tokens_that_are_left() {
    for subject in Subject::all() {
        let (model, prompt) = (subject.load(LoadOptions::new().context(100)), subject.prompt(95));
        let greedy = |tokens| Request::tokens(tokens).temperature(0.0).ignore_end(true).logprobs(3);
        let shifted = reply(&model, greedy(prompt.clone()).context_shift(20).max_tokens(30));
        assert_eq!((&shifted.summary.finish, shifted.summary.dropped_tokens), (&Finish::MaxTokens, 40));
        let left = [&prompt[..20], &prompt[60..], &token_ids(&shifted)[..5]].concat();
        assert!(
            reply(&model, greedy(left).max_tokens(25).cache(false)).tokens == shifted.tokens[5..],
            "{}",
            subject.name
        );
    }
}

#[test]
fn a_window_s_memory_stops_growing() {
    let subject = Subject::new("gemma3");
    let model = subject.load(LoadOptions::new().context(3200).parallel(1).step_tokens(32).prefix_cache_bytes(0));
    assert_eq!(
        subject.check(&model, drawn(Request::tokens(subject.prompt(1600))).max_tokens(1600)).generated_tokens,
        1600
    );
    let pages = puna::internal::engine(&model).settle().unwrap();
    // A window of 20 and a step of 32 touch three pages at most.
    assert_eq!(pages.iter().map(|group| group.capacity).collect::<Vec<_>>(), [3, 100]);
}
