//! Memory that is reserved at load, and committed by the system only as it is touched.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use memmap2::{MmapMut, MmapOptions};

use crate::CpuError;

const HUGE_PAGE: usize = 2 << 20;

/// An empty list with room for `len` items. Unlike `Vec::with_capacity`, it does not abort when a user asks for too much.
pub(crate) fn reserve_list<T>(len: usize) -> Result<Vec<T>, CpuError> {
    let (mut list, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    list.try_reserve_exact(len).map_err(|cause| CpuError::Reserve { bytes, cause: cause.into() })?;
    Ok(list)
}

/// A slice that starts as zeros. A large one lies in huge pages, where the system has them.
pub(crate) struct Region<T> {
    map: MmapMut,
    bytes: Range<usize>,
    items: PhantomData<T>,
}

impl<T: Pod> Region<T> {
    pub fn new(len: usize) -> Result<Self, CpuError> {
        let bytes = len.saturating_mul(size_of::<T>());
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let map = MmapOptions::new().len(bytes.saturating_add(alignment)).no_reserve_swap().map_anon();
        let map = map.map_err(|cause| CpuError::Reserve { bytes, cause })?;
        let start = map.as_ptr().addr().wrapping_neg() % alignment;
        #[cfg(target_os = "linux")]
        if alignment == HUGE_PAGE {
            // A refusal costs only speed.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { map, bytes: start..start + bytes, items: PhantomData })
    }

    /// Commits all of it, and keeps it from being swapped out.
    pub fn lock(&self) -> Result<(), CpuError> {
        #[cfg(unix)]
        let locked = self.map.lock();
        #[cfg(not(unix))]
        let locked = Err(std::io::ErrorKind::Unsupported.into());
        locked.map_err(|cause| CpuError::Lock { bytes: self.bytes.len(), cause })
    }
}

impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        cast_slice(&self.map[self.bytes.clone()])
    }
}

impl<T: Pod> DerefMut for Region<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.map[self.bytes.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_no_machine_could_hold_is_an_error() {
        assert!(matches!(reserve_list::<u64>(usize::MAX / 32), Err(CpuError::Reserve { .. })));
        assert!(reserve_list::<u64>(100).unwrap().capacity() >= 100);
    }
}
