//! One unpacker a tensor type. `puna_format`'s decoders say what the bytes mean.

mod blocks_of_32;
mod k_quants;

use puna_format::TensorType;

use super::dense::{Bf16, Dense, F16, F32};
use super::float_scaled::FloatScaled;
use super::int_scaled::IntScaled;
use super::layout::Field;
use super::{Multiply, Recipe, entry};
use crate::Isa;

/// The fields of a type's block, its recipe and its kernel.
pub(super) fn find(isa: Isa, ty: TensorType) -> Option<(&'static [Field], (Recipe, Multiply))> {
    use self::{blocks_of_32::*, k_quants::*};
    macro_rules! kernel {
        ($kernel:ty, $($unit:ident $bytes:literal),*) => {
            (const { &[$(Field::$unit($bytes)),*] }, entry!(isa, $kernel))
        };
    }
    Some(match ty {
        TensorType::F32 => kernel!(Dense<F32>, words 16),
        TensorType::F16 => kernel!(Dense<F16>, halves 16),
        TensorType::BF16 if isa.rounds_to_bf16() => kernel!(Dense<Bf16<true>>, words 16),
        TensorType::BF16 => kernel!(Dense<Bf16<false>>, words 16),
        TensorType::Q4_0 => kernel!(FloatScaled<Q4_0>, halves 2, words 16),
        TensorType::Q5_0 => kernel!(FloatScaled<Q5_0>, halves 2, words 20),
        TensorType::Q8_0 => kernel!(FloatScaled<Q8_0>, halves 2, words 32),
        TensorType::Q4_K => kernel!(IntScaled<Q4K>, halves 4, words 140),
        TensorType::Q5_K => kernel!(IntScaled<Q5K>, halves 4, words 172),
        TensorType::Q6_K => kernel!(IntScaled<Q6K>, words 208, halves 2),
        _ => return None,
    })
}
