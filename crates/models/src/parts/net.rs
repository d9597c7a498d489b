//! A stack of layers between a table of embeddings and the results.

use puna_format::Tensor;
use puna_plan::{Builder, FeedForward, Function, Linear, Lookup, Norm, Rows, ValueId};

use crate::Result;
use crate::config::{ABSENT, Config};
use crate::weights::{Bias, Scope};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NormKind {
    Rms,
    /// Hugging Face has the weights less 1.
    RmsFromZero,
    Layer,
    LayerWithoutBias,
}

impl NormKind {
    pub fn read(self, module: &Scope, width: usize, epsilon: f32) -> Result<Norm> {
        let weight = match self {
            Self::RmsFromZero => module.converted(["weight"; 2], &[width], |weight| weight + 1.0)?,
            _ => module.numbers(["weight"; 2], &[width])?,
        };
        let bias = (self == Self::Layer).then(|| module.numbers(["bias"; 2], &[width])).transpose()?;
        let is_centered = matches!(self, Self::Layer | Self::LayerWithoutBias);
        Ok(Norm { is_centered, bias: bias.map(Into::into), ..Norm::rms(weight, epsilon) })
    }
}

/// A model under construction.
pub(crate) struct Net<'a> {
    pub plan: &'a mut Builder,
    pub config: &'a Config<'a>,
    pub weights: &'a Scope<'a>,
    pub layers: usize,
    pub width: usize,
    pub epsilon: f32,
    norms: NormKind,
    table: Option<Tensor>,
    is_in_last_layer: bool,
    skips_stored_head: bool,
}

impl<'a> Net<'a> {
    /// `usual_epsilon` is for a `config.json` that has none.
    pub fn new(
        plan: &'a mut Builder,
        config: &'a Config,
        weights: &'a Scope,
        norms: NormKind,
        usual_epsilon: f32,
    ) -> Result<Self> {
        let key = match norms {
            NormKind::Rms | NormKind::RmsFromZero => "attention.layer_norm_rms_epsilon",
            NormKind::Layer | NormKind::LayerWithoutBias => "attention.layer_norm_epsilon",
        };
        let epsilon = config.non_negative(key, "rms_norm_eps|layer_norm_epsilon|layer_norm_eps|norm_epsilon");
        let epsilon = epsilon.with_default(config.by_format(None, Some(usual_epsilon))).required()?;
        let width = config.count("embedding_length", "hidden_size|n_embd|d_model").required()?;
        // GGUF counts the layers of a head for drafting among the model's own.
        let all = config.layers("block_count", "num_hidden_layers|n_layer|n_layers|num_layers").required()?;
        let drafting = config.unnoted().get("nextn_predict_layers", ABSENT).at_most(all - 1).or(0)?;
        (all - drafting..all).for_each(|index| weights.at("blk", ABSENT).item(index).ignore());
        Ok(Self {
            plan,
            config,
            weights,
            layers: all - drafting,
            width,
            epsilon,
            norms,
            table: None,
            is_in_last_layer: false,
            skips_stored_head: false,
        })
    }

    /// The tokens' embeddings, from the table that Hugging Face has under `name`.
    pub fn embed(&mut self, name: &str) -> Result<ValueId> {
        let table = self.weights.at("token_embd", name);
        let vocabulary = self.config.count("vocab_size", "vocab_size").or(table.rows()?)?;
        let table = self.table.insert(table.matrix([vocabulary, self.width])?);
        Ok(self.plan.embed(table.clone(), Lookup::Input)?)
    }

    /// The same for a decoder, which GGUF files and `config.json` can each turn into something else.
    pub fn embed_for_decoder(&mut self, name: &str) -> Result<ValueId> {
        self.config.expect_switch("attention.causal", "is_causal", true, "bidirectional attention")?;
        self.embed(name)
    }

    /// `x` plus a row of `table`.
    pub fn add_embedding(&mut self, x: ValueId, table: Tensor, lookup: Lookup) -> Result<ValueId> {
        let learnt = self.plan.embed(table, lookup)?;
        self.add(x, learnt)
    }

