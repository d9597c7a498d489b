//! A reply has the same bits wherever its prompt's state came from.

use std::fs;

use super::*;

/// The log-probabilities of a reply, and how much of its prompt was cached.
fn trace(server: &Server, more: Value) -> (Value, u64) {
    let mut reply = server.post(NATIVE, traced(&"The grass is there. ".repeat(20), more)).ok();
    (reply["completion_probabilities"].take(), reply["timings"]["cache_n"].as_u64().unwrap())
}

#[test]
fn a_slot_is_saved_erased_and_restored_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    let start = |flags: &str| Server::start(command(&format!("{flags} --slot-save-path")).arg(folder.path()));
    let act = |server: &Server, action: &str, name: &str| {
        server.post(&format!("/slots/3?action={action}"), json!({"filename": name}))
    };
    let (first, second) = (start(""), start("-np 4 -ub 7"));
    let (cold, _) = trace(&first, json!({"id_slot": 3}));
    let (warm, cached) = trace(&first, json!({"id_slot": 3}));
    let saved = act(&first, "save", "é 1.bin").ok();
    assert_eq!((&warm, &saved["n_saved"]), (&cold, &json!(cached + 24)));
    assert_eq!(act(&first, "erase", "").ok()["n_erased"], saved["n_saved"]);
    assert_eq!(trace(&first, json!({})).1, 0);
    assert_eq!(act(&second, "restore", "é 1.bin").ok()["n_read"], saved["n_written"]);
    assert_eq!(trace(&second, json!({})), (cold, cached));

    for other in ["--rope-freq-base 5", "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.1"] {
        act(&start(other), "restore", "é 1.bin").refused(400, "another model");
    }
    let mut bytes = fs::read(folder.path().join("é 1.bin")).unwrap();
    fs::write(folder.path().join("cut"), &bytes[..bytes.len() - 1]).unwrap();
    bytes[5000] ^= 1;
    fs::write(folder.path().join("flipped"), bytes).unwrap();
    for (name, words) in [("cut", "cut short"), ("flipped", "damaged"), ("missing", "no saved file")] {
        act(&second, "restore", name).refused(400, words);
    }
    for name in ["../a", "/a", "a/b", "a\\b", "..", "", "C:a", "nul.txt", "a\0"] {
        act(&second, "save", name).refused(400, "`filename`");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
#[cfg(unix)]
fn prefixes_survive_a_restart_and_a_damaged_file_costs_only_time() {
    let folder = tempfile::tempdir().unwrap();
    let once = || {
        let server = Server::start(command("--cache-dir").arg(folder.path()));
        let traced = trace(&server, json!({}));
        server.terminate();
        (traced, server.wait())
    };
    let ((cold, none), _) = once();
    let ((restored, cached), _) = once();
    assert!(restored == cold && none == 0 && cached >= 96, "{cached}");
    for file in fs::read_dir(folder.path()).unwrap() {
        fs::write(file.unwrap().path(), "PUNASTAT").unwrap();
    }
    let (damaged, log) = once();
    assert!(damaged == (cold.clone(), 0) && log.contains("cut short"), "{log}");
    assert_eq!(once().0, (cold, cached));
}

#[test]
fn guessing_changes_no_bit() {
    let greedy = json!({"temperature": 0, "n_predict": 100});
    let plain = serve("--spec-type none");
    let expected = [trace(&plain, greedy.clone()).0, trace(&plain, json!({})).0];
    assert_eq!(plain.metric("puna:draft_tokens_total"), 0.0);
    for flags in ["", "--spec-type draft -md tiny-llama"] {
        let server = serve(flags);
        assert_eq!([trace(&server, greedy.clone()).0, trace(&server, json!({})).0], expected, "{flags}");
        // The first guess is always made. After it, timing decides.
        assert!(flags.is_empty() || server.metric("puna:draft_tokens_accepted_total") > 0.0);
    }
}

#[test]
fn a_context_shifts_only_when_asked_and_says_so() {
    let body = traced("a", json!({"n_predict": 100}));
    let ending = |reply: Value| {
        [&reply["tokens_predicted"], &reply["truncated"], &reply["timings"]["dropped_n"]]
            .map(Value::to_string)
            .join(" ")
    };
    let server = serve("-c 64 --context-shift --keep 1");
    assert_eq!(ending(server.post(NATIVE, body.clone()).ok()), "100 true 62");
    assert_eq!(server.post(TEXT, body.clone()).ok()["truncated"], true);
    server.post(NATIVE, json!({"prompt": vec![5; 64]})).refused(400, "context");
    assert!(ending(serve("-c 64").post(NATIVE, body).ok()).ends_with(" true 0"));
}
