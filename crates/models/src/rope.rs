//! Reads RoPE's settings and folds any scaling into the frequencies. `libm` keeps them the same on every platform.

use std::f64::consts::TAU;
use std::sync::Arc;

use puna_format::Tensor;
use puna_plan::{Pairing, Rope};

use crate::config::{ABSENT, Config, Setting};
use crate::overrides::refuse;
use crate::weights::Scope;
use crate::{ModelError, Overrides, Result, RopeScaling};

/// Whose conventions a family's RoPE follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lineage {
    /// Whole heads turn, with linear, Llama 3 or YaRN scaling.
    Llama,
    /// The same, but part of a head may turn.
    Partial,
    /// Part of a head may turn, with LongRoPE.
    Phi3,
    /// The layers of full attention have settings of their own, and may stop their slowest pairs.
    Gemma,
    /// YaRN's blend does not begin and end at whole pairs.
    GptOss,
    /// YaRN sharpens whole scores, and not only the part that turns.
    DeepSeek,
}

/// What follows from RoPE's settings.
pub(crate) struct Rotation {
    pub rope: Arc<Rope>,
    /// The longest context that it is meant for.
    pub context: usize,
    /// Multiplies attention's scale.
    pub score_factor: f32,
}

pub(crate) fn geometric(base: f64, pairs: usize) -> Vec<f64> {
    (0..pairs).map(|pair| libm::pow(base, -(pair as f64) / pairs as f64)).collect()
}

pub(crate) fn narrow(numbers: impl IntoIterator<Item = f64>) -> Vec<f32> {
    numbers.into_iter().map(|number| number as f32).collect()
}

/// The rotation of Gemma's sliding layers, which is never scaled.
pub(crate) fn read_local(config: &Config, head_width: usize) -> Result<Arc<Rope>> {
    let section = "rope_parameters.sliding_attention";
    config.expect(&format!("{section}.rope_type"), &["default"], "RoPE scaling in sliding layers")?;
    let base =
        config.positive("rope.freq_base_swa", &format!("{section}.rope_theta|rope_local_base_freq")).or(10_000.0)?;
    Ok(Arc::new(Rope::new(head_width, Pairing::Halves, narrow(geometric(base.into(), head_width / 2)), 1.0)))
}

/// The rotation of heads of `head_width`.
pub(crate) fn read(
    config: &Config,
    weights: &Scope,
    head_width: usize,
    (pairing, lineage): (Pairing, Lineage),
) -> Result<Rotation> {
    let (settings, overrides) = (RopeSettings::new(config, lineage), config.overrides);
    let pairs = settings.rotated_width(head_width)? / 2;
    let base = overrides.rope_freq_base.map_or_else(|| settings.base(), Ok)?;
    config.note("context_length", settings.stated_context()?);
    config.note("rope.dimension_count", 2 * pairs);
    config.note("rope.freq_base", base);
    let mut frequencies = geometric(base.into(), pairs);
    let mut magnitude = f64::from(settings.config.positive("rope.scaling.attn_factor", ABSENT).or(1.0)?);
    magnitude *= settings.slow_pairs(&mut frequencies, weights)?;

    let (stretch, mut score_factor) = (settings.stretch(overrides)?, 1.0);
    match stretch.scaling {
        RopeScaling::None => {}
        RopeScaling::Linear => frequencies.iter_mut().for_each(|frequency| *frequency /= stretch.factor),
        RopeScaling::Yarn => {
            settings.yarn(&mut frequencies, base.into(), &stretch)?;
            let (of_turned, of_all) = settings.yarn_magnitudes(stretch.factor)?;
            (magnitude, score_factor) = (magnitude * of_turned, of_all * of_all);
        }
    }
    if stretch.scaling != RopeScaling::None {
        config.note("rope.scaling.type", if stretch.scaling == RopeScaling::Yarn { "yarn" } else { "linear" });
        config.note("rope.scaling.factor", stretch.factor as f32);
    }
    let rope = Arc::new(Rope::new(head_width, pairing, narrow(frequencies), magnitude as f32));
    Ok(Rotation { rope, context: stretch.context, score_factor: score_factor as f32 })
}

fn divide(frequencies: &mut [f64], key: &str, divisors: &[f32]) -> Result<()> {
    let invalid = |found, expected| Err(ModelError::BadSetting { key: key.into(), found, expected });
    if divisors.len() != frequencies.len() {
        return invalid(format!("{} numbers", divisors.len()), format!("{}, one for each pair", frequencies.len()));
    }
    for (frequency, &divisor) in frequencies.iter_mut().zip(divisors) {
        if divisor.is_nan() || divisor <= 0.0 {
            return invalid(divisor.to_string(), "above 0 throughout".into());
        }
        *frequency /= f64::from(divisor);
    }
    Ok(())
}

