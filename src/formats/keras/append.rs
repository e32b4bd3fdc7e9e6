//! Adds the parts that a layer list names to a chain.

use std::collections::HashSet;

use super::plan::{LayerPlan, RecurrentPlan};
use super::store::Variable;
use super::training::CallTraining;
use super::wiring::{MASK_NONE, Mask, OWN_MASK, Wiring};
use super::{FilePart, Keras, cell};
use crate::formats::tensor::with_rank;
use crate::formats::{Chain, Stated, shown};
use crate::{
    Activation, Cell, Dense, Direction, Embedding, Error, Layer, Padding, Recurrent, Result, Rule,
    Selector,
};

impl Keras {
    fn append_model(&self, name: &str, wiring: &Wiring, chain: &mut Chain) -> Result<()> {
        let no_chain = || refuse(name, "it is not a chain; list its layers one by one");
        let mut nested = HashSet::new();
        for (call, result) in wiring.path().ok_or_else(no_chain)? {
            let ((name, part), was_masked) = (&self.parts[call.part], chain.is_masked());
            let fits = match part {
                // Repeated at each level, it would take exponential time.
                Ok(FilePart::Model(_)) => result == 0 && nested.insert(call.part),
                Ok(FilePart::Layer(LayerPlan::Recurrent(plan))) if plan.cells.len() == 1 => {
                    result <= 1
                }
                _ => result == 0,
            };
            fits.then_some(()).ok_or_else(no_chain)?;
            self.append_part(call.part, Stated::default(), chain)?;
            match call.mask {
                Mask::Given(Padding::Value(value), _) if value.is_nan() && !was_masked => {}
                Mask::Given(padding, input) if input != 0 || chain.padding() != Some(padding) => {
                    return Err(refuse(name, OWN_MASK));
                }
                Mask::None if was_masked && self.dialect.is_keras_2() => {
                    return Err(refuse(name, MASK_NONE));
                }
                _ => {}
            }
            if result == 1 {
                chain.select(Selector::Final)?;
            }
        }
        Ok(())
    }

    pub fn append_part(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (name, part) = &self.parts[index];
        match part.as_ref().map_err(|reason| Error::Unsupported(reason.clone()))? {
            FilePart::Model(wiring) => {
                stated.check_empty(name).and_then(|()| self.append_model(name, wiring, chain))
            }
            FilePart::Layer(plan) => {
                append_layer((name, &mut self.call_training(index)), plan, stated, chain, false)
            }
        }
    }
}

/// `is_wrapped` says that the layer is within `TimeDistributed`.
fn append_layer(
    (name, training): (&str, &mut CallTraining),
    plan: &LayerPlan,
    stated: Stated,
    chain: &mut Chain,
    is_wrapped: bool,
) -> Result<()> {
    let last_axis = if is_wrapped || chain.has_selector() { 1 } else { 2 };
    let layer: Layer = match plan {
        LayerPlan::EachStep(plan) => {
            return append_layer((name, training), plan, stated, chain, true);
        }
        LayerPlan::Flatten { .. } if last_axis == 2 => {
            return Err(refuse(name, "in a layer list, write `@flatten=STEPS` in its place"));
        }
        LayerPlan::Nothing | LayerPlan::Flatten { .. } => return stated.check_empty(name),
        LayerPlan::Weightless(_) => return Err(refuse(name, ONLY_WHOLE)),
        LayerPlan::Featurewise(plan) if [-1, last_axis].contains(&plan.axis) => plan.build()?,
        LayerPlan::Featurewise(_) => return Err(refuse(name, "its axis is not the features")),
        LayerPlan::Convolution(plan) => {
            let window = plan.window.at(None).map_err(|reason| refuse(name, &reason))?;
            let mut layers = plan.build(name, window);
            let (_, last) = layers.pop().expect("a convolution has a kernel");
            layers
                .into_iter()
                .try_for_each(|(name, layer)| push(chain, (&name, training), layer.into()))?;
            last.into()
        }
        LayerPlan::Masking(value) => {
            return stated.check_empty(name).and_then(|()| chain.pad(name, Padding::Value(*value)));
        }
        LayerPlan::Recurrent(plan) => {
            return append_recurrent((name, training), plan, stated, chain);
        }
        LayerPlan::Activation(activation) => (*activation).into(),
        LayerPlan::Embedding { table, mask_zero } => {
            if *mask_zero {
                chain.pad(name, Padding::Token(0))?;
            }
            embedding(table)?
        }
        LayerPlan::Matrix(table) if stated.means_embedding(chain.is_empty()) => embedding(table)?,
        LayerPlan::Matrix(kernel) => dense(name, kernel, None, stated.activation)?,
        LayerPlan::Dense { kernel, bias, activation } => {
            dense(name, kernel, bias.as_ref(), activation.or(stated.activation))?
        }
    };
    push(chain, (name, training), stated.reconcile(layer, name)?)
}

