//! A Loop or Scan over time, as a recurrent layer.

use super::layers::ValueFacts;
use super::tensor::{AxisRole, Column, OnnxTensor, columns_of};
use super::terms::{BodyTerms, TermId};
use super::{Traced, Tracer};
use crate::formats::draft::{Drafted, MaskSource};
use crate::formats::onnx::graph::{OnnxNode, TensorId};
use crate::formats::onnx::growth::Growth;
use crate::{Direction, Operation, Result, Selector, Value, limits};

/// A value that the body hands from one iteration to the next.
struct CarriedValue {
    /// Among the loop's outputs.
    slot: usize,
    initial: TensorId,
    read: TensorId,
    next: TensorId,
}

/// What the loop's nodes say about it.
struct LoopParts {
    /// A sequence that it goes through, at one step.
    like: OnnxTensor,
    carried: Vec<CarriedValue>,
    /// What it gives for each step, with the output's slot, and the axis and direction of its steps.
    stacked: Vec<(usize, TensorId, i64, bool)>,
}

/// What a result of the body is at a masked step.
#[derive(Clone, Copy, PartialEq)]
enum AtPadding {
    Same,
    Zero,
}

impl Tracer<'_> {
    /// The result of a node that works on a loop's counter or its condition.
    pub fn count(&mut self, node: &OnnxNode) -> Result<Option<Vec<Traced>>> {
        let operand = |slot| node.optional(slot).and_then(|id| self.traced.get(&id)).cloned();
        let (first, second) = (operand(0), operand(1));
        let mut number = |slot| {
            let id = node.input(slot)?;
            let number = self
                .constants
                .get(node, id)?
                .single()
                .filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
            Result::Ok((
                number.ok_or_else(|| node.misfit())? as i64,
                self.constants.varying.at(Some(id), 0),
            ))
        };
        let traced = match (&*node.operator, first, second) {
            ("Cast" | "Identity", Some(same @ (Traced::Counter(_) | Traced::Iterations(_))), _) => {
                same
            }
            ("Add", Some(Traced::Counter(offset)), None) => match number(1)? {
                (more, Growth::Fixed) => Traced::Counter(offset.saturating_add(more)),
                _ => return Err(node.follows_size()),
            },
            ("Less", Some(Traced::Counter(offset)), None) => {
                let (end, growth) = number(1)?;
                Traced::Iterations(vec![((end + 1).saturating_sub(offset), growth)])
            }
            ("And", Some(Traced::Iterations(a)), Some(Traced::Iterations(b)))
                if a.len() + b.len() < 16 =>
            {
                Traced::Iterations([a, b].concat())
            }
            ("Gather", Some(Traced::Tensor(x)), Some(Traced::Counter(0)))
                if !self.is_in_loop(&x) =>
            {
                let axis = node.axis(node.integer("axis", 0), x.rank())?;
                Traced::Tensor(self.as_time(node, x, axis)?.without_axis(axis))
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![traced]))
    }

    fn is_in_loop(&self, x: &OnnxTensor) -> bool {
        x.steps.is_some_and(|steps| steps.example > 1) && x.time_axis().is_none()
    }

    pub fn iterate(&mut self, node: &OnnxNode) -> Result<Vec<Traced>> {
        let outputs = node.branches.get("body").ok_or_else(|| node.misfit())?;
        let parts = if node.operator == "Loop" {
            self.open_loop(node, outputs)?
        } else {
            self.open_scan(node, outputs)?
        };
        if !(1..=limits::CELL_STATES + 1).contains(&parts.carried.len()) {
            return Err(node.refuse("carries no state, or too many"));
        }
        let (mut states, mut initial) = (Vec::new(), Vec::new());
        for carried in &parts.carried {
            let first = Some(self.tensor(node, carried.initial)?)
                .filter(|it| it.rank() == 2)
                .ok_or_else(|| node.misfit())?;
            let columns = self.state(node, &parts.like, first, 0)?;
            let facts = ValueFacts { width: columns.len(), has_steps: true, is_carried: true };
            let reason = node.refuse("has a state that is read outside it").to_string();
            let state = self.drafted("@state", Drafted::Pending(reason), &[], facts)?;
            self.bind(
                carried.read,
                Traced::Tensor(step_tensor(&parts.like, state, 0, columns.len())),
            );
            states.push(state);
            initial.push(columns);
        }
        let units = initial[0].len();
        let mut results = Vec::new();
        for id in parts.carried.iter().map(|it| it.next).chain(parts.stacked.iter().map(|it| it.1))
        {
            self.trace(id)?;
            let y = self.tensor(node, id)?;
            if y.rank() != 2
                || y.columns.shape() != [1, units]
                || y.is_flipped != parts.like.is_flipped
            {
                return Err(node.refuse("has states or results of different widths"));
            }
            results.push(self.value(node, &y.list())?);
        }
        if initial.iter().any(|columns| columns.len() != units) {
            return Err(node.refuse("has states or results of different widths"));
        }
        self.close_loop(node, &parts, (&states, initial), &results)
    }

    fn open_loop(&mut self, node: &OnnxNode, outputs: &[TensorId]) -> Result<LoopParts> {
        let (graph, count) = (self.graph, node.input_slots().saturating_sub(2));
        if node.body_inputs.len() != count + 2
            || outputs.len() != node.outputs.len() + 1
            || node.outputs.len() < count
        {
            return Err(node.misfit());
        }
        self.bind(node.body_inputs[0], Traced::Counter(0));
        self.bind(node.body_inputs[1], Traced::Iterations(Vec::new()));
        let (mut carried, mut counters) = (Vec::new(), Vec::new());
        for slot in 0..count {
            let (initial, read, next) =
                (node.input(slot + 2)?, node.body_inputs[slot + 2], outputs[slot + 1]);
            if read == initial {
                continue;
            }
            if !graph.is_dynamic(initial) && self.constants.get(node, initial)?.shape().is_empty() {
                let first = self.constants.number(node, slot + 2)?.unwrap_or_default();
                self.bind(read, Traced::Counter(first as i64));
                counters.push((first as i64, next));
            } else {
                carried.push(CarriedValue { slot, initial, read, next });
            }
        }
        for (first, next) in counters {
            self.trace(next)?;
            if !matches!(self.traced.get(&next), Some(&Traced::Counter(after)) if after == first.saturating_add(1))
            {
                return Err(node.refuse("carries a number that does not count its steps"));
            }
        }

        let counts = |id| {
            let id = std::iter::successors(Some(id), |&id| {
                graph.producer(id).filter(|it| it.0.operator == "Cast")?.0.optional(0)
            })
            .last();
            id.is_some_and(|id| matches!(self.traced.get(&id), Some(Traced::Counter(_))))
        };
        let is_step = |it: &&OnnxNode| {
            it.operator == "Gather" && !it.outputs.is_empty() && it.optional(1).is_some_and(counts)
        };
        let step = graph.nodes[node.inner.clone()].iter().find(is_step);
        let step = step
            .ok_or_else(|| node.refuse("does not go through the steps of a sequence"))?
            .outputs[0];
        self.trace(step)?;
        let like = self.tensor(node, step)?;
        self.check_iterations(node, &like, outputs[0])?;
        let stacked =
            (count..node.outputs.len()).map(|slot| (slot, outputs[slot + 1], 0, false)).collect();
        Ok(LoopParts { like, carried, stacked })
    }

    /// A Loop must run once for each step, whatever their number.
    fn check_iterations(
        &mut self,
        node: &OnnxNode,
        like: &OnnxTensor,
        condition: TensorId,
    ) -> Result<()> {
        let refusal = || node.refuse("does not run once for each step of its sequence");
        let mut holds = |id: TensorId| {
            Result::Ok(self.constants.get(node, id)?.single().is_some_and(|it| it != 0.0))
        };
        if !node.optional(1).map_or(Ok(true), &mut holds)? {
            return Err(refusal());
        }
        self.trace(condition)?;
        let mut ends = match self.traced.get(&condition) {
            // Without a first condition, the body's is ignored.
            _ if node.optional(1).is_none() => Vec::new(),
            Some(Traced::Iterations(ends)) => ends.clone(),
            None if self.constants.get(node, condition)?.single() == Some(1.0) => Vec::new(),
            _ => return Err(refusal()),
        };
        if let Some(id) = node.optional(0) {
            let most = self.constants.get(node, id)?.single().ok_or_else(refusal)?;
            ends.push((most as i64, self.constants.varying.at(Some(id), 0)));
        }
        let steps = like.steps.ok_or_else(refusal)?;
        let (example, is_own) = (steps.example as i64, |growth| {
            growth == steps.growth || growth == Growth::Fixed && !steps.is_open
        });
        let is_enough = |&(end, growth): &(i64, Growth)| {
            end >= example && is_own(growth)
                || growth == Growth::Fixed && end >= limits::STEPS as i64
        };
        (ends.iter().all(is_enough) && ends.iter().any(|it| it.0 == example))
            .then_some(())
            .ok_or_else(refusal)
    }

    fn open_scan(&mut self, node: &OnnxNode, outputs: &[TensorId]) -> Result<LoopParts> {
        let sequences = usize::try_from(node.integer("num_scan_inputs", 0)).unwrap_or(0);
        let count =
            node.input_slots().checked_sub(sequences).filter(|&count| count <= outputs.len());
        let is_sound = self.graph.opset >= 9
            && node.body_inputs.len() == node.input_slots()
            && outputs.len() == node.outputs.len();
        let count = count.filter(|_| is_sound).ok_or_else(|| node.misfit())?;
        let setting = |name: &str, index: usize| {
            node.attribute(name).and_then(|it| it.integers.get(index).copied()).unwrap_or(0)
        };
        let mut like = None;
        for index in 0..sequences {
            let x = self.input(node, count + index)?;
            let axis = node.axis(setting("scan_input_axes", index), x.rank())?;
            let mut step = self.as_time(node, x, axis)?.without_axis(axis);
            step.is_flipped ^= setting("scan_input_directions", index) != 0;
            like.get_or_insert(step.clone());
            self.bind(node.body_inputs[count + index], Traced::Tensor(step));
        }
        let carried = |slot| {
            Ok(CarriedValue {
                slot,
                initial: node.input(slot)?,
                read: node.body_inputs[slot],
                next: outputs[slot],
            })
        };
        let stacked = (count..outputs.len()).map(|slot| {
            (
                slot,
                outputs[slot],
                setting("scan_output_axes", slot - count),
                setting("scan_output_directions", slot - count) != 0,
            )
        });
        Ok(LoopParts {
            like: like.ok_or_else(|| node.misfit())?,
            carried: (0..count).map(carried).collect::<Result<_>>()?,
            stacked: stacked.collect(),
        })
    }

    /// `results` has the next value of each state, and then each stacked one.
    fn close_loop(
        &mut self,
        node: &OnnxNode,
        LoopParts { like, carried, stacked }: &LoopParts,
        (states, initial): (&[Value], Vec<Vec<Column>>),
        results: &[Value],
    ) -> Result<Vec<Traced>> {
        let mut terms = BodyTerms::new(self, node, states);
        let all = results.iter().map(|&value| terms.of(value, 0)).collect::<Result<Vec<_>>>()?;
        let (mask, next) = match without_mask(&terms, &all, states.len()) {
            Some((mask, next)) => (Some(mask), next),
            None => (None, all.iter().map(|&term| (term, AtPadding::Same)).collect()),
        };
        let (output, _) = next[states.len().min(next.len() - 1)];
        let output = if stacked.is_empty() { next[0].0 } else { output };
        let read = terms.states_behind(&Vec::from_iter(next.iter().map(|it| it.0)));
        // Keras also carries its last output, which at padding is `h` only if both start alike.
        let is_copy = |state: usize| {
            let is_shown =
                |other: usize| next[other] == (output, AtPadding::Same) && !read.contains(&other);
            next[state].0 == output
                && (mask.is_none()
                    || (0..states.len()).all(|it| !is_shown(it) || initial[it] == initial[state]))
        };
        let shown = (0..states.len()).find(|&it| next[it] == (output, AtPadding::Same));
        let hidden = read
            .iter()
            .copied()
            .find(|&state| is_copy(state))
            .or(shown.filter(|it| !read.contains(it)));
        let others = Vec::from_iter(read.iter().copied().filter(|&state| Some(state) != hidden));
        let updates =
            [(hidden, output)].into_iter().chain(others.iter().map(|&it| (Some(it), next[it].0)));
        let ((cell, inputs), units) = (terms.cell(&Vec::from_iter(updates))?, initial[0].len());

        let columns = Vec::from_iter(inputs.iter().flat_map(|&value| self.columns(value)));
        let x = self.sequence(node, like, &columns)?;
        let direction = if like.is_flipped { Direction::Reverse } else { Direction::Forward };
        let cell_state = (!others.is_empty())
            .then(|| others.iter().flat_map(|&it| initial[it].clone()).collect());
        let steps = self.scan(
            node,
            (direction, vec![cell]),
            (x, mask),
            [hidden.map(|it| initial[it].clone()), cell_state],
        )?;
        self.layers.cells.extend((inputs.len() == 1).then(|| (node.name.clone(), steps)));

        let mut traced = vec![Traced::Empty; node.outputs.len()];
        let sequence = |this: &mut Self, at_padding| match (mask, at_padding) {
            (None, _) => Ok(steps),
            (_, AtPadding::Same) => this.assist(node, Operation::Hold, &[steps]),
            (_, AtPadding::Zero) => this.assist(node, Operation::Unmask, &[steps]),
        };
        for (state, carried) in carried.iter().enumerate() {
            let (value, first) = match (others.iter().position(|&it| it == state), next[state]) {
                (Some(index), _) => (self.select(node, Selector::FinalCell, steps)?, index * units),
                (_, (term, _)) if term != output => continue,
                (_, (_, AtPadding::Same)) => (self.select(node, Selector::Final, steps)?, 0),
                (_, (_, AtPadding::Zero)) => {
                    let zeroed = sequence(self, AtPadding::Zero)?;
                    (self.step(node, zeroed, if like.is_flipped { 0 } else { -1 })?, 0)
                }
            };
            traced[carried.slot] =
                Traced::Tensor(step_tensor(like, value, first, units).timeless());
        }
        for (&(slot, _, axis, is_reversed), &(term, at_padding)) in
            stacked.iter().zip(&next[states.len()..])
        {
            if term == output {
                let y = step_tensor(like, sequence(self, at_padding)?, 0, units)
                    .with_axis(node.axis(axis, 3)?, AxisRole::Time);
                traced[slot] =
                    Traced::Tensor(OnnxTensor { is_flipped: y.is_flipped ^ is_reversed, ..y });
            }
        }
        Ok(traced)
    }
}

