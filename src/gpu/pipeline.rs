//! Compiles one shader.

use wgpu::{BindGroupLayout, BufferBindingType, ComputePipeline, Device, ShaderRuntimeChecks};

use super::context::guard;
use super::shader::Shader;
use crate::Result;

/// Binding 0 is the call's arguments, 1 the step index, and the storage buffers follow.
#[derive(Clone)]
pub(super) struct KernelPipeline {
    pub pipeline: ComputePipeline,
    pub layout: BindGroupLayout,
}

impl KernelPipeline {
    pub fn compile(device: &Device, shader: &Shader, checks: bool) -> Result<Self> {
        let label = Some(shader.name);
        let source = wgpu::ShaderSource::Wgsl(shader.source()?.into());
        let storage = (shader.bindings.iter())
            .map(|binding| BufferBindingType::Storage { read_only: !binding.writable });
        let kinds = [BufferBindingType::Uniform; 2].into_iter().chain(storage);
        let entries: Vec<_> = (0..)
            .zip(kinds)
            .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty,
                    has_dynamic_offset: binding == 1,
                    min_binding_size: None,
                },
                count: None,
            })
            .collect();
        let checks =
            if checks { ShaderRuntimeChecks::checked() } else { ShaderRuntimeChecks::unchecked() };

        guard(device, || {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            // SAFETY: the source is this crate's own. Its loops count to sizes or to a budget, and its
            // divisors are sizes of at least 1. Indices come from the planner's views, each of
            // which `Program::new` has compared with its buffer; the only index read from a
            // buffer is a token, which the kernels compare with the table's size first.
            let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label,
                entries: &entries,
            });
            let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: None,
                // Kernels write workgroup memory before they read it, and Metal zeroes it slowly.
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Self { pipeline, layout }
        })
    }
}
