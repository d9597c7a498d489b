//! Tests of the public API. `tools/format_fixtures.py` writes the fixtures with the reference Python packages.
#![allow(clippy::unwrap_used)]

mod decode;
mod gguf;
mod hugging_face;
mod mutation;
mod split;
mod support;
mod text;
mod wrong_file;
mod zero_tail;
