//! How two texts, such as a query and a document, become one sequence.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    First,
    Second,
    Token(u32),
}

/// The parts in order, each with its type id.
#[derive(Debug, Default)]
pub(super) struct PairLayout(pub Vec<(Part, u32)>);

impl PairLayout {
    /// Each text between the same tokens, with type ids 0 and 1.
    pub fn repeating(prefix: &[u32], suffix: &[u32]) -> Self {
        let tokens = |ids: &[u32]| ids.iter().copied().map(Part::Token).collect();
        let half = |text, type_id| {
            [tokens(prefix), vec![text], tokens(suffix)].into_iter().flatten().map(move |part| (part, type_id))
        };
        Self(half(Part::First, 0).chain(half(Part::Second, 1)).collect())
    }

    /// The token ids and the type ids.
    pub fn join(&self, first: &[u32], second: &[u32], add_special: bool) -> (Vec<u32>, Vec<u32>) {
        let (mut ids, mut type_ids) = (Vec::new(), Vec::new());
        for &(part, type_id) in &self.0 {
            match part {
                Part::First => ids.extend(first),
                Part::Second => ids.extend(second),
                Part::Token(id) => ids.extend(add_special.then_some(id)),
            }
            type_ids.resize(ids.len(), type_id);
        }
        (ids, type_ids)
    }
}
