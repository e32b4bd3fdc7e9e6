//! Describes a cell's stages to `parts/recurrence.wgsl`, which prints them.

use minijinja::{Value, context};

use super::cell_packing::UnitConstant;
use super::cells::TapeLayout;
use super::pointwise::describe_term;
use super::stages::{Field, StagePlace, Stages};
use crate::gpu::shader::activation_value;
use crate::lower::ExpressionTerm;
use crate::lower::cell::{Exchange, PointwisePass, Spot};
use crate::{Activation, Direction, Recurrent};

pub(super) struct Text<'a> {
    pub layer: &'a Recurrent,
    pub stages: &'a Stages,
    pub tape: &'a TapeLayout,
    pub constants: &'a [UnitConstant],
    pub narrow_inputs: usize,
    pub is_backward: bool,
}

/// The shader's name for the width of `h`, or of all else.
fn width(is_output: bool) -> &'static str {
    if is_output { "OUTPUTS" } else { "UNITS" }
}

impl UnitConstant {
    fn name(self) -> String {
        match self {
            Self::Initial(state) => format!("initial_state_{state}"),
            Self::Vector(vector) => format!("vector_{vector}"),
            Self::RecurrentBias(row) => format!("recurrent_bias_{row}"),
            Self::Bias(gate) => format!("bias_{gate}"),
            Self::Weight(feature, gate) => format!("weight_{feature}_{gate}"),
        }
    }
}

