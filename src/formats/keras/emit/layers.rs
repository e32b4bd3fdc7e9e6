//! The layers that read one tensor and keep its axes.

use ndarray::Array1;

use super::LayerEmitter;
use super::tensor::{Axes, Axis, KerasMask, KerasTensor};
use crate::formats::draft::{MaskKind, MaskSource};
use crate::formats::keras::activation::Relu;
use crate::formats::keras::append::{dense, embedding};
use crate::formats::keras::plan::LayerPlan;
use crate::formats::keras::store::Variable;
use crate::formats::keras::weightless::Weightless;
use crate::formats::keras::window::{ConvolutionPlan, WindowPlan};
use crate::{Activation, Arithmetic, Operation, PadMode, Padding, Result, Value, Window};

impl LayerEmitter<'_> {
    pub(super) fn layer(
        &mut self,
        plan: &LayerPlan,
        inputs: &[KerasTensor],
        constant_states: &[Array1<f32>],
    ) -> Result<Vec<KerasTensor>> {
        let result = match (plan, inputs) {
            (LayerPlan::Recurrent(plan), [x, states @ ..]) => {
                return self.recurrent(plan, *x, (states, constant_states));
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
            LayerPlan::Masking(value) => {
                let x = self.pad(x, Padding::Value(*value))?;
                let x = self.masked(x)?;
                self.apply(x, Operation::Unmask)
            }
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
                let mask = x.mask.filter(|_| plan.keeps_mask());
                self.apply(KerasTensor { mask, ..x }, plan.build()?)
            }
            LayerPlan::Convolution(plan) => self.convolve(plan, x),
            LayerPlan::EachStep(_) if x.axes != Axes::Sequence => {
                self.refuse("it needs a sequence")
            }
            LayerPlan::EachStep(plan) => {
                let step = self.layer(plan, &[KerasTensor { axes: Axes::Vector, ..x }], &[])?[0];
                Ok(KerasTensor { value: step.value, width: step.width, ..x })
            }
            LayerPlan::Matrix(_) | LayerPlan::Recurrent(_) | LayerPlan::Weightless(_) => {
                self.refuse("the file does not say what it does")
            }
        }
    }

    fn weightless(&mut self, plan: &Weightless, inputs: &[KerasTensor]) -> Result<KerasTensor> {
        match (plan, inputs) {
            (Weightless::Merge(arithmetic), _) => self.merge_layer(*arithmetic, inputs),
            (Weightless::Average, _) => self.average(inputs),
            (Weightless::Binary(arithmetic, constant), _) => {
                self.binary(*arithmetic, constant.as_ref(), inputs)
            }
            (Weightless::Concatenate(axis), _) => self.concatenate(*axis, inputs),
            (Weightless::Dot(axes), &[a, b]) => self.dot(*axes, [a, b]),
            (&Weightless::Softmax(axis), &[x])
                if x.mask.is_some() && self.axis(x, axis)? == Axis::Time =>
            {
                self.refuse("a softmax over the steps of a masked sequence is not supported")
            }
            (Weightless::Softmax(axis), &[x]) => self.softmax(x, *axis),
            (Weightless::Relu(relu), &[x]) => self.relu(*relu, x),
            (Weightless::Pool(pooling, plan), &[x]) => {
                let (x, window) = self.window(*plan, x)?;
                self.apply(x, Operation::Pool(*pooling, window))
            }
            (&Weightless::Reduce { selector, axis, keeps_axis, obeys_mask }, &[x]) => self.reduce(
                KerasTensor { mask: x.mask.filter(|_| obeys_mask), ..x },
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
            Value::Input(input) if !x.is_flipped => {
                let mask = MaskSource { input, kind: MaskKind::Padding(padding) };
                Ok(KerasTensor { mask: Some(KerasMask::Of(mask)), ..x })
            }
            _ => self.refuse("it masks steps, so it must come first"),
        }
    }

    fn embed(&mut self, x: KerasTensor, table: &Variable, mask_zero: bool) -> Result<KerasTensor> {
        let (Value::Input(input), true) = (x.value, x.axes == Axes::Vector || x.width == 0) else {
            return self.refuse("an embedding must read an input of the model, `[batch, time]`");
        };
        let declared = &mut self.draft.inputs[input];
        (declared.features, declared.has_time) = (None, true);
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
        Ok((KerasTensor { steps, mask: None, ..x }, window))
    }

    fn convolve(&mut self, plan: &ConvolutionPlan, x: KerasTensor) -> Result<KerasTensor> {
        let (mut x, mut window) = self.window(plan.window, x)?;
        (x.value, window) = self.draft.absorb_zeros(x.value, window);
        let mut layers = plan.build(self.name, window).into_iter();
        layers.try_fold(x, |x, (name, layer)| self.named(name, x, layer.into()))
    }

    fn add_zeros(&mut self, x: KerasTensor, padding: [usize; 2]) -> Result<KerasTensor> {
        let x = self.sequence(x)?;
        let x = self.every_step(x)?;
        let steps = x.steps.map(|steps| steps + padding[0] + padding[1]);
        match padding {
            [0, 0] => Ok(x),
            _ => self.apply(KerasTensor { steps, ..x }, Operation::Pad(PadMode::Zeros, padding)),
        }
    }
}

const SEVERAL: &str = "it is called with a number of tensors that is not supported";
