//! From planned layers and their calls to a chain.

use super::graph::{Call, Mask, OWN_MASK};
use super::plan::{Plan, RecurrentPlan};
use super::store::Variable;
use super::{Keras, Part, cell};
use crate::formats::tensor::with_rank;
use crate::formats::{Chain, Stated, shown};
use crate::{
    Activation, Dense, Embedding, Error, Layer, Model, Padding, Recurrent, Result, Rule, Selector,
};

impl Keras {
    /// The model that gives what Keras gives for these calls.
    pub fn model(&self, calls: &[Call]) -> Result<Model> {
        let mut chain = Chain::default();
        self.append_calls(calls, &mut chain)?;
        self.check_recurrent(calls, chain.is_masked(), false)?;
        chain.finish()
    }

    /// Refuses what a layer list may take, but is not what Keras computes: a stateful layer, and
    /// one that Keras runs on the padding too. Returns whether the mask has ended after the calls.
    fn check_recurrent(
        &self,
        calls: &[Call],
        is_masked: bool,
        mut has_ended: bool,
    ) -> Result<bool> {
        for call in calls {
            has_ended &= !matches!(call.mask, Mask::Given(_));
            match &self.parts[call.layer] {
                (_, Ok(Part::Model(calls))) => {
                    has_ended = self.check_recurrent(calls, is_masked, has_ended)?
                }
                (name, Ok(Part::Layer(Plan::Recurrent(plan)))) if plan.is_stateful => {
                    return Err(refuse(name, STATEFUL));
                }
                (name, Ok(Part::Layer(Plan::Recurrent(_)))) if is_masked && has_ended => {
                    return Err(refuse(
                        name,
                        "it does not get the mask in Keras 3.16, which drops it after a recurrent \
                         or TimeDistributed layer; a layer list masks every layer, as Keras 3.15 does",
                    ));
                }
                _ => has_ended |= self.mask_ends.contains(&call.layer),
            }
        }
        Ok(has_ended)
    }

    fn append_calls(&self, calls: &[Call], chain: &mut Chain) -> Result<()> {
        for call in calls {
            let (name, was_masked) = (&self.parts[call.layer].0, chain.is_masked());
            self.append_part(call.layer, Stated::default(), chain)?;
            match call.mask {
                Mask::Given(Padding::Value(value)) if value.is_nan() && !was_masked => {}
                Mask::Given(padding) if chain.padding() != Some(padding) => {
                    return Err(refuse(name, OWN_MASK));
                }
                Mask::None if was_masked && self.dialect.obeys_mask_none() => {
                    return Err(refuse(name, "it is called with mask=None in a masked model"));
                }
                _ => {}
            }
            if call.takes_state {
                chain.select(Selector::Final)?;
            }
        }
        Ok(())
    }

    pub fn append_part(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (name, part) = &self.parts[index];
        let plan = match part.as_ref().map_err(|reason| Error::Unsupported(reason.clone()))? {
            Part::Model(calls) => {
                return stated.check_empty(name).and_then(|()| self.append_calls(calls, chain));
            }
            Part::Layer(plan) => plan,
        };
        let layer: Layer = match plan {
            Plan::Flatten if !chain.has_selector() => {
                return Err(refuse(name, "Flatten over the steps of a sequence is not supported"));
            }
            Plan::Nothing | Plan::Flatten => return stated.check_empty(name),
            Plan::Masking(value) => {
                return stated
                    .check_empty(name)
                    .and_then(|()| chain.pad(name, Padding::Value(*value)));
            }
            Plan::Recurrent(plan) => return append_recurrent(name, plan, stated, chain),
            Plan::Activation(activation) => (*activation).into(),
            Plan::Embedding { table, mask_zero } => {
                if *mask_zero {
                    chain.pad(name, Padding::Token(0))?;
                }
                embedding(table)?
            }
            Plan::Matrix(table) if chain.is_empty() && stated.activation.is_none() => {
                embedding(table)?
            }
            Plan::Matrix(kernel) => dense(name, kernel, None, stated.activation)?,
            Plan::Dense { kernel, bias, activation } => {
                dense(name, kernel, bias.as_ref(), activation.or(stated.activation))?
            }
        };
        chain.push(name, stated.reconcile(layer, name)?)
    }
}

pub(super) const STATEFUL: &str = "it is stateful, so Keras starts each batch from the state of \
                                   the one before; take it by a layer list, and run it as a stream";

pub(super) fn refuse(name: &str, reason: &str) -> Error {
    Error::Unsupported(format!("layer `{}`: {reason}", shown(name)))
}

fn embedding(table: &Variable) -> Result<Layer> {
    Ok(Embedding { table: cell::matrix(table)?.to_owned() }.into())
}

fn dense(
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
    name: &str,
    plan: &RecurrentPlan,
    stated: Stated,
    chain: &mut Chain,
) -> Result<()> {
    if chain.is_masked() && chain.is_flipped() {
        return Err(Error::Unsupported(format!(
            "layer `{}` follows go_backwards in a masked model, where Keras reverses the steps but not their mask",
            shown(name)
        )));
    }
    if chain.is_masked() && plan.zeroes_masked && plan.final_only {
        let reason = "with zero_output_for_mask a row that ends in padding outputs zero, and not \
                      its final state, which is not supported";
        return Err(refuse(name, reason));
    }
    if plan.backwards {
        chain.flip();
    }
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
    let cells: Vec<_> = cells.collect::<Result<_>>()?;
    let layers = match plan.merge {
        Some(merge) => vec![Recurrent::from_cells(crate::Direction::Both(merge), cells)?],
        None => cells.into_iter().map(Recurrent::forward).collect(),
    };
    for layer in layers {
        chain.push(name, stated.reconcile(layer.into(), name)?)?;
    }
    if plan.final_only { chain.select(Selector::Final) } else { Ok(()) }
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
