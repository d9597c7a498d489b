//! Reads RoPE's settings and folds any scaling into the frequencies. `libm` keeps them the same on every platform.

use std::f64::consts::TAU;
use std::sync::Arc;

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
    /// Part of a head may turn, with LongRoPE.
    Phi,
}

/// The rotation of heads of `head_width`, and the longest context that it is meant for.
pub(crate) fn read(
    config: &Config,
    weights: &Scope,
    overrides: &Overrides,
    head_width: usize,
    (pairing, lineage): (Pairing, Lineage),
) -> Result<(Arc<Rope>, usize)> {
    let settings = RopeSettings::new(config, lineage);
    let pairs = settings.rotated_width(head_width)? / 2;
    let base = f64::from(overrides.rope_freq_base.map_or_else(|| settings.base(), Ok)?);
    let mut frequencies: Vec<_> = (0..pairs).map(|pair| libm::pow(base, -(pair as f64) / pairs as f64)).collect();

    let mut magnitude = f64::from(config.positive("rope.scaling.attn_factor", ABSENT).or(1.0)?);
    // GGUF stores Llama 3's scaling and LongRoPE as a ready divisor for each pair.
    let stored = |name| {
        let divisors = weights.at(name, name);
        config.by_format(divisors.has_weight(), false).then(|| divisors.weight(&[pairs])).transpose()
    };
    let is_long = || {
        Ok::<_, ModelError>(
            overrides.context.unwrap_or(settings.stated_context()?) > settings.original_context().required()?,
        )
    };
    let tensor = match lineage {
        Lineage::Llama => stored("rope_freqs")?,
        Lineage::Phi => match (stored("rope_factors_short")?, stored("rope_factors_long")?) {
            (None, None) => None,
            _ => {
                let name = if is_long()? { "rope_factors_long" } else { "rope_factors_short" };
                Some(weights.at(name, name).weight(&[pairs])?)
            }
        },
    };
    match (tensor, settings.kind()?) {
        (Some(tensor), _) => divide(&mut frequencies, &tensor.name, &tensor.to_f32())?,
        (None, Some("llama3")) => settings.llama3(&mut frequencies)?,
        (None, Some("longrope" | "su")) => magnitude *= settings.long_rope(&mut frequencies, is_long()?)?,
        _ => {}
    }

    let stretch = settings.stretch(overrides)?;
    match stretch.scaling {
        RopeScaling::None => {}
        RopeScaling::Linear => frequencies.iter_mut().for_each(|frequency| *frequency /= stretch.factor),
        RopeScaling::Yarn => {
            settings.yarn(&mut frequencies, base, &stretch)?;
            magnitude *= settings.yarn_magnitude(stretch.factor)?;
        }
    }
    let frequencies = frequencies.into_iter().map(|frequency| frequency as f32).collect();
    Ok((Arc::new(Rope::new(head_width, pairing, frequencies, magnitude as f32)), stretch.context))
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
    config: &'a Config<'a>,
    /// The object in `config.json` that holds the scaling: transformers 5 renamed it, and prefers the old name.
    section: &'static str,
    lineage: Lineage,
}

impl<'a> RopeSettings<'a> {
    fn new(config: &'a Config<'a>, lineage: Lineage) -> Self {
        Self {
            config,
            lineage,
            section: if config.has_section("rope_scaling") { "rope_scaling" } else { "rope_parameters" },
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.section)
    }

    fn positive(&self, gguf: &str, name: &str) -> Setting<f32> {
        self.config.positive(gguf, &self.key(name))
    }

    fn rotated_width(&self, head_width: usize) -> Result<usize> {
        let share = self.positive(ABSENT, "partial_rotary_factor");
        let share = share.or_else(self.config.positive(ABSENT, "partial_rotary_factor"));
        let share = share.must_be("at most 1", |&share| share <= 1.0);
        let share = share.refuse("a partly rotated head in this architecture", |&share| {
            share != 1.0 && self.lineage != Lineage::Phi
        })?;
        let turned = share.filter(|&share| share != 1.0).map(|share| (head_width as f32 * share) as usize);
        let width = self.config.count("rope.dimension_count", if turned.is_some() { ABSENT } else { "head_dim" });
        let width = width.with_default(turned.or(Some(head_width)));
        width.must_be("even", |width| width.is_multiple_of(2)).at_most(head_width).required()
    }

