//! Networks, their inputs and their state, as plain data.

mod activation;
mod builder;
mod cell;
mod input;
mod layer;
mod layouts;
pub mod limits;
mod parameters;
mod rule;
mod shape;
mod state;
pub mod step;
mod summary;
mod training;

use std::sync::Arc;

pub use activation::Activation;
pub use builder::{Biases, Builder};
pub use cell::Cell;
pub use input::Input;
pub(crate) use input::{Batch, Values};
pub use layer::{Dense, Direction, Embedding, Layer, Merge, Recurrent, Selector};
pub use parameters::{Parameter, Role};
pub use rule::{GruReset, Rule};
pub use shape::Shape;
pub use state::{LayerState, State};
pub(crate) use training::{Dropout, Pass, TargetView};
pub use training::{Loss, Optimizer};

use crate::{Error, Result};

/// A checked chain of named layers. Clones share the weights, and `Display` prints a summary.
///
/// ```
/// use wgpu_rnn::ndarray::array;
/// use wgpu_rnn::{Cell, Model, Rule};
///
/// let cell = Cell::new(Rule::ELMAN, array![[0.5, -1.0]], array![[0.9]]).with_bias(array![0.1]);
/// let model = Model::new([cell.into()])?;
/// assert_eq!((model.inputs(), model.outputs(), model.parameter_count()), (2, 1, 4));
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    layers: Arc<[Layer]>,
    names: Arc<[String]>,
    /// The features before each layer, and after the last.
    widths: Arc<[usize]>,
    padding: Option<Padding>,
    reversed_output: bool,
}

/// An input value that marks a step as padding, which masks it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// A step that holds this token; Keras' `mask_zero` is token 0.
    Token(u32),
    /// A step whose features all equal this value; Keras' `Masking`.
    Value(f32),
}

impl Model {
    /// Chains the layers, and names each by its kind and position: `lstm_0`, `dense_1`.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Result<Self> {
        let name = |(index, layer): (usize, Layer)| (format!("{}_{index}", layer.kind()), layer);
        Self::named(layers.into_iter().enumerate().map(name))
    }

    /// Chains the layers under the given names. Consecutive recurrent layers may share a name, as
    /// those of one PyTorch stack do.
    pub fn named(layers: impl IntoIterator<Item = (String, Layer)>) -> Result<Self> {
        let (names, mut layers): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
        limits::check("the number of layers", limits::LAYERS, layers.len())?;
        let inputs = layers.iter().find_map(Layer::inputs).ok_or_else(|| {
            Error::Invalid("a model needs an embedding, a dense or a recurrent layer".into())
        })?;
        let mut widths = vec![inputs];
        for (index, (name, layer)) in names.iter().zip(&layers).enumerate() {
            layer.validate(name)?;
            check_position(&layers[..index], layer, name)?;
            let (inputs, outputs) = (widths[index], layer.outputs(widths[index]));
            let what = format_args!("input features of `{name}`");
            Error::check_shape(what, &[inputs], &[layer.inputs().unwrap_or(inputs)])?;
            check_features(name, inputs)?;
            check_features(name, outputs)?;
            widths.push(outputs);
        }
        layers.iter_mut().for_each(Layer::make_row_major);
        let model = Self {
            layers: layers.into(),
            names: names.into(),
            widths: widths.into(),
            padding: None,
            reversed_output: false,
        };
        limits::check("the number of parameters", limits::PARAMETERS, model.parameter_count())?;
        Ok(model)
    }

    /// Starts a model with seeded random weights that takes this many features at each step.
    pub fn builder(inputs: usize) -> Builder {
        Builder::for_features(inputs)
    }

    /// Starts a model with seeded random weights whose first layer is an embedding.
    pub fn token_builder(vocabulary: usize, features: usize) -> Builder {
        Builder::for_tokens(vocabulary, features)
    }

    /// Makes the model mask the steps that hold `padding`, on top of any lengths or mask.
    pub fn with_padding(self, padding: Padding) -> Result<Self> {
        match (padding, self.vocabulary()) {
            (Padding::Token(_), Some(_)) => {}
            (Padding::Value(value), None) if !value.is_nan() => {}
            _ => {
                let fits = "a token before an embedding, and otherwise a value that is not NaN";
                return Err(Error::Invalid(format!("padding must be {fits}; got {padding:?}")));
            }
        }
        Ok(Self { padding: Some(padding), ..self })
    }

    /// Makes the model give its steps last to first, as Keras' `go_backwards` does.
    pub fn with_reversed_output(self) -> Result<Self> {
        if self.selector().is_some() {
            return Err(Error::Invalid("a model with a selector has no steps to reverse".into()));
        }
        Ok(Self { reversed_output: true, ..self })
    }

    /// The layers, first to last. Their arrays are in row-major order.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The name of each layer.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The recurrent layers, in the order that a [`State`] lists them.
    pub fn recurrent_layers(&self) -> impl Iterator<Item = &Recurrent> {
        self.layers.iter().filter_map(Layer::as_recurrent)
    }

    /// The features of each input step; 1 for a model that takes tokens.
    pub fn inputs(&self) -> usize {
        self.widths[0]
    }

    /// The features of each output step.
    pub fn outputs(&self) -> usize {
        self.widths[self.layers.len()]
    }

    /// The features that enter each layer, and lastly those that leave the model.
    pub fn widths(&self) -> &[usize] {
        &self.widths
    }

    /// The rows of the embedding table, if the model takes tokens.
    pub fn vocabulary(&self) -> Option<usize> {
        match &self.layers[0] {
            Layer::Embedding(embedding) => Some(embedding.table.nrows()),
            _ => None,
        }
    }

    /// The selector and its index among the layers, if the output is `[batch, features]`.
    pub fn selector(&self) -> Option<(usize, Selector)> {
        self.layers.iter().enumerate().find_map(|(index, layer)| match layer {
            Layer::Select(selector) => Some((index, *selector)),
            _ => None,
        })
    }

    /// The input value that masks a step, if there is one.
    pub fn padding(&self) -> Option<Padding> {
        self.padding
    }

    /// Whether the output's steps come last to first.
    pub fn has_reversed_output(&self) -> bool {
        self.reversed_output
    }

    /// Fails unless a sequence can be run a piece at a time.
    pub fn check_streamable(&self) -> Result<()> {
        let looks_ahead = |layer: &Layer| {
            layer.as_recurrent().is_some_and(|layer| layer.direction != Direction::Forward)
        };
        let last = self.reversed_output.then(|| self.layers.len() - 1);
        match self.layers.iter().position(looks_ahead).or(last) {
            Some(index) => Err(Error::NotStreamable { layer: self.names[index].clone() }),
            None => Ok(()),
        }
    }
}

fn check_features(name: &str, features: usize) -> Result<()> {
    if features == 0 {
        return Err(Error::Invalid(format!("layer `{name}` needs at least one feature")));
    }
    limits::check(format_args!("the width of `{name}`"), limits::FEATURES, features)
}

fn check_position(before: &[Layer], layer: &Layer, name: &str) -> Result<()> {
    let selected = before.iter().any(|layer| matches!(layer, Layer::Select(_)));
    let reason = match layer {
        Layer::Embedding(_) if !before.is_empty() => "an embedding must be the first layer",
        Layer::Recurrent(_) | Layer::Select(_) if selected => {
            "it needs a sequence, but a selector before it keeps only one step"
        }
        Layer::Select(Selector::Final) if before.last().and_then(Layer::as_recurrent).is_none() => {
            "@final must come straight after a recurrent layer; use @last elsewhere"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("layer `{name}`: {reason}")))
}
