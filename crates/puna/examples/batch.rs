//! Continues many prompts at once: `cargo run --release --example batch -- MODEL`.

use puna::{Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load(std::env::args().nth(1).ok_or("usage: batch MODEL")?)?;
    let prompts = ["France", "Japan", "Kenya", "Peru"].map(|country| format!("The capital of {country} is"));

    // Starting every request before waiting for any lets them share steps.
    let start = |prompt| model.generate(Request::text(prompt).temperature(0.0).max_tokens(12).stop("."));
    let generations = prompts.iter().map(start).collect::<Result<Vec<_>, _>>()?;
    for (prompt, generation) in prompts.iter().zip(generations) {
        println!("{prompt}{}", generation.wait()?.text);
    }
    Ok(())
}
