//! A checkpoint's tensors, each asked for by its GGUF name and its Hugging Face name at once, with its shape.

use std::cell::RefCell;
use std::collections::HashSet;

use puna_format::{Checkpoint, Settings, Tensor};
use puna_plan::{Linear, PlanError};

use crate::{ModelError, Result, config::ABSENT, error::excerpt};

/// Endings of buffers that old checkpoints saved although they follow from the settings.
const REDUNDANT: [&str; 1] = [".rotary_emb.inv_freq"];

/// The tensors, and which of them the model has taken.
pub(crate) struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    taken: RefCell<HashSet<&'a str>>,
}

impl<'a> Weights<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, taken: RefCell::default() }
    }

    pub fn root(&'a self) -> Scope<'a> {
        Scope { weights: self, gguf: String::new(), hugging_face: String::new() }
    }

    /// A tensor left over means a variant that the plan would get wrong.
    pub fn refuse_unused(&self) -> Result<()> {
        let taken = self.taken.borrow();
        let names = self.checkpoint.tensors().iter().map(|tensor| tensor.name.as_str());
        let mut unused = names.filter(|name| !taken.contains(name) && !REDUNDANT.iter().any(|end| name.ends_with(end)));
        unused
            .next()
            .map_or(Ok(()), |name| Err(ModelError::UnusedTensor { name: excerpt(name), others: unused.count() }))
    }
}

/// Whether a linear layer has a bias.
#[derive(Clone, Copy)]
pub(crate) enum Bias {
    No,
    Yes,
    /// GGUF has no setting for it.
    IfPresent,
}

impl From<bool> for Bias {
    fn from(has: bool) -> Self {
        if has { Self::Yes } else { Self::No }
    }
}

/// A module: the tensors under one prefix, which is spelled out for both formats.
pub(crate) struct Scope<'a> {
    weights: &'a Weights<'a>,
    gguf: String,
    hugging_face: String,
}

impl<'a> Scope<'a> {
    /// A module within this one. A format in which it is [`ABSENT`] adds nothing to the prefix.
    pub fn at(&self, gguf: &str, hugging_face: &str) -> Self {
        let join = |prefix: &str, name| if name == ABSENT { prefix.to_owned() } else { format!("{prefix}{name}.") };
        Self {
            weights: self.weights,
            gguf: join(&self.gguf, gguf),
            hugging_face: join(&self.hugging_face, hugging_face),
        }
    }

    /// One of a numbered list of modules.
    pub fn item(&self, index: usize) -> Self {
        let index = index.to_string();
        self.at(&index, &index)
    }

    /// The rows of this module's weight, for the sizes that a format may leave unstated.
    pub fn rows(&self) -> Result<usize> {
        Ok(self.find("weight")?.shape.first().copied().unwrap_or(1))
    }

    pub fn has_weight(&self) -> bool {
        self.find("weight").is_ok()
    }

    /// This module's weight. Shapes are outermost first, as in PyTorch.
    pub fn weight(&self, shape: &[usize]) -> Result<&'a Tensor> {
        self.take("weight", shape)
    }

    /// This module as a linear layer of shape `[outputs, inputs]`.
    pub fn linear(&self, shape: [usize; 2], bias: Bias) -> Result<Linear> {
        let weight = self.weight(&shape)?.clone();
        let biased = match bias {
            Bias::No => false,
            Bias::Yes => true,
            Bias::IfPresent => self.find("bias").is_ok(),
        };
        let bias = if biased { Some(self.take("bias", &shape[..1])?.to_f32().into()) } else { None };
        Ok(Linear { weight, bias })
    }

    /// The linear layers, of so many `outputs` each, whose rows this module's weight holds one after another.
    pub fn fused<const N: usize>(&self, outputs: [usize; N], inputs: usize) -> Result<[Linear; N]> {
        let rows = outputs.iter().sum();
        let (whole, mut start) = (self.weight(&[rows, inputs])?, 0);
        Ok(outputs.map(|count| {
            let bytes = start..start + count * (whole.data.len() / rows);
            start = bytes.end;
            Tensor { shape: vec![count, inputs], data: whole.data.slice(bytes), ..whole.clone() }.into()
        }))
    }

    fn find(&self, leaf: &str) -> Result<&'a Tensor> {
        let name = match self.weights.checkpoint.settings() {
            Settings::Gguf(_) => format!("{}{leaf}", self.gguf),
            Settings::HuggingFace { .. } => format!("{}{leaf}", self.hugging_face),
        };
        self.weights.checkpoint.tensor(&name).ok_or(ModelError::MissingTensor { name })
    }

    fn take(&self, leaf: &str, shape: &[usize]) -> Result<&'a Tensor> {
        let tensor = self.find(leaf)?;
        if tensor.shape != shape {
            let (name, found) = (tensor.name.clone(), tensor.shape.clone());
            return Err(ModelError::MisshapenTensor { name, found, expected: shape.to_vec() });
        }
        if !tensor.ty.can_decode() {
            return Err(PlanError::Type { name: tensor.name.clone(), ty: tensor.ty }.into());
        }
        self.weights.taken.borrow_mut().insert(&tensor.name);
        Ok(tensor)
    }
}
