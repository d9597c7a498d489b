//! Llama 1 to 3 and their relatives: pre-normalised layers of rotary grouped-query attention and SwiGLU.

use puna_plan::{Activation, Builder, Heads, Mask, Pairing, Plan};

use crate::config::{ABSENT, Config};
use crate::rope::{self, Lineage};
use crate::weights::{Bias, Scope};
use crate::{Overrides, Result};

/// What sets the relatives apart.
pub(super) struct Variant {
    /// Of Q, K and V.
    pub input_bias: Bias,
    /// Of attention's output.
    pub output_bias: Bias,
    pub mlp_bias: Bias,
    /// Each head of Q and K is normalised before it is rotated.
    pub has_head_norms: bool,
    /// Q, K and V are one matrix, and so are the gate and up.
    pub is_fused: bool,
    pub window: Option<usize>,
    pub pairing: Pairing,
    pub rope: Lineage,
    /// The norms' epsilon, where `config.json` has none.
    pub epsilon: f32,
}

impl Default for Variant {
    fn default() -> Self {
        Self {
            input_bias: Bias::No,
            output_bias: Bias::No,
            mlp_bias: Bias::No,
            has_head_norms: false,
            is_fused: false,
            window: None,
            pairing: Pairing::Halves,
            rope: Lineage::Llama,
            epsilon: 1e-6,
        }
    }
}

pub(super) fn describe(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    let bias = |key| config.get(ABSENT, key).or(false).map(|has| config.by_format(Bias::IfPresent, has.into()));
    let (input_bias, mlp_bias) = (bias("attention_bias")?, bias("mlp_bias")?);
    // Conversion to GGUF reorders the rows of Q and K so that the numbers which rotate together are neighbours.
    let pairing = config.by_format(Pairing::Adjacent, Pairing::Halves);
    let variant = Variant { input_bias, output_bias: input_bias, mlp_bias, pairing, ..Variant::default() };
    build(config, weights, overrides, variant)
}

pub(super) fn build(
    config: &Config,
    weights: &Scope,
    overrides: &Overrides,
    variant: Variant,
) -> Result<(Plan, usize)> {
    let Sizes { layers, width, hidden, heads, key_width, value_width, epsilon } = Sizes::read(config, variant.epsilon)?;
    let (rope, context) = rope::read(config, weights, overrides, key_width, (variant.pairing, variant.rope))?;
    let mask = variant.window.map_or(Mask::Causal, Mask::Window);
    let projected = [heads.query * key_width, heads.key_value * key_width, heads.key_value * value_width];
    let scale = 1.0 / (key_width as f32).sqrt();

    let model = weights.at(ABSENT, "model");
    let (embedding, head) = (model.at("token_embd", "embed_tokens"), weights.at("output", "lm_head"));
    let tied = config.get(ABSENT, "tie_word_embeddings").or(config.by_format(true, false))?;
    let head = if tied && !head.has_weight() { &embedding } else { &head };
    let vocabulary = config.count("vocab_size", "vocab_size").or(embedding.rows()?)?;

    let mut plan = Builder::default();
    let mut x = plan.embed(embedding.weight(&[vocabulary, width])?.clone())?;
    for index in 0..layers {
        let layer = model.at("blk", "layers").item(index);
        let (attention, mlp) = (layer.at(ABSENT, "self_attn"), layer.at(ABSENT, "mlp"));

        let h = plan.rms_norm(x, layer.at("attn_norm", "input_layernorm").weight(&[width])?, epsilon)?;
        let [q, k, v] = if variant.is_fused {
            attention.at("attn_qkv", "qkv_proj").fused(projected, width)?
        } else {
            let part =
                |gguf, hf, index: usize| attention.at(gguf, hf).linear([projected[index], width], variant.input_bias);
            [part("attn_q", "q_proj", 0)?, part("attn_k", "k_proj", 1)?, part("attn_v", "v_proj", 2)?]
        };
        let (mut q, mut k, v) = (plan.linear(h, q)?, plan.linear(h, k)?, plan.linear(h, v)?);
        if variant.has_head_norms {
            q = plan.head_norm(q, attention.at("attn_q_norm", "q_norm").weight(&[key_width])?, epsilon)?;
            k = plan.head_norm(k, attention.at("attn_k_norm", "k_norm").weight(&[key_width])?, epsilon)?;
        }
        let (q, k) = (plan.rope(q, &rope)?, plan.rope(k, &rope)?);
        let mut h = plan.attention([q, k, v], heads, scale, mask)?;
        if index + 1 == layers {
            // Nothing from here on reaches the cache, so only the rows whose logits are wanted go on.
            (h, x) = (plan.select_rows(h)?, plan.select_rows(x)?);
        }
        let h = plan.linear(
            h,
            attention.at("attn_output", "o_proj").linear([width, heads.query * value_width], variant.output_bias)?,
        )?;
        x = plan.add(x, h)?;

        let h = plan.rms_norm(x, layer.at("ffn_norm", "post_attention_layernorm").weight(&[width])?, epsilon)?;
        let part = |gguf, hf, shape| mlp.at(gguf, hf).linear(shape, variant.mlp_bias);
        let [gate, up] = if variant.is_fused {
            mlp.at("ffn_up", "gate_up_proj").fused([hidden; 2], width)?
        } else {
            [part("ffn_gate", "gate_proj", [hidden, width])?, part("ffn_up", "up_proj", [hidden, width])?]
        };
        let down = part("ffn_down", "down_proj", [width, hidden])?;
        let h = plan.gated_feed_forward(h, [gate, up, down], Activation::Silu)?;
        x = plan.add(x, h)?;
    }
    let x = plan.rms_norm(x, model.at("output_norm", "norm").weight(&[width])?, epsilon)?;
    plan.linear(x, head.linear([vocabulary, width], Bias::No)?)?;
    Ok((plan.finish()?, context))
}

struct Sizes {
    layers: usize,
    width: usize,
    hidden: usize,
    heads: Heads,
    key_width: usize,
    value_width: usize,
    epsilon: f32,
}

impl Sizes {
    fn read(config: &Config, usual_epsilon: f32) -> Result<Self> {
        config.get("expert_count", "num_local_experts").refuse("a mixture of experts", |&count: &usize| count > 0)?;
        config.get("attention.causal", "is_causal").refuse("bidirectional attention", |&causal: &bool| !causal)?;
        let activation = config.get(ABSENT, "hidden_act");
        activation.refuse("this activation in this architecture", |name: &&str| !["silu", "swish"].contains(name))?;

        let width = config.count("embedding_length", "hidden_size").required()?;
        let epsilon = config.non_negative("attention.layer_norm_rms_epsilon", "rms_norm_eps");
        Ok(Self {
            layers: config.layers("block_count", "num_hidden_layers").required()?,
            width,
            hidden: config.count("feed_forward_length", "intermediate_size").required()?,
            heads: config.heads()?,
            key_width: config.head_width("attention.key_length", "head_dim", width)?,
            value_width: config.head_width("attention.value_length", "head_dim", width)?,
            epsilon: epsilon.with_default(config.by_format(None, Some(usual_epsilon))).required()?,
        })
    }
}
