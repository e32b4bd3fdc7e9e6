//! The layers that read other steps than their own, as gathers.

use std::ops::Range;

use super::emit::OpEmitter;
use super::{
    Anchor, Combine, ExpressionTerm, Gather, Linear, OpKind, Region, Spread, StatePart, ValueId,
    VectorSource,
};
use crate::Arithmetic::{Add, Divide, Multiply};
use crate::model::{ONCE, TimelineId};
use crate::{Activation, Convolution, Operation, Pooling, Role, Window};

/// The taps of a depthwise convolution that one pointwise op sums.
const TAPS_TOGETHER: usize = 8;

impl OpEmitter {
    /// A product over a window, for each group.
    pub fn convolution(
        &mut self,
        x: ValueId,
        layer: &Convolution,
        timeline: TimelineId,
    ) -> ValueId {
        let (model, groups) = (self.program.model.clone(), layer.groups);
        let (outputs, inputs, taps) = layer.weights.dim();
        let activation = model.activation(self.layer, layer.activation);
        let [weights, bias] = [Role::Weights, Role::Bias]
            .map(|role| model.range(self.layer, 0, role).map(|range| range.start));
        let weights = weights.expect("it has weights");
        if groups > 1 && inputs == 1 && outputs == groups {
            let sums = self.depthwise(x, layer.window, weights, timeline);
            return self.activate(sums, activation);
        }
        let outputs = outputs / groups;
        let parts = Vec::from_iter((0..groups).map(|group| {
            let columns = group * inputs..(group + 1) * inputs;
            let stacked = self.window((x, columns), layer.window, Combine::Stack, timeline);
            let linear = Linear {
                weights: weights + group * outputs * inputs * taps,
                bias: bias.map(|bias| bias + group * outputs),
                inputs: inputs * taps,
                outputs,
                taps,
            };
            self.linear(stacked, linear, if groups == 1 { activation } else { Activation::Linear })
        }));
        if groups == 1 {
            return parts[0];
        }
        let sums = self.concat(&parts, timeline);
        self.activate(sums, activation)
    }

    /// With one input for each output, a convolution is pointwise on the window's taps.
    fn depthwise(
        &mut self,
        x: ValueId,
        window: Window,
        weights: usize,
        timeline: TimelineId,
    ) -> ValueId {
        let width = self.width(x);
        let stacked = self.window((x, 0..width), window, Combine::Stack, timeline);
        let mut total = self.parameter(Role::Bias, width);
        let mut sums = stacked;
        for first in (0..window.size).step_by(TAPS_TOGETHER) {
            let taps = Vec::from_iter((first..window.size.min(first + TAPS_TOGETHER)).map(|tap| {
                let source =
                    VectorSource::Parameters { offset: weights + tap, stride: window.size };
                [
                    ExpressionTerm::Value(stacked, Spread::From(tap * width)),
                    self.vector(width, source, width),
                ]
            }));
            sums = self.pointwise(width, timeline, |it| {
                let mut sum = total.map(|term| it.push(term));
                for [x, weights] in
                    taps.iter().map(|terms| terms.map(|term| it.push(term))).collect::<Vec<_>>()
                {
                    let product = it.apply(Multiply, x, weights);
                    sum = Some(sum.map_or(product, |sum| it.apply(Add, sum, product)));
                }
                sum.expect("there is a tap")
            });
            total = Some(ExpressionTerm::Value(sums, Spread::From(0)));
        }
        sums
    }

