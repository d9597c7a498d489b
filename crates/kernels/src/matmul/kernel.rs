//! The loops that all kernels share: a stripe by slabs, and a slab by tiles of tokens.

use bytemuck::{Pod, cast_slice};

use super::inputs::Form;
use super::{Inputs, Sums, Workspace};
use crate::simd::Simd;
use crate::unroll::{even_runs, with_constant};
use crate::{Ahead, Line};

/// Multiplies slabs of one tensor type with the instructions of `S`.
pub(super) trait Kernel<S: Simd> {
    /// One token's slab.
    type Input: Pod;
    /// The kernel for what [`unpack`](Self::unpack) writes. Types of one shape share it.
    type Unpacked: Kernel<S, Input = Self::Input>;

    const FORM: Form;
    /// The size of a whole slab of a stripe.
    const SLAB_BYTES: usize;
    /// The most tokens in a tile.
    const TOKENS: usize;
    /// Whether more tokens than one tile holds are worth unpacking for.
    const UNPACKS: bool;

    /// Decodes a slab once for many tiles, and returns the bytes written.
    fn unpack(s: S, slab: &[u8], lines: &mut [Line], pace: Pace) -> usize;

    /// Adds a slab's products to the sums of `T` tokens, while fetching `share` bytes ahead.
    fn tile<const T: usize>(s: S, slab: &[u8], inputs: &[Self::Input; T], sums: &mut [Sums; T], pace: Pace);
}

/// The prefetching that falls to one tile.
pub(crate) struct Pace<'a> {
    pub ahead: &'a mut Ahead,
    pub bytes: usize,
}

pub(super) fn multiply<S: Simd, K: Kernel<S>>(
    s: S,
    stripe: &[u8],
    inputs: Inputs,
    sums: &mut [Sums],
    workspace: &mut Workspace,
) {
    let Workspace { ahead, unpacked, .. } = workspace;
    sums.fill(Sums::default());
    // Fetching goes on at an even rate, and unpacking takes about as long as this many tokens.
    let cost = if K::TOKENS == 0 { 8 } else { 3 };
    let early = K::SLAB_BYTES.min(stripe.len()) * cost / (cost + sums.len());
    for (slab, lines) in stripe.chunks(K::SLAB_BYTES).zip(inputs.lines.chunks(inputs.stride)) {
        let inputs = &cast_slice(lines)[..sums.len()];
        if K::UNPACKS && sums.len() > K::TOKENS {
            let bytes = s.enter(
                #[inline(always)]
                || K::unpack(s, slab, unpacked, Pace { ahead, bytes: early }),
            );
            let pace = Pace { ahead, bytes: slab.len().saturating_sub(early) };
            tiles::<S, K::Unpacked>(s, &cast_slice(unpacked)[..bytes], inputs, sums, pace);
        } else if const { K::TOKENS > 0 } {
            tiles::<S, K>(s, slab, inputs, sums, Pace { ahead, bytes: slab.len() });
        }
    }
}

#[inline(never)]
fn tiles<S: Simd, K: Kernel<S>>(s: S, slab: &[u8], inputs: &[K::Input], sums: &mut [Sums], pace: Pace) {
    let runs = even_runs(sums.len(), K::TOKENS);
    let bytes = pace.bytes.div_ceil(runs.len());
    for run in runs {
        let pace = Pace { ahead: pace.ahead, bytes };
        with_constant!(T = run.len(), at most K::TOKENS => {
            if let (Some(inputs), Some(sums)) = (inputs[run.start..].first_chunk(), sums[run.start..].first_chunk_mut()) {
                s.enter(#[inline(always)] || K::tile::<T>(s, slab, inputs, sums, pace));
            }
        });
    }
}
