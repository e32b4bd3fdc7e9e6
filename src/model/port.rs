//! A model's inputs and outputs, and how the file that it came from lays their arrays out.

use serde::{Deserialize, Serialize};

use super::signature::check_features;
use super::{Value, limits};
use crate::{Error, Result};

/// An input value that marks a step as padding, which masks it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// A step that holds this token; Keras' `mask_zero` is token 0.
    Token(u32),
    /// A step whose features all equal this value; Keras' `Masking`.
    Value(f32),
}

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The features of each vector; 1 for tokens.
    pub features: usize,
    /// Whether it is `[batch, time, features]`, and not `[batch, features]`.
    pub has_time: bool,
    /// For an input of tokens, the rows of the smallest table that reads it.
    pub vocabulary: Option<usize>,
    /// What masks a step of an input.
    pub padding: Option<Padding>,
    /// Whether the model reads an input's masked steps too, so that they must hold real values.
    pub reads_padding: bool,
    /// The axes of its array in a [`Session`](crate::Session), which are those of its file.
    pub layout: Vec<PortAxis>,
    /// The name under which a session takes the lengths of an input's rows.
    pub lengths: Option<String>,
    /// The value that it is.
    pub value: Value,
}

/// What one axis of a [`Port`]'s array counts.
///
/// A sequence with no axis for time has one step. An input with none for the batch is the same in
/// every row, and such an output needs a batch of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum PortAxis {
    /// The rows.
    Batch,
    /// The steps.
    Time,
    /// In an output, the steps of one row after those of another.
    BatchTime,
    /// In an output, the rows of one step after those of another.
    TimeBatch,
    /// Some or all of the features.
    Features {
        /// How many.
        size: usize,
        /// How far apart they lie in the port's vectors.
        stride: usize,
    },
}

/// An input as a builder or a file declares it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Declared {
    pub name: String,
    /// `None` for tokens.
    pub features: Option<usize>,
    pub has_time: bool,
    pub padding: Option<Padding>,
    pub reads_padding: bool,
    /// `None` for the batch-first one.
    pub layout: Option<Vec<PortAxis>>,
    pub lengths: Option<String>,
}

impl Declared {
    /// The input of a chain.
    pub(crate) fn sequence(features: Option<usize>) -> Self {
        Self { name: "input".into(), features, has_time: true, ..Self::default() }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_features(&self.name, self.features.unwrap_or(1))?;
        if !self.has_time && (self.reads_padding || self.lengths.is_some()) {
            let name = &self.name;
            return Err(Error::Invalid(format!("{name:?} has no time axis, so it has no padding")));
        }
        match (self.padding, self.features) {
            (None, _) => return Ok(()),
            (Some(Padding::Token(_)), None) if self.has_time => return Ok(()),
            (Some(Padding::Value(value)), Some(_)) if self.has_time && !value.is_nan() => {
                return Ok(());
            }
            _ => {}
        }
        let fits =
            "a token before an embedding, and otherwise a value that is not NaN, in a sequence";
        Err(Error::Invalid(format!("padding must be {fits}; got {:?}", self.padding)))
    }
}

impl Port {
    /// With the batch-first layout. `vocabulary` is for tokens.
    pub(super) fn new(
        name: String,
        value: Value,
        (features, has_time): (usize, bool),
        vocabulary: Option<usize>,
    ) -> Self {
        let (padding, reads_padding, layout, lengths) = Default::default();
        let port = Self {
            name,
            features,
            has_time,
            vocabulary,
            padding,
            reads_padding,
            layout,
            lengths,
            value,
        };
        Self { layout: port.batch_first(), ..port }
    }

    pub(crate) fn batch_first(&self) -> Vec<PortAxis> {
        let features = PortAxis::Features { size: self.features, stride: 1 };
        let (time, features) = (
            self.has_time.then_some(PortAxis::Time),
            self.vocabulary.is_none().then_some(features),
        );
        [Some(PortAxis::Batch), time, features].into_iter().flatten().collect()
    }

    /// The layout, unless it is the one that an [`Input`](super::Input) or a result has.
    pub(crate) fn own_layout(&self) -> Option<Vec<PortAxis>> {
        (self.layout != self.batch_first()).then(|| self.layout.clone())
    }

    pub(super) fn with_layout(self, layout: Option<Vec<PortAxis>>, is_input: bool) -> Result<Self> {
        let Some(layout) = layout else { return Ok(self) };
        let count = |own| {
            let is_merged = |axis| matches!(axis, PortAxis::BatchTime | PortAxis::TimeBatch);
            layout.iter().filter(|&&axis| axis == own || is_merged(axis)).count()
        };
        let mut parts = Vec::from_iter(layout.iter().filter_map(|axis| match *axis {
            PortAxis::Features { size, stride } if size != 1 => Some((stride, size)),
            _ => None,
        }));
        parts.sort_unstable();
        let covered = parts.iter().try_fold(1usize, |covered, &(stride, size)| {
            covered.checked_mul(size).filter(|_| stride == covered)
        });
        let is_sound = covered == Some(self.features)
            && layout.len() <= limits::AXES
            && count(PortAxis::Batch) <= 1
            && count(PortAxis::Time) <= usize::from(self.has_time)
            && !(is_input
                && layout
                    .iter()
                    .any(|axis| matches!(axis, PortAxis::BatchTime | PortAxis::TimeBatch)));
        if !is_sound {
            return Err(Error::Invalid(format!("the layout of {:?} does not fit it", self.name)));
        }
        Ok(Self { layout, ..self })
    }

    /// The layout as a summary shows it, such as `[2, batch, 128]`.
    pub(crate) fn layout_text(&self) -> String {
        let words = self.layout.iter().map(|axis| match axis {
            PortAxis::Batch => "batch".into(),
            PortAxis::Time => "time".into(),
            PortAxis::BatchTime => "batch·time".into(),
            PortAxis::TimeBatch => "time·batch".into(),
            PortAxis::Features { size, .. } => size.to_string(),
        });
        format!("[{}]", Vec::<String>::from_iter(words).join(", "))
    }

    pub(crate) fn declared(&self) -> Declared {
        let Self { has_time, padding, reads_padding, .. } = *self;
        Declared {
            name: self.name.clone(),
            features: self.vocabulary.is_none().then_some(self.features),
            has_time,
            padding,
            reads_padding,
            layout: self.own_layout(),
            lengths: self.lengths.clone(),
        }
    }
}

/// Checks the number and the names of a model's inputs or outputs.
pub(super) fn check_ports<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<()> {
    let names = Vec::from_iter(names);
    limits::check(format_args!("the number of {what}s"), limits::PORTS, names.len())?;
    if names.is_empty() {
        return Err(Error::Invalid(format!("a model needs an {what}")));
    }
    match (1..names.len()).find(|&index| names[..index].contains(&names[index])) {
        Some(index) => Err(Error::Invalid(format!("two {what}s are named {:?}", names[index]))),
        None => Ok(()),
    }
}
