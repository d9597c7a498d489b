//! Internal to puna, with no stable API: SIMD kernels on slices.
