//! One dispatch, as plain data.

use minijinja::Value;

use super::tensor::{BufferView, Extent, Positions};
use crate::gpu::shader::{Binding, Shader};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub(crate) struct Dispatch {
    /// The workgroups at each z index.
    pub workgroups: usize,
    /// The length of the third axis, which counts directions or the parts of a split-K sum.
    pub z_count: usize,
    /// The uniform `call`: the views, then the scalars.
    pub views: Vec<(BufferView, Extent)>,
    pub arguments: Vec<u32>,
    /// What to bind, in the order of the shader's bindings.
    pub tensors: Vec<BufferView>,
    pub shader: Shader,
    pub work: Work,
    /// What the kernel touches of a tensor that is bound with no extent of its own.
    usual_extent: Option<Extent>,
}

/// The least that a dispatch must do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    pub multiplies: f64,
    pub bytes: f64,
    /// The time expected of a recurrent kernel, which the two counts would put too low.
    pub seconds: f64,
    /// The time of a dispatch that usually does nothing, when it does run.
    pub standby_seconds: f64,
    /// The timesteps of a recurrent kernel. A phase is its share of one.
    pub steps: f64,
}

impl Work {
    pub fn scaled(self, factor: f64) -> Self {
        let Self { multiplies, bytes, seconds, standby_seconds, steps } = self;
        let [multiplies, bytes, seconds, standby_seconds, steps] =
            [multiplies, bytes, seconds, standby_seconds, steps].map(|x| factor * x);
        Self { multiplies, bytes, seconds, standby_seconds, steps }
    }
}

impl Dispatch {
    pub fn new(name: &'static str) -> Self {
        Self {
            workgroups: 1,
            z_count: 1,
            shader: Shader { name, ..Shader::default() },
            ..Self::default()
        }
    }

    pub fn read(self, name: &'static str, tensor: impl Into<Option<BufferView>>) -> Self {
        let extent = self.usual_extent.expect("`over` comes first");
        self.read_over(name, tensor, extent)
    }

    pub fn write(self, name: &'static str, tensor: impl Into<Option<BufferView>>) -> Self {
        let extent = self.usual_extent.expect("`over` comes first");
        self.write_over(name, tensor, extent)
    }

    pub fn read_over(
        self,
        name: &'static str,
        tensor: impl Into<Option<BufferView>>,
        extent: Extent,
    ) -> Self {
        self.bind(name, tensor.into(), extent, false)
    }

    pub fn write_over(
        self,
        name: &'static str,
        tensor: impl Into<Option<BufferView>>,
        extent: Extent,
    ) -> Self {
        self.bind(name, tensor.into(), extent, true)
    }

    /// A second view into a buffer that is bound under another name.
    pub fn view(mut self, name: &'static str, tensor: BufferView, extent: Extent) -> Self {
        self.shader.views.push(name);
        self.views.push((tensor, extent));
        self
    }

    pub fn number(self, name: &'static str, value: usize) -> Self {
        self.argument(name, "u32", value as u32)
    }

    pub fn real(self, name: &'static str, value: f32) -> Self {
        self.argument(name, "f32", value.to_bits())
    }

    /// A value for the template. Each new one costs a pipeline.
    pub fn constant(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.shader.constants.push((name, value.into()));
        self
    }

    /// Gives the kernel its sizes, which are then the extent of what is bound without one.
    pub fn over(self, positions: Positions, width: usize) -> Self {
        Self { usual_extent: Some(positions.extent(width)), ..self }
            .number("rows", positions.rows)
            .number("steps", positions.steps)
            .number("width", width)
            .read_over("flags", positions.flags, positions.extent(1))
    }

    /// Shaders run without bounds checks, so this is what keeps them within their buffers.
    pub fn check_views(&self) -> Result<()> {
        for (name, (tensor, extent)) in self.shader.views.iter().zip(&self.views) {
            if !tensor.holds(*extent, self.z_count) {
                return Err(Error::Gpu(format!(
                    "a fault in wgpu-rnn's planner: the {} kernel would take {extent:?} of its \
                     {name}, which is {tensor:?}",
                    self.shader.name
                )));
            }
        }
        Ok(())
    }

    pub fn workgroups(self, workgroups: usize) -> Self {
        Self { workgroups, ..self }
    }

    pub fn z_count(self, z_count: usize) -> Self {
        Self { z_count, ..self }
    }

    pub fn doing(self, work: Work) -> Self {
        Self { work, ..self }
    }

    fn argument(mut self, name: &'static str, scalar: &'static str, bits: u32) -> Self {
        self.shader.arguments.push((name, scalar));
        self.arguments.push(bits);
        self
    }

    fn bind(
        mut self,
        name: &'static str,
        tensor: Option<BufferView>,
        extent: Extent,
        writable: bool,
    ) -> Self {
        let Some(tensor) = tensor else { return self };
        self.shader.bindings.push(Binding { name, element: tensor.element, writable });
        self.tensors.push(tensor);
        self.view(name, tensor, extent)
    }
}

/// `count` dispatches, taken from `cycle` in turn. The step kernel's step index goes up by
/// one every `per_index` of them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launch {
    pub count: usize,
    pub per_index: usize,
    pub cycle: Vec<Dispatch>,
}

impl Launch {
    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.cycle.iter().cycle().take(self.count)
    }
}

impl From<Dispatch> for Launch {
    fn from(dispatch: Dispatch) -> Self {
        Self { count: 1, per_index: 1, cycle: vec![dispatch] }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Slot, copy};
    use super::*;

    #[test]
    fn a_view_that_leaves_its_buffer_is_refused() {
        let (positions, whole) = (
            Positions { rows: 3, steps: 4, flags: None },
            BufferView::batch_first(Slot::Masked, 3, 4, 5),
        );
        let fits = |input: BufferView, z_count| {
            copy(positions, 5, input, whole.in_slot(Slot::Losses))
                .z_count(z_count)
                .check_views()
                .is_ok()
        };
        assert!(fits(whole, 2) && fits(whole.reversed(4), 1));
        assert!(!fits(whole.starting(0, 0, 1), 1), "one value past the end");
        assert!(!fits(whole.reversed(3), 1), "one step before the start");
        assert!(!fits(whole.with_row_stride(21), 1));
        assert!(!fits(whole.with_z_stride(1), 2));
    }
}
