//! The layers that a file offers to a layer list, and how they are shown.

use std::fmt::Write;

use super::{options, shown};
use crate::{Layer, Rule};

/// A named part of a file.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub name: String,
    /// What it would become, or the reason that it cannot be taken.
    pub outline: Result<OfferOutline, String>,
    /// False for what is no layer of the network, such as a reshape or an optimiser's state.
    pub is_listed: bool,
}

impl Offer {
    pub fn new(name: String, outline: Result<OfferOutline, String>) -> Self {
        Self { name, outline, is_listed: true }
    }

    fn describe(&self) -> String {
        match &self.outline {
            Ok(outline @ OfferOutline { advice: Some(advice), .. }) => {
                format!("{}; {advice}", outline.describe())
            }
            Ok(outline) if outline.to_state.is_empty() => outline.describe(),
            Ok(outline) => {
                let (description, name) = (outline.describe(), shown(&self.name));
                format!("{description}; state its activation, as in {name}{}", outline.to_state)
            }
            Err(reason) => format!("cannot be taken: {reason}"),
        }
    }
}

/// What is known of a layer before its weights are read.
#[derive(Clone, Debug)]
pub(super) struct OfferOutline {
    pub kind: OfferKind,
    /// The features before and after it; `None` for a layer without weights.
    pub widths: Option<(usize, usize)>,
    /// Anything more to tell, such as `2 layers`.
    pub notes: Vec<String>,
    /// The usual answer to what the file does not record, such as `:tanh`.
    pub to_state: &'static str,
    /// How to state what the file does not record, where that is no activation.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OfferKind {
    Embedding,
    Recurrent(&'static str),
    Dense,
    /// It does nothing outside training.
    NoEffect,
    Other(&'static str),
    /// An embedding or a dense layer with no bias, as its place in the list decides. Its widths
    /// are the embedding's.
    Matrix,
}

impl OfferOutline {
    pub fn new(kind: OfferKind, inputs: usize, outputs: usize) -> Self {
        Self { widths: Some((inputs, outputs)), ..Self::weightless(kind) }
    }

    pub fn weightless(kind: OfferKind) -> Self {
        Self { kind, widths: None, notes: Vec::new(), to_state: "", advice: None }
    }

    pub fn no_effect() -> Self {
        Self::weightless(OfferKind::NoEffect)
    }

    /// Of a lone matrix. As a dense layer it would have the widths in `dense`.
    pub fn matrix((rows, columns): (usize, usize), dense: (usize, usize)) -> Self {
        let note =
            format!("or dense, {} -> {}, if not first or given an activation", dense.0, dense.1);
        Self { notes: vec![note], ..Self::new(OfferKind::Matrix, rows, columns) }
    }

    /// Of a stack of `layers` with this many `directions`.
    pub fn recurrent(rule: Rule, widths: (usize, usize), layers: usize, directions: usize) -> Self {
        let mut outline = Self::new(OfferKind::Recurrent(rule.name()), widths.0, widths.1);
        outline.notes.extend((layers > 1).then(|| format!("{layers} layers")));
        outline.notes.extend((directions > 1).then(|| "bidirectional".into()));
        outline
    }

    /// Of a layer that is already read.
    pub fn of(layer: &Layer) -> Self {
        match layer {
            Layer::Embedding(layer) => {
                Self::new(OfferKind::Embedding, layer.table.nrows(), layer.table.ncols())
            }
            Layer::Dense(layer) => {
                Self::new(OfferKind::Dense, layer.weights.ncols(), layer.weights.nrows())
            }
            Layer::Recurrent(layer) => {
                let cell = &layer.cells()[0];
                Self::recurrent(cell.rule, (cell.inputs(), layer.outputs()), 1, layer.cells().len())
            }
            Layer::Activation(activation) => Self {
                notes: vec![activation.to_string()],
                ..Self::weightless(OfferKind::Other(layer.kind()))
            },
            _ => {
                let kernel = layer.window().map(|window| format!("kernel {}", window.size));
                let notes = kernel.into_iter().chain(options::written(layer)).collect();
                Self {
                    widths: widths(layer),
                    notes,
                    ..Self::weightless(OfferKind::Other(layer.kind()))
                }
            }
        }
    }

    fn describe(&self) -> String {
        let kind = match self.kind {
            OfferKind::Embedding | OfferKind::Matrix => "embedding",
            OfferKind::Dense => "dense",
            OfferKind::NoEffect => "no effect",
            OfferKind::Recurrent(name) | OfferKind::Other(name) => name,
        };
        let widths = self.widths.map(|(inputs, outputs)| format!("{inputs} -> {outputs}"));
        let words = [kind.to_string()].into_iter().chain(widths).chain(self.notes.iter().cloned());
        words.collect::<Vec<_>>().join(", ")
    }
}

/// The features before and after a convolution, a norm or a PReLU, if its weights fix them.
fn widths(layer: &Layer) -> Option<(usize, usize)> {
    let inputs = layer.inputs()?;
    Some((
        inputs,
        if let Layer::Convolution(layer) = layer { layer.weights.dim().0 } else { inputs },
    ))
}

/// Layers beyond this many of each sort are counted and not listed. The sorts keep a long run of
/// other nodes from hiding a recurrent layer.
const MOST_LISTED: usize = 200;

/// A table of every layer, with what it would become or why it cannot be taken.
pub(super) fn listing(offers: &[Offer]) -> String {
    let (mut listed, mut counts) = (Vec::new(), [0; 3]);
    for offer in offers.iter().filter(|offer| offer.is_listed) {
        let count = &mut counts[match offer.outline {
            Ok(OfferOutline { kind: OfferKind::Recurrent(_), .. }) => 0,
            Ok(_) => 1,
            Err(_) => 2,
        }];
        *count += 1;
        listed.extend((*count <= MOST_LISTED).then_some(offer));
    }
    if listed.is_empty() {
        return "The file has no layers.".into();
    }
    let mut text = "The file has these layers:".to_string();
    let width = listed.iter().map(|offer| shown(&offer.name).chars().count()).max().unwrap_or(0);
    for offer in &listed {
        let _ = write!(text, "\n  {:width$}  {}", shown(&offer.name), offer.describe());
    }
    if let more @ 1.. = counts.iter().sum::<usize>() - listed.len() {
        let _ = write!(text, "\n  and {more} more");
    }
    text
}
