//! The layer list: entries with commas between. Each is a name from the file or an `@` and a layer
//! without weights, and then any activations and options, each after a colon.

use super::offer::{Offer, listing};
use super::{Stated, names, shown, weightless};
use crate::{Error, Layer, Result, Selector, limits};

pub(super) enum Item {
    /// The index of an offer, and what the list says about it.
    Layer(usize, Stated),
    /// `@last` or `@final`, which a file may have recorded already.
    Select(Selector),
    /// Any other `@` entry, with its text for a name.
    Weightless(String, Layer),
}

pub(super) fn parse(list: &str, offers: &[Offer]) -> Result<Vec<Item>> {
    limits::check("the length of the layer list", limits::LAYERS, list.split(',').count())?;
    list.split(',').map(|entry| parse_entry(entry.trim(), offers)).collect()
}

fn parse_entry(text: &str, offers: &[Offer]) -> Result<Item> {
    if text.is_empty() {
        let listing = listing(offers);
        return Err(Error::Invalid(format!("the layer list has an empty entry\n{listing}")));
    }
    let end = text.find(':').unwrap_or(text.len());
    let head = text[..end].trim();
    // A file's own layer keeps its name, even one that starts with `@`.
    let is_named = |offer: &Offer| {
        let has_weights = offer.outline.as_ref().is_ok_and(|outline| outline.widths.is_some());
        offer.name == text || (offer.name == head && has_weights)
    };
    if !matches!(text, "@last" | "@final") && offers.iter().any(is_named) {
        return parse_layer(text, offers);
    }
    let Some(mut layer) = weightless::parse(head)? else { return parse_layer(text, offers) };
    let stated = Stated::parse(text, end)?;
    stated.options.apply(&mut layer, head)?;
    stated.check_no_activation(head)?;
    Ok(match layer {
        Layer::Select(selector @ (Selector::Last | Selector::Final)) => Item::Select(selector),
        _ => Item::Weightless(text.split_whitespace().collect(), layer),
    })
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
        return Ok(Item::Layer(index, Stated::parse(text, end)?));
    }
    let name = shown(text.split(':').next().unwrap_or(text));
    let others = match name.starts_with('@') {
        true => format!("; the entries without weights are {}", weightless::ENTRIES),
        false => String::new(),
    };
    Err(Error::Invalid(format!("the file has no layer `{name}`{others}\n{}", listing(offers))))
}
