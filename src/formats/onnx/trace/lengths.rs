//! What graphs do with an input of lengths: pack sequences, make masks, and pick the last step.

use super::tensor::{AxisRole, Column, OnnxTensor, Steps, StepsOrigin};
use super::{Traced, Tracer};
use crate::formats::draft::{MaskKind, MaskSource};
use crate::formats::onnx::graph::{OnnxNode, TensorId};
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::stored::Literal;
use crate::{Activation, Layer, Operation, Result, Selector, Value};

impl Tracer<'_> {
    /// The input of whole numbers that a value is, and what has been added to it.
    fn lengths_of(&self, id: TensorId) -> Option<(usize, f32)> {
        let Some(Traced::Tensor(x)) = self.traced.get(&id) else { return None };
        let (mut value, mut clips_at) =
            (x.value().filter(|_| x.is_integer && x.steps.is_none())?, f32::MIN);
        if let Some((&Layer::Activation(Activation::Clip { min, max: f32::MAX }), from)) =
            self.layers.draft.layer(value)
        {
            (value, clips_at) = (from[0], min);
        }
        // A lower bound that only a length of zero meets changes nothing.
        match self.layers.affine_of(value) {
            (1.0, shift, base @ Value::Input(input))
                if self.layers.width(base) == 1 && clips_at <= 1.0 + shift =>
            {
                Some((input, shift)).filter(|_| !self.facts.embeddings.contains_key(&input))
            }
            _ => None,
        }
    }

    fn mask_of(&self, node: &OnnxNode, steps: Option<Steps>, lengths: usize) -> Result<MaskSource> {
        match steps.map(|steps| steps.origin) {
            Some(StepsOrigin::Input(input)) => {
                Ok(MaskSource { input, kind: MaskKind::Lengths(lengths) })
            }
            _ => Err(node.refuse("applies lengths to steps that are not those of an input")),
        }
    }

    /// The mask that `sequence_lens` gives `x`; `None` if every row has all its steps.
    pub fn mask_by_lengths(
        &mut self,
        node: &OnnxNode,
        x: &OnnxTensor,
        id: TensorId,
    ) -> Result<Option<MaskSource>> {
        let refusal =
            || node.refuse("has sequence_lens that are neither a graph input nor the whole length");
        if !self.graph.is_dynamic(id) {
            let whole = [Growth::Fixed, x.steps.map_or(Growth::Fixed, |steps| steps.growth)];
            let is_whole = self
                .constants
                .integers(node, id)?
                .iter()
                .all(|&it| it == x.step_count() as i64)
                && self.constants.growth_of(node, id)?.iter().all(|growth| whole.contains(growth));
            return is_whole.then_some(None).ok_or_else(refusal);
        }
        match self.lengths_of(id) {
            Some((lengths, 0.0)) if self.tensor(node, id)?.is_sorted == x.is_sorted => {
                self.mask_of(node, x.steps, lengths).map(Some)
            }
            _ => Err(refusal()),
        }
    }

    pub fn reverse_sequence(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let [batch, time] = [("batch_axis", 1), ("time_axis", 0)]
            .map(|(name, usual)| node.axis(node.integer(name, usual), x.rank()));
        let x = self.as_time(node, x, time?)?;
        let x = self.as_batch(node, x, batch?)?;
        let Some(mask) = self.mask_by_lengths(node, &x, node.input(1)?)? else {
            return Ok(OnnxTensor { is_flipped: !x.is_flipped, ..x });
        };
        let (x, steps) = (self.in_order(node, x.clone())?, x.steps.expect("it has a time axis"));
        let reverse = |this: &mut Self, x| {
            let masked = this.masked(x, mask)?;
            let reversed = this.layer(node, Operation::Reverse, &[masked])?;
            let sources = [
                this.valid(node, mask, steps)?,
                this.assist(node, Operation::Unmask, &[reversed])?,
                x,
            ];
            this.assist(node, Operation::Where, &sources)
        };
        Ok(self.each_feature(node, x, reverse)?.0)
    }

    /// The node's results, if it is one of these idioms.
    pub fn use_lengths(&mut self, node: &OnnxNode) -> Result<Option<Vec<Traced>>> {
        let operand = |slot| node.optional(slot).and_then(|id| self.traced.get(&id)).cloned();
        let lengths = |slot| self.lengths_of(node.optional(slot)?);
        let tensor = match (&*node.operator, lengths(0), lengths(1), operand(1)) {
            // One row is in order whatever it is sorted by.
            ("TopK", ..) if self.has_one_row => {
                let is_one = |it: &Traced| match it {
                    Traced::Tensor(it) => it.steps.is_none() && it.columns.len() == 1,
                    other => matches!(other, Traced::RowOrder { .. }),
                };
                let order = Traced::RowOrder { sorts: true };
                return Ok(operand(0).filter(is_one).map(|it| vec![it, order]));
            }
            ("Gather", _, _, Some(Traced::RowOrder { .. })) if self.has_one_row => {
                let x = self.input(node, 0)?;
                let axis = node.axis(node.integer("axis", 0), x.rank())?;
                self.as_batch(node, x, axis)?
            }
            ("TopK", Some((_, 0.0)), ..) => {
                let sorted = OnnxTensor { is_sorted: true, ..self.input(node, 0)? };
                return Ok(Some(vec![Traced::Tensor(sorted), Traced::RowOrder { sorts: true }]));
            }
            ("Cast" | "Identity" | "Reshape", ..) => {
                return Ok(operand(0)
                    .filter(|it| matches!(it, Traced::RowOrder { .. }))
                    .map(|it| vec![it]));
            }
            ("Scatter" | "ScatterElements", _, _, Some(Traced::RowOrder { sorts: true }))
                if node.text("reduction").is_none_or(|reduction| reduction == b"none") =>
            {
                return Ok(Some(vec![Traced::RowOrder { sorts: false }]));
            }
            ("Gather", _, _, Some(Traced::RowOrder { sorts })) => {
                let x = self.input(node, 0)?;
                let axis = node.axis(node.integer("axis", 0), x.rank())?;
                if x.is_sorted == sorts && !x.is_constant() {
                    return Err(node.mixes_rows());
                }
                OnnxTensor { is_sorted: sorts, ..self.as_batch(node, x, axis)? }
            }
            ("Concat" | "Add", a, b, _) => {
                let last = [(a, 1), (b, 0)]
                    .into_iter()
                    .find_map(|(it, other)| Some((it.filter(|it| it.1 == -1.0)?.0, other)));
                let Some((lengths, other)) = last else { return Ok(None) };
                return Ok(self
                    .numbers_rows(node, other)?
                    .then(|| vec![Traced::LastSteps(lengths)]));
            }
            ("Gather" | "GatherND", _, _, Some(Traced::LastSteps(lengths)))
            | ("Gather" | "GatherElements", _, Some((lengths, -1.0)), _)
                if self.graph.is_dynamic(node.input(0)?) =>
            {
                self.last_steps(node, lengths, matches!(operand(1), Some(Traced::LastSteps(_))))?
            }
            (_, None, Some(lengths), _) if node.compares() => {
                return self.steps_below(node, lengths, 0);
            }
            (_, Some(lengths), None, _) if node.compares() => {
                return self.steps_below(node, lengths, 1);
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![Traced::Tensor(tensor)]))
    }

    /// Whether an operand numbers the rows: for a GatherND from 0 on, and for a Gather from the
    /// flattened batch with the index of each row's first step.
    fn numbers_rows(&mut self, node: &OnnxNode, slot: usize) -> Result<bool> {
        let Some(id) = node.optional(slot).filter(|&id| !self.graph.is_dynamic(id)) else {
            return Ok(false);
        };
        let Literal::Integers(numbers) = self.constants.get(node, id)? else { return Ok(false) };
        let counts_by = |step: usize| {
            numbers.len() == self.rows
                && numbers.iter().zip(0..).all(|(&it, row)| it == row * step as i64)
        };
        Ok(match &*node.operator {
            "Concat" => {
                slot == 0
                    && node.input_slots() == 2
                    && numbers.shape().last() == Some(&1)
                    && node.integer("axis", 0) != 0
                    && counts_by(1)
            }
            _ => {
                self.rows > 1
                    && numbers.ndim() == 1
                    && self.timelines.iter().any(|steps| counts_by(steps.example))
            }
        })
    }

    /// Each row's step at its length less one. `has_rows` says that the indices hold the rows too.
    fn last_steps(
        &mut self,
        node: &OnnxNode,
        lengths: usize,
        has_rows: bool,
    ) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let axis =
            node.axis(node.integer("axis", i64::from(node.operator == "GatherND")), x.rank())?;
        let fits = match (&*node.operator, x.roles[axis]) {
            ("GatherElements", AxisRole::Time) => {
                let indices = self.input(node, 1)?;
                indices.columns.shape() == x.columns.shape() && indices.is_sorted == x.is_sorted
            }
            ("GatherND", AxisRole::Time) => {
                node.integer("batch_dims", 0) == 0
                    && (x.roles[0] == AxisRole::Batch || self.rows == 1)
            }
            (_, AxisRole::BatchTime) => has_rows,
            (_, AxisRole::Time) => self.rows == 1 && self.input(node, 1)?.rank() == 1,
            _ => false,
        };
        if !fits {
            return Err(node.refuse("picks by the lengths, but not each row's last step"));
        }
        let (mask, x) = (self.mask_of(node, x.steps, lengths)?, self.in_order(node, x)?);
        let last = |this: &mut Self, x| {
            let masked = this.masked(x, mask)?;
            this.layer(node, Selector::Last, &[masked])
        };
        let y = self.each_feature(node, x, last)?.0.timeless();
        Ok(if node.operator == "GatherND" { y.without_axis(axis) } else { y })
    }

    /// A comparison of the lengths with the number of each step, which is the operand at `slot`.
    fn steps_below(
        &mut self,
        node: &OnnxNode,
        (lengths, shift): (usize, f32),
        slot: usize,
    ) -> Result<Option<Vec<Traced>>> {
        let Some(id) = node.optional(slot).filter(|&id| !self.graph.is_dynamic(id)) else {
            return Ok(None);
        };
        let numbers = self.constants.get(node, id)?.wide();
        let counts_up = |axis: usize| {
            let lanes = numbers.lanes(ndarray::Axis(axis)).into_iter();
            numbers.shape()[axis] > 1
                && lanes
                    .flat_map(|lane| lane.into_iter().zip(0..))
                    .all(|(&it, step)| it == f64::from(step))
        };
        let Some(axis) = (0..numbers.ndim()).find(|&axis| counts_up(axis)) else { return Ok(None) };
        let is_input = |it: &&Steps| {
            matches!(it.origin, StepsOrigin::Input(_)) && it.example == numbers.shape()[axis]
        };
        let steps = self.timelines.iter().find(is_input).copied();
        // With the steps on the left.
        let is_valid = match (&*node.operator, slot, shift) {
            ("Less", 0, 0.0)
            | ("Greater", 1, 0.0)
            | ("LessOrEqual", 0, -1.0)
            | ("GreaterOrEqual", 1, -1.0) => true,
            ("GreaterOrEqual", 0, 0.0)
            | ("LessOrEqual", 1, 0.0)
            | ("Greater", 0, -1.0)
            | ("Less", 1, -1.0) => false,
            _ => return Ok(None),
        };
        let mask = self.mask_of(node, steps, lengths)?;
        let valid = self.valid(node, mask, steps.expect("it has a mask"))?;
        let mut x = self.input(node, 1 - slot)?.with_rank(numbers.ndim());
        let axis = x.rank() - numbers.ndim() + axis;
        if x.roles[axis] != AxisRole::Features && self.rows > 1 {
            return Err(node.mixes_rows());
        }
        (0..x.rank()).for_each(|axis| super::tensor::collapse(&mut x.columns, axis));
        x.roles[axis] = AxisRole::Time;
        let valid = OnnxTensor { steps, ..x.with_list(vec![Column::Of(valid, 0)]) };
        Ok(Some(vec![Traced::Tensor(if is_valid { valid } else { self.not(node, valid)? })]))
    }
}
