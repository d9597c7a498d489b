//! What the user asks for in place of the checkpoint's own settings.

use crate::{ModelError, Result};

/// How positions are stretched beyond the context that a model was first trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeScaling {
    /// Not at all.
    None,
    /// Every frequency is divided by the factor.
    Linear,
    /// Low frequencies are divided by the factor, high ones are kept, and attention is sharpened.
    Yarn,
}

/// Settings that replace the checkpoint's. `None` keeps its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    /// The context that the model will run with. LongRoPE chooses its factors by it.
    pub context: Option<usize>,
    /// The kind of scaling. Llama 3's and LongRoPE's frequencies are part of the model, and stay whatever this says.
    pub rope_scaling: Option<RopeScaling>,
    /// How many times longer the context becomes. On a model with no scaling, it alone means linear scaling.
    pub rope_scale: Option<f32>,
    /// The base of the RoPE frequencies.
    pub rope_freq_base: Option<f32>,
    /// The context that YaRN stretches.
    pub yarn_original_context: Option<usize>,
}

impl Overrides {
    pub(crate) fn alter_rope(&self) -> bool {
        let is_scaled = self.rope_scaling.is_some_and(|scaling| scaling != RopeScaling::None)
            || self.rope_scale.is_some_and(|scale| scale != 1.0);
        is_scaled || self.rope_freq_base.is_some() || self.yarn_original_context.is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (what, value, floor) in [("scale", self.rope_scale, 0.0), ("frequency base", self.rope_freq_base, 1.0)] {
            if let Some(value) = value.filter(|value| !(value.is_finite() && *value > floor)) {
                return refuse(&format!("the RoPE {what} asked for is {value}; give a finite number above {floor}"));
            }
        }
        if self.yarn_original_context == Some(0) {
            return refuse("YaRN's original context cannot be 0; leave it out to use the model's own");
        }
        if self.rope_scaling == Some(RopeScaling::None) && self.rope_scale.is_some_and(|scale| scale != 1.0) {
            return refuse("a RoPE scale was given with RoPE scaling turned off; leave out one of the two");
        }
        Ok(())
    }
}

pub(crate) fn refuse<T>(message: &str) -> Result<T> {
    Err(ModelError::BadOverride(message.to_owned()))
}
