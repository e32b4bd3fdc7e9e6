//! The entries of a layer list that start with `@`: layers that need nothing from the file.

use super::options::{count, malformed, split};
use crate::{Activation, Layer, Norm, NormKind, Operation, Pooling, Result, Selector, Window};

pub(super) const ENTRIES: &str = "@last, @final, @first, @step=N, @mean, @max, @sum, @reverse, \
                                  @flatten=STEPS, @max_pool=SIZE, @mean_pool=SIZE, @layer_norm, \
                                  @rms_norm, and an activation such as @gelu or @leaky_relu=0.1";

/// The layer that `head` stands for before any options, with PyTorch's defaults.
pub(super) fn parse(head: &str) -> Result<Option<Layer>> {
    let Some(word) = head.strip_prefix('@') else { return Ok(None) };
    let pool = |pooling| {
        count(head).map(|size| Operation::Pool(pooling, Window::new(size).stride(size)).into())
    };
    let (key, value) = split(word);
    Ok(Some(match (&*key, word.contains('=')) {
        ("last", false) => Selector::Last.into(),
        ("final", false) => Selector::Final.into(),
        ("first", false) => Selector::FIRST.into(),
        ("mean", false) => Selector::Mean.into(),
        ("max", false) => Selector::Max.into(),
        ("sum", false) => Selector::Sum.into(),
        ("reverse", false) => Operation::Reverse.into(),
        ("layer_norm", false) => norm(NormKind::Layer).into(),
        ("rms_norm", false) => norm(NormKind::Rms).into(),
        ("step", _) => {
            let error = |_| malformed(head, "`@step=N`, with a whole number");
            Selector::Step(value.parse().map_err(error)?).into()
        }
        ("flatten", _) => Operation::Flatten(count(head)?).into(),
        ("max_pool", _) => pool(Pooling::Max)?,
        ("mean_pool", _) => pool(Pooling::Mean)?,
        _ => return Ok(word.parse::<Activation>().ok().map(Layer::from)),
    }))
}

/// A norm with no scale or shift, and PyTorch's default epsilon for f32.
pub(super) fn norm(kind: NormKind) -> Norm {
    let epsilon = match kind {
        NormKind::Layer => 1e-5,
        NormKind::Rms => f32::EPSILON,
    };
    Norm { epsilon, ..Norm::new(kind) }
}
