//! Internal to puna, with no stable API: models as lists of operations.
//!
//! A [`Plan`] is built once, at load, by a [`Builder`] that checks every shape. A back end runs a range of it as a
//! [`Stage`], one [`Step`] at a time. [`Reference`] is the plain F32 back end that defines what each operation means.

mod attention;
mod builder;
mod chain;
mod function;
mod fusion;
mod limits;
mod memory;
mod op;
mod plan;
mod profile;
mod recurrence;
mod reference;
mod rope;
mod routing;
mod slots;
mod stage;
mod step;

pub use attention::{Attention, Heads, Mask, PositionBias, Scoring};
pub use builder::{Builder, PlanError};
pub use chain::{Chain, Link};
pub use function::Function;
pub use fusion::Fusion;
pub use limits::StepLimits;
pub use memory::{CacheId, CacheShape, MemoryGroup, MemoryNeed, PAGE_TOKENS, PageId};
pub use op::{FeedForward, Linear, Lookup, LowRank, Norm, Op, ValueId};
pub use plan::{Layout, Node, Plan, Pooling, Rows};
pub use profile::{Operation, Profile};
pub use recurrence::{KeyHeads, Recurrence, Rule};
pub use reference::Reference;
pub use rope::{Pairing, Rope};
pub use routing::{Groups, Routing};
pub use slots::Slots;
pub use stage::{Capacity, Stage, StageError};
pub use step::{Coordinates, Input, PageTable, Reading, Sequence, Step, Traits, Wanted};
