//! Milliseconds to encode a text: `cargo bench -p puna-text --bench encode -- TEXT MODEL...`, with absolute paths.
//!
//! Without arguments it takes the tests' small vocabularies. `tools/tokenizer_speed.py` runs it in turn with llama.cpp.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use puna_format::Checkpoint;
use puna_text::{EncodeOptions, Tokenizer};

const RUNS: usize = 3;
const SMALL_FILES: [&str; 5] =
    ["llama-cpp.json", "byte-level.gguf", "sentencepiece.gguf", "wordpiece.gguf", "unigram.gguf"];

/// A clock of this thread's CPU time where Linux offers one, so that a busy machine matters less.
fn clock(origin: Instant) -> Duration {
    // The scheduler brings its account up to date when it runs.
    thread::yield_now();
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = statistics.split(' ').next().and_then(|field| field.parse().ok());
    nanoseconds.map_or_else(|| origin.elapsed(), Duration::from_nanos)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if paths.is_empty() {
        paths.extend(SMALL_FILES.map(|name| format!("tests/data/{name}")));
    }
    let (text, origin) = (fs::read_to_string(&paths[0])?, Instant::now());
    for path in &paths[1..] {
        let tokenizer = Tokenizer::load(&Checkpoint::open(Path::new(path))?)?;
        let (mut best, mut count) = (Duration::MAX, 0);
        for _ in 0..RUNS {
            let began = clock(origin);
            count = black_box(tokenizer.encode(&text, EncodeOptions { add_special: false, parse_special: true })).len();
            best = best.min(clock(origin) - began);
        }
        println!("{:.1} ms, {count} tokens: {path}", best.as_secs_f64() * 1e3);
    }
    Ok(())
}
