//! The sampler against the definitions of its steps.

mod chains;
mod definitions;
mod distribution;
mod errors;
mod grammars;