    /// Begins a layer, of the list that Hugging Face has under `name`.
    pub fn layer(&mut self, name: &str, index: usize) -> Scope<'a> {
        self.is_in_last_layer = index + 1 == self.layers;
        self.weights.at("blk", name).item(index)
    }

    /// The size of a feed-forward block, or else four times the width.
    pub fn hidden_or_fourfold(&self, hugging_face: &str) -> Result<usize> {
        self.config.count("feed_forward_length", hugging_face).or(4 * self.width)
    }

    /// Normalises whole rows.
    pub fn norm(&mut self, x: ValueId, module: &Scope) -> Result<ValueId> {
        self.norm_heads(x, module, self.plan.width(x))
    }

    /// Normalises each head, all with one weight.
    pub fn norm_heads(&mut self, x: ValueId, module: &Scope, width: usize) -> Result<ValueId> {
        Ok(self.plan.norm(x, self.norms.read(module, width, self.epsilon)?)?)
    }

    pub fn linear(&mut self, x: ValueId, module: &Scope, outputs: usize, bias: Bias) -> Result<ValueId> {
        Ok(self.plan.linear(x, module.linear([outputs, self.plan.width(x)], bias)?)?)
    }

    /// Several layers on one input. Back ends fuse them.
    pub fn linears<const N: usize>(&mut self, x: ValueId, linears: [Linear; N]) -> Result<[ValueId; N]> {
        let mut values = [x; N];
        for (value, linear) in values.iter_mut().zip(linears) {
            *value = self.plan.linear(x, linear)?;
        }
        Ok(values)
    }

    /// In the last layer, keeps only the rows of which something is asked. Call it once nothing more is to be remembered.
    pub fn narrow(&mut self, x: ValueId) -> Result<ValueId> {
        Ok(if self.is_in_last_layer { self.plan.select_rows(x, Rows::Selected)? } else { x })
    }

    /// Projects what attention or a recurrent layer gave back to the model's width.
    pub fn output(&mut self, mixed: ValueId, module: &Scope, bias: Bias) -> Result<ValueId> {
        let mixed = self.narrow(mixed)?;
        self.linear(mixed, module, self.width, bias)
    }

    /// `x + change`, in the rows that `change` has.
    pub fn add(&mut self, x: ValueId, change: ValueId) -> Result<ValueId> {
        let x = self.plan.select_rows(x, self.plan.rows(change))?;
        Ok(self.plan.add(x, change)?)
    }

    /// A block whose gate, if it has one, and whose up and down layers are these modules.
    pub fn feed_forward(
        &mut self,
        x: ValueId,
        (gate, up, down): (Option<Scope>, Scope, Scope),
        hidden: usize,
        activation: Function,
        bias: Bias,
    ) -> Result<ValueId> {
        let gate = gate.map(|gate| gate.linear([hidden, self.width], bias)).transpose()?;
        let (up, down) = (up.linear([hidden, self.width], bias)?, down.linear([self.width, hidden], bias)?);
        Ok(self.plan.feed_forward(x, FeedForward { gate, up, down, activation })?)
    }

    /// A gated block under Llama's names. In GGUF they end with `suffix`.
    pub fn gated(
        &mut self,
        x: ValueId,
        (mlp, suffix): (&Scope, &str),
        hidden: usize,
        activation: Function,
        bias: Bias,
    ) -> Result<ValueId> {
        let [gate, up, down] =
            ["gate", "up", "down"].map(|part| mlp.at(&format!("ffn_{part}{suffix}"), &format!("{part}_proj")));
        self.feed_forward(x, (Some(gate), up, down), hidden, activation, bias)
    }

    /// A block without a gate, whose two layers have these names in Hugging Face.
    pub fn ungated(
        &mut self,
        x: ValueId,
        (layer, [up, down]): (&Scope, [&str; 2]),
        hidden: usize,
        activation: Function,
        bias: Bias,
    ) -> Result<ValueId> {
        self.feed_forward(x, (None, layer.at("ffn_up", up), layer.at("ffn_down", down)), hidden, activation, bias)
    }

    /// Leaves out the copy of the embeddings that a checkpoint with a tied head may have.
    pub fn skip_stored_head(&mut self) {
        self.head().ignore();
        self.skips_stored_head = true;
    }

    fn head(&self) -> Scope<'a> {
        self.weights.at("output", "lm_head")
    }

    /// Ends a decoder with the norm that Hugging Face has under `name`, and returns its logits if it has a head.
    pub fn finish(&mut self, x: ValueId, name: &str, is_usually_tied: bool, bias: Bias) -> Result<Option<ValueId>> {
        let norm = self.norms.read(&self.weights.at("output_norm", name), self.width, self.epsilon)?;
        let embedded = self.plan.select_rows(x, Rows::Embedded)?;
        let embedded = self.plan.norm(embedded, norm.clone())?;
        self.plan.set_embedding(embedded)?;

        let head = self.head();
        let is_tied = self.config.get(ABSENT, "tie_word_embeddings").or(is_usually_tied || self.config.is_gguf())?;
        let class = self.config.class().unwrap_or_default();
        let head = match (head.has_weight() && !self.skips_stored_head, self.table()) {
            (false, table) if is_tied => table.into(),
            (false, _) if class.ends_with("Model") && !class.ends_with("HeadModel") => return Ok(None),
            (_, table) => head.linear([table.shape[0], self.width], bias)?,
        };
        let predicted = self.plan.select_rows(x, Rows::Predicted)?;
        let predicted = self.plan.norm(predicted, norm)?;
        Ok(Some(self.plan.linear(predicted, head)?))
    }

    /// The tokens' embeddings.
    pub fn table(&self) -> Tensor {
        self.table.clone().unwrap_or_else(|| unreachable!("a family embeds its tokens first"))
    }
}
