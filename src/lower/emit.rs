//! Collects ops, and sorts them into regions.

use std::collections::HashMap;

use super::expression::Store;
use super::program::OpValue;
use super::{
    Expression, ExpressionTerm, FeatureVector, Home, Op, OpKind, OpProgram, Purpose, Region,
    Spread, TimeCut, ValueId, VectorSource,
};
use crate::model::{GradientLayout, ONCE, StateEntry, TimelineId};
use crate::{Model, Precision};

pub(super) struct OpEmitter {
    pub program: OpProgram,
    pub ops: Vec<Op>,
    /// The layer that is being lowered.
    pub layer: usize,
    /// Values that no gradient flows through.
    pub constants: Vec<ValueId>,
    /// For each value, the first region that can read it.
    ready: Vec<Region>,
    /// The initial `h` of each recurrent layer whose state a later layer holds.
    pub held: HashMap<usize, ValueId>,
    /// Whether some step needs a whole row.
    pub needs_whole_rows: bool,
}

impl OpProgram {
    pub(super) fn new_value(&mut self, width: usize, timeline: TimelineId) -> ValueId {
        self.values.push(OpValue { width, timeline, home: None, for_inputs: false });
        self.values.len() - 1
    }
}

impl Op {
    /// Sets the inputs and outputs of a pointwise op from its expression.
    pub(super) fn computing(self, expression: Expression) -> Self {
        let (inputs, outputs) = (expression.inputs(), expression.outputs());
        Self { kind: OpKind::Pointwise(expression), inputs, outputs, ..self }
    }
}

impl OpEmitter {
    pub fn new(model: &Model, purpose: Purpose) -> Self {
        let (values, tables, linears, scans, vectors, forward, backward) = Default::default();
        let (inputs, outputs, input_gradients, output_gradients) = Default::default();
        let program = OpProgram {
            model: match purpose {
                Purpose::Inference => model.clone(),
                _ => model.clone().labelled(Precision::F32),
            },
            purpose,
            cut: TimeCut::Never,
            gradients: GradientLayout::new(model, purpose.is_trainer()),
            values,
            tables,
            linears,
            scans,
            vectors,
            forward,
            backward,
            inputs,
            outputs,
            input_gradients,
            output_gradients,
        };
        let (ops, constants, ready, held) = Default::default();
        let needs_whole_rows = model.timelines().iter().filter(|it| it.has_steps()).count() != 1
            || model.main_timeline() == ONCE;
        let mut this = Self { program, ops, layer: 0, constants, ready, held, needs_whole_rows };
        for (index, port) in model.input_ports().iter().enumerate() {
            let input = this.value(port.features, model.timeline_of(port));
            this.program.values[input].home = Some(Home::Input(index));
            this.program.inputs.push(input);
            this.constants
                .extend((port.vocabulary.is_some() || purpose.is_trainer()).then_some(input));
        }
        this
    }

    /// All values with no time axis are on one timeline. Only outputs are masked by their row.
    pub fn value(&mut self, width: usize, timeline: TimelineId) -> ValueId {
        let has_steps = self.program.model.timelines()[timeline].has_steps();
        self.ready.push(if has_steps { Region::Steps } else { Region::Prologue });
        self.program.new_value(width, if has_steps { timeline } else { ONCE })
    }

    pub fn width(&self, value: ValueId) -> usize {
        self.program.values[value].width
    }

    pub fn timeline(&self, value: ValueId) -> TimelineId {
        self.program.values[value].timeline
    }

    /// Adds an op, in the first region from `earliest` on that has its inputs.
    pub fn push(
        &mut self,
        kind: OpKind,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        earliest: Region,
    ) {
        let reduces = matches!(kind, OpKind::Reduce(_));
        let timeline = self.timeline(
            *if reduces { inputs.first() } else { outputs.first() }
                .or(inputs.first())
                .expect("an op has a value"),
        );
        let all = || inputs.iter().chain(&outputs);
        let region = all().map(|&value| self.ready[value]).fold(earliest, Region::max);
        if region == Region::Epilogue && all().any(|&value| self.program.has_steps(value)) {
            self.needs_whole_rows = true;
        }
        for &output in &outputs {
            self.ready[output] = if reduces { Region::Epilogue } else { region };
        }
        self.ops.push(Op { kind, inputs, outputs, timeline, region, layer: self.layer });
    }

    pub fn is_known_before_steps(&self, value: ValueId) -> bool {
        self.ready[value] == Region::Prologue
    }

