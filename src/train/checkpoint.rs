//! A trainer's whole state, as extra tensors in a model file.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::engine::{Carryover, Engine, List};
use crate::formats::{self, Attachments, Writer};
use crate::model::GradientLayout;
use crate::{Error, Model, Precision, Result, State};

const FIRST_MOMENT: &str = "first_moment";
const SECOND_MOMENT: &str = "second_moment";
/// Every array of the carried state, one after the other.
const CARRIED: &str = "carried";

/// What a trainer knows without asking its engine.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Progress {
    pub settings: Settings,
    pub steps: u64,
    /// The rows of the steps so far, if a state is being carried.
    pub carried_rows: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    progress: Progress,
    updates: u32,
}

pub(super) struct Checkpoint {
    pub model: Model,
    pub progress: Progress,
    pub moments: [Vec<f32>; 2],
    pub carryover: Carryover,
}

/// Writes the engine's lists straight to the file, so that saving takes no copy of them. The
/// model's parameters are the engine's from the `first` on.
pub(super) fn save(
    path: &Path,
    (model, first): (&Model, usize),
    progress: Progress,
    engine: &mut dyn Engine,
) -> Result<()> {
    let Carryover { updates, carried } = engine.carryover()?;
    let carried = carried.filter(|_| progress.carried_rows.is_some());
    let carried = carried.map(|state| Vec::from_iter(state.arrays().flatten().copied()));
    let trained = engine.layout().length;
    let mut extras = Vec::from([FIRST_MOMENT, SECOND_MOMENT].map(|it| (it, trained)));
    extras.extend(carried.iter().map(|values| (CARRIED, values.len())));
    let header = serde_json::to_value(CheckpointHeader { progress, updates });
    let model = model.clone().labelled(Precision::F32);
    let writer = Writer::new(&model, &extras, header.expect("plain numbers under named fields"))?;
    writer.save(path, |write| {
        engine.read(List::Parameters, first..first + model.parameter_count(), write)?;
        for list in [List::FirstMoment, List::SecondMoment] {
            engine.read(list, 0..trained, write)?;
        }
        write(carried.as_deref().unwrap_or_default())
    })
}

impl Checkpoint {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(formats::read(path)?).map_err(|error| match error {
            Error::Format(_) | Error::Shape { .. } => {
                Error::Format(format!("{}: {error}", path.display()))
            }
            other => other,
        })
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let (model, Attachments { mut tensors, metadata }) = Model::from_bytes_with_extras(bytes)?;
        if metadata.is_null() {
            let advice = "pass it to `Model::load` and `Trainer::new`";
            return Err(Error::Format(format!("the file is a model and no checkpoint; {advice}")));
        }
        let CheckpointHeader { progress, updates } = serde_json::from_value(metadata)
            .map_err(|error| formats::damaged("checkpoint", error))?;

        let trained = GradientLayout::new(&model.for_trainer(false)?, true).length;
        let mut moment = |name: &str| {
            let values = tensors.remove(name).unwrap_or_default();
            Error::check_shape(name, &[trained], &[values.len()]).map(|()| values)
        };
        let moments = [moment(FIRST_MOMENT)?, moment(SECOND_MOMENT)?];
        if progress.carried_rows.is_some() && !progress.settings.carry_state {
            return Err(formats::damaged("checkpoint", "it has a state but carries none"));
        }
        let carried = (tensors.remove(CARRIED).zip(progress.carried_rows))
            .map(|(values, rows)| unflatten(&model, rows, values))
            .transpose()?;
        Ok(Self { model, progress, moments, carryover: Carryover { updates, carried } })
    }
}

fn unflatten(model: &Model, rows: usize, values: Vec<f32>) -> Result<State> {
    let width: usize = State::zeros(model, 1)?.arrays().map(|array| array.len()).sum();
    Error::check_shape(CARRIED, &[rows.saturating_mul(width)], &[values.len()])?;
    let mut state = State::zeros(model, rows)?;
    state.arrays_mut().flatten().zip(values).for_each(|(target, value)| *target = value);
    Ok(state)
}
