//! Layer lists and outputs to suggest. A wrong list may run and give plausible numbers, so one is shown only
//! if the file gives grounds for it, and only after it has been loaded.

use super::offer::{Offer, OfferKind, OfferOutline};
use super::{Selection, Weights, shown};

/// Outputs past this many are not tried, as each takes a pass over the file.
const MOST_OUTPUTS: usize = 8;

/// For a network that does not load whole: a line with the outputs that load by themselves.
pub(super) fn outputs(weights: &Weights, selection: &Selection) -> Option<String> {
    let [_, names] = weights.source.ports();
    (selection.outputs.is_empty() && names.len() > 1).then_some(())?;
    let loads = |name: &&String| {
        !name.contains(',') && weights.source.network(&selection.clone().outputs([*name])).is_ok()
    };
    let names = Vec::from_iter(names.iter().take(MOST_OUTPUTS).filter(loads).map(|it| shown(it)));
    (!names.is_empty())
        .then(|| format!("\nSome outputs load: --outputs {}", quoted(&names.join(","))))
}

/// For a state dict that is one recurrent module, with at most an embedding before it and a linear
/// layer after it. Any other has an activation or a connection that nothing in the file shows.
pub(super) fn by_widths(weights: &Weights) -> Option<String> {
    let offers = weights.offers();
    let mut layers = Vec::new();
    for offer in offers.iter().filter(|offer| offer.is_listed) {
        let outline = offer.outline.as_ref().ok()?;
        match outline.kind {
            OfferKind::NoEffect => {}
            // Nothing shows the place of a convolution, a norm or a PReLU, or its settings.
            OfferKind::Other(_) => return None,
            _ => layers.push(Candidate { name: &offer.name, outline, widths: outline.widths? }),
        }
    }
    let (recurrent, others): (Vec<_>, Vec<_>) =
        layers.iter().partition(|layer| matches!(layer.outline.kind, OfferKind::Recurrent(_)));
    let &[core] = &recurrent[..] else { return None };
    let mut orders = match others[..] {
        [] => vec![(None, None)],
        [only] => vec![(Some(only), None), (None, Some(only))],
        [first, second] => vec![(Some(first), Some(second)), (Some(second), Some(first))],
        _ => return None,
    };
    orders.retain(|(before, after)| {
        before.is_none_or(|layer| layer.feeds(core))
            && after.is_none_or(|layer| layer.follows(core))
    });
    let [(before, after)] = orders[..] else { return None };
    if layers.iter().any(|layer| follows_a_gap(layer.name, offers)) {
        return None;
    }
    let entries = [before, Some(core), after].into_iter().flatten();
    let entries: Vec<_> = entries.map(|layer| shown(layer.name) + layer.outline.to_state).collect();
    let list = entries.join(",");
    weights.model(&list).ok()?;
    Some(format!(
        "The file records no activation, mask or choice of the last step (@last).\n\
         If your network is these layers in a row and no more: --layers {}",
        quoted(&list)
    ))
}

struct Candidate<'a> {
    name: &'a str,
    outline: &'a OfferOutline,
    widths: (usize, usize),
}

impl Candidate<'_> {
    fn feeds(&self, core: &Self) -> bool {
        matches!(self.outline.kind, OfferKind::Embedding | OfferKind::Matrix)
            && self.widths.1 == core.widths.0
    }

    fn follows(&self, core: &Self) -> bool {
        let (inputs, outputs) = match self.outline.kind {
            OfferKind::Dense => self.widths,
            OfferKind::Matrix => (self.widths.1, self.widths.0),
            _ => return false,
        };
        // A square layer that also fits before the core would run there on the same input.
        inputs == core.widths.1 && [inputs, outputs] != [core.widths.0; 2]
    }
}

/// Whether an `nn.Sequential` has a module before this one that left no trace, such as a ReLU.
fn follows_a_gap(name: &str, offers: &[Offer]) -> bool {
    let (parent, leaf) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
    let earlier = leaf.parse::<usize>().ok().and_then(|position| position.checked_sub(1));
    earlier
        .map(|position| format!("{parent}{position}"))
        .is_some_and(|earlier| offers.iter().all(|offer| offer.name != earlier))
}

/// A file's names stay text when the list is pasted into a shell.
fn quoted(list: &str) -> String {
    if list.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./:,=@".contains(letter)) {
        return list.into();
    }
    format!("'{}'", list.replace('\'', r"'\''"))
}
