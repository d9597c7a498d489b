//! How one head's keys and values lie in a page.
//!
//! Keys come first, transposed, so that a lane is a key. Values follow, one after another, so that a lane is one of
//! their numbers. Every stored number is finite: a masked key gets a weight of zero, and zero times NaN is NaN.
//!
//! Quantized, a block of 32 numbers is 32 or 16 bytes and an F16 scale. The scales follow all the bytes of their half.

use std::ops::Range;

use half::f16;

use super::Head;
use super::encoding::{BLOCK, Encoding, narrow};
use crate::LANES;
use crate::isa::vectorize;
use crate::matmul::dense::{Columns, SLAB_WORDS, STEP};
use crate::matmul::{PANELS, Sums};
use crate::simd::{Floats, Simd};
use crate::unroll::unroll;

/// Keys in a page.
pub const PAGE_KEYS: usize = 32;

const HALF: usize = size_of::<f16>();

/// The shape of one head's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageLayout {
    /// Numbers in a key.
    pub key_width: usize,
    /// Numbers in a value.
    pub value_width: usize,
    /// How keys are stored. It must [fit](Encoding::fits) their width.
    pub keys: Encoding,
    /// The same for values.
    pub values: Encoding,
}

impl PageLayout {
    /// The size of the page, which is a whole number of cache lines.
    pub fn bytes(self) -> usize {
        self.key_bytes() + PAGE_KEYS * (self.value_stride() + self.values.scales(self.value_width) * HALF)
    }

    fn key_bytes(self) -> usize {
        self.key_scales() + PAGE_KEYS * self.keys.scales(self.key_width) * HALF
    }

    fn key_scales(self) -> usize {
        PAGE_KEYS * self.keys.bytes(self.key_width.next_multiple_of(STEP))
    }

    fn value_stride(self) -> usize {
        self.values.bytes(self.value_width.next_multiple_of(LANES))
    }

    /// Where the scale of a value's block is.
    fn value_scale(self, slot: usize, block: usize) -> usize {
        self.key_bytes() + PAGE_KEYS * self.value_stride() + (block * PAGE_KEYS + slot) * HALF
    }

    /// How many of a key's numbers slab `slab` of a query meets.
    pub(super) fn key_words(self, slab: usize) -> usize {
        (self.key_width.next_multiple_of(STEP) - slab * SLAB_WORDS).min(SLAB_WORDS)
    }

    /// The vectors in slab `slab` of a value.
    pub(super) fn value_panels(self, slab: usize) -> usize {
        (self.value_width - slab * SLAB_WORDS).min(SLAB_WORDS).div_ceil(LANES)
    }

