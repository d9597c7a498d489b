//! One unpacker a tensor type. `puna_format`'s decoders say what the bytes mean.

mod bits;
mod codebooks;
mod k_quants;
mod levels;
mod linear;

use puna_format::TensorType;

use super::dense::{Bf16, Dense, F16, F32};
use super::float_scaled::FloatScaled;
use super::inputs::Form;
use super::int_scaled::IntScaled;
use super::layout::Field;
use super::{Inputs, Multiply, Recipe, Sums, Workspace, entry, kernel};
use crate::Isa;

/// The fields of a type's block, its recipe and its kernel.
pub(super) fn find(isa: Isa, ty: TensorType) -> Option<(&'static [Field], (Recipe, Multiply))> {
    use self::{codebooks::*, k_quants::*, levels::*, linear::*};
    macro_rules! kernel {
        ($kernel:ty, $($unit:ident $bytes:literal),*) => {
            (const { &[$(Field::$unit($bytes)),*] }, entry!(isa, $kernel))
        };
    }
    Some(match ty {
        TensorType::F32 => kernel!(Dense<F32>, words 16),
        TensorType::F16 => kernel!(Dense<F16>, halves 16),
        TensorType::BF16 if isa.rounds_to_bf16() => (const { &[Field::words(16)] }, (Recipe(Form::Bf16), native_bf16)),
        TensorType::BF16 => kernel!(Dense<Bf16<false>>, words 16),
        TensorType::Q4_0 => kernel!(FloatScaled<Q4_0>, halves 2, words 16),
        TensorType::Q5_0 => kernel!(FloatScaled<Q5_0>, halves 2, words 20),
        TensorType::Q8_0 => kernel!(FloatScaled<Q8_0>, halves 2, words 32),
        TensorType::Q4_K => kernel!(IntScaled<Q4K>, halves 4, words 140),
        TensorType::Q5_K => kernel!(IntScaled<Q5K>, halves 4, words 172),
        TensorType::Q6_K => kernel!(IntScaled<Q6K>, words 208, halves 2),
        TensorType::Q2_K => kernel!(IntScaled<Q2K>, words 80, halves 4),
        TensorType::Q3_K => kernel!(IntScaled<Q3K>, words 108, halves 2),
        TensorType::Q4_1 => kernel!(FloatScaled<Q4_1>, halves 4, words 16),
        TensorType::Q5_1 => kernel!(FloatScaled<Q5_1>, halves 4, words 20),
        TensorType::Q1_0 => kernel!(FloatScaled<Q1_0>, halves 2, words 16),
        TensorType::TQ1_0 => kernel!(FloatScaled<Tq1>, words 52, halves 2),
        TensorType::TQ2_0 => kernel!(FloatScaled<Tq2>, words 64, halves 2),
        TensorType::MXFP4 => kernel!(FloatScaled<Mxfp4>, bytes 1, words 16),
        TensorType::NVFP4 => kernel!(FloatScaled<Nvfp4>, words 36),
        TensorType::IQ4_NL => kernel!(FloatScaled<Iq4Nl>, halves 2, words 16),
        TensorType::IQ4_XS => kernel!(FloatScaled<Iq4Xs>, halves 4, words 132),
        TensorType::IQ3_XXS => kernel!(FloatScaled<Iq3Xxs>, halves 2, words 96),
        TensorType::IQ3_S => kernel!(FloatScaled<Iq3S>, halves 2, words 108),
        TensorType::IQ2_XXS => kernel!(FloatScaled<Iq2Xxs>, halves 2, words 64),
        TensorType::IQ2_XS => kernel!(FloatScaled<Iq2Xs>, halves 2, words 72),
        TensorType::IQ2_S => kernel!(FloatScaled<Iq2S>, halves 2, words 80),
        TensorType::IQ1_S => kernel!(FloatScaled<Iq1S>, halves 2, words 48),
        TensorType::IQ1_M => kernel!(FloatScaled<Iq1M>, words 56),
        _ => return None,
    })
}

fn native_bf16(isa: Isa, stripe: &[u8], inputs: Inputs, sums: &mut [Sums], workspace: &mut Workspace) {
    let Some(s) = isa.1 else { unreachable!("chosen only where there is one") };
    kernel::multiply::<_, Dense<Bf16<true>>>(s, stripe, inputs, sums, workspace);
}
