//! The steps of a sampling chain, and their names.

use std::str::FromStr;

use crate::SampleError;

/// One step between the logits and the draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`SamplingParams` describes each")]
pub enum Step {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    Typical,
    TopP,
    MinP,
    Xtc,
    Temperature,
}

/// In the default order, each with llama.cpp's letter and names for it.
const STEPS: [(Step, char, &[&str]); 9] = [
    (Step::Penalties, 'e', &["penalties"]),
    (Step::Dry, 'd', &["dry"]),
    (Step::TopNSigma, 's', &["top_n_sigma"]),
    (Step::TopK, 'k', &["top_k"]),
    (Step::Typical, 'y', &["typ_p", "typical_p", "typical", "typ"]),
    (Step::TopP, 'p', &["top_p", "nucleus"]),
    (Step::MinP, 'm', &["min_p"]),
    (Step::Xtc, 'x', &["xtc"]),
    (Step::Temperature, 't', &["temperature", "temp"]),
];

impl Step {
    /// All of them, as llama.cpp orders them.
    pub fn default_order() -> Vec<Self> {
        STEPS.map(|(step, ..)| step).into()
    }

    /// Its name in llama.cpp.
    pub fn name(self) -> &'static str {
        STEPS.iter().find(|(step, ..)| *step == self).map_or("", |(_, _, names)| names[0])
    }

    /// Whether the likeliest token before it is still the likeliest after it.
    pub(crate) fn keeps_likeliest(self) -> bool {
        matches!(self, Self::TopNSigma | Self::TopK | Self::TopP | Self::MinP)
    }
}

impl FromStr for Step {
    type Err = SampleError;

    /// Takes a letter, or a name with any dashes and underscores.
    fn from_str(name: &str) -> Result<Self, SampleError> {
        let plain = |name: &str| name.trim().replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = plain(name);
        let is_called = |&&(_, letter, names): &&(Self, char, &[&str])| {
            wanted.chars().eq([letter]) || names.iter().any(|name| plain(name) == wanted)
        };
        STEPS.iter().find(is_called).map(|&(step, ..)| step).ok_or_else(|| SampleError::UnknownStep {
            name: name.chars().take(40).collect(),
            known: STEPS.map(|(_, letter, names)| format!("{} ({letter})", names[0])).join(", "),
        })
    }
}