    /// Adds an op with one output, and gives that.
    pub fn op(
        &mut self,
        kind: OpKind,
        inputs: &[ValueId],
        width: usize,
        timeline: TimelineId,
    ) -> ValueId {
        let output = self.value(width, timeline);
        self.push(kind, inputs.to_vec(), vec![output], Region::Prologue);
        output
    }

    /// Writes `width` columns of a value, from `column` on, with the term that `build` gives.
    pub fn fill(
        &mut self,
        (value, column): (ValueId, usize),
        width: usize,
        build: impl FnOnce(&mut Expression) -> usize,
    ) {
        let mut expression = Expression::new(width);
        let term = build(&mut expression);
        expression.stores.push(Store { term, value, column });
        let inputs = expression.inputs();
        self.push(OpKind::Pointwise(expression), inputs, vec![value], Region::Prologue);
    }

    /// A new value that `build` gives the term for.
    pub fn pointwise(
        &mut self,
        width: usize,
        timeline: TimelineId,
        build: impl FnOnce(&mut Expression) -> usize,
    ) -> ValueId {
        let output = self.value(width, timeline);
        self.fill((output, 0), width, build);
        output
    }

    /// A pointwise function of one value, whose term `build` is given.
    pub fn map(
        &mut self,
        x: ValueId,
        build: impl FnOnce(&mut Expression, usize) -> usize,
    ) -> ValueId {
        self.pointwise(self.width(x), self.timeline(x), |expression| {
            let x = expression.load(x);
            build(expression, x)
        })
    }

    pub fn columns(&mut self, x: ValueId, start: usize, width: usize) -> ValueId {
        if width == self.width(x) {
            return x;
        }
        self.pointwise(width, self.timeline(x), |it| {
            it.push(ExpressionTerm::Value(x, Spread::From(start)))
        })
    }

    pub fn concat(&mut self, parts: &[ValueId], timeline: TimelineId) -> ValueId {
        let output = self.value(parts.iter().map(|&part| self.width(part)).sum(), timeline);
        // All of it is written in one region.
        self.ready[output] =
            parts.iter().map(|&it| self.ready[it]).fold(self.ready[output], Region::max);
        let mut column = 0;
        for &part in parts {
            self.fill((output, column), self.width(part), |it| it.load(part));
            column += self.width(part);
        }
        output
    }

    /// The term for a new vector, in an expression of that width.
    pub fn vector(
        &mut self,
        own_width: usize,
        source: VectorSource,
        width: usize,
    ) -> ExpressionTerm {
        self.program.vectors.push(FeatureVector { width: own_width, source });
        ExpressionTerm::Vector(self.program.vectors.len() - 1, Spread::fitting(own_width, width))
    }

    /// Gives each output a value that nothing else reads, so that a backend may write it straight
    /// to the caller's array and mask it as the output is masked.
    pub fn bind_outputs(&mut self, values: &[ValueId]) {
        let model = self.program.model.clone();
        for (index, (port, &value)) in model.output_ports().iter().zip(values).enumerate() {
            let timeline = model.timeline_of(port);
            let is_free = self.program.values[value].home.is_none()
                && !values[index + 1..].contains(&value)
                && self.ops.iter().all(|op| !op.inputs.contains(&value));
            let output = if is_free { value } else { self.map(value, |_, x| x) };
            self.program.values[output].home = Some(Home::Output(index));
            self.program.values[output].timeline = timeline;
            let writers = self.ops.iter_mut().filter(|op| op.outputs.first() == Some(&output));
            writers.filter(|op| op.timeline == ONCE).for_each(|op| op.timeline = timeline);
            self.program.outputs.push(output);
        }
    }

    /// Decides how time may be cut, and puts the ops in the order of their regions.
    pub fn settle_regions(&mut self) {
        let model = &self.program.model;
        let flows = |reverse: bool| {
            let flows = |entry: &StateEntry| {
                (0..entry.count).any(|it| model.flows_in_reverse(entry, it) == reverse)
            };
            model.states().iter().any(flows)
        };
        self.program.cut = match (flows(false), flows(true)) {
            _ if self.needs_whole_rows => TimeCut::Never,
            (_, false) => TimeCut::Forward,
            (false, true) => TimeCut::Reverse,
            (true, true) => TimeCut::Sweeps,
        };
        if self.needs_whole_rows {
            self.ops.iter_mut().for_each(|op| op.region = Region::Steps);
        } else {
            // No step reads a reduction, and a pipeline wants them all in its last stage.
            self.ops.sort_by_key(|op| (op.region, matches!(op.kind, OpKind::Reduce(_))));
        }
    }
}