/// Linear or YaRN scaling, once the user's overrides are laid over the checkpoint's settings.
struct Stretch {
    scaling: RopeScaling,
    factor: f64,
    /// The context before scaling.
    original: usize,
    /// The context after it.
    context: usize,
}

struct RopeSettings<'a> {
    config: Config<'a>,
    /// For noting what GGUF makes of the settings.
    notes: &'a Config<'a>,
    /// The object in `config.json` that holds the scaling: transformers 5 renamed it, and prefers the old name.
    section: &'static str,
    lineage: Lineage,
}

impl<'a> RopeSettings<'a> {
    fn new(config: &'a Config<'a>, lineage: Lineage) -> Self {
        let section = match lineage {
            _ if config.has_section("rope_scaling") => "rope_scaling",
            Lineage::Gemma => "rope_parameters.full_attention",
            _ => "rope_parameters",
        };
        Self { config: config.unnoted(), notes: config, lineage, section }
    }

    /// Only the first spelling goes within the section. Any others are at the top level.
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.section)
    }

    fn positive(&self, gguf: &str, name: &str) -> Setting<f32> {
        self.config.positive(gguf, &self.key(name))
    }

    /// The share of a head that turns.
    fn share(&self) -> Setting<f32> {
        let share =
            self.config.positive(ABSENT, &self.key("partial_rotary_factor|partial_rotary_factor|rotary_emb_fraction"));
        share.must_be("at most 1", |&share| share <= 1.0)
    }

    fn rotated_width(&self, head_width: usize) -> Result<usize> {
        let share = match self.lineage {
            Lineage::Partial | Lineage::Phi3 => self.share().optional()?,
            _ if self.kind()? == Some("proportional") => None,
            _ => self.share().refuse("a partly rotated head in this architecture", |&share| share != 1.0)?,
        };
        let turned = (head_width as f32 * share.unwrap_or(1.0)) as usize;
        let width = self.config.count("rope.dimension_count", ABSENT).with_default(Some(turned));
        let width = if self.config.is_gguf() { width } else { width.called("the rotated part of head_dim") };
        width.must_be("even", |width| width.is_multiple_of(2)).at_most(head_width).required()
    }

    fn base(&self) -> Result<f32> {
        let base = self.positive("rope.freq_base", "rope_theta|rope_theta|rotary_emb_base");
        base.must_be("above 1", |&base| base > 1.0).or(10_000.0)
    }

    fn kind(&self) -> Result<Option<&'a str>> {
        let known: &[&str] = match self.lineage {
            Lineage::Phi3 if self.config.is_gguf() => &["none", "linear", "yarn", "longrope"],
            _ if self.config.is_gguf() => &["none", "linear", "yarn"],
            Lineage::Llama => &["default", "mrope", "linear", "yarn", "llama3"],
            Lineage::Phi3 => &["default", "longrope", "su"],
            Lineage::Gemma => &["default", "linear", "proportional"],
            Lineage::Partial | Lineage::GptOss | Lineage::DeepSeek => &["default", "linear", "yarn"],
        };
        let kind = self.config.get("rope.scaling.type", &self.key("rope_type"));
        kind.or_else(self.config.get(ABSENT, &self.key("type")))
            .refuse("this RoPE scaling", |kind| !known.contains(kind))
    }

    fn stated_context(&self) -> Result<usize> {
        let context = self.config.count("context_length", "max_trained_positions|max_position_embeddings");
        context.with_default(self.config.by_format(None, Some(2048))).required()
    }

    /// Applies the scalings that GGUF stores as a ready divisor for each pair, and returns their magnitude.
    fn slow_pairs(&self, frequencies: &mut [f64], weights: &Scope) -> Result<f64> {
        let (plain, pairs) = (frequencies.to_vec(), frequencies.len());
        let divisors = |name| weights.at(name, name).precise();
        let is_stored = |name| self.config.is_gguf() && divisors(name).has_weight();
        match (self.lineage, self.kind()?) {
            (Lineage::Phi3, kind) if matches!(kind, Some("longrope" | "su")) || is_stored("rope_factors_long") => {
                return self.long_rope(frequencies, [divisors("rope_factors_short"), divisors("rope_factors_long")]);
            }
            (Lineage::Llama | Lineage::Gemma, _) if is_stored("rope_freqs") => {
                let tensor = divisors("rope_freqs").take("weight", &[pairs])?;
                return divide(frequencies, &tensor.name, &tensor.to_f32()).map(|()| 1.0);
            }
            (_, Some("llama3")) => self.llama3(frequencies)?,
            (_, Some("proportional")) => {
                self.positive(ABSENT, "factor").refuse("a factor in proportional RoPE", |&factor| factor != 1.0)?;
                frequencies[(self.share().or(1.0)? * pairs as f32) as usize..].fill(0.0);
            }
            _ => return Ok(1.0),
        }
        let ratios = narrow(plain.iter().zip(frequencies).map(|(plain, slowed)| (plain / *slowed).min(1e30)));
        divisors("rope_freqs").note("weight", || Tensor::from_f32("", &[pairs], &ratios));
        Ok(1.0)
    }

    fn original_context(&self) -> Setting<usize> {
        let name = "original_max_position_embeddings";
        self.config
            .count("rope.scaling.original_context_length", name)
            .or_else(self.config.count(ABSENT, &self.key(name)))
    }

    /// The checkpoint's own scaling and its factor.
    fn own_scaling(&self) -> Result<(RopeScaling, Option<f32>)> {
        let scaling = match self.kind()? {
            Some("yarn") => RopeScaling::Yarn,
            Some("linear") => RopeScaling::Linear,
            None if self.config.is_gguf() => RopeScaling::Linear,
            None if self.positive(ABSENT, "factor").optional()?.is_some() => {
                return Err(ModelError::MissingSetting { key: self.key("rope_type") });
            }
            _ => return Ok((RopeScaling::None, None)),
        };
        if self.config.is_gguf() {
            // In GGUF a factor alone means linear scaling, and a factor of 0 means none.
            let factor = self.config.non_negative("rope.scaling.factor", ABSENT);
            let factor = factor.or_else(self.config.non_negative("rope.scale_linear", ABSENT)).optional()?;
            return Ok(factor.filter(|&x| x != 0.0).map_or((RopeScaling::None, None), |x| (scaling, Some(x))));
        }
        let original = self.original_context().optional()?.filter(|_| scaling == RopeScaling::Yarn);
        let stated = self.stated_context()?;
        let implied = original.map(|original| stated as f32 / original as f32);
        Ok((scaling, Some(self.positive(ABSENT, "factor").with_default(implied).required()?)))
    }

    fn stretch(&self, overrides: &Overrides) -> Result<Stretch> {
        let (own_scaling, own_factor) = self.own_scaling()?;
        let scaling = overrides.rope_scaling.unwrap_or(match own_scaling {
            RopeScaling::None if overrides.rope_scale.is_some() => RopeScaling::Linear,
            own => own,
        });
        let factor = match (scaling, overrides.rope_scale.or(own_factor)) {
            (RopeScaling::None, _) => 1.0,
            (_, Some(factor)) => factor,
            (_, None) => {
                return refuse("RoPE scaling was asked for, but the model has no factor; give a RoPE scale too");
            }
        };
        if overrides.yarn_original_context.is_some() && scaling != RopeScaling::Yarn {
            return refuse("an original context was given, but the RoPE scaling is not YaRN; ask for YaRN too");
        }

        let stated = self.stated_context()?;
        let own_original = if own_factor.is_some() { self.original_context().optional()? } else { None };
        let original = overrides.yarn_original_context.or(own_original).unwrap_or(stated);
        let stretched = ((original as f64 * f64::from(factor)) as u32).max(1) as usize;
        let as_trained = factor == own_factor.unwrap_or(1.0) && original == own_original.unwrap_or(stated);
        // Some checkpoints state their context before scaling and some after. Linear ones rarely say which.
        let context = match (as_trained, scaling, own_original) {
            (true, RopeScaling::Linear, None) => stated,
            (true, ..) => stated.max(stretched),
            (false, ..) => stretched,
        };
        Ok(Stretch { scaling, factor: factor.into(), original, context })
    }

    /// Slows the pairs that turn few times in the original context, keeps those that turn often, and blends between.
    fn llama3(&self, frequencies: &mut [f64]) -> Result<()> {
        let factor = f64::from(self.positive(ABSENT, "factor").required()?);
        let few = self.positive(ABSENT, "low_freq_factor").required()?;
        let many = self.positive(ABSENT, "high_freq_factor");
        let many = many.must_be("at least low_freq_factor", |&many| many >= few).required()?;
        let original = self.original_context().or(self.stated_context()?)? as f64;
        for frequency in frequencies {
            let turns = original * *frequency / TAU;
            *frequency = blend(*frequency, factor, 1.0 - ramp(turns, few.into(), many.into()));
        }
        Ok(())
    }

    /// Slows each pair by a factor that was searched for (arXiv:2402.13753), and returns the magnitude.
    fn long_rope(&self, frequencies: &mut [f64], [short, long]: [Scope; 2]) -> Result<f64> {
        let original = self.original_context().must_be("above 1", |&tokens| tokens > 1).required()?;
        let is_long = self.config.overrides.context.unwrap_or(self.stated_context()?) > original;
        self.notes.note("rope.scaling.original_context_length", original);
        for (stored, name, applies) in [(long, "long_factor", is_long), (short, "short_factor", !is_long)] {
            let divisors = match self.config.is_gguf() {
                true => stored.take("weight", &[frequencies.len()])?.to_f32(),
                false => self.config.get(ABSENT, &self.key(name)).required()?,
            };
            let mut slowed = frequencies.to_vec();
            divide(&mut slowed, &self.key(name), &divisors)?;
            stored.note("weight", || Tensor::from_f32("", &[divisors.len()], &divisors));
            if applies {
                frequencies.copy_from_slice(&slowed);
            }
        }
        if self.config.is_gguf() {
            return Ok(1.0);
        }
        let original = original as f64;
        let factor =
            self.positive(ABSENT, "factor").optional()?.map_or(self.stated_context()? as f64 / original, f64::from);
        let implied = (1.0 + libm::log(factor.max(1.0)) / libm::log(original)).sqrt();
        let magnitude = self.positive(ABSENT, "attention_factor").optional()?.map_or(implied, f64::from);
        self.notes.note("rope.scaling.attn_factor", magnitude as f32);
        Ok(magnitude)
    }

    /// The same idea as Llama 3's, but blended by the pair's index (arXiv:2309.00071).
    fn yarn(&self, frequencies: &mut [f64], base: f64, stretch: &Stretch) -> Result<()> {
        let mix = self.config.get("rope.scaling.yarn_ext_factor", ABSENT);
        mix.refuse("a partial mix of YaRN", |&mix: &f32| mix != 1.0 && mix != -1.0)?;
        let pairs = frequencies.len() as f64;
        let pair_turning =
            |turns: f32| pairs * libm::log(stretch.original as f64 / (TAU * f64::from(turns))) / libm::log(base);
        self.notes.note("rope.scaling.original_context_length", stretch.original);
        let mut first =
            pair_turning(self.notes.positive("rope.scaling.yarn_beta_fast", &self.key("beta_fast")).or(32.0)?);
        let mut last =
            pair_turning(self.notes.positive("rope.scaling.yarn_beta_slow", &self.key("beta_slow")).or(1.0)?);
        let usually_truncates = !(self.lineage == Lineage::GptOss && self.config.is_gguf());
        if self.notes.get("rope.scaling.yarn_truncate", &self.key("truncate")).or(usually_truncates)? {
            (first, last) = (first.floor(), last.ceil());
        }
        // Both transformers and llama.cpp clamp to the last number of the head, not to its last pair.
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            *frequency = blend(*frequency, stretch.factor, ramp(pair as f64, first, last));
        }
        Ok(())
    }

    /// What YaRN multiplies the turned numbers of queries and keys by, and then all their numbers.
    fn yarn_magnitudes(&self, factor: f64) -> Result<(f64, f64)> {
        let sharpen = |weight: f32| 1.0 + 0.1 * f64::from(weight) * libm::log(factor.max(1.0));
        let weight = |name| self.config.non_negative(ABSENT, &self.key(name)).or(0.0);
        let is_deepseek = self.lineage == Lineage::DeepSeek;
        let multiplier = self.config.non_negative("rope.scaling.yarn_log_multiplier", ABSENT);
        let multiplier =
            multiplier.refuse("YaRN's log multiplier in this architecture", |&x| x != 0.0 && !is_deepseek)?;
        // GGUF has a tenth of one weight, and takes the other to be the same.
        let (turned, all) = match multiplier {
            Some(tenth) => (10.0 * tenth, 10.0 * tenth),
            None => (weight("mscale")?, weight("mscale_all_dim")?),
        };
        let implied = if turned > 0.0 && all > 0.0 { sharpen(turned) / sharpen(all) } else { sharpen(1.0) };
        let magnitude =
            self.positive("rope.scaling.yarn_attn_factor", "attention_factor").optional()?.map_or(implied, f64::from);
        let sharpens_all = is_deepseek && all > 0.0;
        let remainder = magnitude / if sharpens_all { 1.0 } else { sharpen(1.0) };
        if remainder != 1.0 {
            self.notes.note("rope.scaling.attn_factor", remainder as f32);
        }
        if sharpens_all {
            self.notes.note("rope.scaling.yarn_log_multiplier", 0.1 * all);
        }
        Ok((magnitude, if sharpens_all { sharpen(all) } else { 1.0 }))
    }
}

/// Rises from 0 at `start` to 1 at `end`.
fn ramp(x: f64, start: f64, end: f64) -> f64 {
    ((x - start) / if end == start { 0.001 } else { end - start }).clamp(0.0, 1.0)
}

/// `frequency`, with the given share of it slowed by `factor`.
fn blend(frequency: f64, factor: f64, slowed: f64) -> f64 {
    frequency * (1.0 - slowed + slowed / factor)
}