fn push(
    chain: &mut Chain,
    (name, training): (&str, &mut CallTraining),
    layer: Layer,
) -> Result<()> {
    let training = training.next(&layer);
    chain.push_trained(name, layer, training)
}

pub(super) const ONLY_WHOLE: &str = "it loads only with the whole model; a list has `@` entries";

const ZEROES_FINAL: &str = "with zero_output_for_mask a row that ends in padding outputs \
                                       zero, and not its final state; load the whole model";

pub(super) const STATEFUL: &str = "it is stateful, so Keras starts each batch from the state of \
                                   the one before; take it by a layer list, and run it as a stream";

pub(super) fn refuse(name: &str, reason: &str) -> Error {
    Error::Unsupported(format!("layer `{}`: {reason}", shown(name)))
}

pub(super) fn embedding(table: &Variable) -> Result<Layer> {
    Ok(Embedding { table: cell::matrix(table)?.to_owned() }.into())
}

pub(super) fn dense(
    name: &str,
    kernel: &Variable,
    bias: Option<&Variable>,
    activation: Option<Activation>,
) -> Result<Layer> {
    let activation = activation.ok_or_else(|| unstated(name, ":linear"))?;
    let weights = cell::matrix(kernel)?.t().as_standard_layout().into_owned();
    let bias = bias.and_then(|bias| bias.values.as_ref());
    let bias = bias.map(|bias| with_rank(bias.to_owned(), name)).transpose()?;
    Ok(Dense { weights, bias, activation }.into())
}

fn append_recurrent(
    (name, training): (&str, &mut CallTraining),
    plan: &RecurrentPlan,
    mut stated: Stated,
    chain: &mut Chain,
) -> Result<()> {
    if chain.is_masked() && chain.is_flipped() {
        return Err(Error::Unsupported(format!(
            "layer `{}` follows go_backwards in a masked model, where Keras reverses the steps but not their mask",
            shown(name)
        )));
    }
    if chain.is_masked() && plan.zeroes_masked && plan.final_only {
        return Err(refuse(name, ZEROES_FINAL));
    }
    if plan.backwards {
        chain.flip();
    }
    let cells = cells(name, plan, stated)?;
    let direction = match (plan.is_inferred, plan.merge) {
        (true, merge) => stated.options.take_direction(1 + usize::from(merge.is_some()), chain),
        (false, merge) => merge.map_or(Direction::Forward, Direction::Both),
    };
    let layers = match direction {
        Direction::Both(_) => vec![Recurrent::from_cells(direction, cells)?],
        Direction::Forward => cells.into_iter().map(Recurrent::forward).collect(),
        Direction::Reverse => cells.into_iter().map(Recurrent::reverse).collect(),
    };
    for layer in layers {
        push(chain, (name, training), stated.reconcile(layer.into(), name)?)?;
    }
    if plan.final_only { chain.select(Selector::Final) } else { Ok(()) }
}

pub(super) fn cells(name: &str, plan: &RecurrentPlan, stated: Stated) -> Result<Vec<Cell>> {
    let cells = plan.cells.iter().map(|(variables, recorded)| {
        let is_stated =
            stated.activation.is_some() && (stated.gate.is_some() || variables.rule == Rule::ELMAN);
        let rule = match recorded {
            Some(rule) => *rule,
            None if is_stated => stated.rule(variables.rule, name)?,
            None => return Err(unstated(name, usual_activations(variables.rule))),
        };
        variables.build(rule)
    });
    cells.collect()
}

pub(super) fn usual_activations(rule: Rule) -> &'static str {
    if rule == Rule::ELMAN { ":tanh" } else { ":tanh:sigmoid" }
}

fn unstated(name: &str, usual: &str) -> Error {
    let older = "; before Keras 2.3 and TensorFlow 2 the default for gates was hard_sigmoid_keras2";
    Error::Invalid(format!(
        "a weights-only file does not record activations; state them, as in `{}{usual}`{}",
        shown(name),
        if usual.ends_with("sigmoid") { older } else { "" }
    ))
}
