//! Several stages that run one plan between them.

use std::ops::Range;

use crate::{PageId, Plan, Rows, Stage, StageError, Step};

/// A stage, and its share of the plan.
pub struct Link {
    /// Made from the plan [as kept](Plan::keeping) for its ranges.
    pub stage: Box<dyn Stage>,
    /// One for each of its parts, ascending.
    pub ranges: Vec<Range<usize>>,
    /// For each memory group, what a page holds there.
    pub page_bytes: Vec<usize>,
}

/// A link, one of its parts, and the shapes of what leaves that.
type Turn = (usize, usize, Vec<(Rows, usize)>);

/// A stage whose links take turns. A page's bytes are theirs, one after another.
pub struct Chain {
    links: Vec<Link>,
    turns: Vec<Turn>,
    crossing: [Vec<f32>; 2],
}

impl Chain {
    /// The links' ranges must follow one another without a gap.
    pub fn new(plan: &Plan, links: Vec<Link>) -> Self {
        let parts = |(link, own): (usize, &Link)| -> Vec<_> {
            own.ranges.iter().enumerate().map(|(part, range)| (range.end, link, part)).collect()
        };
        let mut ends: Vec<_> = links.iter().enumerate().flat_map(parts).collect();
        ends.sort_unstable();
        let turns = ends.into_iter().map(|(end, link, part)| (link, part, plan.shapes_at(end))).collect();
        Self { links, turns, crossing: Default::default() }
    }

    fn holders(&mut self, group: usize) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().filter(move |link| link.page_bytes.get(group).is_some_and(|&bytes| bytes > 0))
    }
}

impl Stage for Chain {
    fn run(&mut self, step: &Step, entering: &[f32], leaving: &mut [f32]) -> Result<(), StageError> {
        let [given, made] = &mut self.crossing;
        given.clear();
        given.extend_from_slice(entering);
        for (turn, (link, part, shapes)) in self.turns.iter().enumerate() {
            let stage = &mut self.links[*link].stage;
            if turn + 1 == self.turns.len() {
                return stage.run_part(*part, step, given, leaving);
            }
            made.resize(step.numbers(shapes), 0.0);
            stage.run_part(*part, step, given, made)?;
            std::mem::swap(given, made);
        }
        Err(StageError::NO_SUCH_PART)
    }

    fn commit(&mut self, kept: &[usize]) -> Result<(), StageError> {
        self.links.iter_mut().try_for_each(|link| link.stage.commit(kept))
    }

    fn copy_page(&mut self, group: usize, from: PageId, to: PageId) -> Result<(), StageError> {
        self.holders(group).try_for_each(|link| link.stage.copy_page(group, from, to))
    }

    fn read_page(&mut self, group: usize, page: PageId) -> Result<Vec<u8>, StageError> {
        let pieces: Result<Vec<_>, _> = self.holders(group).map(|link| link.stage.read_page(group, page)).collect();
        Ok(pieces?.concat())
    }

    fn write_page(&mut self, group: usize, page: PageId, mut bytes: &[u8]) -> Result<(), StageError> {
        if bytes.len() != self.holders(group).map(|link| link.page_bytes[group]).sum::<usize>() {
            return Err(StageError::BadStep("a saved page has the wrong size"));
        }
        self.holders(group).try_for_each(|link| {
            link.stage.write_page(group, page, bytes.split_off(..link.page_bytes[group]).unwrap_or_default())
        })
    }

    fn warm_up(&mut self) -> bool {
        self.links.iter_mut().any(|link| link.stage.warm_up())
    }

    fn has_forgotten(&mut self) -> bool {
        // Asking resets a link's answer, so none may be skipped.
        self.links.iter_mut().map(|link| link.stage.has_forgotten()).filter(|&has| has).count() > 0
    }
}
