//! A checkpoint's settings, each asked for by its GGUF key and its `config.json` key at once.

use std::fmt::Debug;

use puna_format::{Checkpoint, FormatError, Metadata, Settings};
use puna_plan::Heads;
use serde_json::Value as Json;

use crate::{ModelError, Result, error::excerpt};

/// Stands for the name of a setting or tensor in a format that does not have it.
pub(crate) const ABSENT: &str = "";

/// Positions and token ids are 32 bits wide, and no other count comes near them.
const MAX_COUNT: usize = u32::MAX as usize;

/// Far beyond any model's heads, in number and in width. It bounds what is allocated before shapes are compared.
const MAX_HEAD: usize = 1 << 14;

/// Reads settings. GGUF keys are given without the architecture's prefix; a dot in a JSON key enters an object.
pub(crate) struct Config<'a> {
    checkpoint: &'a Checkpoint,
    architecture: &'static str,
}

impl<'a> Config<'a> {
    pub fn new(checkpoint: &'a Checkpoint, architecture: &'static str) -> Self {
        Self { checkpoint, architecture }
    }

    /// Chooses between conventions that differ with the format.
    pub fn by_format<T>(&self, gguf: T, hugging_face: T) -> T {
        match self.checkpoint.settings() {
            Settings::Gguf(_) => gguf,
            Settings::HuggingFace { .. } => hugging_face,
        }
    }

    /// Any setting. JSON's `null` counts as absent.
    pub fn get<T: Kind<'a>>(&self, gguf: &str, hugging_face: &str) -> Setting<T> {
        match self.checkpoint.settings() {
            Settings::Gguf(_) if gguf == ABSENT => Setting { key: hugging_face.to_owned(), value: Ok(None) },
            Settings::Gguf(metadata) => {
                let key = format!("{}.{gguf}", self.architecture);
                Setting { value: T::from_gguf(metadata, &key).map_err(Into::into), key }
            }
            Settings::HuggingFace { .. } if hugging_face == ABSENT => Setting { key: gguf.to_owned(), value: Ok(None) },
            Settings::HuggingFace { config, .. } => {
                Setting { key: hugging_face.to_owned(), value: from_json(config, hugging_face) }
            }
        }
    }

    /// A whole number of at least 1.
    pub fn count(&self, gguf: &str, hugging_face: &str) -> Setting<usize> {
        self.get(gguf, hugging_face).must_be(format!("from 1 to {MAX_COUNT}"), |n| (1..=MAX_COUNT).contains(n))
    }

    /// A count of layers, which is at most the count of tensors.
    pub fn layers(&self, gguf: &str, hugging_face: &str) -> Setting<usize> {
        let tensors = self.checkpoint.tensors().len();
        self.count(gguf, hugging_face).must_be(format!("no more than the {tensors} tensors"), |&n| n <= tensors)
    }

    /// The head counts of attention.
    pub fn heads(&self) -> Result<Heads> {
        let query = self.query_heads().required()?;
        let key_value = self.count("attention.head_count_kv", "num_key_value_heads");
        let key_value =
            key_value.must_be(format!("a divisor of the {query} query heads"), |&n| query.is_multiple_of(n));
        Ok(Heads { query, key_value: key_value.or(query)? })
    }

    /// The width of a head: as stated, or else an equal share of the model's `width`.
    pub fn head_width(&self, gguf: &str, hugging_face: &str, width: usize) -> Result<usize> {
        if let Some(stated) = self.count(gguf, hugging_face).at_most(MAX_HEAD).optional()? {
            return Ok(stated);
        }
        let expected = format!("a divisor of the width {width} that leaves heads of at most {MAX_HEAD}");
        Ok(width
            / self.query_heads().must_be(expected, |&n| width.is_multiple_of(n) && width / n <= MAX_HEAD).required()?)
    }

    fn query_heads(&self) -> Setting<usize> {
        self.count("attention.head_count", "num_attention_heads").at_most(MAX_HEAD)
    }

    /// A finite number above 0.
    pub fn positive(&self, gguf: &str, hugging_face: &str) -> Setting<f32> {
        self.get(gguf, hugging_face).must_be("a finite number above 0", |x: &f32| x.is_finite() && *x > 0.0)
    }

    /// A finite number of 0 or more.
    pub fn non_negative(&self, gguf: &str, hugging_face: &str) -> Setting<f32> {
        self.get(gguf, hugging_face).must_be("a finite number of 0 or more", |x: &f32| x.is_finite() && *x >= 0.0)
    }

    /// Whether `config.json` has something other than `null` or `{}` under a top-level key.
    pub fn has_section(&self, key: &str) -> bool {
        let Settings::HuggingFace { config, .. } = self.checkpoint.settings() else { return false };
        !config[key].is_null() && config[key].as_object().is_none_or(|section| !section.is_empty())
    }

    /// Whether `config.json` lacks a top-level key, which for a few differs from its being `null`.
    pub fn leaves_out(&self, key: &str) -> bool {
        matches!(self.checkpoint.settings(), Settings::HuggingFace { config, .. } if config.get(key).is_none())
    }

    /// GPTQ, AWQ, FP8 and their kin store tensors that mean something else than their names say.
    pub fn refuse_quantized_checkpoint(&self) -> Result<()> {
        if !self.has_section("quantization_config") {
            return Ok(());
        }
        let method = self.get(ABSENT, "quantization_config.quant_method").or("set")?;
        Err(ModelError::Unsupported {
            feature: "quantization other than GGUF's",
            key: "quantization_config".into(),
            found: show(&method),
        })
    }
}

