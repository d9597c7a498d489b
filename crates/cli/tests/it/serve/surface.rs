//! The flags and the routes stay as they are recorded.

use super::*;
use crate::snapshot::assert_recorded;

/// Only `python -m llama_cpp.server` passes it.
const INTERNAL_FLAG: &str = "python_dialect";

#[test]
fn the_flags_are_those_recorded() {
    let (root, mut lines) = (puna_cli::command(), Vec::new());
    for command in root.get_subcommands().chain([&root]) {
        lines.extend(command.get_all_aliases().chain([command.get_name()]).map(String::from));
        for flag in command.get_arguments().filter(|flag| flag.get_id() != INTERNAL_FLAG) {
            let longs = flag
                .get_long()
                .into_iter()
                .chain(flag.get_all_aliases().unwrap_or_default())
                .map(|long| format!("--{long}"));
            let others = [
                flag.get_short().map(|short| format!("-{short}")),
                flag.get_env().map(|name| format!("${}", name.display())),
            ];
            let names: Vec<_> = longs.chain(others.into_iter().flatten()).collect();
            let value = if flag.get_action().takes_values() { " VALUE" } else { "" };
            lines.extend(names.iter().map(|name| format!("{} {name}{value}", command.get_name())));
        }
    }
    assert_recorded("flags.txt", lines);
    assert_recorded("llama-cpp-names.txt", puna_cli::borrowed_names());
}

#[test]
fn the_routes_are_those_recorded() {
    let (document, mut lines) = (serve("").get("/openapi.json").ok(), Vec::new());
    let fields = |schema: &Value| {
        Vec::from_iter(schema["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned()))
    };
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (route, schema) =
                (format!("{path} {method}"), &operation["requestBody"]["content"]["application/json"]["schema"]);
            lines.extend(
                [&schema["allOf"][0], &schema["items"]]
                    .into_iter()
                    .flat_map(fields)
                    .map(|field| format!("{route} {field}")),
            );
            lines.push(route);
        }
    }
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        lines.extend(fields(schema).iter().map(|field| format!("{name} {field}")));
    }
    assert_recorded("routes.txt", lines);
}

#[test]
fn the_document_allows_what_the_routes_take() {
    let server = serve("-n 1");
    let document = server.get("/openapi.json").ok();
    let earlier = server.post("/v1/responses", json!({"input": "a"})).ok()["id"].take();
    for (path, body) in [
        ("/api/embed", json!({})),
        ("/api/embeddings", json!({})),
        ("/v1/responses", json!({"previous_response_id": earlier})),
        ("/v1/messages", json!({"messages": [{"role": "user", "content": "a"}], "stop_sequences": "a"})),
        (TEXT, json!({"prompt": "a", "logprobs": true, "json_schema": true})),
        (NATIVE, json!({"prompt": "a", "response_fields": "content", "dry_sequence_breakers": "a"})),
    ] {
        server.post(path, body.clone()).ok();
        let described = &document["paths"][path]["post"]["requestBody"];
        let own = &described["content"]["application/json"]["schema"]["allOf"][0];
        assert_eq!(described["required"], true, "{path}");
        assert!(
            own["required"].as_array().unwrap().iter().all(|name| body.get(name.as_str().unwrap()).is_some()),
            "{path}"
        );
        for (name, value) in body.as_object().unwrap() {
            let field = own["properties"]
                .get(name)
                .unwrap_or(&document["components"]["schemas"]["Sampling"]["properties"][name]);
            let kind = match value {
                Value::Bool(_) => "boolean",
                Value::String(_) => "string",
                _ => "array",
            };
            assert!(field["type"].as_array().unwrap().contains(&json!(kind)), "{path} {name}");
        }
    }
}

#[test]
fn browsers_get_the_page_without_a_key_unless_it_is_turned_off() {
    let page = |server: &Server| Reply::read(server.send("GET /", "Accept: text/html,*/*\r\n", b""));
    let server = serve("--api-key secret");
    assert!(page(&server).body.contains("page/app.js") && page(&server).head.contains("script-src 'self'"));
    assert!(server.get("/page/app.js").head.contains("text/javascript"));
    assert_eq!(server.get("/").ok(), json!({"status": "ok"}));
    server.get("/page/..%2Fsrc%2Flib.rs").refused(404, "no such file");

    let bare = serve("--no-webui");
    assert_eq!(page(&bare).ok(), json!({"status": "ok"}));
    bare.get("/page/app.js").refused(404, "turned off");
}
