//! A checkpoint's tensors, each asked for by its GGUF name and its Hugging Face name at once, with its shape.
//!
//! When converting, each that is taken is noted under its GGUF name.

mod adapter;
mod index;
mod order;
pub(crate) mod rearrange;

use puna_format::Tensor;
use puna_plan::{Linear, PlanError};

use crate::export::Recorder;
use crate::{ModelError, Result, config::ABSENT};
pub(crate) use adapter::Adapter;
pub use adapter::is_adapter;
pub(crate) use index::Index;
pub(crate) use order::Order;
use order::Orders;

/// The tensors of a model and of its adapters.
pub(crate) struct Weights<'a> {
    index: Index<'a>,
    adapters: Vec<Adapter<'a>>,
    recorder: Recorder,
}

impl<'a> Weights<'a> {
    pub fn new(index: Index<'a>, adapters: Vec<Adapter<'a>>, recorder: Recorder) -> Self {
        Self { index, adapters, recorder }
    }

    pub fn root(&'a self) -> Scope<'a> {
        Scope::new(self, String::new(), String::new())
    }

    pub fn refuse_unused(&self) -> Result<()> {
        self.index.unused().map_or(Ok(()), |(name, others)| Err(ModelError::UnusedTensor { name, others }))?;
        self.adapters.iter().try_for_each(Adapter::refuse_unused)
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
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    weights: &'a Weights<'a>,
    gguf: String,
    hugging_face: String,
    orders: Orders,
    is_transposed: bool,
    is_precise: bool,
}

fn decodable(tensor: Tensor) -> Result<Tensor> {
    if tensor.ty.can_decode() { Ok(tensor) } else { Err(PlanError::Type { name: tensor.name, ty: tensor.ty }.into()) }
}

impl<'a> Scope<'a> {
    fn new(weights: &'a Weights<'a>, gguf: String, hugging_face: String) -> Self {
        Self { weights, gguf, hugging_face, orders: Orders::default(), is_transposed: false, is_precise: false }
    }

    /// A module within this one. A format in which it is [`ABSENT`] adds nothing to the prefix.
    pub fn at(&self, gguf: &str, hugging_face: &str) -> Self {
        let join = |prefix: &str, name| if name == ABSENT { prefix.to_owned() } else { format!("{prefix}{name}.") };
        Self::new(self.weights, join(&self.gguf, gguf), join(&self.hugging_face, hugging_face))
    }

    /// One of a numbered list of modules.
    pub fn item(&self, index: usize) -> Self {
        let index = index.to_string();
        self.at(&index, &index)
    }

    /// Says that GGUF has this module's outputs in another order.
    pub fn with_rows(mut self, order: Option<Order>) -> Self {
        self.orders.rows = order;
        self
    }

    /// The same for its inputs.
    pub fn with_columns(mut self, order: Order) -> Self {
        self.orders.columns = Some(order);
        self
    }

    /// Says whether Hugging Face has its weight as `[inputs, outputs]`.
    pub fn transposed(self, is_transposed: bool) -> Self {
        Self { is_transposed, ..self }
    }

    /// Says that GGUF keeps its weight as F32.
    pub fn precise(self) -> Self {
        Self { is_precise: true, ..self }
    }

    pub fn is_gguf(&self) -> bool {
        self.weights.index.is_gguf
    }

    /// The rows of this module's weight, for the sizes that a format may leave unstated.
    pub fn rows(&self) -> Result<usize> {
        let weight = self.weights.index.find(&self.name("weight"))?;
        Ok(weight.shape.first().copied().filter(|_| !weight.data.is_empty()).unwrap_or(1))
    }

    /// The same for a matrix that may have a single row, which GGUF does not tell from a vector.
    pub fn rows_of_width(&self, width: usize) -> Result<usize> {
        Ok((self.weights.index.find(&self.name("weight"))?.shape.iter().product::<usize>() / width).max(1))
    }

    /// That of a tensor that the file may have in more than one layout.
    pub fn shape(&self, leaf: &str) -> Result<&'a [usize]> {
        Ok(&self.weights.index.find(&self.name(leaf))?.shape)
    }

    pub fn has(&self, leaf: &str) -> bool {
        self.weights.index.find(&self.name(leaf)).is_ok()
    }

    pub fn has_weight(&self) -> bool {
        self.has("weight")
    }

    /// Lets this module's tensors go unused. They can still be found and taken.
    pub fn ignore(&self) {
        self.weights.index.ignore(&self.name(""));
    }

    /// A tensor of any type, as the file has it. Shapes are outermost first, as in PyTorch.
    pub fn take_raw(&self, leaf: &str, shape: &[usize]) -> Result<Tensor> {
        self.weights.index.take(&self.name(leaf), shape)
    }

    /// A tensor of numbers, as the file has it. Whoever takes it this way must also [`note`](Self::note) it.
    pub fn take(&self, leaf: &str, shape: &[usize]) -> Result<Tensor> {
        decodable(self.take_raw(leaf, shape)?)
    }

    /// Notes what GGUF has under `leaf`, given in the order of the model's own files.
    pub fn note(&self, leaf: &str, make: impl FnOnce() -> Tensor) {
        self.weights.recorder.tensor(format!("{}{leaf}", self.gguf), self.is_precise, || {
            let (tensor, change) = (self.orders.rows_of(&make(), (self.is_gguf(), true)), (self.is_gguf(), true));
            if tensor.shape.len() == 2 { self.orders.columns_of(&tensor, change) } else { tensor }
        });
    }

    /// This module's weight.
    pub fn matrix(&self, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        let matrix = match self.is_transposed && !self.is_gguf() {
            true => rearrange::transpose(&self.take("weight", &[columns, rows])?),
            false => self.take("weight", &[rows, columns])?,
        };
        self.note("weight", || matrix.clone());
        Ok(matrix)
    }

    /// A small tensor that has this shape in GGUF, where it is `convert` of the numbers that Hugging Face has.
    pub fn converted(
        &self,
        [gguf, hugging_face]: [&str; 2],
        shape: &[usize],
        convert: fn(f32) -> f32,
    ) -> Result<Vec<f32>> {
        let numbers = match self.is_gguf() {
            true => self.take(gguf, shape)?.to_f32(),
            false => {
                let tensor =
                    self.take(hugging_face, &[shape.iter().product()]).or_else(|_| self.take(hugging_face, shape))?;
                tensor.to_f32().into_iter().map(convert).collect()
            }
        };
        self.clone().precise().note(gguf, || Tensor::from_f32(gguf, shape, &numbers));
        Ok(numbers)
    }

    /// A small tensor that is the same in both formats.
    pub fn numbers(&self, leaves: [&str; 2], shape: &[usize]) -> Result<Vec<f32>> {
        self.converted(leaves, shape, |number| number)
    }

    /// This module as a linear layer of shape `[outputs, inputs]`.
    pub fn linear(&self, shape: [usize; 2], bias: Bias) -> Result<Linear> {
        let weight = self.matrix(shape)?;
        let is_biased = matches!(bias, Bias::Yes) || (matches!(bias, Bias::IfPresent) && self.has("bias"));
        let bias = is_biased.then(|| self.numbers(["bias"; 2], &shape[..1])).transpose()?;
        self.adapt(Linear { weight, bias: bias.map(Into::into), changes: Vec::new() })
    }

    /// The linear layers, of so many `outputs` each, whose rows this module holds one after another.
    pub fn fused<const N: usize>(&self, outputs: [usize; N], inputs: usize, bias: Bias) -> Result<[Linear; N]> {
        let (whole, mut start) = (self.linear([outputs.iter().sum(), inputs], bias)?, 0);
        Ok(outputs.map(|count| {
            start += count;
            whole.outputs(start - count..start)
        }))
    }

    /// Linear layers, each with its outputs, that a GGUF file may have fused into this module.
    pub fn separate<const N: usize>(
        &self,
        parts: [(Scope, usize); N],
        inputs: usize,
        bias: Bias,
    ) -> Result<[Linear; N]> {
        let is_fused = self.is_gguf() && self.has_weight();
        let fused = is_fused.then(|| self.fused(parts.each_ref().map(|part| part.1), inputs, bias)).transpose()?;
        let read = |(index, (part, outputs)): (usize, &(Scope, usize))| match &fused {
            Some(fused) => part.adapt(fused[index].clone()),
            None => part.linear([*outputs, inputs], bias),
        };
        let linears = parts.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| linears[index].clone()))
    }

    fn adapt(&self, mut linear: Linear) -> Result<Linear> {
        for (number, adapter) in self.weights.adapters.iter().enumerate() {
            linear.changes.extend(adapter.change(number, self, [linear.weight.shape[0], linear.weight.shape[1]])?);
        }
        Ok(linear)
    }

    fn name(&self, leaf: &str) -> String {
        format!("{}{leaf}", if self.is_gguf() { &self.gguf } else { &self.hugging_face })
    }
}
