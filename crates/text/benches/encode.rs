//! Milliseconds to encode a text: `cargo bench -p puna-text -- TEXT MODEL...`, with absolute paths.
//!
//! `tools/tokenizer_speed.py` runs this in turn with llama.cpp.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use puna_format::Checkpoint;
use puna_text::{EncodeOptions, Tokenizer};

const RUNS: usize = 3;

/// A clock of this thread's CPU time where Linux offers one, so that a busy machine matters less.
fn clock(origin: Instant) -> Duration {
    // The scheduler brings its account up to date when it runs.
    thread::yield_now();
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = statistics.split(' ').next().and_then(|field| field.parse().ok());
    nanoseconds.map_or_else(|| origin.elapsed(), Duration::from_nanos)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = env::args().skip(1).filter(|argument| argument != "--bench");
    let text = fs::read_to_string(paths.next().ok_or("give a text file, then GGUF files or model folders")?)?;
    let origin = Instant::now();
    for path in paths {
        let tokenizer = Tokenizer::load(&Checkpoint::open(Path::new(&path))?)?;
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
