//! Checks where a header says its tensors are, and cuts them out of the file.

use std::{collections::HashSet, ops::Range};

use crate::{Bytes, Problem, Tensor, TensorType, error::excerpt, tensor::byte_size};

/// The most tensors in one file. The largest published models have about a tenth of this in all.
pub(crate) const MAX_TENSORS: u64 = 1 << 21;
/// The most bytes before a file's tensor data. Large vocabularies take some tens of megabytes.
pub(crate) const MAX_HEADER_BYTES: u64 = 256 << 20;
/// An offset past this means damage, where a smaller one past the end means a truncated file.
const MAX_FILE_BYTES: u64 = 1 << 44;

/// A header's entry for one tensor.
pub(crate) struct Entry {
    pub name: String,
    pub ty: TensorType,
    pub shape: Vec<usize>,
    /// Counted from the start of the tensor data.
    pub offset: u64,
}

/// Where each entry lies in a file of `file_size` bytes: all within it, and none over another.
pub(crate) fn locate(entries: &[Entry], data_start: u64, file_size: usize) -> Result<Vec<Range<usize>>, Problem> {
    let mut names = HashSet::with_capacity(entries.len());
    let mut ranges = Vec::with_capacity(entries.len());
    for Entry { name, ty, shape, offset } in entries {
        if !names.insert(name) {
            return Err(Problem::DuplicateTensor(excerpt(name)));
        }
        let size = byte_size(name, *ty, shape)? as u64;
        if size > MAX_FILE_BYTES {
            return Err(Problem::SizeOverflow { tensor: excerpt(name) });
        }
        if *offset > MAX_FILE_BYTES {
            return Err(Problem::OutOfRange { tensor: excerpt(name), offset: *offset });
        }
        ranges.push(data_start + offset..data_start + offset + size);
    }

    let mut order: Vec<usize> = (0..entries.len()).filter(|&i| !ranges[i].is_empty()).collect();
    order.sort_by_key(|&i| ranges[i].start);
    if let Some(pair) = order.windows(2).find(|pair| ranges[pair[0]].end > ranges[pair[1]].start) {
        let name = |i: usize| excerpt(&entries[i].name);
        return Err(Problem::Overlap { first: name(pair[0]), second: name(pair[1]) });
    }

    let size = file_size as u64;
    let Some((last, range)) = ranges.iter().enumerate().max_by_key(|(_, range)| range.end) else {
        return Ok(Vec::new());
    };
    if range.end > size {
        // A cut file still has its tensors end to end. One far beyond all the others has a wrong offset.
        let others = ranges.iter().enumerate().filter(|(i, _)| *i != last).map(|(_, range)| range.end);
        let others_end = others.max().unwrap_or(data_start);
        return Err(if others_end <= size && range.start.saturating_sub(size) > data_start {
            Problem::OutOfRange { tensor: excerpt(&entries[last].name), offset: entries[last].offset }
        } else {
            Problem::Truncated { size, needed: range.end }
        });
    }
    Ok(ranges.into_iter().map(|range| range.start as usize..range.end as usize).collect())
}

/// Pairs entries with the ranges that [`locate`] gave for them.
pub(crate) fn tensors(file: &Bytes, entries: Vec<Entry>, ranges: Vec<Range<usize>>) -> Vec<Tensor> {
    let cut = |(Entry { name, ty, shape, .. }, range)| Tensor { name, ty, shape, data: file.slice(range) };
    entries.into_iter().zip(ranges).map(cut).collect()
}
