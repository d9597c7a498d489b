//! `run` with saved state, guesses and a shifting context.

use crate::{GGUF, puna};

#[test]
fn a_prompt_cache_is_reused_and_another_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let run = || puna(&format!("run {GGUF} -no-cnv -p {} -s 1 -n 9 -v --prompt-cache", "b".repeat(50))).arg(&path);
    let ((cold, first), (warm, second)) = (run().streams(), run().streams());
    assert!(cold == warm && first.contains("(0 cached)") && !second.contains("(0 cached)"), "{second}");
    std::fs::write(&path, "my notes").unwrap();
    run().fails(&["not puna's saved state"]);
    assert_eq!(std::fs::read(&path).unwrap(), b"my notes");
}

/// The file is in version 1 of the format, and must open in every later release.
#[test]
fn stored_state_gives_the_reply_of_a_cold_start() {
    let run = |flags: &str| {
        puna(&format!("run {GGUF} -no-cnv -p {} -s 1 -n 40 -v {flags}", "b".repeat(40)))
            .env("PUNA_ISA", "portable")
            .streams()
    };
    let (restored, notes) = run("--prompt-cache tiny-llama.state-v1 --prompt-cache-ro");
    assert!(restored == run("").0 && notes.contains("(39 cached)"), "{notes}");
}

#[test]
fn a_draft_model_changes_nothing() {
    let run = |flags: &str| puna(&format!("run {GGUF} -p a -s 1 -n 60 --ignore-eos {flags}"));
    assert_eq!(run("-md tiny-llama --draft-max 4").stdout(), run("--spec-type none").stdout());
    run("--spec-type draft").fails(&["-md"]);
}

#[test]
fn a_shift_is_announced() {
    let (_, notes) = puna(&format!("run {GGUF} -p a -c 64 -n 100 --ignore-eos --context-shift --keep -1 -v")).streams();
    assert!(notes.contains("earlier tokens were dropped") && notes.contains("reply: 100 tokens"), "{notes}");
}
