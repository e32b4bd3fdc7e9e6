//! Derives the backward ops from the forward ones, last to first.

use super::expression::Store;
use super::fuse::BACKWARD_INPUTS;
use super::{
    Expression, ExpressionTerm, Home, Op, OpKind, OpProgram, Reduction, Region, Remask, Spread,
    ValueId, VectorSource,
};
use crate::model::{ONCE, TimelineId};
use crate::{Arithmetic, Value};

/// What a forward value depends on, and so who needs its gradient.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DependsOn {
    Nothing,
    Inputs,
    /// On parameters, or on the state.
    Parameters,
}

/// One reader's share of a value's gradient. It covers the columns from `column` on.
#[derive(Clone, Copy)]
struct Share {
    gradient: ValueId,
    column: usize,
}

struct Backward<'a> {
    program: &'a mut OpProgram,
    ops: Vec<Op>,
    depends: Vec<DependsOn>,
    shares: Vec<Vec<Share>>,
    /// The gradient of each forward value, once all its shares are in.
    totals: Vec<Option<ValueId>>,
    /// The region and the layer of the forward op at hand.
    place: (Region, usize),
}

/// No gradient flows through `constants`.
pub(super) fn backward(program: &mut OpProgram, constants: &[ValueId]) -> Vec<Op> {
    let (count, forward) = (program.values.len(), program.forward.clone());
    let mut this = Backward {
        depends: dependencies(program, constants),
        program,
        ops: Vec::new(),
        shares: vec![Vec::new(); count],
        totals: vec![None; count],
        place: (Region::Epilogue, 0),
    };
    for (index, output) in this.program.outputs.clone().into_iter().enumerate() {
        let (width, timeline) = this.shape(output);
        let gradient = this.program.new_value(width, timeline);
        this.program.values[gradient].home = Some(Home::OutputGradient(index));
        this.program.output_gradients.push(gradient);
        this.shares[output].push(Share { gradient, column: 0 });
    }
    for region in [Region::Epilogue, Region::Steps, Region::Prologue] {
        for op in forward.iter().rev().filter(|op| op.region == region) {
            this.place = (region, op.layer);
            this.differentiate(op);
        }
        this.place = (region, 0);
        for input in 0..this.program.inputs.len() {
            if this.program.input_region(input) == region {
                this.bind_input_gradient(input);
            }
        }
    }
    this.ops
}

fn dependencies(program: &OpProgram, constants: &[ValueId]) -> Vec<DependsOn> {
    let mut depends = vec![DependsOn::Nothing; program.values.len()];
    // For each layer, whether it or any that it reads is trained.
    let mut learns = Vec::new();
    for (layer, sources) in program.model.sources().iter().enumerate() {
        let reads_learner = sources.iter().any(|&it| matches!(it, Value::Layer(at) if learns[at]));
        learns.push(reads_learner || program.model.trains(layer));
    }
    let varies = |value: &&ValueId| !constants.contains(value);
    program.inputs.iter().filter(varies).for_each(|&input| depends[input] = DependsOn::Inputs);
    for op in &program.forward {
        let is_trained = |term: &ExpressionTerm| matches!(*term, ExpressionTerm::Vector(vector, _) if is_trained(program, vector));
        let own = match &op.kind {
            OpKind::Embed(_) | OpKind::Linear(..) => program.model.trains(op.layer),
            // Only a trainer has no use for the gradient of the initial state.
            OpKind::Scan(_) | OpKind::LoadState(_) => {
                !program.purpose.is_trainer() || learns[op.layer]
            }
            OpKind::Pointwise(expression) => expression.terms.iter().any(is_trained),
            _ => false,
        };
        let own = if own { DependsOn::Parameters } else { DependsOn::Nothing };
        let found = op.inputs.iter().map(|&input| depends[input]).fold(own, DependsOn::max);
        for &output in op.outputs.iter().take(1).filter(varies) {
            depends[output] = depends[output].max(found);
        }
    }
    depends
}

fn is_trained(program: &OpProgram, vector: usize) -> bool {
    matches!(program.vectors[vector].source, VectorSource::Parameters { offset, .. } if program.gradients.of(offset).is_some())
}

