//! Llama 1 to 3 and their relatives: pre-normalised layers of rotary grouped-query attention and SwiGLU.

use puna_plan::{Activation, Builder, Heads, Mask, Pairing, Plan};

use crate::config::{ABSENT, Config};
use crate::weights::{Bias, Scope};
use crate::{Overrides, Result, rope};

pub(super) fn describe(config: &Config, weights: &Scope, overrides: &Overrides) -> Result<(Plan, usize)> {
    let Sizes { layers, width, hidden, heads, key_width, value_width, epsilon } = Sizes::read(config)?;
    let bias = |key| config.get(ABSENT, key).or(false).map(|has| config.by_format(Bias::IfPresent, has.into()));
    let (attention_bias, mlp_bias) = (bias("attention_bias")?, bias("mlp_bias")?);
    // Conversion to GGUF reorders the rows of Q and K so that the numbers which rotate together are neighbours.
    let pairing = config.by_format(Pairing::Adjacent, Pairing::Halves);
    let (rope, context) = rope::read(config, weights, overrides, key_width, pairing)?;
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
        let attention = |gguf, hf, shape| layer.at(ABSENT, "self_attn").at(gguf, hf).linear(shape, attention_bias);
        let mlp = |gguf, hf, shape| layer.at(ABSENT, "mlp").at(gguf, hf).linear(shape, mlp_bias);

        let h = plan.rms_norm(x, layer.at("attn_norm", "input_layernorm").weight(&[width])?, epsilon)?;
        let q = plan.linear(h, attention("attn_q", "q_proj", [heads.query * key_width, width])?)?;
        let k = plan.linear(h, attention("attn_k", "k_proj", [heads.key_value * key_width, width])?)?;
        let v = plan.linear(h, attention("attn_v", "v_proj", [heads.key_value * value_width, width])?)?;
        let (q, k) = (plan.rope(q, &rope)?, plan.rope(k, &rope)?);
        let mut h = plan.attention([q, k, v], heads, scale, Mask::Causal)?;
        if index + 1 == layers {
            // Nothing from here on reaches the cache, so only the rows whose logits are wanted go on.
            (h, x) = (plan.select_rows(h)?, plan.select_rows(x)?);
        }
        let h = plan.linear(h, attention("attn_output", "o_proj", [width, heads.query * value_width])?)?;
        x = plan.add(x, h)?;

        let h = plan.rms_norm(x, layer.at("ffn_norm", "post_attention_layernorm").weight(&[width])?, epsilon)?;
        let gate = mlp("ffn_gate", "gate_proj", [hidden, width])?;
        let up = mlp("ffn_up", "up_proj", [hidden, width])?;
        let down = mlp("ffn_down", "down_proj", [width, hidden])?;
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
    fn read(config: &Config) -> Result<Self> {
        config.get("expert_count", "num_local_experts").refuse("a mixture of experts", |&count: &usize| count > 0)?;
        config.get("attention.causal", "is_causal").refuse("bidirectional attention", |&causal: &bool| !causal)?;
        let activation = config.get(ABSENT, "hidden_act");
        activation.refuse("this activation in a Llama model", |name: &&str| !["silu", "swish"].contains(name))?;

        let width = config.count("embedding_length", "hidden_size").required()?;
        let epsilon = config.non_negative("attention.layer_norm_rms_epsilon", "rms_norm_eps");
        Ok(Self {
            layers: config.layers("block_count", "num_hidden_layers").required()?,
            width,
            hidden: config.count("feed_forward_length", "intermediate_size").required()?,
            heads: config.heads()?,
            key_width: config.head_width("attention.key_length", "head_dim", width)?,
            value_width: config.head_width("attention.value_length", "head_dim", width)?,
            epsilon: epsilon.with_default(config.by_format(None, Some(1e-6))).required()?,
        })
    }
}