    /// An operation that moves or pools steps.
    pub fn rearrange(&mut self, x: ValueId, operation: Operation, timeline: TimelineId) -> ValueId {
        let all = 0..self.width(x);
        let every = |steps| Gather { taps: steps, ..Gather::at(Anchor::Start(0)) };
        match operation {
            Operation::Pool(Pooling::Max, window) => {
                self.window((x, all), window, Combine::Max, timeline)
            }
            Operation::Pool(pooling, window) => {
                let total = self.window((x, all), window, Combine::Sum, timeline);
                if pooling == Pooling::Mean || window.padding == [0; 2] {
                    return self.combine(Divide, total, ExpressionTerm::Number(window.size as f32));
                }
                let ones = self.ones(self.timeline(x));
                let count = self.window((ones, 0..1), window, Combine::Sum, timeline);
                self.mean(total, count)
            }
            Operation::Steps { start, stride, .. } => {
                let anchor = match start {
                    0.. => Anchor::Start(start),
                    _ => Anchor::ClampedEnd(start.unsigned_abs()),
                };
                self.gather(
                    &[x],
                    Gather { stride: stride as isize, ..Gather::at(anchor) },
                    timeline,
                )
            }
            Operation::Pad(outside, [before, _]) => {
                let start = Gather::at(Anchor::Start(-(before as isize)));
                self.gather(&[x], Gather { outside, ..start }, timeline)
            }
            Operation::Reverse => {
                self.needs_whole_rows = true;
                self.gather(&[x], Gather { stride: -1, ..Gather::at(Anchor::End(1)) }, timeline)
            }
            Operation::Flatten(steps) => {
                self.needs_whole_rows = true;
                self.gather(&[x], every(steps), ONCE)
            }
            Operation::Unflatten(steps) => {
                self.op(OpKind::Scatter(every(steps)), &[x], all.len() / steps, timeline)
            }
            _ => unreachable!("{} moves no step", operation.name()),
        }
    }

    pub fn step(&mut self, x: ValueId, index: isize) -> ValueId {
        self.needs_whole_rows = true;
        let anchor =
            if index < 0 { Anchor::End(index.unsigned_abs()) } else { Anchor::Start(index) };
        self.gather(&[x], Gather::at(anchor), ONCE)
    }

    /// Gathers some columns over a window. If the layer has a history, that takes the place of the
    /// padding, and is then replaced by the last steps.
    fn window(
        &mut self,
        (x, columns): (ValueId, Range<usize>),
        window: Window,
        combine: Combine,
        timeline: TimelineId,
    ) -> ValueId {
        let x = self.columns(x, columns.start, columns.len());
        let (model, before) = (&self.program.model, window.padding[0]);
        let gather = Gather {
            stride: window.stride as isize,
            taps: window.size,
            dilation: window.dilation,
            combine,
            padding: model.layers()[self.layer].padding_value(),
            ..Gather::at(Anchor::Start(-(before as isize)))
        };
        let Some(entry) = model.state_of(self.layer) else {
            if window == Window::new(1).dilation(window.dilation) {
                return x;
            }
            self.needs_whole_rows = true;
            return self.gather(&[x], gather, timeline);
        };
        let history = self.value(before * columns.len(), ONCE);
        let part = StatePart { entry, array: 0, columns };
        self.push(OpKind::LoadState(part.clone()), Vec::new(), vec![history], Region::Steps);
        let result = self.gather(&[x, history], Gather { history: before, ..gather }, timeline);
        let last = Gather {
            taps: before,
            padding: gather.padding,
            history: before,
            last_episode: true,
            ..Gather::at(Anchor::End(before))
        };
        let last = self.gather(&[x, history], last, ONCE);
        self.push(OpKind::StoreState(part), vec![last], Vec::new(), Region::Steps);
        result
    }

    fn gather(&mut self, inputs: &[ValueId], gather: Gather, timeline: TimelineId) -> ValueId {
        let width =
            self.width(inputs[0]) * if gather.combine == Combine::Stack { gather.taps } else { 1 };
        let count = 1 + usize::from(gather.combine == Combine::Max && self.program.is_training());
        let outputs = Vec::from_iter((0..count).map(|_| self.value(width, timeline)));
        let result = outputs[0];
        self.push(OpKind::Gather(gather), inputs.to_vec(), outputs, Region::Steps);
        result
    }
}
