//! The layers that read several tensors.

use ndarray::Array1;

use super::LayerEmitter;
use super::tensor::{Axes, Axis, KerasMask, KerasTensor};
use crate::{Activation, Arithmetic, Constant, Layer, Operation, Result, Selector};

impl LayerEmitter<'_> {
    /// One node that reads these tensors step by step. Vectors are repeated over time.
    pub(super) fn join(
        &mut self,
        operation: Operation,
        inputs: &[KerasTensor],
    ) -> Result<KerasTensor> {
        let mut inputs = inputs.to_vec();
        if inputs.iter().any(|x| x.axes != inputs[0].axes) {
            inputs = inputs.into_iter().map(|x| self.features_last(x)).collect::<Result<_>>()?;
        }
        if inputs.iter().any(|x| x.has_steps() && !x.is_flipped) {
            inputs = inputs.into_iter().map(|x| self.in_order(x)).collect::<Result<_>>()?;
        }
        let lead =
            *inputs.iter().max_by_key(|x| (x.has_steps(), x.steps)).expect("a call has inputs");
        for x in inputs.iter().filter(|x| x.axes != Axes::Vector) {
            // Keras would repeat a single step over the others, and we do that only for a vector.
            let fits = match (x.steps, lead.steps) {
                (Some(1), _) if x.is_repeated => true,
                (Some(ours), Some(theirs)) => ours == theirs,
                (ours, theirs) => ours.or(theirs) != Some(1),
            };
            if !fits {
                return self.refuse("it joins sequences of different lengths");
            }
        }
        let widths = inputs.iter().map(|x| x.width);
        let width = match operation {
            Operation::Concat => widths.fold(0, usize::saturating_add),
            _ => widths.fold(0, usize::max),
        };
        let value = self.push(self.name, operation, &inputs, width)?;
        // A step counts in Keras 2 if it does in every input, and in Keras 3 if it does in any.
        let masks = inputs.iter().filter_map(|x| x.mask);
        let is_masked = self.keras.dialect.is_keras_2() || inputs.iter().all(|x| x.mask.is_some());
        let mask = masks.reduce(|a, b| if a == b { a } else { KerasMask::Mixed });
        Ok(KerasTensor { value, width, mask: mask.filter(|_| is_masked), ..lead })
    }

    /// At a masked step, Keras 3's Multiply, Maximum and Minimum leave the masked operands out. If
    /// that is all of them, Multiply gives zero and the others their first.
    pub(super) fn merge_layer(
        &mut self,
        arithmetic: Arithmetic,
        inputs: &[KerasTensor],
    ) -> Result<KerasTensor> {
        let merged = self.merge(arithmetic, inputs)?;
        let (masked, plain): (Vec<KerasTensor>, Vec<_>) =
            inputs.iter().partition(|x| x.mask.is_some());
        let is_plain = matches!(arithmetic, Arithmetic::Add | Arithmetic::Subtract);
        if masked.is_empty() || is_plain || self.keras.dialect.is_keras_2() {
            return Ok(merged);
        }
        let mask = self.merge(arithmetic, &masked)?.mask;
        let mask = self.mask_of(KerasTensor { mask, ..merged })?.expect("all of those have one");
        let merged = self.in_order(merged)?;
        let otherwise = match (&plain[..], arithmetic) {
            ([], Arithmetic::Multiply) => {
                let valid = self.masked(merged)?;
                return self.assist(valid, Operation::Unmask);
            }
            ([], _) => inputs[0],
            _ => self.merge(arithmetic, &plain)?,
        };
        let value = self.draft.valid_steps(mask, merged.value)?;
        let chosen = self.join(
            Operation::Where,
            &[KerasTensor { value, width: 1, ..merged }, merged, otherwise],
        )?;
        Ok(KerasTensor { mask: merged.mask, ..chosen })
    }

    pub(super) fn merge(
        &mut self,
        arithmetic: Arithmetic,
        inputs: &[KerasTensor],
    ) -> Result<KerasTensor> {
        let operation = Operation::Arithmetic(arithmetic);
        inputs[1..].iter().try_fold(inputs[0], |result, &x| self.join(operation, &[result, x]))
    }

    pub(super) fn average(&mut self, inputs: &[KerasTensor]) -> Result<KerasTensor> {
        let sum = self.merge(Arithmetic::Add, inputs)?;
        self.divide(sum, inputs.len())
    }

    pub(super) fn divide(&mut self, x: KerasTensor, count: usize) -> Result<KerasTensor> {
        self.apply(x, Activation::Affine { alpha: (count as f32).recip(), beta: 0.0 })
    }

    /// An operation aligns axes from the last as NumPy does, where a layer keeps the batch first.
    pub(super) fn binary(
        &mut self,
        arithmetic: Arithmetic,
        constant: Option<&(usize, Array1<f32>)>,
        inputs: &[KerasTensor],
    ) -> Result<KerasTensor> {
        match (constant, inputs) {
            (None, [a, b]) if a.order().len() == b.order().len() => self.merge(arithmetic, inputs),
            (Some((position, values)), &[x]) => {
                let x = if values.len() == 1 { x } else { self.features_last(x)? };
                self.combine(arithmetic, x, *position, values.clone())
            }
            _ => self.refuse("its operands do not have the same number of axes"),
        }
    }

    /// Arithmetic with a constant over the features, which is the operand at `position`.
    pub(super) fn combine(
        &mut self,
        arithmetic: Arithmetic,
        x: KerasTensor,
        position: usize,
        values: Array1<f32>,
    ) -> Result<KerasTensor> {
        let width = values.len();
        let constant = Layer::from(Constant { values, trainable: false });
        let mut operands = [x; 2];
        operands[position] =
            KerasTensor::vector(self.push("@constant", constant, &[], width)?, width);
        let width = width.max(x.width);
        Ok(KerasTensor { value: self.push(self.name, arithmetic, &operands, width)?, width, ..x })
    }

    pub(super) fn concatenate(
        &mut self,
        axis: isize,
        inputs: &[KerasTensor],
    ) -> Result<KerasTensor> {
        let mut parts = Vec::new();
        for &x in inputs {
            let x = if x.axes == Axes::Steps { self.flatten(x)? } else { x };
            if self.axis(x, axis)? == Axis::Time {
                return self.refuse("a Concatenate whose axis is time is not supported");
            }
            parts.push(x);
        }
        self.join(Operation::Concat, &parts)
    }

    /// The products of attention: scores from a query, and the sum of the steps by their weights.
    pub(super) fn dot(
        &mut self,
        axes: [isize; 2],
        [a, b]: [KerasTensor; 2],
    ) -> Result<KerasTensor> {
        let summed = [self.axis(a, axes[0])?, self.axis(b, axes[1])?];
        let is_single = |x: KerasTensor| x.is_repeated && x.steps == Some(1);
        let is_fit = match summed {
            [Axis::Time, Axis::Time] => a.width == 1 || b.width == 1,
            [Axis::Features, Axis::Features] => {
                [a, b].iter().any(|&x| x.axes == Axes::Vector || is_single(x))
            }
            _ => false,
        };
        if !is_fit {
            return self.refuse(
                "a Dot must sum steps by one weight each, or take a product with one vector",
            );
        }
        let plain = |x: KerasTensor| match x.axes {
            Axes::Vector => x,
            _ => KerasTensor { axes: Axes::Sequence, mask: None, ..x },
        };
        let products = self.merge(Arithmetic::Multiply, &[plain(a), plain(b)])?;
        // The result has what is left of the first operand's axes, and then of the second's.
        let ranks = [a, b].map(|x| x.order().len());
        if summed[0] == Axis::Time {
            let sum = self.reduce(products, Selector::Sum, 1, false)?;
            return Ok(match ranks {
                [2, 2] if a.width == 1 => sum.repeated(Axes::Sequence, 1),
                [2, 2] => sum.repeated(Axes::Transposed, 1),
                _ => sum,
            });
        }
        let sum = self.apply(products, Operation::SumFeatures)?;
        let axes = match ranks {
            [1, 1] => Axes::Vector,
            [2, 2] if is_single(b) => Axes::Sequence,
            [2, 2] => Axes::Transposed,
            _ => Axes::Steps,
        };
        Ok(KerasTensor { axes, mask: None, ..sum })
    }
}
