//! Microseconds a token on 150,000 logits. Run it with `cargo bench -p puna-sample`.

use std::hint::black_box;
use std::time::Instant;

use puna_sample::{SampleError, Sampler, SamplingParams};

fn main() -> Result<(), SampleError> {
    // Sums of four even draws, which are close to normal.
    let row = |_| (0..150_000).map(|_| (0..4).map(|_| 5.0 * fastrand::f32()).sum()).collect();
    let rows: Vec<Vec<f32>> = (0..4).map(row).collect();
    let history: Vec<_> = (0..2000).map(|_| fastrand::u32(..500)).collect();
    let usual = SamplingParams::default;
    for (name, params) in [
        ("default", usual()),
        ("penalties and DRY", SamplingParams { repeat_penalty: 1.1, dry_multiplier: 0.8, ..usual() }),
        ("no top-k", SamplingParams { top_k: 0, ..usual() }),
        ("Mirostat 2", SamplingParams { mirostat: 2, ..usual() }),
    ] {
        let (mut sampler, began) = (Sampler::new(params, rows[0].len())?, Instant::now());
        for row in rows.iter().cycle().take(400) {
            black_box(sampler.sample(row, &history)?);
        }
        println!("{name:<20}{:>8.0}", began.elapsed().as_secs_f64() * 1e6 / 400.0);
    }
    Ok(())
}
