//! How one head's keys and values lie in a page.
//!
//! Keys come first, transposed, so that a lane is a key. Values follow, one after another, so that a lane is one of
//! their numbers. Every stored number is finite: a masked key gets a weight of zero, and zero times NaN is NaN.

use std::ops::Range;

use half::f16;

use super::Head;
use crate::LANES;
use crate::isa::vectorize;
use crate::matmul::Sums;
use crate::matmul::dense::{Columns, SLAB_WORDS, STEP};
use crate::simd::{Floats, Simd};

/// Keys in a page.
pub const PAGE_KEYS: usize = 32;

const NUMBER_BYTES: usize = size_of::<f16>();

/// The shape of one head's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageLayout {
    /// Numbers in a key.
    pub key_width: usize,
    /// Numbers in a value.
    pub value_width: usize,
}

impl PageLayout {
    /// The size of the page, which is a whole number of cache lines.
    pub fn bytes(self) -> usize {
        self.key_bytes() + PAGE_KEYS * self.value_stride()
    }

    fn key_bytes(self) -> usize {
        self.key_width.next_multiple_of(STEP) * PAGE_KEYS * NUMBER_BYTES
    }

    fn value_stride(self) -> usize {
        self.value_width.next_multiple_of(LANES) * NUMBER_BYTES
    }

    /// How many of a key's numbers slab `slab` of a query meets.
    pub(super) fn key_words(self, slab: usize) -> usize {
        (self.key_width.next_multiple_of(STEP) - slab * SLAB_WORDS).min(SLAB_WORDS)
    }

    /// The vectors in slab `slab` of a value.
    pub(super) fn value_panels(self, slab: usize) -> usize {
        (self.value_width - slab * SLAB_WORDS).min(SLAB_WORDS).div_ceil(LANES)
    }

    /// Slab `slab` of the page's keys.
    pub(super) fn keys(self, page: &[u8], slab: usize) -> Columns<'_> {
        let stride = PAGE_KEYS * NUMBER_BYTES;
        Columns { bytes: &page[slab * SLAB_WORDS * stride..], stride, words: (0, self.key_words(slab)) }
    }

    /// Slab `slab` of the page's first values, as many as there are `words` for them to meet.
    pub(super) fn values(self, page: &[u8], slab: usize, words: Range<usize>) -> Columns<'_> {
        let bytes = &page[self.key_bytes() + slab * SLAB_WORDS * NUMBER_BYTES..];
        Columns { bytes, stride: self.value_stride(), words: (words.start, words.end) }
    }
}

/// Widens `columns` into `panels` of the same words of `unpacked`.
#[inline(always)]
pub(super) fn unpack<S: Simd>(s: S, columns: Columns, panels: Range<usize>, unpacked: &mut [Sums]) {
    for (column, lines) in unpacked[columns.words.0..columns.words.1].iter_mut().enumerate() {
        let numbers = columns.bytes[column * columns.stride..].chunks_exact(LANES * NUMBER_BYTES);
        for (line, numbers) in lines[panels.clone()].iter_mut().zip(numbers) {
            *line = Floats::load_f16(s, numbers).line();
        }
    }
}

#[inline(always)]
fn narrow<S: Simd>(s: S, numbers: &[f32]) -> [u8; LANES * NUMBER_BYTES] {
    s.narrow_f16(Floats::load_padded(s, numbers).clamp(f16::MAX.to_f32_const()).1)
}

impl Head {
    /// Stores the key and the value at place `slot` of a page.
    pub fn store(&self, page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = page.split_at_mut(self.layout.key_bytes());
        let keys: &mut [[[u8; NUMBER_BYTES]; PAGE_KEYS]] = bytemuck::cast_slice_mut(keys);
        let values = values[slot * self.layout.value_stride()..].as_chunks_mut().0;
        vectorize!(self.isa, s => {
            for (numbers, rows) in key.chunks(LANES).zip(keys.chunks_mut(LANES)) {
                for (number, row) in narrow(s, numbers).as_chunks().0.iter().zip(rows) {
                    row[slot] = *number;
                }
            }
            for (numbers, place) in value.chunks(LANES).zip(values) {
                *place = narrow(s, numbers);
            }
        });
    }
}
