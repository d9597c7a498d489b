//! What each API gives back.

use super::*;

const THINKER: &str = "--chat-template {{messages|map(attribute='content')|join('|')}}<think>";

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

fn port() -> Value {
    json!({"type": "object", "properties": {"port": {"const": "Cork"}}, "required": ["port"]})
}

/// Three tokens of reasoning, all `a`.
fn briefly() -> Value {
    json!({"thinking_budget_tokens": 3, "logit_bias": {"67": 100}, "parallel_tool_calls": false, "seed": 1})
}

fn is_port(arguments: &str) -> bool {
    serde_json::from_str::<Value>(arguments).unwrap() == json!({"port": "Cork"})
}

#[test]
fn a_chat_has_reasoning_and_calls_apart_whole_or_streamed() {
    let server = serve(THINKER);
    let tools = json!([{"type": "function", "function": {"name": "tide", "parameters": port()}}]);
    let body = chat(with(briefly(), json!({"tools": tools, "tool_choice": "required"})));
    let choice = server.post(CHAT, body.clone()).ok()["choices"][0].take();
    let (message, call) = (&choice["message"], &choice["message"]["tool_calls"][0]);
    assert_eq!(
        (&choice["finish_reason"], &message["content"], &message["reasoning_content"]),
        (&json!("tool_calls"), &json!(null), &json!("aaa"))
    );
    assert!(call["function"]["name"] == "tide" && is_port(call["function"]["arguments"].as_str().unwrap()));

    let events = server.stream(CHAT, body);
    assert_eq!(joined(&events, "/choices/0/delta/reasoning_content"), "aaa");
    assert_eq!(joined(&events, "/choices/0/delta/tool_calls/0/id"), call["id"]);
    assert_eq!(joined(&events, "/choices/0/delta/tool_calls/0/function/arguments"), call["function"]["arguments"]);
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");
}

#[test]
fn functions_are_answered_in_their_older_form() {
    let server = serve(THINKER);
    let functions = json!([{"name": "tide", "parameters": port()}]);
    let body =
        chat(with(briefly(), json!({"functions": functions, "function_call": {"name": "tide"}, "max_tokens": 900})));
    let choice = server.post(CHAT, body.clone()).ok()["choices"][0].take();
    let call = &choice["message"]["function_call"];
    assert!(call["name"] == "tide" && is_port(call["arguments"].as_str().unwrap()));
    assert_eq!(
        (&choice["finish_reason"], &choice["message"]["tool_calls"][0]["function"]),
        (&json!("function_call"), call)
    );

    let events = server.stream(CHAT, body);
    assert_eq!(joined(&events, "/choices/0/delta/function_call/name"), "tide");
    assert_eq!(joined(&events, "/choices/0/delta/function_call/arguments"), call["arguments"]);
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "function_call");
}

