//! The hub client against mock servers on loopback.
#![allow(clippy::unwrap_used, reason = "a test helper fails by panicking")]

mod cache;
mod choosing;
mod conversions;
mod mock;
mod network;
mod references;
mod transfers;
mod unfinished;
mod urls;
