//! Keys, origins, hosts, TLS and the log.

use std::sync::Arc;

use super::*;

#[test]
fn a_key_is_needed_for_all_but_health_and_the_list_of_models() {
    let server = Server::start(command("").env("LLAMA_ARG_API_KEY", "one,two"));
    let status = |line, headers| {
        Reply::read(server.send(line, headers, chat(json!({"max_tokens": 1})).to_string().as_bytes())).status
    };
    assert_eq!(
        ["GET /health", "GET /v1/models", "GET /metrics", "GET /props", "POST /tokenize"].map(|line| status(line, "")),
        [200, 200, 401, 401, 401]
    );
    let headers = [
        "Authorization: Bearer two\r\n",
        "x-api-key: one\r\n",
        "Authorization: Bearer on\r\n",
        "Authorization: Bearer \r\n",
    ];
    assert_eq!(headers.map(|headers| status("POST /v1/messages", headers)), [200, 200, 401, 401]);
}

#[test]
fn other_origins_and_hosts_are_refused_unless_allowed() {
    let server = serve("--allow-origin https://app.example --allow-host proxy.example");
    let get = |headers: &str| Reply::read(server.send("GET /props", headers, b""));
    for allowed in [
        "Host: localhost:1\r\n",
        "Host: [::1]\r\n",
        "Host: Proxy.example:443\r\n",
        "Host: localhost:1\r\nOrigin: http://localhost:1\r\n",
    ] {
        assert!(get(allowed).status == 200 && !get(allowed).head.contains("access-control"), "{allowed}");
    }
    get("Host: other.example\r\n").refused(403, "--allow-host");
    get("Host: localhost:1\r\nOrigin: http://localhost:2\r\n").refused(403, "--allow-origin");
    let asked = "Origin: https://app.example\r\nAccess-Control-Request-Headers: authorization\r\n";
    let preflight = Reply::read(server.send("OPTIONS /completion", asked, b""));
    assert!(
        preflight.status == 204
            && preflight.head.contains("allow-origin: https://app.example")
            && preflight.head.contains("allow-headers: authorization")
    );
}

#[test]
#[allow(deprecated, reason = "ring is the provider that the server has")]
fn tls_serves_a_client_that_trusts_the_certificate() {
    let (folder, own) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let [certificate, key] =
        [("cert.pem", own.cert.pem()), ("key.pem", own.signing_key.serialize_pem())].map(|(name, pem)| {
            std::fs::write(folder.path().join(name), pem).unwrap();
            folder.path().join(name)
        });
    let server = Server::start(command("--ssl-cert-file").arg(certificate).arg("--ssl-key-file").arg(key));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let connection = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(connection, TcpStream::connect(&server.address).unwrap());
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(Reply::read(stream).ok()["status"], "ok");
}

#[test]
#[cfg(unix)]
fn a_request_outlives_sigterm_and_the_log_has_none_of_its_text() {
    let server = serve("--log-format json -v");
    server.post(NATIVE, json!({"prompt": "a", "temperature": "secret"})).refused(400, "secret");
    server.get("/secret").refused(404, "no such route");
    let mut stream = server.begin(NATIVE, &traced("secret", json!({"n_predict": 2000, "stream": true})));
    stream.peek(&mut [0]).unwrap();
    server.terminate();
    assert!(Reply::read(&mut stream).body.contains(r#""tokens_predicted":2000"#));
    let log = server.wait();
    let lines: Vec<Value> = log
        .lines()
        .filter(|line| !line.starts_with("note: "))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines.iter().any(|line| line["generated_tokens"] == 2000) && !log.contains("secret"), "{log}");
}