    fn base(&self) -> Result<f32> {
        let base = self.positive("rope.freq_base", "rope_theta").or_else(self.config.positive(ABSENT, "rope_theta"));
        base.must_be("above 1", |&base| base > 1.0).or(10_000.0)
    }

    fn kind(&self) -> Result<Option<&'a str>> {
        let own: &[&str] = match self.lineage {
            Lineage::Llama => &["default", "linear", "yarn", "llama3"],
            Lineage::Phi => &["default", "longrope", "su"],
        };
        let known = self.config.by_format(&["none", "linear", "yarn"][..], own);
        let kind = self.config.get("rope.scaling.type", &self.key("rope_type"));
        kind.or_else(self.config.get(ABSENT, &self.key("type")))
            .refuse("this RoPE scaling", |kind| !known.contains(kind))
    }

    fn stated_context(&self) -> Result<usize> {
        let context = self.config.count("context_length", "max_position_embeddings");
        context.with_default(self.config.by_format(None, Some(2048))).required()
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
            None if self.config.by_format(true, false) => RopeScaling::Linear,
            None if self.positive(ABSENT, "factor").optional()?.is_some() => {
                return Err(ModelError::MissingSetting { key: self.key("rope_type") });
            }
            _ => return Ok((RopeScaling::None, None)),
        };
        if self.config.by_format(true, false) {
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
    fn long_rope(&self, frequencies: &mut [f64], is_long: bool) -> Result<f64> {
        let key = self.key(if is_long { "long_factor" } else { "short_factor" });
        divide(frequencies, &key, &self.config.get::<Vec<f32>>(ABSENT, &key).required()?)?;
        let original = self.original_context().must_be("above 1", |&tokens| tokens > 1).required()? as f64;
        let factor =
            self.positive(ABSENT, "factor").optional()?.map_or(self.stated_context()? as f64 / original, f64::from);
        let implied = (1.0 + libm::log(factor.max(1.0)) / libm::log(original)).sqrt();
        Ok(self.positive(ABSENT, "attention_factor").optional()?.map_or(implied, f64::from))
    }

    /// The same idea as Llama 3's, but blended by the pair's index (arXiv:2309.00071).
    fn yarn(&self, frequencies: &mut [f64], base: f64, stretch: &Stretch) -> Result<()> {
        let mix = self.config.get("rope.scaling.yarn_ext_factor", ABSENT);
        mix.refuse("a partial mix of YaRN", |&mix: &f32| mix != 1.0 && mix != -1.0)?;
        let pairs = frequencies.len() as f64;
        let pair_turning =
            |turns: f32| pairs * libm::log(stretch.original as f64 / (TAU * f64::from(turns))) / libm::log(base);
        let mut first = pair_turning(self.positive("rope.scaling.yarn_beta_fast", "beta_fast").or(32.0)?);
        let mut last = pair_turning(self.positive("rope.scaling.yarn_beta_slow", "beta_slow").or(1.0)?);
        if self.config.get(ABSENT, &self.key("truncate")).or(true)? {
            (first, last) = (first.floor(), last.ceil());
        }
        // Both transformers and llama.cpp clamp to the last number of the head, not to its last pair.
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            *frequency = blend(*frequency, stretch.factor, ramp(pair as f64, first, last));
        }
        Ok(())
    }

    fn yarn_magnitude(&self, factor: f64) -> Result<f64> {
        if let Some(stated) = self.positive("rope.scaling.yarn_attn_factor", "attention_factor").optional()? {
            return Ok(stated.into());
        }
        let multiplier = self.config.get("rope.scaling.yarn_log_multiplier", ABSENT);
        multiplier.refuse("YaRN's log multiplier in this architecture", |&multiplier: &f32| multiplier != 0.0)?;
        let sharpen = |weight: f32| 1.0 + 0.1 * f64::from(weight) * libm::log(factor.max(1.0));
        let weight = |name| self.config.non_negative(ABSENT, &self.key(name)).or(0.0);
        let (rotated, all) = (weight("mscale")?, weight("mscale_all_dim")?);
        Ok(if rotated > 0.0 && all > 0.0 { sharpen(rotated) / sharpen(all) } else { sharpen(1.0) })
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
