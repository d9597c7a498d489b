//! The sampler against the definitions of its steps, and constraints against those of their languages.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod calls;
mod chains;
mod definitions;
mod distribution;
mod errors;
mod grammars;
mod parsing;
mod published;
mod reasoning;
mod schemas;
mod support;