    /// Slab `slab` of the page's F16 keys.
    pub(super) fn key_columns(self, page: &[u8], slab: usize) -> Columns<'_> {
        let stride = PAGE_KEYS * HALF;
        Columns { bytes: &page[slab * SLAB_WORDS * stride..], stride, words: (0, self.key_words(slab)) }
    }

    /// Slab `slab` of the page's first values, as many as there are `words` for them to meet.
    pub(super) fn value_columns(self, page: &[u8], slab: usize, words: Range<usize>) -> Columns<'_> {
        let bytes = &page[self.key_bytes() + self.values.bytes(slab * SLAB_WORDS)..];
        Columns { bytes, stride: self.value_stride(), words: (words.start, words.end) }
    }

    /// Widens slab `slab` of the page's keys into the first or second `half` of each of `unpacked`.
    #[inline(always)]
    pub(super) fn unpack_keys<S: Simd>(self, s: S, page: &[u8], (slab, half): (usize, usize), unpacked: &mut [Sums]) {
        let unpacked = &mut unpacked[..self.key_words(slab)];
        if self.keys == Encoding::F16 {
            let rows = &page.as_chunks::<{ PAGE_KEYS * HALF }>().0[slab * SLAB_WORDS..][..unpacked.len()];
            for word in 0..unpacked.len() {
                let (numbers, lines) = (&rows[word], &mut unpacked[word]);
                lines.as_chunks_mut().0[half] =
                    [Floats::load_f16(s, numbers).line(), Floats::load_f16(s, &numbers[LANES * HALF..]).line()];
            }
            return;
        }
        for index in 0..unpacked.len() / BLOCK {
            let (block, lines) = (slab * SLAB_WORDS / BLOCK + index, &mut unpacked[index * BLOCK..][..BLOCK]);
            for panel in 0..2 {
                let scales =
                    Floats::load_f16(s, &page[self.key_scales() + (block * PAGE_KEYS + panel * LANES) * HALF..]);
                let bytes = &page[block * self.keys.bytes(BLOCK) * PAGE_KEYS + panel * LANES..];
                for word in 0..LANES {
                    let [first, second] = self.keys.integers(s, &bytes[word * PAGE_KEYS..], LANES * PAGE_KEYS);
                    lines[word][2 * half + panel] = (first * scales).line();
                    lines[LANES + word][2 * half + panel] = (second * scales).line();
                }
            }
        }
    }

    /// Widens slab `slab` of the page's first values, one into each of `unpacked`.
    #[inline(always)]
    pub(super) fn unpack_values<S: Simd>(self, s: S, page: &[u8], slab: usize, unpacked: &mut [Sums]) {
        let (Columns { bytes, stride, .. }, panels) = (self.value_columns(page, slab, 0..0), self.value_panels(slab));
        if self.values == Encoding::F16 {
            for slot in 0..unpacked.len() {
                let numbers = &bytes[slot * stride..].as_chunks::<{ LANES * HALF }>().0[..panels];
                unroll!(panel < PANELS => if panel < panels {
                    unpacked[slot][panel] = Floats::load_f16(s, &numbers[panel]).line();
                });
            }
            return;
        }
        for block in 0..panels / 2 {
            let scales = &page[self.value_scale(0, slab * SLAB_WORDS / BLOCK + block)..];
            let scales = [Floats::load_f16(s, scales).line().0, Floats::load_f16(s, &scales[LANES * HALF..]).line().0];
            for slot in 0..unpacked.len() {
                let (lines, scale) = (&mut unpacked[slot], scales.as_flattened()[slot]);
                let [first, second] =
                    self.values.integers(s, &bytes[slot * stride + self.values.bytes(block * BLOCK)..], LANES);
                lines.as_chunks_mut().0[block] = [(first * scale).line(), (second * scale).line()];
            }
        }
    }
}

impl Head {
    /// Stores the key and the value at place `slot` of a page.
    pub fn store(&self, page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
        let layout = self.layout;
        let start = layout.key_bytes() + slot * layout.value_stride();
        vectorize!(self.isa, s => {
            if layout.keys == Encoding::F16 {
                let rows: &mut [[[u8; HALF]; PAGE_KEYS]] = bytemuck::cast_slice_mut(&mut page[..layout.key_bytes()]);
                for first in (0..key.len()).step_by(LANES) {
                    let (numbers, rows) = (narrow(s, &key[first..]), &mut rows[first..key.len()]);
                    unroll!(word < LANES => if word < rows.len() { rows[word][slot] = numbers.as_chunks().0[word] });
                }
            } else {
                for (block, numbers) in key.as_chunks().0.iter().enumerate() {
                    let ((scale, bytes), count) = (layout.keys.quantize(s, numbers), layout.keys.bytes(BLOCK));
                    let rows = &mut page.as_chunks_mut::<PAGE_KEYS>().0[block * count..][..count];
                    rows.iter_mut().zip(bytes).for_each(|(row, byte)| row[slot] = byte);
                    page[layout.key_scales()..].as_chunks_mut().0[block * PAGE_KEYS + slot] = scale;
                }
            }
            if layout.values == Encoding::F16 {
                for panel in 0..value.len().div_ceil(LANES) {
                    page[start..].as_chunks_mut().0[panel] = narrow(s, &value[panel * LANES..]);
                }
            } else {
                for (block, numbers) in value.as_chunks().0.iter().enumerate() {
                    let ((scale, bytes), count) = (layout.values.quantize(s, numbers), layout.values.bytes(BLOCK));
                    page[start + block * count..][..count].copy_from_slice(&bytes[..count]);
                    page[layout.value_scale(slot, block)..][..HALF].copy_from_slice(&scale);
                }
            }
        });
    }
}
