//! `run` with saved state, guesses and a shifting context.

use crate::{GGUF, Puna, puna};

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

/// The files are in version 1 of the format, and must open in every later release. Between them they have full
/// attention, a window, a recurrent state and each type of cache.
#[test]
fn stored_state_gives_the_reply_of_a_cold_start() {
    for (model, name) in
        [(GGUF, "tiny-llama"), ("vision/gemma3.gguf", "gemma3"), ("qwen35.gguf -ctk q8_0 -ctv q4_0", "qwen35")]
    {
        let run = |flags: &str| {
            puna(&format!("run {model} -no-cnv -p {} -s 1 -n 40 -v {flags}", "b".repeat(40)))
                .env("PUNA_ISA", "portable")
                .streams()
        };
        let (restored, notes) = run(&format!("--prompt-cache {name}.state-v1 --prompt-cache-ro"));
        assert!(restored == run("").0 && notes.contains("(39 cached)"), "{name}: {notes}");
    }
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

#[test]
fn the_later_of_a_switch_and_its_opposite_counts() {
    let run = |flags: &str| puna(&format!("run {GGUF} -p a -c 64 -n 100 --ignore-eos {flags}"));
    let shifts = |run: Puna| run.streams().1.contains("earlier tokens were dropped");
    assert!(shifts(run("--no-context-shift --context-shift")));
    assert!(!shifts(run("--context-shift --no-context-shift")));
    assert!(!shifts(run("--no-context-shift").env("LLAMA_ARG_CONTEXT_SHIFT", "1")));
    // Preloading is refused without repacking.
    run("--repack --no-repack --mmap --no-mmap").fails(&["choose one"]);
    run("--no-repack --repack --no-mmap").streams();
}
