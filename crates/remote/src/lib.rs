//! Internal to puna, with no stable API: a stage on another machine, and its worker.
//!
//! A head and a worker share one gRPC stream. The head describes the model, and the worker builds the plan itself and
//! asks for the tensors that it turns out to read. After that, each order gets one answer.

mod error;
mod head;
mod pipeline;
mod wire;
mod worker;

pub use error::RemoteError;
pub use head::{Address, Assignment, Caller, Contact, Health, RemoteStage};
pub use pipeline::Pipeline;
pub use worker::{Host, Job, Settings, Worker};

/// For those who test a worker with orders of their own making.
pub mod raw {
    pub use crate::head::session::Session;
    pub use crate::wire::checkpoint::{build as build_checkpoint, outline};
    pub use crate::wire::messages::*;
    pub use crate::wire::step::build as build_step;
}