impl Text<'_> {
    /// The `cell` that the shaders see.
    pub fn value(&self, most_sums: usize) -> Value {
        let (cell, step) = (&self.layer.cells()[0], &self.stages.step);
        let (units, outputs, states) = (cell.units(), cell.outputs(), step.next_states.len());
        let kept = (0..states).map(|state| {
            let offset = if state == 0 { 0 } else { outputs + (state - 1) * units };
            (format!("state_{state}"), offset, width(state == 0), false)
        });
        let (scratch, has_mask) = (outputs + (states - 1) * units, self.stages.has_mask());
        let carried = (0..self.stages.carried).map(|slot| {
            (
                format!("carried_{slot}"),
                scratch + (usize::from(has_mask) + slot) * units.max(outputs),
                "WIDTH",
                true,
            )
        });
        let state = Vec::from_iter(kept.chain(carried));
        let lane = state
            .iter()
            .map(|it| it.0.clone())
            .chain(self.constants.iter().map(|it| it.name()))
            .chain(has_mask.then(|| "mask".into()));
        let constants = self.constants.iter().map(
            |&it| context! { name => it.name(), width => width(it == UnitConstant::Initial(0)) },
        );

        let (projected, taped): (Vec<_>, Vec<_>) =
            self.step_inputs().partition(|_| self.narrow_inputs > 0);
        let features = (0..self.narrow_inputs).map(|feature| format!("feature_{feature}"));
        let fetched = features
            .chain(taped.iter().map(|&it| self.name(it)))
            .chain(self.is_backward.then(|| "output_gradient".into()));
        let projected = projected.into_iter().map(|place| {
            let StagePlace::Gate(index) = place else { unreachable!("only training has a tape") };
            context! { name => self.name(place), index }
        });

        let mut functions = Vec::new();
        let stages = Value::from_iter(
            (0..=step.exchanges.len()).map(|stage| self.stage(stage, &mut functions)),
        );
        let functions = functions.iter().enumerate().map(|(index, variants)| {
            context! { name => function_name(index, variants), variants => Value::from_iter(variants.iter().map(|&it| activation_value(it))) }
        });
        context! {
            units => units / cell.heads,
            outputs => outputs / cell.heads,
            heads => cell.heads,
            reverse => self.layer.direction() == Direction::Reverse,
            narrow_inputs => self.narrow_inputs,
            most_sums,
            mask_column => has_mask.then_some(scratch),
            lane => Value::from_iter(lane),
            state => Value::from_iter(state.iter().cloned().map(|(name, offset, width, is_carried)| context! { name, offset, width, is_carried })),
            constants => Value::from_iter(constants),
            fetched => Value::from_iter(fetched),
            taped => Value::from_iter(taped.iter().map(|&place| self.in_memory(place))),
            projected => Value::from_iter(projected),
            functions => Value::from_iter(functions),
            stages,
        }
    }

    /// The places that a lane reads anew at each step.
    fn step_inputs(&self) -> impl Iterator<Item = StagePlace> {
        self.stages
            .loads()
            .filter(|place| matches!(place, StagePlace::Gate(_) | StagePlace::Tape(_)))
    }

    /// As in [`Phases`](super::cells::Phases). The base has room for two states.
    pub fn entry_registers(&self) -> usize {
        let (gates, states) =
            (self.layer.cells()[0].rule.gates(), self.stages.step.next_states.len());
        let constants = self.constants.iter().filter(|it| match it {
            UnitConstant::Initial(state) => !self.is_backward && *state > 1,
            UnitConstant::RecurrentBias(_) => false,
            _ => true,
        });
        let biases = self
            .constants
            .iter()
            .filter(|it| matches!(it, UnitConstant::RecurrentBias(_)) && !self.is_backward);
        let lasting = (states + self.stages.carried + biases.count()).saturating_sub(2)
            + constants.count()
            + usize::from(self.stages.has_mask());
        let each_step = 1 + if self.is_backward {
            (self.step_inputs().count() + 1).max(gates + 3)
        } else {
            gates
        };
        12 + lasting + 2 * each_step + if self.tape.width > 0 { 4 } else { 0 }
    }

    fn stage(&self, stage: usize, functions: &mut Vec<Vec<Activation>>) -> Value {
        let passes = Vec::from_iter(
            self.stages.passes.iter().filter_map(|all| all.iter().find(|it| it.number == stage)),
        );
        let Some(PointwisePass { terms, loads, stores, .. }) = passes.first() else {
            return context! { terms => Value::from_iter([0; 0]), stores => Value::from_iter([0; 0]) };
        };
        let terms = terms.iter().enumerate().map(|(index, term)| {
            let mut variants =
                Vec::from_iter(passes.iter().filter_map(|pass| match pass.terms[index] {
                    ExpressionTerm::Activate(function, _)
                    | ExpressionTerm::ActivateBackward(function, _) => Some(function),
                    _ => None,
                }));
            variants.dedup();
            let function = (!variants.is_empty()).then(|| {
                let known =
                    functions.iter().position(|it| *it == variants).unwrap_or(functions.len());
                functions.extend((known == functions.len()).then(|| variants.clone()));
                function_name(known, &variants)
            });
            match *term {
                ExpressionTerm::Value(load, _) => {
                    context! { kind => "read", read => self.read(loads[load]) }
                }
                _ => context! { function, ..describe_term(term) },
            }
        });
        let terms = Value::from_iter(terms);
        let stores =
            stores.iter().map(|&(term, spot)| context! { term, ..self.store(stage, spot) });
        context! { terms, stores => Value::from_iter(stores) }
    }

    fn read(&self, spot: Spot<StagePlace>) -> String {
        match spot {
            Spot::Carried(slot) => format!("lane.carried_{slot}"),
            Spot::Own(StagePlace::State(0)) if self.is_backward => {
                "lane.state_0 + now.output_gradient".into()
            }
            Spot::Own(StagePlace::State(state)) => format!("lane.state_{state}"),
            Spot::Own(StagePlace::Vector(vector)) => {
                format!("lane.{}", UnitConstant::Vector(vector).name())
            }
            Spot::Own(StagePlace::Mask) => "lane.mask".into(),
            Spot::Own(StagePlace::Sum(index, None)) => format!("sums[{index}]"),
            Spot::Own(StagePlace::Sum(index, Some(row))) => {
                format!("sums[{index}] + lane.{}", UnitConstant::RecurrentBias(row).name())
            }
            Spot::Own(place) => format!("now.{}", self.name(place)),
        }
    }

    fn store(&self, stage: usize, spot: Spot<StagePlace>) -> Value {
        let (cell, step) = (&self.layer.cells()[0], &self.stages.step);
        let plain = |kind, is_output, more| context! { kind, width => width(is_output), means => 0, ..more };
        match spot {
            Spot::Carried(slot) => {
                plain("carried", false, context! { name => format!("carried_{slot}") })
            }
            Spot::Own(StagePlace::State(state)) => {
                plain("state", state == 0, context! { name => format!("state_{state}") })
            }
            Spot::Own(StagePlace::Publish(block)) => {
                let (units, exchange) = (cell.units() / cell.heads, &step.exchanges[stage]);
                let (is_output, apart) = match *exchange {
                    Exchange::Product(product) => {
                        (step.products[product].is_projection == self.is_backward, units)
                    }
                    Exchange::Means(_) => (false, units.next_multiple_of(4)),
                };
                plain("publish", is_output, context! { offset => block * apart })
            }
            Spot::Own(place) => context! { kind => "tape", ..self.in_memory(place) },
        }
    }

    fn name(&self, place: StagePlace) -> String {
        match place {
            StagePlace::Gate(gate) => format!("gate_{gate}"),
            StagePlace::Tape(Field::State(state)) => format!("old_state_{state}"),
            StagePlace::Tape(Field::Operand(product)) => format!("operand_{product}"),
            StagePlace::Tape(Field::Block(product, block)) => format!("sum_{product}_{block}"),
            StagePlace::Tape(Field::VectorGradient(vector)) => format!("vector_gradient_{vector}"),
            StagePlace::Tape(Field::Mean(term)) => format!("mean_{term}"),
            _ => unreachable!("{place:?} is not in memory"),
        }
    }

    fn in_memory(&self, place: StagePlace) -> Value {
        let (view, offset) = match place {
            StagePlace::Tape(field) => ("tape", self.tape.offset(field)),
            StagePlace::Gate(gate) => ("gates", gate * self.layer.cells()[0].units()),
            _ => unreachable!("{place:?} is not in memory"),
        };
        let is_output = match place {
            StagePlace::Tape(Field::Block(product, _)) => {
                self.stages.step.products[product].is_projection
            }
            _ => place == StagePlace::Tape(Field::State(0)),
        };
        let means =
            if matches!(place, StagePlace::Tape(Field::Mean(_))) { self.tape.means } else { 0 };
        context! { name => self.name(place), view, offset, width => width(is_output), means }
    }
}

fn function_name(index: usize, variants: &[Activation]) -> String {
    format!("{}_{index}", variants[0].parts().0)
}