#[test]
fn a_history_of_functions_is_that_of_tools() {
    let server = serve("");
    let (function, call) = (json!({"name": "tide"}), json!({"name": "tide", "arguments": r#"{"port": "Cork"}"#}));
    let prompt = |calls: Value, role: &str, offer: Value| {
        let messages = json!([
            {"role": "user", "content": "When?"},
            with(json!({"role": "assistant"}), calls),
            {"role": role, "name": "tide", "content": "At noon"},
        ]);
        server.post("/apply-template", with(json!({"messages": messages}), offer)).ok()
    };
    let (newer, older) = (json!({"tool_calls": [{"function": call}]}), json!({"function_call": call}));
    let expected = prompt(newer.clone(), "tool", json!({"tools": [{"function": function}]}));
    for calls in [with(newer, older.clone()), older] {
        assert_eq!(prompt(calls, "function", json!({"functions": [function]})), expected);
    }
}

#[test]
fn shared_fields_hold_beside_an_api_s_own() {
    let server = serve("");
    let stopped = chat(json!({"regex": "abc", "stop": ["z"], "stop_sequences": ["b"]}));
    assert_eq!(server.post("/v1/messages", stopped).ok()["stop_sequence"], "b");

    // It can have so many tokens only by calling again.
    let tools = json!([{"name": "tide", "input_schema": port()}]);
    let long = chat(json!({"tools": tools, "tool_choice": {"type": "any"}, "min_tokens": 300, "max_tokens": 400}));
    assert!(server.post("/v1/messages", long.clone()).ok()["content"][1].is_object());
    server.post("/v1/messages", with(long, json!({"parallel_tool_calls": false}))).refused(400, "every token");

    let messages = json!([{"role": "assistant", "content": "A"}]);
    let continued = json!({"input": messages, "continue_final_message": true, "max_output_tokens": 1});
    assert_eq!(
        server.post("/v1/responses", continued).ok()["usage"]["input_tokens"],
        server.post("/v1/messages/count_tokens", json!({"messages": messages})).ok()["input_tokens"]
    );
}

#[test]
fn choices_share_their_prompt_and_have_the_seeds_that_follow() {
    let server = serve("");
    let prompt = "The grass is there. ".repeat(20);
    let all = server.post(TEXT, traced(&prompt, json!({"n": 20}))).ok();
    let prompt_tokens = all["usage"]["prompt_tokens"].as_f64().unwrap();
    assert_eq!(
        (&all["usage"]["completion_tokens"], server.metric("llamacpp:prompt_tokens_total")),
        (&json!(480), prompt_tokens + 19.0)
    );
    for index in [0, 19] {
        let alone = server.post(TEXT, traced(&prompt, json!({"seed": 7 + index}))).ok();
        assert_eq!(alone["choices"][0]["logprobs"], all["choices"][index]["logprobs"]);
    }
}

#[test]
fn an_echoed_prompt_has_the_log_probabilities_of_transformers() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(crate::fixtures().join("tiny-llama.logits.json")).unwrap()).unwrap();
    // `avx512-bf16` would round the inputs of this model's matrices.
    let reply = Server::start(command("").env("PUNA_ISA", "portable"))
        .post(TEXT, json!({"prompt": [expected["tokens"]], "echo": true, "logprobs": 1, "max_tokens": 0}))
        .ok();
    let (logprobs, tokens) =
        (reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap(), expected["tokens"].as_array().unwrap());
    assert_eq!(
        (logprobs.len(), &logprobs[0], &reply["usage"]["completion_tokens"]),
        (tokens.len(), &json!(null), &json!(0))
    );
    for (position, logits) in expected["logits"].as_object().unwrap() {
        let (next, logits) =
            (position.parse::<usize>().unwrap() + 1, serde_json::from_value::<Vec<f64>>(logits.clone()).unwrap());
        let Some(token) = tokens.get(next) else { continue };
        let logprob =
            logits[token.as_u64().unwrap() as usize] - logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        assert!((logprobs[next].as_f64().unwrap() - logprob).abs() < 0.005, "{next}");
    }
}

#[test]
fn a_response_is_stored_continued_and_deleted() {
    let server = serve(THINKER);
    let first = server.post("/v1/responses", with(briefly(), json!({"input": "One", "regex": "Two"}))).ok();
    assert_eq!(
        (&first["status"], &first["output"][0]["content"][0]["text"], &first["output"][1]["content"][0]["text"]),
        (&json!("completed"), &json!("aaa"), &json!("Two"))
    );
    let path = format!("/v1/responses/{}", first["id"].as_str().unwrap());
    assert_eq!(server.get(&path).ok(), first);

    let next =
        json!({"input": "Three", "previous_response_id": first["id"], "max_output_tokens": 2, "ignore_eos": true});
    let events = server.stream("/v1/responses", next.clone());
    let (last, prompt) =
        (events.last().unwrap(), server.post("/tokenize", json!({"content": "One|Two|Three<think>"})).ok());
    assert_eq!(
        (&last["type"], &last["response"]["usage"]["input_tokens"]),
        (&json!("response.incomplete"), &json!(prompt["tokens"].as_array().unwrap().len()))
    );
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));

    Reply::read(server.send(&format!("DELETE {path}"), "", b"")).ok();
    server.get(&path).refused(404, "no response");
    server.post("/v1/responses", next).refused(400, "`previous_response_id`");
}

