//! Checkpoints to plans, run by the reference interpreter. `tools/make_fixtures.py` writes the fixtures.
#![allow(clippy::unwrap_used, reason = "a test helper fails by panicking")]

mod export;
mod logits;
mod overrides;
mod refusals;
mod smollm2;
mod support;
mod variants;
