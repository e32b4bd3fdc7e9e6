//! Convolutions, pools and padding.

use ndarray::{ArrayD, Axis};

use super::Tracer;
use super::tensor::{AxisRole, Column, OnnxTensor, Steps, StepsOrigin, columns_of};
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::shapes::AxisSlice;
use crate::model::{Length, TimeRule};
use crate::{Activation, Dense, Layer, Operation, PadMode, Pooling, Result, Value, Window, limits};

/// The example of an open length that a stride has made too short to tell from other sizes.
const SHORTEST_OPEN: usize = 37;

impl Tracer<'_> {
    /// The steps that a layer makes of others. `value` is what it gives.
    pub fn steps_after(
        &mut self,
        node: &OnnxNode,
        before: Steps,
        layer: &Layer,
        value: Value,
    ) -> Result<Steps> {
        let length = match layer.time_rule() {
            TimeRule::Steps(length) if length != Length::SAME => length,
            _ => return Ok(before),
        };
        let example = length.of(before.example);
        let follows =
            length.stride == 1 && length.most == limits::STEPS && (example > 1 || !before.is_open);
        let steps = match before.origin {
            _ if example == 0 && !before.is_open => return Err(node.refuse("leaves no steps")),
            StepsOrigin::Fixed => return Ok(Steps::fixed(example)),
            _ if follows => Steps { origin: StepsOrigin::Derived(value), example, ..before },
            // A slice of the first or last few steps has as many as it asks for.
            _ if example == length.most => Steps {
                origin: StepsOrigin::Derived(value),
                example,
                growth: Growth::of(self.timelines.len() + 1),
                is_open: false,
            },
            _ => Steps {
                origin: StepsOrigin::Derived(value),
                example: if before.is_open && example < 2 { SHORTEST_OPEN } else { example },
                growth: Growth::of(self.timelines.len() + 1),
                is_open: before.is_open,
            },
        };
        self.timelines.push(steps);
        Ok(steps)
    }

    /// Conv, MaxPool and AveragePool. One axis is time, and the kernel must span any other.
    pub fn slide(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let weights =
            node.optional(1).map(|id| self.constants.sized_weights(node, id)).transpose()?;
        let kernel = match (&weights, node.operator == "Conv") {
            (Some(weights), true) => weights.shape().get(2..).unwrap_or_default().to_vec(),
            _ => node.kernel_shape()?,
        };
        if kernel.is_empty() || x.rank() != kernel.len() + 2 {
            return Err(node.misfit());
        }
        let is_framed = x.roles[0].has_time() && x.step_count() > 1 && x.rank() == 3;
        if let Some(weights) = weights.clone().filter(|_| is_framed) {
            let x = (1..3).try_fold(x, |x, axis| self.as_features(node, x, axis, None))?;
            let window = node.windows(&kernel, &[Some(x.extent(2))])?[0];
            let layer = self.constants.convolution(node, weights, 0, window)?;
            self.conversions += 1;
            return self.convolve_frames(node, x, &layer);
        }
        let x = self.as_batch(node, x, 0)?;
        let x = self.as_features(node, x, 1, None)?;
        let is_open =
            |axis: usize| x.roles[axis].has_time() && x.steps.is_some_and(|it| it.is_open);
        let sizes = Vec::from_iter(
            (2..x.rank()).map(|axis| (!is_open(axis)).then(|| self.shape(&x)[axis])),
        );
        let windows = node.windows(&kernel, &sizes)?;
        let spans = |&at: &usize| {
            let Window { size, dilation, padding, .. } = windows[at];
            let can_join = weights.is_some() && node.integer("group", 1) == 1 && dilation == 1;
            sizes[at] == Some(size) && padding == [0; 2] && (size == 1 || can_join)
        };
        let mut sliding = (0..kernel.len()).filter(|at| !spans(at) || x.roles[at + 2].has_time());
        let (at, is_dense) =
            sliding.next().map_or((0, node.integer("group", 1) == 1), |at| (at, false));
        if sliding.next().is_some() {
            return Err(node.not_over_time());
        }
        let Some(weights) = weights else { return self.pool(node, x, at + 2, windows[at]) };
        let mut layer = self.constants.convolution(node, weights, at, windows[at])?;
        let mut shape = vec![1; x.rank()];
        shape[1] = layer.weights.dim().0;
        if is_dense {
            let order = Vec::from_iter((0..x.rank()).filter(|&axis| axis != 2).chain([2]));
            let (outputs, inputs, taps) = layer.weights.dim();
            let weights = layer.weights.into_shape_with_order((outputs, inputs * taps));
            let dense = Dense {
                weights: weights.expect("it is row-major"),
                bias: layer.bias,
                activation: Activation::Linear,
            };
            let y = self.dense(node, &x.clone().permuted(&order).list(), dense)?;
            return Ok(OnnxTensor { columns: columns_of(y, 0, &shape), ..x });
        }
        let x = self.as_time(node, x, at + 2)?;
        let x = self.in_order(node, x)?;
        let padded = self.sequence(node, &x, &x.list())?;
        let (mut steps, source) = (x.steps.expect("it has a time axis"), padded);
        let (source, window) = self.layers.draft.absorb_zeros(source, layer.window);
        if source != padded {
            steps = self.steps_of_source(steps, padded);
        }
        layer.window = window;
        self.windowed(node, OnnxTensor { steps: Some(steps), ..x }, (layer.into(), source), &shape)
    }

    /// The steps of the value that a window or a padding layer read.
    fn steps_of_source(&self, steps: Steps, value: Value) -> Steps {
        self.layers.steps_before.get(&value).copied().unwrap_or(steps)
    }

    fn windowed(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        (layer, source): (Layer, Value),
        shape: &[usize],
    ) -> Result<OnnxTensor> {
        let (before, rule) =
            (x.steps.expect("it has a time axis"), layer.window().expect("it has one"));
        let y = self.layer(node, layer, &[source])?;
        self.layers.steps_before.insert(y, before);
        let steps =
            self.steps_after(node, before, &Operation::Pool(Pooling::Mean, rule).into(), y)?;
        Ok(OnnxTensor {
            columns: columns_of(y, 0, shape),
            steps: Some(steps),
            is_integer: false,
            ..x
        })
    }

    /// A convolution whose last steps are cut off, as one that pads that much less.
    pub fn shorten_padding(
        &mut self,
        node: &OnnxNode,
        x: &OnnxTensor,
        value: Value,
        count: usize,
    ) -> Result<Option<OnnxTensor>> {
        let Some((Layer::Convolution(layer), &[source])) = self.layers.draft.layer(value) else {
            return Ok(None);
        };
        let Window { stride: 1, padding: [before, after], .. } = layer.window else {
            return Ok(None);
        };
        if count > after || x.list() != self.columns(value) {
            return Ok(None);
        }
        self.constants.charge::<f32>(layer.weights.shape())?;
        let mut layer = layer.clone();
        layer.window = layer.window.padding(before, after - count);
        let steps = x.steps.map(|steps| self.steps_of_source(steps, value));
        let y = self.windowed(
            node,
            OnnxTensor { steps, ..x.clone() },
            (layer.into(), source),
            x.columns.shape(),
        )?;
        if let (Some(Value::Layer(new)), Value::Layer(old)) = (y.value(), value) {
            self.layers.draft.nodes[new].name = self.layers.draft.nodes[old].name.clone();
        }
        Ok(Some(y))
    }

    fn pool(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        axis: usize,
        window: Window,
    ) -> Result<OnnxTensor> {
        let is_padded =
            node.attribute("pads").is_some_and(|it| it.integers.iter().any(|&pad| pad != 0))
                || node.text("auto_pad").is_some_and(|mode| mode.starts_with(b"SAME"));
        let pooling = match node.integer("count_include_pad", 0) != 0 && is_padded {
            _ if node.operator == "MaxPool" => Pooling::Max,
            true if node.integer("ceil_mode", 0) != 0 && window.stride > 1 => {
                return Err(node.refuse("counts its padding, but not what ceil_mode adds to it"));
            }
            true => Pooling::Mean,
            false => Pooling::MeanInside,
        };
        let x = self.as_time(node, x, axis)?;
        let x = self.in_order(node, x)?;
        self.over_steps(node, x, Operation::Pool(pooling, window).into())
    }

    /// Applies a layer without weights that changes the number of steps.
    pub fn over_steps(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        layer: Layer,
    ) -> Result<OnnxTensor> {
        let before = x.steps.expect("it has a time axis");
        let (y, value) =
            self.each_feature(node, x, |this, x| this.layer(node, layer.clone(), &[x]))?;
        self.layers.steps_before.insert(value, before);
        Ok(OnnxTensor { steps: Some(self.steps_after(node, before, &layer, value)?), ..y })
    }

    pub fn pad(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let mut x = self.input(node, 0)?;
        let mode = match node.text("mode") {
            None | Some(b"constant") => PadMode::Zeros,
            Some(b"reflect") => PadMode::Reflect,
            Some(b"edge") => PadMode::Edge,
            Some(_) => return Err(node.refuse("has a mode other than constant, reflect and edge")),
        };
        let fill = self.constants.number(node, 2)?.unwrap_or(node.float("value", 0.0));
        let pads = self.constants.list(node, "pads", 1)?.unwrap_or_default();
        node.optional(1).map_or(Ok(()), |id| self.constants.check_fixed(node, id))?;
        let axes = self.constants.list(node, "axes", 3)?.unwrap_or((0..x.rank() as i64).collect());
        if pads.len() != 2 * axes.len()
            || pads.iter().any(|pad| pad.unsigned_abs() > limits::WINDOW as u64)
        {
            return Err(node.misfit());
        }
        for (index, &axis) in axes.iter().enumerate() {
            let (axis, [before, after]) =
                (node.axis(axis, x.rank())?, [pads[index], pads[axes.len() + index]]);
            let (start, end) = ((-before).max(0), if after < 0 { after } else { i64::MAX });
            x = self.cut(
                node,
                x,
                &AxisSlice { axis, start, end, step: 1, growth: [Growth::Fixed; 2] },
            )?;
            x = match [before, after].map(|pad| pad.max(0) as usize) {
                [0, 0] => x,
                padding if x.roles[axis] == AxisRole::Time => {
                    self.pad_steps(node, x, (mode, fill), padding)?
                }
                padding => self.pad_features(node, x, axis, (mode, fill), padding)?,
            };
        }
        Ok(x)
    }

    fn pad_steps(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        (mode, fill): (PadMode, f32),
        padding: [usize; 2],
    ) -> Result<OnnxTensor> {
        let (x, layer) = (self.in_order(node, x)?, Layer::from(Operation::Pad(mode, padding)));
        // Padding that gives back what a window took does so only in rows that are long enough.
        let length = x.step_count() + padding[0] + padding[1];
        let is_whole = |it: &Steps| {
            matches!(it.origin, StepsOrigin::Input(_)) && !it.is_open && it.example == length
        };
        let x = if self.timelines.iter().any(is_whole) { self.tie(node, x)? } else { x };
        let padded = self.over_steps(node, x.clone(), layer.clone())?;
        if mode != PadMode::Zeros || fill == 0.0 {
            return Ok(padded);
        }
        let number = |number| ArrayD::from_elem(vec![1; x.rank()], Column::Number(number)).into();
        let inside =
            self.over_steps(node, OnnxTensor { columns: number(1.0), ..x.clone() }, layer)?;
        self.choose(
            node,
            [OnnxTensor { steps: padded.steps, ..inside }, padded, OnnxTensor::plain(number(fill))],
        )
    }

    fn pad_features(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        axis: usize,
        (mode, fill): (PadMode, f32),
        [before, after]: [usize; 2],
    ) -> Result<OnnxTensor> {
        let mut x = self.as_features(node, x, axis, None)?;
        let (mut shape, last) =
            (x.columns.shape().to_vec(), x.columns.len_of(Axis(axis)) as isize - 1);
        shape[axis] += before + after;
        self.constants.charge::<Column>(&shape)?;
        let source = |mut index: ndarray::IxDyn| {
            let at = index[axis] as isize - before as isize;
            index[axis] = match mode {
                PadMode::Zeros => at,
                PadMode::Reflect => last - (last - at.abs()).abs(),
                PadMode::Edge => at.clamp(0, last),
            } as usize;
            x.columns.get(index).copied().unwrap_or(Column::Number(fill))
        };
        x.columns = ArrayD::from_shape_fn(shape, source).into();
        Ok(x)
    }
}
