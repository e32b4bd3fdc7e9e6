//! Layers with a number or two for each feature: norms, rescaling and PReLU.

use ndarray::{Array1, Zip};
use serde_json::Value;

use super::config::{axis, flag, items, number, numbers};
use super::plan::{Planned, misfit};
use super::store::Variable;
use crate::{Activation, Layer, Norm, NormKind, Prelu, Rescale, Result};

/// The least standard deviation that `Normalization` divides by: `keras.config.epsilon()`.
const LEAST_DEVIATION: f32 = 1e-7;

pub(super) struct Featurewise {
    /// The axis that the file takes for the features.
    pub axis: isize,
    formula: FeatureFormula,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each layer of a file")]
enum FeatureFormula {
    Norm { kind: NormKind, epsilon: f32, affine: [Option<Variable>; 2] },
    BatchNorm { epsilon: f32, affine: [Option<Variable>; 2], moments: [Variable; 2] },
    Standardise { moments: [Variable; 2], is_inverse: bool },
    Rescale([Variable; 2]),
    Prelu(Variable),
}

impl Featurewise {
    pub fn of(class: &str, config: &Value, variables: &[Variable]) -> Planned<Self> {
        // A layer with no axis treats all values alike.
        let has_none = config["axis"].is_null() || items(&config["axis"]) == Some(&[]);
        let axis = if has_none { -1 } else { axis(config)? };
        let epsilon = || number(&config["epsilon"]).ok_or("its epsilon is not a number");
        let setting = |key: &str| {
            let values = numbers(&config[key]).ok_or(format!("its {key} is not a vector"))?;
            Planned::Ok(Variable { path: key.into(), values: Some(values.into_dyn().into()) })
        };
        let mut rest = variables.iter().cloned();
        let mut next = || rest.next().filter(|it| it.values.is_some()).map_or_else(misfit, Ok);
        let mut optional = |key: &str| (config[key] != false).then(&mut next).transpose();
        let formula = match class {
            "LayerNormalization" => FeatureFormula::Norm {
                kind: NormKind::Layer,
                epsilon: epsilon()?,
                affine: [optional("scale")?, optional("center")?],
            },
            "RMSNormalization" => FeatureFormula::Norm {
                kind: NormKind::Rms,
                epsilon: epsilon()?,
                affine: [Some(next()?), None],
            },
            "BatchNormalization" => FeatureFormula::BatchNorm {
                epsilon: epsilon()?,
                affine: [optional("scale")?, optional("center")?],
                moments: [next()?, next()?],
            },
            "Normalization" => {
                let moments = match config["mean"].is_null() {
                    true => [next()?, next()?],
                    false => [setting("mean")?, setting("variance")?],
                };
                // The number of samples that it was adapted to.
                rest.next();
                FeatureFormula::Standardise { moments, is_inverse: flag(&config["invert"]) }
            }
            "Rescaling" => FeatureFormula::Rescale([setting("scale")?, setting("offset")?]),
            _ => FeatureFormula::Prelu(next()?),
        };
        if rest.next().is_some() {
            return misfit();
        }
        if variables.iter().any(|it| it.shape().iter().rev().skip(1).any(|&size| size != 1)) {
            return Err("it has other weights at each step; a PReLU needs shared_axes=[1]".into());
        }
        Ok(Self { axis, formula })
    }

    pub fn kind(&self) -> &'static str {
        match self.formula {
            FeatureFormula::Norm { kind: NormKind::Layer, .. } => "layer_norm",
            FeatureFormula::Norm { .. } => "rms_norm",
            FeatureFormula::Prelu(_) => "prelu",
            _ => "rescale",
        }
    }

    /// Whether every release of Keras hands a mask on through it.
    pub fn keeps_mask(&self) -> bool {
        matches!(
            self.formula,
            FeatureFormula::Norm { kind: NormKind::Layer, .. }
                | FeatureFormula::BatchNorm { .. }
                | FeatureFormula::Prelu(_)
        )
    }

    pub fn build(&self) -> Result<Layer> {
        let flat = |pair: &[Option<Variable>; 2]| {
            pair.each_ref().map(|variable| variable.as_ref().map(Variable::flat))
        };
        Ok(match &self.formula {
            &FeatureFormula::Norm { kind, epsilon, ref affine } => {
                let [scale, shift] = flat(affine);
                Norm { kind, epsilon, scale, shift }.into()
            }
            FeatureFormula::BatchNorm { epsilon, affine, moments } => {
                let ([scale, shift], [mean, variance]) =
                    (flat(affine), moments.each_ref().map(Variable::flat));
                let scale = scale.unwrap_or_else(|| Array1::ones(mean.len()));
                let shift = shift.unwrap_or_else(|| Array1::zeros(mean.len()));
                Rescale::from_batch_norm([scale, shift, mean, variance], *epsilon)?.into()
            }
            FeatureFormula::Standardise { moments, is_inverse } => {
                let [mean, variance] = equally_long(moments)?;
                let deviation = variance.mapv(|variance| variance.sqrt().max(LEAST_DEVIATION));
                let shift = Zip::from(&mean).and(&deviation).map_collect(|mean, by| -mean / by);
                rescale(if *is_inverse { [deviation, mean] } else { [deviation.recip(), shift] })
            }
            FeatureFormula::Rescale(pair) => rescale(equally_long(pair)?),
            FeatureFormula::Prelu(slopes) => Prelu { slopes: slopes.flat() }.into(),
        })
    }
}

/// A single number is repeated to the other's length.
fn equally_long(pair: &[Variable; 2]) -> Result<[Array1<f32>; 2]> {
    let pair = pair.each_ref().map(Variable::flat);
    let length = pair[0].len().max(pair[1].len());
    let [first, second] =
        pair.map(|it| if it.len() == 1 { Array1::from_elem(length, it[0]) } else { it });
    crate::Error::check_shape("the vectors of a rescaling layer", first.shape(), second.shape())?;
    Ok([first, second])
}

fn rescale([scale, shift]: [Array1<f32>; 2]) -> Layer {
    match scale.len() {
        1 => Activation::Affine { alpha: scale[0], beta: shift[0] }.into(),
        _ => Rescale { scale, shift }.into(),
    }
}
