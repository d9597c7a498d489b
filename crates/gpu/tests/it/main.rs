//! The GPU stage against the reference interpreter. Tests that need an adapter are ignored; `.ci/gpu` runs them.

#![allow(clippy::unwrap_used, reason = "tests")]

#[path = "../../../cpu/tests/it/cases.rs"]
mod cases;
mod kernels;
#[path = "../../../cpu/tests/it/random.rs"]
mod random;
mod stages;
#[path = "../../../cpu/tests/it/steps.rs"]
mod steps;
mod translation;

use std::sync::LazyLock;

use puna_gpu::{Abilities, Adapter, Gpu, GpuStage, Program, adapters};
use puna_plan::Plan;

fn adapter() -> &'static Adapter {
    adapters().first().expect("there is no adapter; install a Vulkan driver such as Mesa's")
}

static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open(adapter()).unwrap());

/// The least that WebGPU promises.
const MODEST: Abilities = Abilities {
    has_subgroups: false,
    has_f16: false,
    buffer_bytes: 128 << 20,
    workgroup_bytes: 16 << 10,
    submission_products: usize::MAX,
};

fn program(plan: &Plan, abilities: Abilities) -> Program {
    Program::new(plan, std::slice::from_ref(&(0..plan.nodes().len())), steps::capacity(plan), abilities).unwrap()
}

fn gpu_with(plan: &Plan, abilities: Abilities) -> GpuStage {
    GpuStage::new(&GPU, program(plan, abilities), None).unwrap()
}

fn gpu(plan: &Plan) -> GpuStage {
    gpu_with(plan, adapter().abilities)
}
