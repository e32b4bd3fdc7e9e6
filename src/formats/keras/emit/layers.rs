//! The layers that read one tensor and keep its axes.

use ndarray::Array3;

use super::LayerEmitter;
use super::tensor::{Axes, Axis, KerasTensor};
use crate::formats::keras::activation::Relu;
use crate::formats::keras::append::{dense, embedding};
use crate::formats::keras::plan::LayerPlan;
use crate::formats::keras::store::Variable;
use crate::formats::keras::weightless::Weightless;
use crate::formats::keras::window::{ConvolutionPlan, WindowPlan};
use crate::{Activation, Arithmetic, Convolution, Operation, Padding, Result, Value, Window};

impl LayerEmitter<'_> {
    pub(super) fn layer(
        &mut self,
        plan: &LayerPlan,
        inputs: &[KerasTensor],
    ) -> Result<Vec<KerasTensor>> {
        let result = match (plan, inputs) {
            (LayerPlan::Recurrent(plan), [x, states @ ..]) => {
                return self.recurrent(plan, *x, states);
            }
            (LayerPlan::Weightless(plan), _) => self.weightless(plan, inputs)?,
            (_, &[x]) => self.unary(plan, x)?,
            _ => return self.refuse(SEVERAL),
        };
        Ok(vec![result])
    }

    fn unary(&mut self, plan: &LayerPlan, x: KerasTensor) -> Result<KerasTensor> {
        match plan {
            LayerPlan::Nothing => Ok(x),
            LayerPlan::Flatten { is_channels_first } => {
                let swaps = *is_channels_first && x.order().len() == 2;
                let x = if swaps { self.transpose(x)? } else { x };
                self.reshape(x, &[None])
            }
            LayerPlan::Masking(_) if x.axes != Axes::Sequence => self.refuse("it needs a sequence"),
            LayerPlan::Masking(value) => self.pad(x, Padding::Value(*value)),
            LayerPlan::Activation(Activation::Softmax) => self.softmax(x, -1),
            LayerPlan::Activation(Activation::LogSoftmax) => {
                let x = self.features_last(x)?;
                self.apply(x, Activation::LogSoftmax)
            }
            LayerPlan::Activation(activation) => self.apply(x, *activation),
            LayerPlan::Embedding { table, mask_zero } => self.embed(x, table, *mask_zero),
            LayerPlan::Dense { kernel, bias, activation } => {
                let x = self.features_last(x)?;
                self.apply(x, dense(self.name, kernel, bias.as_ref(), *activation)?)
            }
            LayerPlan::Featurewise(plan) => {
                let x = self.features_last(x)?;
                if self.axis(x, plan.axis)? == Axis::Time {
                    return self.refuse("a norm whose axis is time is not supported");
                }
                let has_mask = x.has_mask && plan.keeps_mask();
                self.apply(KerasTensor { has_mask, ..x }, plan.build()?)
            }
            LayerPlan::Convolution(plan) => self.convolve(plan, x),
            LayerPlan::EachStep(_) if x.axes != Axes::Sequence => {
                self.refuse("it needs a sequence")
            }
            LayerPlan::EachStep(plan) => {
                let step = self.layer(plan, &[KerasTensor { axes: Axes::Vector, ..x }])?[0];
                Ok(KerasTensor { value: step.value, width: step.width, ..x })
            }
            LayerPlan::Matrix(_) | LayerPlan::Recurrent(_) | LayerPlan::Weightless(_) => {
                self.refuse("the file does not say what it does")
            }
        }
    }

    fn weightless(&mut self, plan: &Weightless, inputs: &[KerasTensor]) -> Result<KerasTensor> {
        match (plan, inputs) {
            (Weightless::Merge(arithmetic), _) => self.merge(*arithmetic, inputs),
            (Weightless::Average, _) => self.average(inputs),
            (Weightless::Binary(arithmetic, constant), _) => {
                self.binary(*arithmetic, constant.as_ref(), inputs)
            }
            (Weightless::Concatenate(axis), _) => self.concatenate(*axis, inputs),
            (Weightless::Dot(axes), &[a, b]) => self.dot(*axes, [a, b]),
            (Weightless::Softmax(axis), &[x]) => self.softmax(x, *axis),
            (Weightless::Relu(relu), &[x]) => self.relu(*relu, x),
            (Weightless::Pool(pooling, plan), &[x]) => {
                let (x, window) = self.window(*plan, x)?;
                self.apply(x, Operation::Pool(*pooling, window))
            }
            (&Weightless::Reduce { selector, axis, keeps_axis, obeys_mask }, &[x]) => self.reduce(
                KerasTensor { has_mask: x.has_mask && obeys_mask, ..x },
                selector,
                axis,
                keeps_axis,
            ),
            (Weightless::ZeroPadding(padding), &[x]) => self.add_zeros(x, *padding),
            (Weightless::Index(subscript), &[x]) => self.index(x, subscript),
            (Weightless::Repeat(steps), &[x]) => self.repeat(x, *steps),
            (Weightless::Reshape(sizes), &[x]) => self.reshape(x, sizes),
            (Weightless::ExpandDims(axis), &[x]) => self.expand(x, *axis),
            (Weightless::Squeeze(axis), &[x]) => self.squeeze(x, *axis),
            (Weightless::Transpose, &[x]) => self.transpose(x),
            _ => self.refuse(SEVERAL),
        }
    }

    fn pad(&mut self, x: KerasTensor, padding: Padding) -> Result<KerasTensor> {
        match x.value {
            Value::Input(input)
                if !x.is_flipped && self.inputs[input].padding.is_none_or(|it| it == padding) =>
            {
                self.inputs[input].padding = Some(padding);
                Ok(KerasTensor { padded_by: Some(input), has_mask: true, ..x })
            }
            _ => self.refuse("it masks steps, so it must come first"),
        }
    }

    fn embed(&mut self, x: KerasTensor, table: &Variable, mask_zero: bool) -> Result<KerasTensor> {
        let (Value::Input(input), true) = (x.value, x.axes == Axes::Vector || x.width == 0) else {
            return self.refuse("an embedding must read an input of the model, `[batch, time]`");
        };
        (self.inputs[input].features, self.inputs[input].has_time) = (None, true);
        let x =
            KerasTensor { axes: Axes::Sequence, steps: Some(x.width).filter(|&it| it > 0), ..x };
        let x = if mask_zero { self.pad(x, Padding::Token(0))? } else { x };
        self.apply(x, embedding(table)?)
    }

    fn softmax(&mut self, x: KerasTensor, axis: isize) -> Result<KerasTensor> {
        if self.axis(x, axis)? == Axis::Features {
            return self.apply(x, Activation::Softmax);
        }
        let x = self.every_step(x)?;
        self.apply(x, Operation::SoftmaxOverTime)
    }

    /// The part above the threshold, less the slope times the distance below it.
    fn relu(
        &mut self,
        Relu { max, slope, threshold }: Relu,
        x: KerasTensor,
    ) -> Result<KerasTensor> {
        let mut above = self.assist(x, Activation::ThresholdedRelu { alpha: threshold })?;
        if let Some(max) = max {
            above = self.assist(above, Activation::Clip { min: 0.0, max })?;
        }
        let below =
            self.assist(x, Activation::Affine { alpha: -slope, beta: slope * threshold })?;
        let below = self.assist(below, Activation::Relu)?;
        self.merge(Arithmetic::Subtract, &[above, below])
    }

    /// Gives the tensor to read, with the steps that the window leaves of it.
    fn window(&mut self, plan: WindowPlan, x: KerasTensor) -> Result<(KerasTensor, Window)> {
        let x = self.sequence(x)?;
        let window = plan.at(x.steps).or_else(|reason| self.refuse(&reason))?;
        let x = if window == Window::new(1) { x } else { self.every_step(x)? };
        let steps = x.steps.map(|steps| window.length().of(steps));
        Ok((KerasTensor { steps, has_mask: false, ..x }, window))
    }

    fn convolve(&mut self, plan: &ConvolutionPlan, x: KerasTensor) -> Result<KerasTensor> {
        let (mut x, mut window) = self.window(plan.window, x)?;
        // Zero steps become the window's own padding, so that a causal pair can stream.
        if let Value::Layer(node) = x.value
            && let Some([before, after]) = self.zero_paddings.get(&node)
        {
            window = window.padding(window.padding[0] + before, window.padding[1] + after);
            x.value = self.nodes[node].sources[0];
        }
        let mut layers = plan.build(self.name, window).into_iter();
        layers.try_fold(x, |x, (name, layer)| self.named(name, x, layer.into()))
    }

    /// A depthwise convolution that copies each step.
    fn add_zeros(&mut self, x: KerasTensor, [before, after]: [usize; 2]) -> Result<KerasTensor> {
        let x = self.sequence(x)?;
        let x = self.every_step(x)?;
        let window = Window::new(1).padding(before, after);
        self.budget.spend(4 * x.width as u64)?;
        let copy = Convolution::new(Array3::ones((x.width, 1, 1)), window);
        self.zero_paddings.insert(self.nodes.len(), [before, after]);
        let steps = x.steps.map(|steps| window.length().of(steps));
        self.apply(KerasTensor { steps, ..x }, Convolution { groups: x.width, ..copy })
    }
}

const SEVERAL: &str = "it is called with a number of tensors that is not supported";
