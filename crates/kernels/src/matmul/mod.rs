//! Matrices times tokens.
//!
//! A matrix is packed in stripes of 64 rows, and a stripe is multiplied a slab of columns at a time. A few tokens
//! decode the slab in registers. More decode it once, into the cache, and share tiles with all types of its shape.

pub(crate) mod dense;
mod dot;
mod float_scaled;
mod formats;
mod inputs;
mod int_scaled;
mod kernel;
mod layout;

use puna_format::TensorType;

pub use inputs::Recipe;
pub(crate) use kernel::Pace;
use layout::Layout;

use crate::{Ahead, Isa, LANES, Line};

/// Vectors across a stripe.
pub(crate) const PANELS: usize = 4;

/// Rows in a stripe.
pub const STRIPE_ROWS: usize = PANELS * LANES;

/// One token's results for a stripe.
pub type Sums = [Line; PANELS];

/// Some neighbouring tokens, as a [`Recipe`] prepared them.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// From the first token's first slab on.
    pub lines: &'a [Line],
    /// The lines from one of a token's slabs to its next.
    pub stride: usize,
}

/// What one thread needs to multiply.
#[repr(C)]
pub struct Workspace {
    /// Tell it what comes next before each stripe.
    pub ahead: Ahead,
    pub(crate) unpacked: [Line; 96 * PANELS],
    /// Never used. A core's own prefetcher follows unpacking far past its end, and would take lines from the thread whose
    /// workspace lies next. That cost up to 20% of a prompt's speed on Zen 3.
    margin: [Line; 1024],
}

impl Default for Workspace {
    fn default() -> Self {
        Self { ahead: Ahead::default(), unpacked: [Line::default(); _], margin: [Line::default(); _] }
    }
}

type Multiply = fn(Isa, &[u8], Inputs, &mut [Sums], &mut Workspace);

/// The recipe of `$kernel` on `$isa`, and its [`Multiply`].
macro_rules! entry {
    ($isa:expr, $kernel:ty) => {{
        use $crate::{isa::dispatch, matmul::kernel, simd::Simd};
        fn recipe<S: Simd>(_: S) -> Recipe {
            Recipe(<$kernel as kernel::Kernel<S>>::FORM)
        }
        let multiply: Multiply = |isa, stripe, inputs, sums, workspace| {
            dispatch!(isa, s => kernel::multiply::<_, $kernel>(s, stripe, inputs, sums, workspace))
        };
        (dispatch!($isa, s => recipe(s)), multiply)
    }};
}
use entry;

/// The kernels for matrices of one type and width.
#[derive(Clone, Copy)]
pub struct Matmul {
    isa: Isa,
    layout: Layout,
    recipe: Recipe,
    multiply: Multiply,
}

impl Matmul {
    /// `None` if the type has no kernel, or `columns` is zero or not a whole number of its blocks.
    pub fn new(isa: Isa, ty: TensorType, columns: usize) -> Option<Self> {
        let row_bytes = ty.row_bytes(columns).filter(|&bytes| bytes > 0)?;
        let (fields, (recipe, multiply)) = formats::find(isa, ty)?;
        Some(Self { isa, layout: Layout { fields, row_bytes }, recipe, multiply })
    }

    /// How to prepare the inputs.
    pub fn recipe(&self) -> Recipe {
        self.recipe
    }

    /// The size of a row in its file.
    pub fn row_bytes(&self) -> usize {
        self.layout.row_bytes
    }

    /// The size of a packed stripe, which is a whole number of [`Line`]s.
    pub fn stripe_bytes(&self) -> usize {
        self.layout.stripe_bytes()
    }

    /// Packs up to [`STRIPE_ROWS`] rows.
    pub fn pack(&self, rows: &[u8], stripe: &mut [u8]) {
        self.layout.pack(self.isa, rows, stripe);
    }

    /// Copies a row out of a packed stripe, as its file has it.
    pub fn restore(&self, stripe: &[u8], row: usize, bytes: &mut [u8]) {
        self.layout.restore(stripe, row, &mut bytes[..self.row_bytes()]);
    }

    /// Sets `sums` to a packed stripe's products with as many tokens.
    pub fn multiply(&self, stripe: &[u8], inputs: Inputs, sums: &mut [Sums], workspace: &mut Workspace) {
        (self.multiply)(self.isa, stripe, inputs, sums, workspace);
    }
}
