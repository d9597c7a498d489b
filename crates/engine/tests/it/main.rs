//! The engine, on a stage that checks the page contract and on the reference interpreter.
#![allow(clippy::unwrap_used)]

mod lifecycle;
mod mock;
mod same_output;
mod scheduling;
mod text;
