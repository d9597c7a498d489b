//! Many clients, some of whom leave.

use super::*;

/// It ends only when its client leaves.
fn endless(stream: bool) -> Value {
    json!({"prompt": "a", "ignore_eos": true, "stream": stream})
}

#[test]
fn a_full_queue_gives_429_until_clients_hang_up() {
    let server = serve("-np 2 --max-queue 1 --context-shift");
    let mut clients = vec![server.begin(NATIVE, &endless(true)), server.begin(NATIVE, &endless(false))];
    server.await_metric("llamacpp:requests_processing", 2.0);
    clients.push(server.begin(NATIVE, &endless(false)));
    server.await_metric("llamacpp:requests_deferred", 1.0);
    let refusal = server.post(NATIVE, traced("a", json!({})));
    assert!(refusal.refused(429, "queue").is_object() && refusal.head.contains("retry-after: 1"));
    server.get("/slots?fail_on_no_slot=1").refused(503, "busy");
    drop(clients);
    server.await_metric("llamacpp:requests_processing", 0.0);
    server.post(NATIVE, traced("a", json!({}))).ok();
}

#[test]
fn a_client_that_does_not_read_holds_nobody_up() {
    let server = serve("-np 1");
    let unread = server.begin(NATIVE, &traced("a", json!({"n_predict": 2000, "n_probs": 100, "stream": true})));
    unread.peek(&mut [0]).unwrap();
    server.post(NATIVE, traced("b", json!({}))).ok();
    assert!(Reply::read(unread).body.contains(r#""tokens_predicted":2000"#));
}

#[cfg(target_os = "linux")]
fn resident_bytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

#[test]
fn five_thousand_mixed_requests_leak_nothing_and_keep_their_bits() {
    let server = serve("-np 4 -c 512");
    let prompt = |number: usize| format!("{}{number}", "The grass is there. ".repeat(number % 7));
    let trace =
        |number| server.post(NATIVE, traced(&prompt(number), json!({}))).ok()["completion_probabilities"].take();
    let expected: Vec<_> = (0..14).map(trace).collect();
    let client = |seed: u64, count: usize| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..count {
            let (number, stream) = (random.usize(..), random.bool());
            let short = json!({"stream": stream, "max_tokens": 12, "seed": number});
            let (path, body) = match random.u8(..8) {
                0 => {
                    assert_eq!(trace(number % 14), expected[number % 14]);
                    continue;
                }
                1 => (CHAT, chat(json!({"n": 3, "response_format": {"type": "json_object"}}))),
                2 => (CHAT, chat(json!({"tools": [{"function": {"name": "f"}}], "grammar": "root ::= [a-z]+"}))),
                3 => ("/v1/messages", chat(json!({"system": prompt(number)}))),
                4 => ("/v1/responses", json!({"input": prompt(number)})),
                5 => (TEXT, json!({"prompt": [prompt(number), "a"], "echo": true, "logprobs": 1})),
                6 => (NATIVE, json!({"prompt": vec![5; random.usize(1..600)]})),
                _ => (NATIVE, json!({"prompt": prompt(number), "top_k": "many"})),
            };
            let mut connection = server.begin(path, &with(body, short));
            match random.u8(..4) {
                0 => thread::sleep(Duration::from_micros(random.u64(..2000))),
                1 => connection.read_exact(&mut [0; 100]).unwrap(),
                _ => assert!(matches!(Reply::read(connection).status, 200 | 400)),
            }
        }
    };
    let round = |first_seed: u64, each: usize| {
        thread::scope(|scope| {
            (first_seed..first_seed + 10).for_each(|seed| drop(scope.spawn(move || client(seed, each))))
        });
        server.await_metric("llamacpp:requests_deferred", 0.0);
        server.await_metric("llamacpp:requests_processing", 0.0);
        assert_eq!(server.metric("puna:pages_used"), server.metric("puna:pages_cached"));
    };
    round(0, 150);
    #[cfg(target_os = "linux")]
    let before = resident_bytes(&server);
    round(10, 350);
    #[cfg(target_os = "linux")]
    {
        let after = resident_bytes(&server);
        println!("{before} bytes after 1,500 requests, {after} after 5,000");
        assert!(after < before + (8 << 20));
    }
}