impl Backward<'_> {
    fn differentiate(&mut self, op: &Op) {
        let dy = op.outputs.first().and_then(|&output| self.total(output));
        let x = op.inputs.first().copied().unwrap_or_default();
        // Values that the forward op wrote for this pass.
        let extra = op.outputs.iter().skip(1).copied();
        let (kind, inputs, timeline): (_, Vec<_>, _) = match (&op.kind, dy) {
            (OpKind::Scan(_), _) if self.depends[op.outputs[0]] == DependsOn::Nothing => return,
            (&OpKind::Scan(scan), _) => (
                OpKind::ScanBackward(scan),
                [x, op.outputs[0]].into_iter().chain(dy).collect(),
                op.timeline,
            ),
            (OpKind::StoreState(part), _) => {
                (OpKind::StoreStateBackward(part.clone()), Vec::new(), ONCE)
            }
            (_, None) => return,
            (OpKind::Pointwise(expression), Some(dy)) => {
                return self.pointwise(expression, dy, op.timeline);
            }
            (OpKind::SumFeatures, Some(dy)) => {
                let mut spread = Expression::new(self.shape(x).0);
                let term = spread.push(ExpressionTerm::Value(dy, Spread::Only(0)));
                let gradient = self.compute((&spread, term), op.timeline, self.depends[x]);
                return self.shares[x].push(Share { gradient, column: 0 });
            }
            (&OpKind::Embed(table), Some(dy)) => {
                return self.push(
                    OpKind::EmbedBackward(table),
                    vec![x, dy],
                    Vec::new(),
                    op.timeline,
                );
            }
            (&OpKind::Linear(linear, _), Some(dy)) => {
                (OpKind::LinearBackward(linear), vec![x, dy], op.timeline)
            }
            (&OpKind::Vector(function), Some(dy)) => {
                (OpKind::VectorBackward(function), vec![x, op.outputs[0], dy], op.timeline)
            }
            (&OpKind::Gather(gather), Some(dy)) => {
                (OpKind::Scatter(gather), [dy].into_iter().chain(extra).collect(), self.shape(x).1)
            }
            (&OpKind::Scatter(gather), Some(dy)) => (OpKind::Gather(gather), vec![dy], ONCE),
            (&OpKind::Remask(remask), Some(dy)) => {
                let back = Remask { to_padded: !remask.to_padded, ..remask };
                (OpKind::Remask(back), vec![dy], self.shape(x).1)
            }
            (&OpKind::Reduce(reduction), Some(dy)) => {
                let extra = extra.filter(|_| reduction == Reduction::Max);
                (
                    OpKind::ReduceBackward(reduction),
                    [dy].into_iter().chain(extra).collect(),
                    op.timeline,
                )
            }
            (OpKind::LoadState(part), Some(dy)) => {
                (OpKind::LoadStateBackward(part.clone()), vec![dy], ONCE)
            }
            _ => unreachable!("{:?} is not a forward op", op.kind),
        };
        let outputs = op.inputs.iter().map(|&input| {
            let (width, timeline) = self.shape(input);
            let gradient = self.gradient_value(width, timeline, self.depends[input]);
            self.shares[input].push(Share { gradient, column: 0 });
            gradient
        });
        let outputs = outputs.collect();
        self.push(kind, inputs, outputs, timeline);
    }

    fn pointwise(&mut self, forward: &Expression, dy: ValueId, timeline: TimelineId) {
        let (Store { term: root, column, .. }, mut all) = (forward.stores[0], forward.clone());
        let dy_term = all.push(ExpressionTerm::Value(dy, Spread::From(column)));
        let gradients = all.differentiate(root, dy_term);
        let read =
            Vec::from_iter(forward.terms.iter().zip(gradients).filter_map(|(&term, gradient)| {
                let (spread, depends) = match term {
                    ExpressionTerm::Value(value, spread) => (spread, self.depends[value]),
                    ExpressionTerm::Vector(vector, spread) if is_trained(self.program, vector) => {
                        (spread, DependsOn::Parameters)
                    }
                    _ => return None,
                };
                Some((term, spread, depends, gradient.filter(|_| depends != DependsOn::Nothing)?))
            }));
        // These come first and together, so that they can share a pass.
        let found = Vec::from_iter(read.iter().map(|&(.., depends, gradient)| {
            // The caller's gradient may hold anything at a masked step, so it is not passed on.
            let is_all_of_dy = gradient == dy_term
                && self.shape(dy).0 == forward.width
                && self.program.values[dy].home.is_none();
            if is_all_of_dy { dy } else { self.compute((&all, gradient), timeline, depends) }
        }));
        for (&(term, spread, depends, _), mut gradient) in read.iter().zip(found) {
            let own = self.shape(gradient).1;
            if matches!(spread, Spread::Only(_)) && forward.width > 1 {
                let sum = self.gradient_value(1, own, depends);
                self.push(OpKind::SumFeatures, vec![gradient], vec![sum], own);
                gradient = sum;
            }
            match term {
                ExpressionTerm::Value(value, _) => {
                    if self.shape(value).1 != own {
                        let width = self.shape(gradient).0;
                        let sums = [(); 2].map(|()| self.gradient_value(width, ONCE, depends));
                        self.push(OpKind::Reduce(Reduction::Sum), vec![gradient], sums.into(), own);
                        gradient = sums[0];
                    }
                    self.shares[value].push(Share { gradient, column: spread.first() });
                }
                ExpressionTerm::Vector(vector, _) => {
                    let kind = OpKind::VectorGradient(vector, spread.first());
                    self.push(kind, vec![gradient], Vec::new(), own);
                }
                _ => unreachable!("nothing else has a gradient"),
            }
        }
    }

    /// The sum of a value's shares, if it has any and anything needs it.
    fn total(&mut self, value: ValueId) -> Option<ValueId> {
        let shares = std::mem::take(&mut self.shares[value]);
        if !shares.is_empty() && self.depends[value] != DependsOn::Nothing {
            self.totals[value] = Some(self.sum(value, &shares));
        }
        self.totals[value]
    }

    fn sum(&mut self, value: ValueId, shares: &[Share]) -> ValueId {
        let ((width, timeline), depends) = (self.shape(value), self.depends[value]);
        let ends = Vec::from_iter(shares.iter().map(|it| it.column + self.shape(it.gradient).0));
        if let ([share], true) = (shares, ends == [width])
            && share.column == 0
        {
            return share.gradient;
        }
        let mut edges = Vec::from_iter(shares.iter().map(|share| share.column).chain([0, width]));
        edges.extend(&ends);
        edges.sort_unstable();
        edges.dedup();
        let total = self.gradient_value(width, timeline, depends);
        for edge in edges.windows(2) {
            let covering = shares
                .iter()
                .zip(&ends)
                .filter(|(it, end)| it.column <= edge[0] && edge[0] < **end);
            let mut loads = Vec::from_iter(covering.map(|(it, _)| {
                ExpressionTerm::Value(it.gradient, Spread::From(edge[0] - it.column))
            }));
            loop {
                let mut part = Expression::new(edge[1] - edge[0]);
                let terms = loads.split_off(loads.len().saturating_sub(BACKWARD_INPUTS));
                let terms = Vec::from_iter(terms.into_iter().map(|term| part.push(term)));
                let sum = terms.into_iter().reduce(|a, b| part.apply(Arithmetic::Add, a, b));
                let sum = sum.unwrap_or_else(|| part.push(ExpressionTerm::Number(0.0)));
                if loads.is_empty() {
                    break self.store((&part, sum), (total, edge[0]), timeline);
                }
                let so_far = self.compute((&part, sum), timeline, depends);
                loads.push(ExpressionTerm::Value(so_far, Spread::From(0)));
            }
        }
        total
    }

    /// Gives an input's gradient a value that nothing else reads.
    fn bind_input_gradient(&mut self, index: usize) {
        let input = self.program.inputs[index];
        self.program.input_gradients.resize(self.program.inputs.len(), None);
        if self.depends[input] == DependsOn::Nothing {
            return;
        }
        let (total, (width, timeline)) = (self.total(input), self.shape(input));
        let is_free = |&total: &ValueId| {
            let value = &self.program.values[total];
            value.home.is_none()
                && value.for_inputs
                && self.ops.iter().all(|op| !op.inputs.contains(&total))
                && self.shares.iter().flatten().all(|share| share.gradient != total)
        };
        let gradient = total.filter(is_free).unwrap_or_else(|| {
            let mut copy = Expression::new(width);
            let term = copy.push(total.map_or(ExpressionTerm::Number(0.0), |it| {
                ExpressionTerm::Value(it, Spread::From(0))
            }));
            self.compute((&copy, term), timeline, DependsOn::Inputs)
        });
        self.program.values[gradient].home = Some(Home::InputGradient(index));
        self.program.input_gradients[index] = Some(gradient);
    }

    /// A new value that holds one term of an expression.
    fn compute(
        &mut self,
        term: (&Expression, usize),
        timeline: TimelineId,
        depends: DependsOn,
    ) -> ValueId {
        let value = self.gradient_value(term.0.width, timeline, depends);
        self.store(term, (value, 0), timeline);
        value
    }

    fn store(
        &mut self,
        term: (&Expression, usize),
        (value, column): (ValueId, usize),
        timeline: TimelineId,
    ) {
        let mut expression = Expression::new(term.0.width);
        let term = expression.include(term, Spread::From(0), &mut |_, _, _| None);
        expression.stores.push(Store { term, value, column });
        let inputs = expression.inputs();
        self.push(OpKind::Pointwise(expression), inputs, vec![value], timeline);
    }

    fn gradient_value(
        &mut self,
        width: usize,
        timeline: TimelineId,
        depends: DependsOn,
    ) -> ValueId {
        let has_steps = self.program.model.timelines()[timeline].has_steps();
        let value = self.program.new_value(width, if has_steps { timeline } else { ONCE });
        self.program.values[value].for_inputs = depends < DependsOn::Parameters;
        value
    }

    fn shape(&self, value: ValueId) -> (usize, TimelineId) {
        (self.program.values[value].width, self.program.values[value].timeline)
    }

    fn push(
        &mut self,
        kind: OpKind,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        timeline: TimelineId,
    ) {
        let (region, layer) = self.place;
        self.ops.push(Op { kind, inputs, outputs, timeline, region, layer });
    }
}
