//! Requests that are refused.

use super::*;

#[test]
fn a_refusal_names_its_field() {
    let server = serve("");
    let user = |content: Value| json!({"messages": [{"role": "user", "content": content}]});
    for (path, more, field) in [
        (CHAT, json!({"messages": [{"role": "wizard", "content": "a"}]}), "messages[0].role"),
        (CHAT, user(json!([{"type": "image_url"}])), "messages[0].content[0].image_url"),
        (CHAT, json!({"temperature": "warm"}), "temperature"),
        (CHAT, json!({"n": 257}), "n"),
        (CHAT, json!({"max_tokens": -3}), "max_tokens"),
        (CHAT, json!({"samplers": "k".repeat(33)}), "samplers"),
        (CHAT, json!({"logit_bias": {"a".repeat(70_000): 1}}), "logit_bias"),
        (CHAT, json!({"stop": ["a", 1]}), "stop[1]"),
        (CHAT, json!({"top_logprobs": 2}), "top_logprobs"),
        (CHAT, json!({"logit_bias": [[320, 1]]}), "logit_bias[0][0]"),
        (CHAT, json!({"functions": [{}]}), "functions[0]"),
        (CHAT, json!({"function_call": {}}), "function_call.name"),
        (CHAT, json!({"function_call": {"name": "a"}, "tool_choice": "none"}), "function_call"),
        (CHAT, json!({"tools": [{"type": "function", "function": {"name": "a b"}}]}), "tools[0]"),
        (CHAT, json!({"tool_choice": {"type": "function"}}), "tool_choice.function.name"),
        (CHAT, json!({"response_format": {"type": "json_schema"}}), "response_format.schema"),
        (CHAT, json!({"grammar": "root ::= \"a\"", "response_format": {"type": "json_object"}}), "grammar"),
        (CHAT, json!({"lora": [{"id": 0}]}), "lora"),
        (TEXT, json!({"prompt": [1, 320]}), "prompt[1]"),
        (TEXT, json!({"prompt": "a", "best_of": 2}), "best_of"),
        (NATIVE, json!({"prompt": "a", "id_slot": 16}), "id_slot"),
        ("/v1/responses", json!({"input": [{"type": "item_reference"}]}), "input[0].type"),
        ("/v1/responses", json!({"input": "a", "tools": [{"type": "web_search"}]}), "tools[0].type"),
        (NATIVE, json!({"prompt": "a", "response_fields": vec!["content"; 65]}), "response_fields"),
        (TEXT, json!({"prompt": vec!["a"; 256], "suffix": "b".repeat(70_000)}), "prompt"),
        ("/tokenize", json!({}), "content"),
    ] {
        assert_eq!(server.post(path, chat(more)).refused(400, &format!("`{field}`"))["param"], field);
    }
    server.post(CHAT, chat(json!({"top_p": 90}))).refused(400, "top_p");
    server.get(CHAT).refused(405, "method");
    assert_eq!(server.post("/api/generate", json!({"keep_alive": ""})).status, 400);
    let named = server.post("/api/show", json!({"name": 1}));
    assert!(named.status == 400 && named.body.contains("`name`"), "{}", named.body);
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let server = serve("");
    let error = server.post(TEXT, json!({"prompt": vec![5; 2048], "stream": true})).refused(400, "context");
    assert_eq!(
        (&error["type"], &error["n_prompt_tokens"], &error["n_ctx"]),
        (&json!("exceed_context_size_error"), &json!(2048), &json!(2048))
    );
    server.post(TEXT, json!({"prompt": "a".repeat(8 << 20)})).refused(400, "context");
    let raw = |body: &[u8]| Reply::read(server.send("POST /completion", "", body));
    raw(&vec![b' '; 33 << 20]).refused(413, "32 MiB");
    raw(format!("{{\"prompt\": [{}0]}}", "0,".repeat(3_000_000)).as_bytes()).refused(413, "values");
    raw(format!("{{\"a\": {}}}", "[".repeat(10_000)).as_bytes()).refused(400, "recursion");
    raw(b"\xff").refused(400, "not valid JSON");
    server.post(NATIVE, traced("a", json!({"n": 200, "n_probs": 200}))).refused(400, "`n`");
    server.post(NATIVE, traced("a", json!({}))).ok();
}

#[test]
fn flags_that_cannot_be_obeyed_stop_the_start() {
    let fails = |flags: &str, words: &[&str]| command(&format!("-c 256 {flags}")).fails(words);
    fails("--top-p 90", &["top_p"]);
    fails("--reranking", &["not a reranker"]);
    fails("--api-key=", &["key is empty"]);
    fails("--ssl-cert-file a --ssl-key-file b", &["TLS"]);
    let taken = serve("");
    fails(&format!("--port {}", taken.address.rsplit(':').next().unwrap()), &["cannot listen"]);
}
