//! The windows of Conv, MaxPool and AveragePool nodes.

use super::graph::OnnxNode;
use crate::{Error, Result, Window, limits};

impl OnnxNode {
    /// The window along each axis of the kernel. `sizes` has that of the input, where it is fixed.
    pub fn windows(&self, kernel: &[usize], sizes: &[Option<usize>]) -> Result<Vec<Window>> {
        let list = |name: &str, count: usize, default: usize| {
            let Some(attribute) = self.attribute(name) else { return Ok(vec![default; count]) };
            let number = |&it: &i64| {
                usize::try_from(it).ok().filter(|it| (default..=limits::WINDOW).contains(it))
            };
            let numbers = attribute.integers.iter().map(number).collect::<Option<Vec<_>>>();
            numbers.filter(|numbers| numbers.len() == count).ok_or_else(|| self.misfit())
        };
        let rank = kernel.len();
        if sizes.len() != rank || !kernel.iter().all(|size| (1..=limits::WINDOW).contains(size)) {
            return Err(self.misfit());
        }
        let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
        let pads = list("pads", 2 * rank, 0)?;
        let window = |axis: usize| {
            let window = Window::new(kernel[axis]).stride(strides[axis]).dilation(dilations[axis]);
            let window = match self.text("auto_pad") {
                None | Some(b"NOTSET" | b"") => window.padding(pads[axis], pads[rank + axis]),
                Some(b"VALID") => window,
                Some(mode @ (b"SAME_UPPER" | b"SAME_LOWER")) => {
                    window.same_at(sizes[axis], mode == b"SAME_LOWER").ok_or_else(|| {
                        self.refuse("pads by the length, which the graph's input leaves open")
                    })?
                }
                Some(_) => return Err(self.refuse("has an unknown auto_pad")),
            };
            // A last window may then end past the padding, but must start before it.
            let [before, after] = window.padding;
            let rounded_up = (after + window.stride - 1).min(window.reach()).max(after);
            Ok(window.padding(
                before,
                if self.integer("ceil_mode", 0) == 0 { after } else { rounded_up },
            ))
        };
        (0..rank).map(window).collect()
    }

    pub fn kernel_shape(&self) -> Result<Vec<usize>> {
        let sizes = self.attribute("kernel_shape").into_iter().flat_map(|it| &it.integers);
        sizes.map(|&size| size.try_into().map_err(|_| self.misfit())).collect()
    }

    pub fn not_over_time(&self) -> Error {
        self.refuse("slides along more than one axis, as on an image")
    }
}
