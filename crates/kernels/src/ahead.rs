//! Software prefetching, paced by the kernel that will read the bytes.
//!
//! Some cores read memory fastest in order. Others, such as Zen 3's, are about 40% faster on eight pages in turn: while
//! a kernel reads one window of eight pages in order, the next window is fetched a line from each page at a time.

use std::sync::LazyLock;

const STREAMS: usize = 8;
const LINE: usize = 64;
const PAGE: usize = 4096;
const WINDOW: usize = STREAMS * PAGE;
/// How far fetching runs ahead: a slab, whose bytes are not read in order, and the memory's delay.
const LEAD: usize = 4 * PAGE;

/// Whether this CPU is one of those that read fastest in order.
static IN_ORDER: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        let (is_amd, family) = (__cpuid(0).ebx.to_le_bytes() == *b"Auth", 15 + (__cpuid(1).eax >> 20 & 0xff));
        // Zen 5 and later.
        is_amd && family >= 0x1a
    }
    #[cfg(not(target_arch = "x86_64"))]
    true
});

/// One thread's progress in fetching what it will read next. It holds addresses only, and never dereferences them.
#[derive(Clone, Debug, Default)]
pub struct Ahead {
    /// Bytes that are due to be fetched.
    due: isize,
    /// Added to each of `offsets`, the next lines to fetch.
    cursor: usize,
    offsets: [usize; STREAMS],
    /// How far the cursor moves each time.
    step: usize,
    /// Where the cursor leaves the current window.
    stop: usize,
    /// Further windows start below this.
    end: usize,
    /// Where the reader will be next, if it goes on in order.
    expected: usize,
}

impl Ahead {
    /// Announces that the first `now` of `bytes` are about to be read, and probably the rest too.
    pub fn follow(&mut self, bytes: &[u8], now: usize) {
        let (start, in_order) = (bytes.as_ptr().addr(), *IN_ORDER);
        if start != self.expected {
            self.cursor = start / LINE * LINE;
            self.stop = self.cursor + PAGE;
            self.offsets = std::array::from_fn(|stream| stream * if in_order { LINE } else { PAGE });
            self.step = if in_order { STREAMS * LINE } else { LINE };
        }
        self.expected = start + now;
        self.end = start + bytes.len();
        let (goal, fetched) = if in_order {
            self.stop = self.end;
            (start + LEAD, self.cursor)
        } else {
            let window = self.stop - PAGE;
            (start + WINDOW + LEAD, window + (self.cursor - window) * STREAMS)
        };
        self.due = goal.wrapping_sub(fetched).cast_signed();
    }

    /// Fetches `bytes` from `address` on, at once.
    pub fn fetch(address: usize, bytes: usize) {
        (address..address + bytes).step_by(LINE).for_each(prefetch);
    }

    /// Turns to up to eight runs of equal length, and returns how much [`advance`](Self::advance) fetches them all.
    pub(crate) fn gather(&mut self, runs: &[&[u8]]) -> usize {
        *self = Self { step: LINE, ..Self::default() };
        if let Some(first) = runs.first() {
            self.offsets = std::array::from_fn(|stream| runs.get(stream).unwrap_or(first).as_ptr().addr());
            self.stop = first.len();
        }
        self.stop * STREAMS
    }

    /// Whether the last call to [`gather`](Self::gather) began with `run`.
    pub(crate) fn is_gathering(&self, run: &[u8]) -> bool {
        self.offsets[0] == run.as_ptr().addr()
    }

    /// Fetches `bytes` more.
    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: usize) {
        self.due += bytes.cast_signed();
        while self.due > 0 {
            if self.cursor >= self.stop {
                if self.stop + (WINDOW - PAGE) >= self.end {
                    self.due = isize::MIN / 2;
                    return;
                }
                self.cursor = self.stop + (WINDOW - PAGE);
                self.stop = self.cursor + PAGE;
            }
            for stream in 0..STREAMS {
                prefetch(self.cursor + self.offsets[stream]);
            }
            self.cursor += self.step;
            self.due -= (STREAMS * LINE).cast_signed();
        }
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}