/// `[batch, units]` within the loop.
fn step_tensor(like: &OnnxTensor, value: Value, first: usize, units: usize) -> OnnxTensor {
    let (roles, columns) =
        (vec![AxisRole::Batch, AxisRole::Features], columns_of(value, first, &[1, units]));
    OnnxTensor { roles, columns, is_integer: false, ..like.clone() }
}

/// The mask and each result's term at valid steps, if a masked step keeps every state that the cell
/// reads, and gives the output before it or zero.
fn without_mask(
    terms: &BodyTerms,
    results: &[TermId],
    states: usize,
) -> Option<(MaskSource, Vec<(TermId, AtPadding)>)> {
    let parts = results.iter().map(|&term| terms.as_masked(term)).collect::<Option<Vec<_>>>()?;
    let (mask, read) =
        (parts[0].0, terms.states_behind(&Vec::from_iter(parts.iter().map(|it| it.1))));
    let result = |(index, &(own, valid, masked)): (usize, &(MaskSource, TermId, TermId))| {
        let keeps = masked < states
            && (index == masked || index >= states && results[masked] == results[index]);
        let zeroes = terms.is_zero_term(masked) && !read.contains(&index);
        (own == mask && (keeps || zeroes))
            .then_some((valid, if keeps { AtPadding::Same } else { AtPadding::Zero }))
    };
    Some((mask, parts.iter().enumerate().map(result).collect::<Option<_>>()?))
}