fn from_json<'a, T: Kind<'a>>(config: &'a Json, key: &str) -> Result<Option<T>> {
    let mistyped = |key: &str, found: &Json, expected: &str| ModelError::BadSetting {
        key: key.to_owned(),
        found: excerpt(&found.to_string()),
        expected: expected.to_owned(),
    };
    let (mut value, mut parent) = (config, "config.json");
    for part in key.split('.') {
        value = match value.as_object().ok_or_else(|| mistyped(parent, value, "an object"))?.get(part) {
            None | Some(Json::Null) => return Ok(None),
            Some(inner) => inner,
        };
        parent = part;
    }
    T::from_json(value).map(Some).ok_or_else(|| mistyped(key, value, T::NAME))
}

fn show(value: &impl Debug) -> String {
    excerpt(&format!("{value:?}"))
}

/// A setting as found, with its key for messages. Add conditions, then say what its absence means.
#[must_use]
pub(crate) struct Setting<T> {
    key: String,
    value: Result<Option<T>>,
}

impl<T: Debug> Setting<T> {
    /// Falls back on another spelling of the setting.
    pub fn or_else(self, other: Self) -> Self {
        if matches!((&self.value, &other.value), (Ok(None), Ok(Some(_)) | Err(_))) { other } else { self }
    }

    /// Fills in a default, if there is one. Later conditions apply to it as well.
    pub fn with_default(self, default: Option<T>) -> Self {
        Self { value: self.value.map(|value| value.or(default)), key: self.key }
    }

    /// Rejects a value that no model could have.
    pub fn must_be(self, expected: impl Into<String>, holds: impl FnOnce(&T) -> bool) -> Self {
        self.check(holds, |key, found| ModelError::BadSetting { key, found, expected: expected.into() })
    }

    /// Rejects a value that asks for `feature`, which puna lacks.
    pub fn refuse(self, feature: &'static str, asks: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        self.check(|value| !asks(value), |key, found| ModelError::Unsupported { feature, key, found }).value
    }

    fn check(mut self, holds: impl FnOnce(&T) -> bool, error: impl FnOnce(String, String) -> ModelError) -> Self {
        if let Ok(Some(value)) = &self.value
            && !holds(value)
        {
            self.value = Err(error(self.key.clone(), show(value)));
        }
        self
    }

    pub fn optional(self) -> Result<Option<T>> {
        self.value
    }

    pub fn or(self, default: T) -> Result<T> {
        Ok(self.value?.unwrap_or(default))
    }

    pub fn required(self) -> Result<T> {
        self.value?.ok_or(ModelError::MissingSetting { key: self.key })
    }
}

impl Setting<usize> {
    pub fn at_most(self, limit: usize) -> Self {
        self.must_be(format!("at most {limit}"), |&count| count <= limit)
    }
}

/// A type that settings come in.
pub(crate) trait Kind<'a>: Sized + Debug {
    const NAME: &'static str;
    fn from_gguf(metadata: &'a Metadata, key: &str) -> Lookup<Self>;
    fn from_json(value: &'a Json) -> Option<Self>;
}

type Lookup<T> = std::result::Result<Option<T>, FormatError>;

impl Kind<'_> for usize {
    const NAME: &'static str = "a whole number of 0 or more";
    fn from_gguf(metadata: &Metadata, key: &str) -> Lookup<Self> {
        Ok(metadata.uint(key)?.map(|number| number.try_into().unwrap_or(Self::MAX)))
    }
    fn from_json(value: &Json) -> Option<Self> {
        // Hand-edited configs have counts such as 8192.0.
        let whole = || value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|n| n as u64);
        value.as_u64().or_else(whole)?.try_into().ok()
    }
}

impl Kind<'_> for f32 {
    const NAME: &'static str = "a number";
    fn from_gguf(metadata: &Metadata, key: &str) -> Lookup<Self> {
        metadata.float(key)
    }
    fn from_json(value: &Json) -> Option<Self> {
        value.as_f64().map(|number| number as f32)
    }
}

impl Kind<'_> for bool {
    const NAME: &'static str = "true or false";
    fn from_gguf(metadata: &Metadata, key: &str) -> Lookup<Self> {
        metadata.bool(key)
    }
    fn from_json(value: &Json) -> Option<Self> {
        value.as_bool()
    }
}

impl<'a> Kind<'a> for &'a str {
    const NAME: &'static str = "a string";
    fn from_gguf(metadata: &'a Metadata, key: &str) -> Lookup<Self> {
        metadata.str(key)
    }
    fn from_json(value: &'a Json) -> Option<Self> {
        value.as_str()
    }
}

impl Kind<'_> for Vec<f32> {
    const NAME: &'static str = "a list of numbers";
    fn from_gguf(metadata: &Metadata, key: &str) -> Lookup<Self> {
        metadata.floats(key)
    }
    fn from_json(value: &Json) -> Option<Self> {
        value.as_array()?.iter().map(f32::from_json).collect()
    }
}