#[test]
fn a_message_has_blocks_and_its_own_errors() {
    let server = serve(THINKER);
    let body = chat(with(
        briefly(),
        json!({"tools": [{"name": "tide", "input_schema": port()}], "tool_choice": {"type": "tool", "name": "tide"}}),
    ));
    let message = server.post("/v1/messages", body.clone()).ok();
    assert_eq!(
        (&message["content"][0]["thinking"], &message["content"][1]["input"], &message["stop_reason"]),
        (&json!("aaa"), &json!({"port": "Cork"}), &json!("tool_use"))
    );
    assert_eq!(
        server.post("/v1/messages/count_tokens", body.clone()).ok()["input_tokens"],
        message["usage"]["input_tokens"]
    );

    let events = server.stream("/v1/messages", body);
    let mut kinds: Vec<_> =
        events.iter().map(|event| event["type"].as_str().unwrap().rsplit('_').next().unwrap()).collect();
    kinds.dedup();
    assert_eq!(kinds.join(" "), "start delta stop start delta stop delta stop");
    assert!(is_port(&joined(&events, "/delta/partial_json")));
    let refusal = server.post("/v1/messages", json!({}));
    assert!(refusal.refused(400, "`messages`")["code"].is_null() && refusal.body.starts_with(r#"{"type":"error""#));
}

#[test]
fn native_completions_report_progress_and_end_at_a_shallow_line() {
    let server = serve("-ub 32");
    let events = server.stream(NATIVE, traced(&"a".repeat(70), json!({"return_progress": true})));
    let progress: Vec<_> = events.iter().filter_map(|event| event["prompt_progress"]["processed"].as_u64()).collect();
    assert_eq!((&progress[..2], &events.last().unwrap()["stop_type"]), (&[32, 64][..], &json!("limit")));

    let body = json!({"prompt": "a", "regex": "a\n  b\n c\n  d", "n_indent": 2, "response_fields": ["content", "generation_settings/top_k"]});
    assert_eq!(server.post(NATIVE, body).ok(), json!({"content": "a\n  b\n ", "generation_settings/top_k": 40}));
}

#[test]
fn the_lowest_limit_holds_and_a_new_turn_can_follow_the_assistant_s() {
    let server = serve("");
    assert_eq!(
        server.post(NATIVE, traced("a", json!({"n_predict": 3, "max_tokens": -1, "dry_base": 0}))).ok()["tokens_predicted"],
        3
    );
    let prompt = |more| {
        server.post("/apply-template", with(json!({"messages": [{"role": "assistant", "content": "A"}]}), more)).ok()["prompt"].take()
    };
    assert_eq!(prompt(json!({})), "<|im_start|>assistant\nA");
    assert_eq!(
        prompt(json!({"add_generation_prompt": true})),
        "<|im_start|>assistant\nA<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn an_infill_is_laid_out_between_its_marks() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        std::fs::copy(crate::fixtures().join(crate::FOLDER).join(name), folder.path().join(name)).unwrap();
    }
    let path = folder.path().join("tokenizer.json");
    let marks =
        [("<|endoftext|>", "<|fim_prefix|>"), ("<|im_start|>", "<|fim_suffix|>"), ("<|im_end|>", "<|fim_middle|>")];
    std::fs::write(
        &path,
        marks.iter().fold(std::fs::read_to_string(&path).unwrap(), |text, (old, new)| text.replace(old, new)),
    )
    .unwrap();
    let server = Server::start(puna("serve --port 0").arg(folder.path()));
    let body = json!({"input_prefix": "a", "prompt": "b", "input_suffix": "c", "input_extra": [{"text": "d"}], "n_predict": 1});
    assert_eq!(
        server.post("/infill", body.clone()).ok()["prompt"],
        "\n\n--- snippet ---\n\nd<|fim_prefix|>ab<|fim_suffix|>c<|fim_middle|>"
    );
    serve("").post("/infill", body).refused(400, "no tokens for filling");
}

#[test]
fn flags_are_defaults_and_every_documented_route_answers() {
    let server = serve("--temp 0.25 -n 3 --ignore-eos -a one/two,three --api-prefix /x/");
    assert_eq!(server.get("/x/props").ok()["default_generation_settings"]["params"]["temperature"], 0.25);
    assert_eq!(server.post("/x/completion", json!({"prompt": "a"})).ok()["tokens_predicted"], 3);
    assert_eq!(server.get("/x/v1/models/one/two").ok()["aliases"], json!(["three"]));
    for (path, methods) in server.get("/x/openapi.json").ok()["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let reply = Reply::read(server.send(
                &format!("{} /x{}", method.to_uppercase(), path.replace("{id}", "0")),
                "",
                b"{}",
            ));
            assert!(
                matches!(reply.status, 200 | 400 | 404 | 501) && !reply.body.contains("no such route"),
                "{method} {path}: {}",
                reply.body
            );
        }
    }
}
