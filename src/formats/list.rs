//! The layer list: `name[:activation[:gate activation]]`, `@last` or `@final`, with commas between.

use super::offer::{Offer, listing};
use super::{names, shown};
use crate::{Activation, Error, Layer, Result, Rule, Selector, limits};

pub(super) enum Item {
    /// The index of an offer, and what the list says about it.
    Layer(usize, Stated),
    Select(Selector),
}

/// The activations that a list gives for one layer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stated {
    pub activation: Option<Activation>,
    pub gate: Option<Activation>,
}

pub(super) fn parse(list: &str, offers: &[Offer]) -> Result<Vec<Item>> {
    limits::check("the length of the layer list", limits::LAYERS, list.split(',').count())?;
    let item = |text: &str| match text.trim() {
        "@last" => Ok(Item::Select(Selector::Last)),
        "@final" => Ok(Item::Select(Selector::Final)),
        "" => {
            Err(Error::Invalid(format!("the layer list has an empty entry\n{}", listing(offers))))
        }
        text => parse_layer(text, offers),
    };
    list.split(',').map(item).collect()
}

fn parse_layer(text: &str, offers: &[Offer]) -> Result<Item> {
    // ONNX names may hold colons, so the longest start that names a layer is the name.
    let ends = [text.len()].into_iter().chain(text.rmatch_indices(':').map(|(end, _)| end));
    let is_usable = |offer: &Offer| offer.outline.is_ok();
    for end in ends {
        let found = names::find(text[..end].trim(), offers, |offer| &offer.name, is_usable)?;
        let Some(index) = found else { continue };
        let name = shown(&offers[index].name);
        if let Err(obstacle) = &offers[index].outline {
            let listing = listing(offers);
            return Err(Error::Unsupported(format!(
                "`{name}` cannot be taken: {obstacle}\n{listing}"
            )));
        }
        let mut activations = text[end..].split(':').skip(1).map(str::parse);
        let (activation, gate) = (activations.next().transpose()?, activations.next().transpose()?);
        if activations.next().is_some() {
            return Err(Error::Invalid(format!("`{}` has more than two activations", shown(text))));
        }
        return Ok(Item::Layer(index, Stated { activation, gate }));
    }
    let name = shown(text.split(':').next().unwrap_or(text));
    let selectors = if name.starts_with('@') { "; the selectors are @last and @final" } else { "" };
    Err(Error::Invalid(format!("the file has no layer `{name}`{selectors}\n{}", listing(offers))))
}

impl Stated {
    /// `rule` with the stated activations, for a file that records none.
    pub fn rule(self, rule: Rule, name: &str) -> Result<Rule> {
        let main = |usual| self.activation.unwrap_or(usual);
        let gates = |usual| self.gate.unwrap_or(usual);
        Ok(match rule {
            Rule::Elman { activation } => {
                self.check_no_gate(name)?;
                Rule::Elman { activation: main(activation) }
            }
            Rule::Gru { gate, candidate, reset } => {
                Rule::Gru { gate: gates(gate), candidate: main(candidate), reset }
            }
            Rule::Lstm { gate, candidate, output, coupled } => Rule::Lstm {
                gate: gates(gate),
                candidate: main(candidate),
                output: main(output),
                coupled,
            },
        })
    }

    /// A layer as its file records it. The list may repeat that, and may give a linear dense layer
    /// an activation, but may not contradict it.
    pub fn reconcile(self, mut layer: Layer, name: &str) -> Result<Layer> {
        let recorded = match &mut layer {
            Layer::Recurrent(recurrent) => {
                let mut contradicted = None;
                for cell in recurrent.cells() {
                    if self.rule(cell.rule, name)? != cell.rule {
                        contradicted = Some(cell.rule.activations());
                    }
                }
                contradicted
            }
            Layer::Dense(dense) => {
                self.check_no_gate(name)?;
                if dense.activation == Activation::Linear {
                    dense.activation = self.activation.unwrap_or(Activation::Linear);
                }
                self.activation
                    .filter(|&stated| stated != dense.activation)
                    .map(|_| vec![dense.activation])
            }
            Layer::Activation(recorded) => {
                self.check_no_gate(name)?;
                self.activation.filter(|stated| stated != recorded).map(|_| vec![*recorded])
            }
            _ => {
                self.check_empty(name)?;
                None
            }
        };
        let Some(recorded) = recorded else { return Ok(layer) };
        let recorded: Vec<_> = recorded.iter().map(Activation::to_string).collect();
        Err(Error::Invalid(format!(
            "the file records {} for `{}`, and the list says otherwise; give the name alone",
            recorded.join("/"),
            shown(name)
        )))
    }

    pub fn check_empty(self, name: &str) -> Result<()> {
        self.activation.map_or(Ok(()), |_| {
            Err(Error::Invalid(format!(
                "`{}` takes no activation; give the name alone",
                shown(name)
            )))
        })
    }

    fn check_no_gate(self, name: &str) -> Result<()> {
        self.gate.map_or(Ok(()), |_| {
            Err(Error::Invalid(format!("`{}` has no gates; give it one activation", shown(name))))
        })
    }
}
