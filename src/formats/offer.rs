//! The layers that a file offers to a layer list, and how they are shown.

use std::fmt::Write;

use super::shown;
use crate::{Layer, Rule};

/// A named part of a file.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub name: String,
    /// What it would become, or the reason that it cannot be taken.
    pub outline: Result<Outline, String>,
}

/// What is known of a layer before its weights are read.
#[derive(Clone, Debug)]
pub(super) struct Outline {
    pub kind: Kind,
    /// The features before and after it; `None` for a layer without weights.
    pub widths: Option<(usize, usize)>,
    /// Anything more to tell, such as `2 layers`.
    pub notes: Vec<String>,
    /// The usual answer to what the file does not record, such as `:tanh`.
    pub to_state: &'static str,
}

/// In the order that such layers usually have in a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Embedding,
    Recurrent(&'static str),
    Dense,
    Other(&'static str),
    /// A list may name it, but it would only clutter the table.
    Unlisted,
}

impl Outline {
    pub fn new(kind: Kind, inputs: usize, outputs: usize) -> Self {
        Self { widths: Some((inputs, outputs)), ..Self::weightless(kind) }
    }

    pub fn weightless(kind: Kind) -> Self {
        Self { kind, widths: None, notes: Vec::new(), to_state: "" }
    }

    /// Of a stack of `layers` with this many `directions`.
    pub fn recurrent(rule: Rule, widths: (usize, usize), layers: usize, directions: usize) -> Self {
        let mut outline = Self::new(Kind::Recurrent(rule.name()), widths.0, widths.1);
        outline.notes.extend((layers > 1).then(|| format!("{layers} layers")));
        outline.notes.extend((directions > 1).then(|| "bidirectional".into()));
        outline
    }

    /// Of a layer that is already read.
    pub fn of(layer: &Layer) -> Self {
        match layer {
            Layer::Embedding(layer) => {
                Self::new(Kind::Embedding, layer.table.nrows(), layer.table.ncols())
            }
            Layer::Dense(layer) => {
                Self::new(Kind::Dense, layer.weights.ncols(), layer.weights.nrows())
            }
            Layer::Recurrent(layer) => {
                let cell = &layer.cells()[0];
                Self::recurrent(cell.rule, (cell.inputs(), layer.outputs()), 1, layer.cells().len())
            }
            Layer::Activation(_) | Layer::Select(_) => Self::weightless(Kind::Other(layer.kind())),
        }
    }

    fn describe(&self) -> String {
        let kind = match self.kind {
            Kind::Embedding => "embedding",
            Kind::Dense => "dense",
            Kind::Unlisted => "",
            Kind::Recurrent(name) | Kind::Other(name) => name,
        };
        let widths = self.widths.map(|(inputs, outputs)| format!("{inputs} -> {outputs}"));
        let words = [kind.to_string()].into_iter().chain(widths).chain(self.notes.iter().cloned());
        words.collect::<Vec<_>>().join(", ")
    }
}

/// Layers beyond this many of each sort, recurrent or not, are counted and not listed.
const MOST_LISTED: usize = 200;

/// A table of the layers that can be taken, and a layer list that fits their widths.
pub(super) fn listing(offers: &[Offer]) -> String {
    let usable =
        offers.iter().filter_map(|offer| Some((&*offer.name, offer.outline.as_ref().ok()?)));
    let (mut listed, mut counts) = (Vec::new(), [0; 2]);
    for (name, outline) in usable.filter(|(_, outline)| outline.kind != Kind::Unlisted) {
        let count = &mut counts[usize::from(matches!(outline.kind, Kind::Recurrent(_)))];
        *count += 1;
        listed.extend((*count <= MOST_LISTED).then_some((name, outline)));
    }
    if listed.is_empty() {
        return "The file has no embedding, recurrent or dense layer that can be taken.".into();
    }
    let mut text = "A layer list can take these layers:".to_string();
    let width = listed.iter().map(|(name, _)| shown(name).chars().count()).max().unwrap_or(0);
    for (name, outline) in &listed {
        let _ = write!(text, "\n  {:width$}  {}", shown(name), outline.describe());
    }
    if let more @ 1.. = counts[0] + counts[1] - listed.len() {
        let _ = write!(text, "\n  and {more} more");
    }
    let items = suggest(listed).into_iter().map(|(name, outline)| shown(name) + outline.to_state);
    let items = items.collect::<Vec<_>>().join(",");
    if !items.is_empty() {
        let list = quoted(&items);
        let _ = write!(
            text,
            "\nThis list fits the widths; check it against your network: --layers {list}"
        );
    }
    text
}

/// The longest chain of matching widths, among those with a recurrent layer if there is one.
fn suggest<'a>(mut layers: Vec<(&'a str, &'a Outline)>) -> Vec<(&'a str, &'a Outline)> {
    let is_recurrent = |outline: &Outline| matches!(outline.kind, Kind::Recurrent(_));
    layers.retain(|(_, outline)| outline.widths.is_some());
    layers.sort_by_key(|(_, outline)| match outline.kind {
        Kind::Recurrent(_) => Kind::Recurrent(""),
        other => other,
    });
    let follow = |start: usize| {
        let mut rest = layers.clone();
        let mut chain = vec![rest.remove(start)];
        while let Some(next) = rest.iter().position(|(_, next)| {
            let outputs = chain.last().and_then(|(_, last)| last.widths).map(|widths| widths.1);
            next.kind != Kind::Embedding && next.widths.map(|widths| widths.0) == outputs
        }) {
            chain.push(rest.remove(next));
        }
        chain
    };
    let chains = (0..layers.len()).rev().map(follow);
    chains
        .max_by_key(|chain| (chain.iter().any(|(_, outline)| is_recurrent(outline)), chain.len()))
        .unwrap_or_default()
}

/// A file's names stay text when the list is pasted into a shell.
fn quoted(list: &str) -> String {
    if list.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./:,=@".contains(letter)) {
        return list.into();
    }
    format!("'{}'", list.replace('\'', r"'\''"))
}
