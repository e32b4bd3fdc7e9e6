//! One dispatch, as plain data.

use minijinja::Value;

use super::tensor::{Sites, Tensor};
use crate::gpu::shader::{Binding, Shader};

#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub(crate) struct Dispatch {
    /// The workgroups in each plane.
    pub workgroups: usize,
    pub planes: usize,
    /// The uniform `call`: the views, then the scalars.
    pub views: Vec<[u32; 4]>,
    pub arguments: Vec<u32>,
    /// What to bind, in the order of the shader's bindings.
    pub tensors: Vec<Tensor>,
    pub shader: Shader,
    pub work: Work,
}

/// The least that a dispatch must do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    pub multiplies: f64,
    pub bytes: f64,
    /// The time expected of a recurrent kernel, which the two counts would put too low.
    pub seconds: f64,
}

impl Dispatch {
    pub fn new(name: &'static str) -> Self {
        Self {
            workgroups: 1,
            planes: 1,
            shader: Shader { name, ..Shader::default() },
            ..Self::default()
        }
    }

    pub fn read(self, name: &'static str, tensor: impl Into<Option<Tensor>>) -> Self {
        self.bind(name, tensor.into(), false)
    }

    pub fn write(self, name: &'static str, tensor: impl Into<Option<Tensor>>) -> Self {
        self.bind(name, tensor.into(), true)
    }

    /// A second view into a buffer that is bound under another name.
    pub fn view(mut self, name: &'static str, tensor: Tensor) -> Self {
        self.shader.views.push(name);
        self.views.push(tensor.view());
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

    pub fn over(self, sites: Sites) -> Self {
        self.number("rows", sites.rows).number("steps", sites.steps).read("words", sites.words)
    }

    pub fn workgroups(self, workgroups: usize) -> Self {
        Self { workgroups, ..self }
    }

    pub fn planes(self, planes: usize) -> Self {
        Self { planes, ..self }
    }

    pub fn doing(self, work: Work) -> Self {
        Self { work, ..self }
    }

    fn argument(mut self, name: &'static str, scalar: &'static str, bits: u32) -> Self {
        self.shader.arguments.push((name, scalar));
        self.arguments.push(bits);
        self
    }

    fn bind(mut self, name: &'static str, tensor: Option<Tensor>, writable: bool) -> Self {
        let Some(tensor) = tensor else { return self };
        self.shader.bindings.push(Binding { name, element: tensor.element, writable });
        self.tensors.push(tensor);
        self.view(name, tensor)
    }
}

/// `count` dispatches, taken from `cycle` in turn. The step kernel's position in time goes up by
/// one every `per_position` of them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launch {
    pub count: usize,
    pub per_position: usize,
    pub cycle: Vec<Dispatch>,
}

impl From<Dispatch> for Launch {
    fn from(dispatch: Dispatch) -> Self {
        Self { count: 1, per_position: 1, cycle: vec![dispatch] }
    }
}
