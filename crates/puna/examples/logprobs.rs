//! Shows the likeliest next tokens: `cargo run --release --example logprobs -- MODEL "TEXT"`.

use puna::{Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (source, text) = arguments.next().zip(arguments.next()).ok_or("usage: logprobs MODEL TEXT")?;
    let model = Model::load(source)?;

    let reply = model.generate(Request::text(text).max_tokens(1).logprobs(10))?.wait()?;
    for candidate in &reply.tokens[0].top {
        let bytes = model.tokenizer().token_bytes(candidate.id).unwrap_or_default();
        println!("{:5.1}%  {:?}", candidate.logprob.exp() * 100.0, String::from_utf8_lossy(bytes));
    }
    Ok(())
}
