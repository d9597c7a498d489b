//! Queries against one tile: scores, weights, and weighted values.
//!
//! Both products are dense matrix tiles over slabs of 64 keys. A few queries read F16 pages as they are. Otherwise
//! a slab is widened once, into the cache.

use std::ops::Range;

use bytemuck::cast_slice;

use super::Encoding;
use super::page::{PAGE_KEYS, PageLayout};
use super::softmax::{Partial, weigh};
use super::{Queries, TILE_KEYS, TILE_PAGES, Tile};
use crate::matmul::dense::{self, Columns, DenseFormat, F16, F32, SLAB_WORDS, STEP};
use crate::matmul::{PANELS, Pace, Sums, Workspace};
use crate::simd::Simd;
use crate::unroll::{even_runs, with_constant};
use crate::{Ahead, LANES};

const SLABS: usize = TILE_KEYS / SLAB_WORDS;
const PAGE_PANELS: usize = PAGE_KEYS / LANES;

/// The most queries that read pages directly.
const FEW: usize = 12;

/// The part of the work that involves one slab of keys.
struct Slab<'a> {
    /// The queries that see any of it.
    queries: Range<usize>,
    pages: &'a [&'a [u8]],
    /// The keys that any query sees, widened to whole steps.
    keys: Range<usize>,
}

impl<'a> Slab<'a> {
    fn find(visible: &[Range<usize>], tile: &'a Tile, index: usize) -> Option<Self> {
        let start = tile.start + index * SLAB_WORDS;
        let first = visible.partition_point(|seen| seen.end <= start);
        let queries = first..visible.partition_point(|seen| seen.start < start + SLAB_WORDS);
        let seen = visible.get(queries.clone())?;
        let keys = seen.first()?.start.saturating_sub(start) / PAGE_KEYS * PAGE_KEYS
            ..(seen.last()?.end - start).min(SLAB_WORDS).next_multiple_of(STEP);
        Some(Self { queries, keys, pages: &tile.pages[index * TILE_PAGES / SLABS..] })
    }

    /// Each page that is seen, with its keys' places in the slab.
    fn pages(&self) -> impl Iterator<Item = (&'a [u8], Range<usize>)> {
        let firsts = self.keys.clone().step_by(PAGE_KEYS);
        firsts.map(|first| (self.pages[first / PAGE_KEYS], first..self.keys.end.min(first + PAGE_KEYS)))
    }
}

