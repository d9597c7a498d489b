//! What a plan is lowered to: dispatches of shaders over numbered buffers.

use std::ops::Range;

use puna_plan::{CacheShape, Capacity, MemoryGroup, MemoryNeed, PAGE_TOKENS, Plan, StepLimits};

use crate::kernel::{Resource, View};
use crate::table::{Section, Table};
use crate::weights::Shard;
use crate::{Abilities, GpuError, lower};

/// Something that follows from the counts of a step's sections.
pub(crate) type OfCounts<T> = Box<dyn Fn(&[usize]) -> T + Send>;

pub(crate) struct Dispatch {
    pub name: String,
    pub shader: usize,
    /// Each with whether it is written.
    pub bindings: Vec<(Resource, bool)>,
    /// A step in which it has none leaves it out.
    pub workgroups: OfCounts<usize>,
    /// The bytes of weights that it reads, and its multiply-adds.
    pub cost: OfCounts<[usize; 2]>,
}

/// What one range of the plan became.
pub(crate) struct Part {
    pub limits: StepLimits,
    pub dispatches: Range<usize>,
    pub entering: Vec<View>,
    pub leaving: Vec<View>,
}

/// Storage for a value, and the first and last dispatch that need it.
pub(crate) struct Value {
    pub bytes: u64,
    pub first_use: usize,
    pub last_use: usize,
}

/// A stage's work, for a device of some abilities.
pub struct Program {
    pub(crate) capacity: Capacity,
    pub(crate) submission_products: usize,
    pub(crate) shaders: Vec<String>,
    pub(crate) dispatches: Vec<Dispatch>,
    pub(crate) parts: Vec<Part>,
    /// Takes logged rows into recurrent states.
    pub(crate) replay: Vec<Dispatch>,
    pub(crate) sections: Vec<Section>,
    pub(crate) values: Vec<Value>,
    pub(crate) constants: Vec<Vec<u32>>,
    pub(crate) shards: Vec<Shard>,
    /// For each memory group, the bytes of a page in each of its buffers.
    pub(crate) caches: Vec<Vec<u64>>,
}

/// The bytes that a page of `group` takes in each of its buffers: a state for a layer, or else its keys and its values.
pub fn page_buffers(group: &MemoryGroup) -> Vec<u64> {
    let of_layer = |&CacheShape { heads, key_width, value_width }| match group.need {
        MemoryNeed::Recurrent => vec![heads * key_width * value_width * size_of::<f32>()],
        _ => [key_width, value_width].map(|width| heads * PAGE_TOKENS * width.div_ceil(8) * 16).into(),
    };
    group.layers.iter().flat_map(of_layer).map(|bytes| bytes as u64).collect()
}

impl Program {
    /// Lowers some ranges of `plan`, each of which becomes a [part](puna_plan::Stage::run_part).
    pub fn new(
        plan: &Plan,
        ranges: &[Range<usize>],
        capacity: Capacity,
        abilities: Abilities,
    ) -> Result<Self, GpuError> {
        let program = lower::lower(plan, ranges, capacity, abilities)?;
        let largest = [
            ("a step's values", program.values.iter().map(|value| value.bytes).max()),
            ("two rows of a matrix", program.shards.iter().map(Shard::bytes).max()),
            ("a layer's cache", program.cache_bytes().flatten().max()),
            ("a step's description", Some(program.table_bytes())),
        ];
        let most = abilities.buffer_bytes;
        match largest.into_iter().find_map(|(what, bytes)| Some((what, bytes.filter(|&bytes| bytes > most)?))) {
            Some((what, bytes)) => Err(GpuError::TooLarge { what, bytes, most }),
            None => Ok(program),
        }
    }

    /// The WGSL of each pipeline.
    pub fn shaders(&self) -> &[String] {
        &self.shaders
    }

    pub(crate) fn table_bytes(&self) -> u64 {
        4 * Table::most_words(&self.sections, &self.capacity) as u64
    }

    /// For each memory group, the sizes of its buffers.
    pub(crate) fn cache_bytes(&self) -> impl Iterator<Item = impl Iterator<Item = u64>> {
        let groups = self.caches.iter().zip(&self.capacity.pages);
        groups.map(|(buffers, &pages)| buffers.iter().map(move |bytes| bytes.saturating_mul(pages as u64)))
    }
}
