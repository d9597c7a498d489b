//! The packed layout: 64 rows interleaved, so that each lane of a vector is one row.
//!
//! A row is cut into units of 4, 2 or 1 bytes, as its format's fields say. The unit at byte `offset` of row `r` moves
//! to `offset * 64 + r * unit`. Nothing is decoded, so packing adds no bytes and can be undone.

use super::{PANELS, STRIPE_ROWS};
use crate::simd::{Floats, Ints, Simd, first};
use crate::{Isa, LANES, isa::vectorize};

/// A run of a block's bytes that is cut into equal units.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    bytes: usize,
    unit: usize,
}

impl Field {
    /// Units of four bytes, read by [`Panel::words`].
    pub const fn words(bytes: usize) -> Self {
        Self { bytes, unit: 4 }
    }

    /// Units of two bytes, read by [`Panel::f16`] or [`Panel::u16`].
    pub const fn halves(bytes: usize) -> Self {
        Self { bytes, unit: 2 }
    }

    /// Single bytes, read by [`Panel::u8`].
    pub const fn bytes(bytes: usize) -> Self {
        Self { bytes, unit: 1 }
    }
}

/// 16 of the rows of one packed block. Offsets are those of the block in its file.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a, S> {
    pub s: S,
    block: &'a [u8],
    /// Its index is the sum of these. The second is a constant, and kept apart it becomes part of an instruction.
    first: usize,
    after: usize,
}

impl<'a, S: Simd> Panel<'a, S> {
    #[inline(always)]
    pub fn new(s: S, block: &'a [u8], index: usize) -> Self {
        Self { s, block, first: index % PANELS, after: 0 }
    }

    /// The panel `count` after this one.
    #[inline(always)]
    pub fn after(self, count: usize) -> Self {
        Self { after: self.after + count, ..self }
    }

    #[inline(always)]
    fn units(&self, offset: usize, unit: usize) -> &[u8] {
        &self.block[self.first * LANES * unit..][offset * STRIPE_ROWS + self.after * LANES * unit..]
    }

    #[inline(always)]
    pub fn words(self, offset: usize) -> Ints<S> {
        Ints::load(self.s, self.units(offset, 4))
    }

    #[inline(always)]
    pub fn f16(self, offset: usize) -> Floats<S> {
        Floats::load_f16(self.s, self.units(offset, 2))
    }

    #[inline(always)]
    pub fn u16(self, offset: usize) -> Ints<S> {
        Ints(self.s, self.s.widen_u16(first(self.units(offset, 2))))
    }

    #[inline(always)]
    pub fn u8(self, offset: usize) -> Ints<S> {
        Ints::load_i8(self.s, self.units(offset, 1)) & 0xff
    }
}

/// How the rows of one matrix are packed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub fields: &'static [Field],
    /// Of a row in the file. A row of floats may end in the middle of a block, which is then filled with zeros.
    pub row_bytes: usize,
}

/// The bytes that one transposition takes from each row.
const CHUNK: usize = 16;

impl Layout {
    pub fn stripe_bytes(self) -> usize {
        self.row_bytes.next_multiple_of(self.fields.iter().map(|field| field.bytes).sum()) * STRIPE_ROWS
    }

    /// Calls `each` with the offset, length and unit of every piece of a row, in order.
    #[inline(always)]
    fn for_each_chunk(self, mut each: impl FnMut(usize, usize, usize)) {
        let mut offset = 0;
        while offset < self.row_bytes {
            for field in self.fields {
                let end = offset + field.bytes;
                while offset < end {
                    let length = CHUNK.min(end - offset);
                    each(offset, length, field.unit);
                    offset += length;
                }
            }
        }
    }

    /// Packs up to 64 rows. Missing rows become zeros.
    pub fn pack(self, isa: Isa, rows: &[u8], stripe: &mut [u8]) {
        vectorize!(isa, s => for panel in 0..PANELS {
            let rows = rows.get(panel * LANES * self.row_bytes..).unwrap_or_default();
            self.for_each_chunk(#[inline(always)] |offset, length, unit| {
                let in_bounds = (LANES - 1) * self.row_bytes + offset + CHUNK <= rows.len();
                let words = if in_bounds && offset + length <= self.row_bytes {
                    s.transpose(&rows[offset..], self.row_bytes)
                } else {
                    s.transpose(&self.padded_chunks(rows, offset), CHUNK)
                };
                let place = &mut stripe[offset * STRIPE_ROWS..][..length * STRIPE_ROWS];
                store_units(s, words, unit, place, panel);
            });
        });
    }

    #[cold]
    fn padded_chunks(self, rows: &[u8], offset: usize) -> [u8; LANES * CHUNK] {
        let mut chunks = [0; LANES * CHUNK];
        for (chunk, row) in chunks.chunks_mut(CHUNK).zip(rows.chunks(self.row_bytes)) {
            chunk.iter_mut().zip(row.iter().skip(offset)).for_each(|(to, from)| *to = *from);
        }
        chunks
    }

    /// Restores one row to the bytes that its file has.
    pub fn restore(self, stripe: &[u8], row: usize, bytes: &mut [u8]) {
        self.for_each_chunk(|offset, length, unit| {
            for offset in (offset..bytes.len().min(offset + length)).step_by(unit) {
                let from = &stripe[offset * STRIPE_ROWS + row * unit..][..unit];
                bytes[offset..].iter_mut().zip(from).for_each(|(to, from)| *to = *from);
            }
        });
    }
}

/// Writes one panel's share of as many units as `place` has room for.
#[inline(always)]
fn store_units<S: Simd>(s: S, words: [S::V; 4], unit: usize, place: &mut [u8], panel: usize) {
    macro_rules! store {
        ($unit:literal, $narrow:expr) => {
            for index in 0..CHUNK / $unit {
                let Some(units) = place.as_chunks_mut::<{ STRIPE_ROWS * $unit }>().0.get_mut(index) else { break };
                let word = Ints(s, words[index * $unit / 4]) >> (index * $unit % 4 * 8) as u32;
                units.as_chunks_mut::<{ LANES * $unit }>().0[panel] = $narrow(s, word.1);
            }
        };
    }
    match unit {
        4 => store!(4, whole::<S>),
        2 => store!(2, S::narrow_u16),
        _ => store!(1, S::narrow_u8),
    }
}

#[inline(always)]
fn whole<S: Simd>(_: S, words: S::V) -> [u8; 4 * LANES] {
    bytemuck::cast(words)
}
