//! Real vocabularies and templates.

use std::fs;
use std::path::{Path, PathBuf};

use puna_format::Checkpoint;
use puna_text::{ChatOptions, ChatTemplate, DecodeOptions, Message, Tokenizer, Tool, ToolCall};
use serde_json::{Value, json};

use crate::support::*;

fn path_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

fn shared(name: &str) -> PathBuf {
    path_in("PUNA_SHARED").join("data").join(name)
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
#[ignore = "needs PUNA_SHARED"]
fn llama_cpp_vocabularies_match() {
    let paths = fs::read_dir(shared("vocab")).unwrap().map(|entry| entry.unwrap().path());
    let mut matched = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "gguf")) {
        let is_lossless = !path.ends_with("ggml-vocab-bert-bge.gguf");
        let tokenizer = open(&path).unwrap();
        let (inputs, outputs) = (read(&path.with_extension("gguf.inp")), read(&path.with_extension("gguf.out")));
        let texts: Vec<_> = inputs.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), outputs.lines().count());
        for (text, line) in texts.into_iter().zip(outputs.lines()) {
            let expected: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, PLAIN), expected, "{path:?}: {text:?}");
            let decoded = tokenizer.decode(&expected, DecodeOptions::default());
            if is_lossless {
                assert_eq!(decoded, text, "{path:?}");
            } else {
                let known: Vec<_> = expected.into_iter().filter(|&id| !tokenizer.is_control(id)).collect();
                assert_eq!(tokenizer.encode(&decoded, PLAIN), known, "{path:?}: {decoded:?}");
            }
        }
        matched += 1;
    }
    assert!(matched >= 6);
}

fn check_smollm2(variable: &str) {
    let checkpoint = Checkpoint::open(&path_in(variable)).unwrap();
    let tokenizer = Tokenizer::load(&checkpoint).unwrap();
    for case in read_json(&shared("reference/smollm2-135m.json")).as_array().unwrap() {
        assert_eq!(tokenizer.encode(case["prompt"].as_str().unwrap(), SPECIAL), ids(&case["tokens"]));
        let continuation = DecodeOptions { show_control: true, continuation: true };
        assert_eq!(tokenizer.decode(&ids(&case["greedy"]), continuation), case["text"]);
    }
    let template = ChatTemplate::load(&checkpoint).unwrap().unwrap();
    let ids = template.apply(&tokenizer, &[Message::system("S"), Message::user("U")], &ChatOptions::default());
    let prompt = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(ids.unwrap().tokens, tokenizer.encode(prompt, SPECIAL));
    assert_eq!(tokenizer.end_of_generation(), [0, 2, 4]);
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_FOLDER"]
fn smollm2_from_its_folder_matches_transformers() {
    check_smollm2("PUNA_SMOLLM2_FOLDER");
}

#[test]
#[ignore = "needs PUNA_SHARED and PUNA_SMOLLM2_GGUF"]
fn smollm2_from_gguf_matches_transformers() {
    check_smollm2("PUNA_SMOLLM2_GGUF");
}

fn message(fields: &Value) -> Message {
    let text = |value: &Value| value.as_str().map(String::from);
    let call = |call: &Value| ToolCall {
        id: text(&call["id"]).unwrap(),
        name: text(&call["function"]["name"]).unwrap(),
        arguments: call["function"]["arguments"].to_string(),
    };
    Message {
        tool_calls: fields["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
        tool_call_id: text(&fields["tool_call_id"]),
        name: text(&fields["name"]),
        ..Message::new(text(&fields["role"]).unwrap(), text(&fields["content"]).unwrap())
    }
}

#[test]
#[ignore = "needs PUNA_SHARED"]
fn published_templates_render_as_in_transformers() {
    let tokenizer = Folder::of("byte-level", &json!({}))
        .with("tokenizer_config.json", json!({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}))
        .tokenizer()
        .unwrap();
    let conversations = read_json(&shared("templates/conversations.json"));
    let mut failures = Vec::new();
    for (file, renders) in read_json(&shared("templates/expected.json")).as_object().unwrap() {
        let template = ChatTemplate::from_source(&read(&shared("templates").join(file)));
        let template = template.unwrap_or_else(|error| panic!("{file}: {error}"));
        for (name, expected) in renders.as_object().unwrap() {
            let list = |field: &str| conversations[name][field].as_array().into_iter().flatten();
            let messages: Vec<_> = list("messages").map(message).collect();
            let tools =
                list("tools").map(|tool| Tool::new(tool["function"].as_object().unwrap().clone()).unwrap()).collect();
            let rendered = text_of(&template, &tokenizer, &messages, &ChatOptions { tools, ..ChatOptions::default() });
            if rendered.as_deref().ok() != expected.as_str() {
                failures.push(format!("{file}, {name}:\n{rendered:?}\n{expected}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
