//! A program's buffers, pipelines and bind groups on a device.

use puna_plan::Slots;

use crate::kernel::{GRID_WIDTH, Resource};
use crate::program::Dispatch;
use crate::weights::Shard;
use crate::{Gpu, GpuError, Program};

/// Weights go to the device in pieces of this size, so that loading never holds more of them.
const UPLOAD_BYTES: usize = 32 << 20;

pub(crate) struct Buffers {
    table: wgpu::Buffer,
    values: Vec<wgpu::Buffer>,
    constants: Vec<wgpu::Buffer>,
    shards: Vec<wgpu::Buffer>,
    caches: Vec<Vec<wgpu::Buffer>>,
}

impl Buffers {
    pub fn new(gpu: &Gpu, program: &Program) -> Result<Self, GpuError> {
        let mut slots = Slots::default();
        let places: Vec<_> =
            program.values.iter().map(|value| slots.place(value.bytes, value.first_use..=value.last_use)).collect();
        let shared: Vec<_> = slots.sizes().map(|bytes| gpu.storage(bytes)).collect();
        let constant = |words: &Vec<u32>| {
            let buffer = gpu.storage(4 * words.len() as u64);
            gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(words));
            buffer
        };
        let buffers = Self {
            table: gpu.storage(program.table_bytes()),
            values: places.into_iter().map(|slot| shared[slot].clone()).collect(),
            constants: program.constants.iter().map(constant).collect(),
            shards: program.shards.iter().map(|shard| gpu.storage(shard.bytes())).collect(),
            caches: program.cache_bytes().map(|sizes| sizes.map(|bytes| gpu.storage(bytes)).collect()).collect(),
        };
        let mut bytes = Vec::new();
        program
            .shards
            .iter()
            .zip(&buffers.shards)
            .try_for_each(|(shard, buffer)| upload(gpu, shard, buffer, &mut bytes))?;
        Ok(buffers)
    }

    pub fn get(&self, resource: Resource) -> &wgpu::Buffer {
        match resource {
            Resource::Table => &self.table,
            Resource::Value(index) => &self.values[index],
            Resource::Constant(index) => &self.constants[index],
            Resource::Shard(index) => &self.shards[index],
            Resource::Cache(group, index) => &self.caches[group][index],
        }
    }
}

fn upload(gpu: &Gpu, shard: &Shard, buffer: &wgpu::Buffer, bytes: &mut Vec<u8>) -> Result<(), GpuError> {
    let at_once = (UPLOAD_BYTES / shard.row_bytes()).max(1);
    for first in shard.rows.clone().step_by(at_once) {
        shard.arrange(first..shard.rows.end.min(first + at_once), bytes);
        // The last piece was on its way while this one was arranged.
        gpu.wait()?;
        gpu.queue.write_buffer(buffer, ((first - shard.rows.start) * shard.row_bytes()) as u64, bytes);
        gpu.queue.submit([]);
    }
    Ok(())
}

/// A dispatch, ready to be recorded.
pub(crate) struct Bound {
    pub dispatch: Dispatch,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
}

impl Bound {
    pub fn record(&self, pass: &mut wgpu::ComputePass, workgroups: usize) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(workgroups.min(GRID_WIDTH) as u32, workgroups.div_ceil(GRID_WIDTH) as u32, 1);
    }
}

/// Compiles each shader when it is first bound.
pub(crate) struct Binder<'a> {
    gpu: &'a Gpu,
    buffers: &'a Buffers,
    shaders: &'a [String],
    compiled: Vec<Option<(wgpu::BindGroupLayout, wgpu::ComputePipeline)>>,
}

impl<'a> Binder<'a> {
    pub fn new(gpu: &'a Gpu, buffers: &'a Buffers, shaders: &'a [String]) -> Self {
        Self { gpu, buffers, shaders, compiled: vec![None; shaders.len()] }
    }

    pub fn bind(&mut self, dispatch: Dispatch) -> Bound {
        let device = &self.gpu.device;
        let (layout, pipeline) = self.compiled[dispatch.shader]
            .get_or_insert_with(|| compile(device, &self.shaders[dispatch.shader], &dispatch));
        let entry = |(binding, &(resource, _))| wgpu::BindGroupEntry {
            binding,
            resource: self.buffers.get(resource).as_entire_binding(),
        };
        let entries: Vec<_> = (0..).zip(&dispatch.bindings).map(entry).collect();
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        Bound { dispatch, pipeline: pipeline.clone(), bindings }
    }
}

#[allow(unsafe_code, reason = "a counter in every loop would keep compilers from unrolling any")]
fn compile(device: &wgpu::Device, text: &str, dispatch: &Dispatch) -> (wgpu::BindGroupLayout, wgpu::ComputePipeline) {
    let entry = |(binding, &(_, is_written)): (u32, &(Resource, bool))| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !is_written },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let (label, entries) = (Some(&*dispatch.name), (0..).zip(&dispatch.bindings).map(entry).collect::<Vec<_>>());
    let bindings = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layout = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&bindings)], immediate_size: 0 };
    let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.into()) };
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in the shaders counts up to a constant or to a count from a checked step. Bounds stay checked.
    let module = unsafe { device.create_shader_module_trusted(source, checks) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &module,
        entry_point: None,
        // Every kernel writes its shared memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    (bindings, pipeline)
}
