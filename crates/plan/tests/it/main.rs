//! The builder, the checks of a step, and the reference interpreter as a stage.
#![allow(clippy::unwrap_used, reason = "a test helper fails by panicking")]

mod builder;
mod reference;
mod step;
mod support;
