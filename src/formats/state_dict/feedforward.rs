//! Convolutions, norms and PReLU. A state dict has their tensors, and the list has the rest.

use ndarray::{Array1, Array3};

use super::module::Module;
use crate::formats::offer::{OfferKind, OfferOutline};
use crate::formats::options::ItemOptions;
use crate::formats::{Stated, shown, weightless};
use crate::{Convolution, Error, Layer, Norm, NormKind, Prelu, Rescale, Result, Window};

/// The tensors that make a module a batch norm.
pub(super) const STATISTICS: [&str; 2] = ["running_mean", "running_var"];
/// A batch norm's integer, which only training reads.
pub(super) const BATCH_COUNT: &str = "num_batches_tracked";
const BATCH_NORM_EPSILON: f32 = 1e-5;

#[derive(Clone, Copy)]
pub(super) enum Feedforward {
    /// With the shape of its weight.
    Convolution([usize; 3]),
    /// A weight of this length with no statistics: a norm of some kind, or a PReLU.
    Vector(usize),
    /// With its features.
    BatchNorm(usize),
}

impl Feedforward {
    /// What `module` is, or why it is nothing. Its weight is no matrix, unless it has statistics.
    pub fn of(module: &Module) -> Result<Self, String> {
        let shape = |leaf: &str| module.tensors.get(leaf).map(|tensor| &tensor.shape[..]);
        if let Some(mean) = shape(STATISTICS[0]) {
            let mut shapes = ["weight", "bias", STATISTICS[1]].into_iter().filter_map(shape);
            return match *mean {
                [features] if features > 0 && shapes.all(|other| other == mean) => {
                    Ok(Self::BatchNorm(features))
                }
                _ => Err("it has a batch norm's tensors, but not as vectors of one length".into()),
            };
        }
        match *shape("weight").filter(|shape| !shape.contains(&0)).unwrap_or_default() {
            [length] => Ok(Self::Vector(length)),
            [outputs, inputs, size] => Ok(Self::Convolution([outputs, inputs, size])),
            [_, _, _, _, ..] => Err("its weight has more axes than a Conv1d's".into()),
            _ => Err("its weight is missing or empty".into()),
        }
    }

    pub fn outline(self, module: &Module) -> OfferOutline {
        let name = shown(&module.name());
        let (outline, advice) = match self {
            Self::Convolution([outputs, inputs, size]) => (
                OfferOutline {
                    notes: vec![format!("kernel {size}")],
                    ..OfferOutline::new(OfferKind::Other("conv"), inputs, outputs)
                },
                format!(
                    "state any stride, padding, dilation or groups, as in {name}:stride=2:padding=1"
                ),
            ),
            Self::Vector(length) => {
                let kind = if module.has("bias") { "norm" } else { "norm or PReLU" };
                // One slope serves any number of features.
                let widths = (length > 1).then_some((length, length));
                let advice = format!("state its kind: {}", kinds(module));
                (
                    OfferOutline { widths, ..OfferOutline::weightless(OfferKind::Other(kind)) },
                    advice,
                )
            }
            Self::BatchNorm(features) => (
                OfferOutline::new(OfferKind::Other("batch_norm"), features, features),
                format!(
                    "state an epsilon other than {BATCH_NORM_EPSILON:e}, as in {name}:epsilon=1e-3"
                ),
            ),
        };
        OfferOutline { advice: Some(advice), ..outline }
    }

    /// `width` is that of the layer before, if there is one.
    pub fn layer(self, module: &Module, mut stated: Stated, width: Option<usize>) -> Result<Layer> {
        let name = module.name();
        let mut layer = match self {
            Self::Convolution(_) => convolution(module, width)?,
            Self::Vector(_) => norm_or_prelu(module, stated.options.kind)?,
            Self::BatchNorm(_) => {
                stated.options.kind.take_if(|kind| *kind == "batch_norm");
                let epsilon = stated.options.epsilon.take().unwrap_or(BATCH_NORM_EPSILON);
                stated.options.check_empty(&name, "batch_norm")?;
                batch_norm(module, epsilon)?
            }
        };
        stated.options.apply(&mut layer, &name)?;
        Stated { options: ItemOptions::default(), ..stated }.reconcile(layer, &name)
    }
}

fn convolution(module: &Module, width: Option<usize>) -> Result<Layer> {
    let weights: Array3<f32> = module.read("weight")?;
    let (outputs, per_group, size) = weights.dim();
    // Where no number of groups fits, the model's own check names the two widths.
    let groups = width.filter(|width| width.is_multiple_of(per_group)).map(|it| it / per_group);
    let groups = groups.filter(|&groups| outputs.is_multiple_of(groups)).unwrap_or(1);
    let bias = module.read_optional("bias")?;
    Ok(Convolution { bias, groups, ..Convolution::new(weights, Window::new(size)) }.into())
}

fn norm_or_prelu(module: &Module, kind: Option<&str>) -> Result<Layer> {
    let (weight, shift) = (module.read("weight")?, module.read_optional("bias")?);
    let kind = match (kind, &shift) {
        (Some("layer_norm"), _) => NormKind::Layer,
        (Some("rms_norm"), None) => NormKind::Rms,
        (Some("prelu"), None) => return Ok(Prelu { slopes: weight }.into()),
        _ => {
            let name = shown(&module.name());
            let reason = match kind {
                Some(kind) => format!("`{name}` does not have the tensors of a `{kind}`"),
                None => format!("a state dict does not record what kind of module `{name}` is"),
            };
            return Err(Error::Invalid(format!("{reason}; write {}", kinds(module))));
        }
    };
    Ok(Norm { scale: Some(weight), shift, ..weightless::norm(kind) }.into())
}

/// The entries that a module with a vector for its weight can have.
fn kinds(module: &Module) -> String {
    let name = shown(&module.name());
    match module.has("bias") {
        true => format!("{name}:layer_norm, unless it is a GroupNorm or another norm"),
        false => format!("{name}:layer_norm, {name}:rms_norm or {name}:prelu"),
    }
}

fn batch_norm(module: &Module, epsilon: f32) -> Result<Layer> {
    let mean: Array1<f32> = module.read(STATISTICS[0])?;
    let weight = module.read_optional("weight")?.unwrap_or_else(|| Array1::ones(mean.len()));
    let bias = module.read_optional("bias")?.unwrap_or_else(|| Array1::zeros(mean.len()));
    Ok(Rescale::from_batch_norm([weight, bias, mean, module.read(STATISTICS[1])?], epsilon)?.into())
}
