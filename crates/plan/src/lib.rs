//! Internal to puna, with no stable API: models as lists of operations.
//!
//! A [`Plan`] is built once, at load, by a [`Builder`] that checks every shape. A back end runs a range of it as a
//! [`Stage`], one [`Step`] at a time. [`Reference`] is the plain F32 back end that defines what each operation means.

mod builder;
mod memory;
mod op;
mod plan;
mod reference;
mod rope;
mod stage;
mod step;

pub use builder::{Builder, PlanError};
pub use memory::{CacheId, CacheShape, MemoryGroup, MemoryNeed, PAGE_TOKENS, PageId};
pub use op::{Activation, Attention, Heads, Linear, Mask, Op, ValueId};
pub use plan::{Node, Plan, Rows};
pub use reference::Reference;
pub use rope::{Pairing, Rope};
pub use stage::{Capacity, Stage, StageError};
pub use step::{Coordinates, Input, PageTable, Sequence, Step, StepLimits};
