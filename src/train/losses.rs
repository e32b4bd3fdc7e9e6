//! The loss of each of a model's outputs.

use serde::{Deserialize, Serialize};

use crate::{Error, Loss, Model, Result, limits};

/// Each with its weight, in the order of the outputs; none if the caller brings its own. They lie in
/// an array, so that settings are `Copy`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Losses {
    each: [(Loss, f32); limits::PORTS],
    /// As many as were given, even if that is too many.
    count: usize,
}

/// The first form is that of version 1.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    One(Loss),
    Each(Vec<(Loss, f32)>),
}

impl Losses {
    pub fn new(given: &[(Loss, f32)]) -> Self {
        let each = |at| given.get(at).copied().unwrap_or((Loss::MeanSquaredError, 0.0));
        Self { each: std::array::from_fn(each), count: given.len() }
    }

    pub fn each(&self) -> &[(Loss, f32)] {
        &self.each[..self.count.min(limits::PORTS)]
    }

    /// The same, unless the caller brings its own.
    pub fn built_in(&self) -> Result<&[(Loss, f32)]> {
        Some(self.each()).filter(|each| !each.is_empty()).ok_or_else(|| {
            Error::Invalid("the trainer's settings have no loss; use `step_with`".into())
        })
    }

    pub fn check(&self, model: &Model) -> Result<()> {
        let ports = model.output_ports();
        if self.count > 0 && self.count != ports.len() {
            let (names, count) = (Vec::from_iter(ports.iter().map(|port| &port.name)), self.count);
            return Err(Error::Invalid(format!(
                "the model has the outputs {names:?}, and the settings have a loss for {count}; use \
                 `Settings::for_outputs`, or choose with `Model::with_outputs`"
            )));
        }
        if self.count > 0 && self.each().iter().all(|&(_, weight)| weight == 0.0) {
            return Err(Error::Invalid("the weight of every loss is zero".into()));
        }
        ports.iter().zip(self.each()).try_for_each(|(port, &(loss, weight))| {
            let reason = match loss {
                _ if !(weight.is_finite() && weight >= 0.0) => {
                    format!("its weight must be finite and at least 0; got {weight}")
                }
                Loss::Huber { delta } if !(delta.is_normal() && delta > 0.0) => {
                    "delta must be finite and above 0".into()
                }
                Loss::Ctc { .. } if !port.has_time => "the output has no time axis".into(),
                Loss::Ctc { blank, .. } if blank as usize >= port.features => {
                    format!("the output has only {} classes", port.features)
                }
                _ => return Ok(()),
            };
            Err(Error::Invalid(format!("{loss:?} on output {:?}: {reason}", port.name)))
        })
    }
}

impl From<Stored> for Losses {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::One(loss) => Self::new(&[(loss, 1.0)]),
            Stored::Each(each) => Self::new(&each),
        }
    }
}

impl From<Losses> for Stored {
    fn from(losses: Losses) -> Self {
        Self::Each(losses.each().into())
    }
}

impl std::fmt::Debug for Losses {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.each().fmt(formatter)
    }
}
