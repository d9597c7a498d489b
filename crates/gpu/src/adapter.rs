//! Finds the machine's GPUs.

use std::sync::OnceLock;

use wgpu::{AdapterInfo, Backend, Backends, DeviceType, DownlevelFlags, Features};

/// The most buffers that a kernel binds.
const BINDINGS: u32 = 12;

/// Kernels address a buffer's bytes with 32 bits, and some drivers take those as signed.
const MOST_BUFFER_BYTES: u64 = (1 << 31) - 256;

/// Drivers reset a GPU that spends a few seconds on one submission. A slow integrated one does this many in less than one.
const SUBMISSION_PRODUCTS: usize = 1 << 34;

/// `total_subgroups.wgsl` has room for the sums of subgroups no smaller than this.
const LEAST_SUBGROUP: u32 = 4;

/// What an adapter is, the most wanted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A GPU with memory of its own.
    Discrete,
    /// One that shares the machine's.
    Integrated,
    /// A driver that computes on the CPU.
    Software,
}

/// What kernels may rely on. Claiming less than an adapter has is always safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// Sums within a subgroup.
    pub has_subgroups: bool,
    /// Arithmetic in F16.
    pub has_f16: bool,
    /// The most that one binding covers.
    pub buffer_bytes: u64,
    /// A workgroup's shared memory.
    pub workgroup_bytes: usize,
    /// The multiply-adds after which a step goes on in another submission.
    pub submission_products: usize,
}

/// A GPU that can run the kernels.
#[derive(Debug)]
pub struct Adapter {
    /// `gpu0`, `gpu1` and so on.
    pub name: String,
    /// What its driver calls it.
    pub description: String,
    /// Vulkan, Metal or DirectX 12.
    pub api: &'static str,
    /// What it is.
    pub kind: Kind,
    /// What it can do.
    pub abilities: Abilities,
    pub(crate) inner: wgpu::Adapter,
}

/// The machine's adapters, by kind. With no driver there are none. The first call loads the drivers, which takes a while.
pub fn adapters() -> &'static [Adapter] {
    static ADAPTERS: OnceLock<Vec<Adapter>> = OnceLock::new();
    ADAPTERS.get_or_init(|| {
        let settings = wgpu::InstanceDescriptor {
            backends: Backends::PRIMARY,
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let found = pollster::block_on(wgpu::Instance::new(settings.with_env()).enumerate_adapters(Backends::PRIMARY));
        let able: Vec<_> = found.into_iter().filter(is_able).collect();
        let infos: Vec<_> = able.iter().map(wgpu::Adapter::get_info).collect();
        let usable = able.into_iter().enumerate().filter(|&(index, _)| !is_twin(&infos, index));
        let mut adapters: Vec<_> = usable.map(|(_, adapter)| Adapter::new(adapter)).collect();
        adapters.sort_by_key(|adapter| adapter.kind);
        adapters.iter_mut().enumerate().for_each(|(index, adapter)| adapter.name = format!("gpu{index}"));
        adapters
    })
}

fn is_able(adapter: &wgpu::Adapter) -> bool {
    let limits = adapter.limits();
    adapter.get_downlevel_capabilities().flags.contains(DownlevelFlags::COMPUTE_SHADERS)
        && limits.max_storage_buffers_per_shader_stage >= BINDINGS
        && limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) >= 256
}

/// Whether adapter `index` is a GPU that another one stands for. Windows shows a GPU through two APIs, of which only
/// Vulkan tells its memory, and Vulkan shows it once for each of its drivers.
fn is_twin(all: &[AdapterInfo], index: usize) -> bool {
    let own = &all[index];
    let is_alike = |other: &AdapterInfo| {
        other.backend == Backend::Vulkan && (other.vendor, other.device) == (own.vendor, own.device)
    };
    if own.backend != Backend::Vulkan {
        return all.iter().any(is_alike);
    }
    let slot = &own.device_pci_bus_id;
    !slot.is_empty() && all[..index].iter().any(|other| is_alike(other) && other.device_pci_bus_id == *slot)
}

impl Adapter {
    fn new(inner: wgpu::Adapter) -> Self {
        let (info, limits, features) = (inner.get_info(), inner.limits(), inner.features());
        Self {
            name: String::new(),
            description: info.name,
            api: match info.backend {
                Backend::Metal => "Metal",
                Backend::Dx12 => "DirectX 12",
                _ => "Vulkan",
            },
            kind: match info.device_type {
                DeviceType::DiscreteGpu => Kind::Discrete,
                DeviceType::Cpu => Kind::Software,
                _ => Kind::Integrated,
            },
            abilities: Abilities {
                has_subgroups: features.contains(Features::SUBGROUP) && info.subgroup_min_size >= LEAST_SUBGROUP,
                has_f16: features.contains(Features::SHADER_F16),
                buffer_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MOST_BUFFER_BYTES),
                workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
                submission_products: SUBMISSION_PRODUCTS,
            },
            inner,
        }
    }

    /// All its memory and what is free of that now, in bytes, if its API tells.
    #[cfg(not(target_vendor = "apple"))]
    #[allow(unsafe_code, reason = "wgpu does not pass on what Vulkan knows")]
    pub fn memory(&self) -> Option<[u64; 2]> {
        use ash::vk;
        // SAFETY: the handle is only asked for properties, and is not destroyed.
        let adapter = unsafe { self.inner.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let (instance, device) = (adapter.shared_instance(), adapter.raw_physical_device());
        // SAFETY: the device came from this instance.
        let properties = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
        let heaps = properties.memory_heaps_as_slice().iter().enumerate();
        let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let (index, heap) = local.max_by_key(|(_, heap)| heap.size)?;
        let has_budget = adapter.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME);
        if !has_budget || instance.instance_api_version() < vk::API_VERSION_1_1 {
            return Some([heap.size; 2]);
        }
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut extended = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the function is part of Vulkan 1.1, and the device has the extension.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut extended) };
        Some([heap.size, budget.heap_budget[index].saturating_sub(budget.heap_usage[index])])
    }

    /// All its memory and what is free of that now, in bytes, if its API tells.
    #[cfg(target_vendor = "apple")]
    pub fn memory(&self) -> Option<[u64; 2]> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of some cards of one make are left out, given each one's API and slot.
    fn twins<const N: usize>(cards: [(Backend, &str); N]) -> [bool; N] {
        let infos = cards.map(|(backend, slot)| AdapterInfo {
            device_pci_bus_id: slot.into(),
            ..AdapterInfo::new(DeviceType::DiscreteGpu, backend)
        });
        std::array::from_fn(|index| is_twin(&infos, index))
    }

    #[test]
    fn a_gpu_counts_once_however_many_drivers_show_it() {
        use Backend::{Dx12, Vulkan};
        let (first, second) = ("0000:01:00.0", "0000:02:00.0");
        assert_eq!(twins([(Vulkan, first), (Vulkan, second), (Vulkan, first)]), [false, false, true]);
        assert_eq!(twins([(Vulkan, ""), (Vulkan, "")]), [false, false]);
        assert_eq!(twins([(Dx12, first), (Vulkan, first)]), [true, false]);
        assert_eq!(twins([(Dx12, first), (Dx12, first)]), [false, false]);
    }
}
