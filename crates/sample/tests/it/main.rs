//! The sampler against the definitions of its steps.

mod definitions;
mod distribution;
mod errors;
