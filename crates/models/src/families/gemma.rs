//! Gemma 2 and 3: sliding and full attention in turn, with a norm on both sides of each block.

use puna_plan::{Builder, Function, Mask, Pairing, ValueId};
use serde_json::json;

use super::Outline;
use crate::Result;
use crate::config::{ABSENT, Config};
use crate::parts::{Attention, Net, NormKind};
use crate::rope::{self, Lineage};
use crate::weights::{Bias, Scope};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Two,
    Three,
}

pub(super) fn describe_2(plan: &mut Builder, config: &Config, weights: &Scope) -> Result<Outline> {
    let defaults = json!({"head_dim": 256, "sliding_window": 4096, "max_position_embeddings": 8192});
    build(plan, &config.assuming(&defaults), weights, Version::Two)
}

pub(super) fn describe_3(plan: &mut Builder, config: &Config, weights: &Scope) -> Result<Outline> {
    let defaults = json!({
        "head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096,
        "max_position_embeddings": 131_072, "rope_theta": 1e6,
    });
    build(plan, &config.assuming(&defaults), weights, Version::Three)
}

fn build(plan: &mut Builder, config: &Config, weights: &Scope, version: Version) -> Result<Outline> {
    config.expect_switch(ABSENT, "use_bidirectional_attention", false, "bidirectional attention")?;
    let net = &mut Net::new(plan, config, weights, NormKind::RmsFromZero, 1e-6)?;
    let hidden = config.count("feed_forward_length", "intermediate_size").required()?;
    let (period, largest, lineage) =
        if version == Version::Two { (2, 46, Lineage::Llama) } else { (6, 62, Lineage::Gemma) };
    let window = config.window()?.or((version == Version::Two).then_some(4096));
    let slides = config.layers_of_kind(SLIDING, net.layers, period)?;

    let mut full = Attention::read(config, net.width)?;
    // Published GGUF files do not state the scale, which is unusual only in the 27B models.
    let usual = if net.layers == largest { net.width / full.heads.query } else { full.key_width };
    let scalar = config.positive(ABSENT, "query_pre_attn_scalar").or(config.by_format(usual as f32, 256.0))?;
    full.scoring.scale = config.positive("attention.scale", ABSENT).or(1.0 / scalar.sqrt())?;
    full.scoring.cap = read_cap(config, "attn_logit_softcapping", (version == Version::Two).then_some(50.0))?;
    let rotation = rope::read(config, weights, full.key_width, (Pairing::Halves, lineage))?;
    full.rope = Some(rotation.rope);
    let rope =
        if version == Version::Two { full.rope.clone() } else { Some(rope::read_local(config, full.key_width)?) };
    let sliding = window.map_or(full.clone(), |window| Attention { mask: Mask::Window(window), rope, ..full.clone() });

    let mut x = embed(net)?;
    for (index, slides) in slides.into_iter().enumerate() {
        let (layer, attention) = (net.layer("layers", index), if slides { &sliding } else { &full });
        let module = layer.at(ABSENT, "self_attn");
        let h = net.norm(x, &layer.at("attn_norm", "input_layernorm"))?;
        let mut qkv = attention.project(net, h, &module, Bias::No)?;
        if version == Version::Three {
            qkv = attention.norm_heads(net, qkv, &module)?;
        }
        let h = attention.attend(net, qkv)?;
        x = add_attention(net, x, h, &layer)?;
        let h = feed_forward(net, x, &layer, hidden)?;
        x = add_feed_forward(net, x, h, &layer)?;
    }
    // llama.cpp refuses a file of Gemma 2 that has a separate head.
    if version == Version::Two && !config.is_gguf() && config.get(ABSENT, "tie_word_embeddings").or(true)? {
        net.skip_stored_head();
    }
    finish(net, x, (version == Version::Two).then_some(30.0))?;
    Ok(rotation.context.into())
}

/// How both formats list the sliding layers.
pub(super) const SLIDING: (&str, &str) = ("attention.sliding_window_pattern", "sliding_attention");

/// `null` and 0 mean that there is none.
fn read_cap(config: &Config, key: &str, usual: Option<f32>) -> Result<Option<f32>> {
    let cap =
        config.non_negative(key, key).with_default(if config.raw(key).is_some() { usual.map(|_| 0.0) } else { usual });
    Ok(cap.optional()?.filter(|&cap| cap > 0.0))
}

pub(super) fn embed(net: &mut Net) -> Result<ValueId> {
    net.config.expect_tanh_gelu("hidden_activation")?;
    let x = net.embed_for_decoder("embed_tokens")?;
    Ok(net.plan.map(x, Function::Scale((net.width as f32).sqrt()))?)
}

pub(super) fn add_attention(net: &mut Net, x: ValueId, mixed: ValueId, layer: &Scope) -> Result<ValueId> {
    let h = net.output(mixed, &layer.at("attn_output", "self_attn.o_proj"), Bias::No)?;
    let h = net.norm(h, &layer.at("post_attention_norm", "post_attention_layernorm"))?;
    net.add(x, h)
}

pub(super) fn feed_forward(net: &mut Net, x: ValueId, layer: &Scope, hidden: usize) -> Result<ValueId> {
    let h = net.norm(x, &layer.at("ffn_norm", "pre_feedforward_layernorm"))?;
    net.gated(h, (&layer.at(ABSENT, "mlp"), ""), hidden, Function::GeluTanh, Bias::No)
}

pub(super) fn add_feed_forward(net: &mut Net, x: ValueId, change: ValueId, layer: &Scope) -> Result<ValueId> {
    let h = net.norm(change, &layer.at("post_ffw_norm", "post_feedforward_layernorm"))?;
    net.add(x, h)
}

pub(super) fn finish(net: &mut Net, x: ValueId, usual_cap: Option<f32>) -> Result<()> {
    let cap = read_cap(net.config, "final_logit_softcapping", usual_cap)?;
    if let Some((logits, cap)) = net.finish(x, "norm", true, Bias::No)?.zip(cap) {
        net.plan.map(logits, Function::SoftCap(cap))?;
    }
    Ok(())
}