pub(super) fn attend<S: Simd>(
    s: S,
    layout: PageLayout,
    queries: Queries,
    (tile, next): (&Tile, &Tile),
    (scores, partial): (&mut [Sums], Partial),
    workspace: &mut Workspace,
) {
    let count = queries.visible.len();
    let slabs: [_; SLABS] = std::array::from_fn(|index| Slab::find(queries.visible, tile, index));
    let (key_slabs, value_slabs) = (layout.key_width.div_ceil(SLAB_WORDS), partial.sums.len() / count);
    let Workspace { ahead, unpacked, .. } = workspace;
    let unpacked: &mut [Sums] = &mut unpacked.as_chunks_mut().0[..SLAB_WORDS];
    let page_share = fetch(ahead, tile, next).div_ceil(TILE_PAGES * (key_slabs + value_slabs));
    let slab_share = page_share * TILE_PAGES / SLABS;

    for (slab, scores) in slabs.iter().zip(scores.chunks_mut(count)) {
        let Some(slab) = slab else { continue };
        let scores = &mut scores[slab.queries.clone()];
        for (part, inputs) in cast_slice::<_, Sums>(queries.lines).chunks(count).take(key_slabs).enumerate() {
            let inputs = &inputs[slab.queries.clone()];
            let is_direct = count <= FEW && layout.keys == Encoding::F16;
            for (page, keys) in slab.pages() {
                let panels = keys.start / LANES..keys.start / LANES + PAGE_PANELS;
                if is_direct {
                    multiply::<S, F16>(
                        s,
                        layout.key_columns(page, part),
                        inputs,
                        (scores, panels, part == 0),
                        ahead,
                        page_share,
                    );
                } else {
                    s.enter(
                        #[inline(always)]
                        || layout.unpack_keys(s, page, (part, keys.start / PAGE_KEYS), unpacked),
                    );
                }
            }
            if !is_direct {
                let panels = slab.keys.start / LANES..slab.keys.end.div_ceil(LANES);
                let columns = widened(unpacked, 0..layout.key_words(part), panels.start);
                multiply::<S, F32>(s, columns, inputs, (scores, panels, part == 0), ahead, slab_share);
            }
        }
    }

    s.enter(
        #[inline(always)]
        || {
            let within = |position: usize| position.saturating_sub(tile.start).min(TILE_KEYS);
            for (query, seen) in queries.visible.iter().enumerate() {
                let visible = within(seen.start)..within(seen.end);
                if let Some(adjustment) = &queries.adjustment {
                    adjustment.apply(s, query, (&mut scores[query..], count), (tile.start, visible.clone()));
                }
                partial.statistics[query] = weigh(s, &mut scores[query..], count, visible);
            }
            partial.sums.fill(Sums::default());
        },
    );

    for (slab, weights) in slabs.iter().zip(scores.chunks(count)) {
        let Some(slab) = slab else { continue };
        let weights = &weights[slab.queries.clone()];
        for (part, sums) in partial.sums.chunks_mut(count).enumerate() {
            let (sums, panels) = (&mut sums[slab.queries.clone()], 0..layout.value_panels(part));
            let is_direct = count <= FEW && layout.values == Encoding::F16;
            for (page, keys) in slab.pages() {
                if is_direct {
                    let columns = layout.value_columns(page, part, keys);
                    multiply::<S, F16>(s, columns, weights, (sums, panels.clone(), false), ahead, page_share);
                } else {
                    s.enter(
                        #[inline(always)]
                        || layout.unpack_values(s, page, part, &mut unpacked[keys]),
                    );
                }
            }
            if !is_direct {
                let columns = widened(unpacked, slab.keys.clone(), 0);
                multiply::<S, F32>(s, columns, weights, (sums, panels, false), ahead, slab_share);
            }
        }
    }
}

/// Fetches `tile` at once unless the tile before did. Then turns to `next`, and returns the bytes to fetch of that.
fn fetch(ahead: &mut Ahead, tile: &Tile, next: &Tile) -> usize {
    fn seen<'a>(tile: &'a Tile) -> &'a [&'a [u8]] {
        tile.pages.split(|page| page.is_empty()).find(|pages| !pages.is_empty()).unwrap_or_default()
    }
    if !seen(tile).first().is_some_and(|page| ahead.is_gathering(page)) {
        let bytes = ahead.gather(seen(tile));
        ahead.advance(bytes);
    }
    ahead.gather(seen(next))
}

fn widened(unpacked: &[Sums], words: Range<usize>, first_panel: usize) -> Columns<'_> {
    let bytes = cast_slice(&unpacked.as_flattened()[words.start * PANELS + first_panel..]);
    Columns { bytes, stride: size_of::<Sums>(), words: (words.start, words.end) }
}

/// Runs [`dense::tile`] over any number of queries, while fetching `bytes`.
#[inline(never)]
fn multiply<S: Simd, F: DenseFormat>(
    s: S,
    columns: Columns,
    inputs: &[Sums],
    (sums, panels, fresh): (&mut [Sums], Range<usize>, bool),
    ahead: &mut Ahead,
    bytes: usize,
) {
    let runs = even_runs(sums.len(), S::FLOAT_TILE.tokens);
    let bytes = bytes.div_ceil(runs.len());
    for run in runs {
        let pace = Pace { ahead, bytes };
        with_constant!(T = run.len(), at most S::FLOAT_TILE.tokens => {
            if let (Some(inputs), Some(sums)) = (inputs[run.start..].first_chunk(), sums[run.start..].first_chunk_mut()) {
                s.enter(#[inline(always)] || dense::tile::<S, F, T>(s, columns, inputs, (sums, panels.clone(), fresh), pace));
            }
        });
    }
}
