//! How each layer trains: what is frozen or tied, and what is dropped or left out.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::parameters::ParameterPlace;
use super::signature::invalid;
use super::wiring::Node;
use super::{Layer, Model, Role};
use crate::{Error, Result};

/// What a layer's training differs in from the usual. Also the form in a model's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LayerTraining {
    pub arrays: Vec<ArrayTraining>,
    pub options: TrainingOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ArrayTraining {
    pub cell: usize,
    pub role: Role,
    /// Zero freezes it.
    pub rate_factor: f32,
    /// Arrays with the same number are one parameter.
    pub tie: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrainingOptions {
    /// The token whose row of an embedding gets no gradient.
    pub padding_index: Option<u32>,
    pub recurrent_dropout: f32,
    pub learns_initial_state: bool,
}

impl LayerTraining {
    /// `describe` gives the rate factor and the tie of the array with this cell and role.
    pub fn of(layer: &Layer, mut describe: impl FnMut(usize, Role) -> (f32, Option<u64>)) -> Self {
        let mut arrays = Vec::new();
        layer.each_array(|cell, role, _| {
            let (rate_factor, tie) = describe(cell, role);
            arrays.push(ArrayTraining { cell, role, rate_factor, tie });
        });
        Self { arrays, ..Self::default() }
    }
}

impl TrainingOptions {
    fn check(self, node: &Node) -> Result<()> {
        let fault = |reason: &str| Err(invalid(&node.name, reason));
        match (self.padding_index, &node.layer) {
            (Some(token), Layer::Embedding(layer)) if (token as usize) < layer.table.nrows() => {}
            (Some(token), _) => return fault(&format!("it has no token {token} to pad with")),
            (None, _) => {}
        }
        check_dropout_rate(&node.name, self.recurrent_dropout)?;
        let cell = node.layer.as_recurrent().map(|layer| &layer.cells()[0]);
        if self.recurrent_dropout > 0.0 {
            if cell.is_none_or(|cell| cell.equations().products().is_empty()) {
                return fault("it has no recurrent weights, so recurrent dropout would do nothing");
            }
            if cell.is_some_and(|cell| cell.projection.is_some()) {
                return fault("recurrent dropout does not go with a projection");
            }
        }
        if self.learns_initial_state && (cell.is_none() || node.sources.len() > 1) {
            return fault("only a recurrent layer that is given no initial state can learn one");
        }
        Ok(())
    }
}

pub(super) fn check_dropout_rate(layer: &str, rate: f32) -> Result<()> {
    match (0.0..1.0).contains(&rate) {
        true => Ok(()),
        false => Err(invalid(layer, format!("dropout must be at least 0 and below 1; got {rate}"))),
    }
}

fn check_rate_factor(factor: f32) -> Result<()> {
    match factor.is_finite() && factor >= 0.0 {
        true => Ok(()),
        false => Err(Error::Invalid(format!(
            "a factor of the learning rate must be finite and at least 0; got {factor}"
        ))),
    }
}

/// Checks what the nodes say about their training, and notes it in the places of their arrays.
pub(super) fn settle(nodes: &[Node], places: &mut [ParameterPlace]) -> Result<()> {
    // For each tie, its first array and that one's shape.
    let (mut leaders, mut index) = (HashMap::new(), 0);
    for node in nodes {
        node.training.options.check(node)?;
        let mut arrays = Vec::new();
        node.layer.each_array(|cell, role, values| arrays.push((cell, role, values.raw_dim())));
        for (cell, role, shape) in arrays {
            let own = node.training.arrays.iter().find(|it| (it.cell, it.role) == (cell, role));
            if let Some(&ArrayTraining { rate_factor, tie, .. }) = own {
                check_rate_factor(rate_factor)?;
                places[index].rate_factor = rate_factor;
                match tie.map(|tie| &*leaders.entry(tie).or_insert((index, shape.clone()))) {
                    Some((_, other)) if *other != shape => {
                        return Err(invalid(&node.name, "it is tied to weights of another shape"));
                    }
                    Some(&(leader, _)) if leader != index => {
                        (places[leader].tie, places[index].tie) = (Some(leader), Some(leader));
                        places[index].rate_factor = places[leader].rate_factor;
                    }
                    _ => {}
                }
            }
            index += 1;
        }
    }
    Ok(())
}

impl Model {
    /// The model with these parameters left as they are by training. They get no gradient and no
    /// optimiser state, and the backward pass stops above them if nothing below is trained.
    ///
    /// The name is that of a [`Parameter`](super::Parameter), of a layer, or the start of several up
    /// to a `.` or a `/`.
    ///
    /// ```
    /// use wgpu_rnn::Model;
    ///
    /// let model = Model::token_builder(100, 8).gru(8).build(0)?.frozen("embedding_0")?;
    /// assert_eq!(model.parameters()[0].rate_factor, 0.0);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn frozen(self, name: &str) -> Result<Self> {
        self.with_rate_factor(name, 0.0)
    }

    /// The model with the learning rate of some parameters multiplied by `factor`. Zero is
    /// [`frozen`](Self::frozen), and 1 undoes that.
    pub fn with_rate_factor(self, name: &str, factor: f32) -> Result<Self> {
        check_rate_factor(factor)?;
        let named = self.parameters_named(name)?;
        let ties = Vec::from_iter(named.iter().filter_map(|&it| self.structure.parameters[it].tie));
        Ok(self.edit(|structure| {
            for (index, place) in structure.parameters.iter_mut().enumerate() {
                if named.contains(&index) || place.tie.is_some_and(|tie| ties.contains(&tie)) {
                    place.rate_factor = factor;
                }
            }
        }))
    }

    /// The model with two parameters, or those of two layers pair by pair, trained as one. Both
    /// take the values and the rate factor of the one that comes first in the model.
    ///
    /// ```
    /// use wgpu_rnn::{Activation, Model};
    ///
    /// let model = Model::token_builder(100, 8).gru(8).dense(100, Activation::Softmax).build(0)?;
    /// let model = model.tied("embedding_0.weights", "dense_2.weights")?;
    /// assert_eq!(model.parameters()[5].values, model.parameters()[0].values);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn tied(self, first: &str, second: &str) -> Result<Self> {
        let named = [self.parameters_named(first)?, self.parameters_named(second)?];
        let [ours, theirs] = named.each_ref().map(|indices| {
            let shape = |&it: &usize| self.array(&self.structure.parameters[it]).shape().to_vec();
            Vec::from_iter(indices.iter().map(shape))
        });
        if ours != theirs {
            return Err(Error::Invalid(format!(
                "{first:?} has arrays of {ours:?} and {second:?} has {theirs:?}, so they cannot be \
                 tied"
            )));
        }
        if named[0] == named[1] {
            return Err(Error::Invalid(format!("{first:?} cannot be tied to itself")));
        }
        let model = self.edit(|structure| {
            let places = &mut structure.parameters;
            for (&a, &b) in named[0].iter().zip(&named[1]).filter(|(a, b)| a != b) {
                let leaders = [a, b].map(|index| places[index].tie.unwrap_or(index));
                let leader = leaders[0].min(leaders[1]);
                let rate_factor = places[leader].rate_factor;
                for (index, place) in places.iter_mut().enumerate() {
                    if leaders.contains(&place.tie.unwrap_or(index)) {
                        (place.tie, place.rate_factor) = (Some(leader), rate_factor);
                    }
                }
            }
        });
        model.with_equal_ties()
    }

    /// Gives each tied array the values of the first that it is tied to.
    pub(super) fn with_equal_ties(mut self) -> Result<Self> {
        let places = self.structure.parameters.clone();
        let pairs = || places.iter().filter_map(|it| Some((&places[it.tie?].range, &it.range)));
        if pairs().any(|(from, to)| self.flat_from(from.start) != self.flat_from(to.start)) {
            let mut flat = self.flat_parameters();
            pairs().for_each(|(from, to)| flat.copy_within(from.clone(), to.start));
            self.set_flat_parameters(&flat)?;
        }
        Ok(self)
    }

    /// Unties each array that differs in this flat list from the first that it is tied to.
    pub(super) fn without_unequal_ties(self, flat: &[f32]) -> Self {
        let places = &self.structure.parameters;
        let bits =
            |index: usize| bytemuck::cast_slice::<_, u32>(&flat[places[index].range.clone()]);
        let mut ties = vec![None; places.len()];
        for (index, place) in places.iter().enumerate() {
            if let Some(leader) = place.tie.filter(|&it| it != index && bits(it) == bits(index)) {
                (ties[leader], ties[index]) = (Some(leader), Some(leader));
            }
        }
        if places.iter().zip(&ties).all(|(place, &tie)| place.tie == tie) {
            return self;
        }
        self.edit(|it| it.parameters.iter_mut().zip(ties).for_each(|(place, tie)| place.tie = tie))
    }

    /// The indices of the parameters that a name stands for.
    fn parameters_named(&self, name: &str) -> Result<Vec<usize>> {
        let names = Vec::from_iter(self.structure.parameters.iter().map(|it| self.name_of(it)));
        let fits = |&index: &usize| {
            let rest = names[index].strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
        };
        let found = Vec::from_iter((0..names.len()).filter(fits));
        if found.is_empty() {
            let reason = format!("no parameter is named {name:?}; the model has {names:?}");
            return Err(Error::Invalid(reason));
        }
        Ok(found)
    }

    pub(crate) fn training_options(&self, layer: usize) -> TrainingOptions {
        self.structure.training[layer]
    }

    /// What a node must say to train as this layer does.
    pub(crate) fn training_of(&self, layer: usize) -> LayerTraining {
        let unusual = self.places_of(layer).filter(|it| it.rate_factor != 1.0 || it.tie.is_some());
        let arrays = unusual.map(|&ParameterPlace { cell, role, rate_factor, tie, .. }| {
            ArrayTraining { cell, role, rate_factor, tie: tie.map(|leader| leader as u64) }
        });
        LayerTraining { arrays: arrays.collect(), options: self.training_options(layer) }
    }

    /// Whether the outputs depend on some parameters, and all of those are frozen.
    pub(crate) fn is_frozen(&self) -> bool {
        let places = self.live_layers().flat_map(|layer| self.places_of(layer));
        places.map(|place| place.rate_factor).reduce(f32::max) == Some(0.0)
    }

    /// Whether any array of a layer is not frozen.
    pub(crate) fn trains(&self, layer: usize) -> bool {
        self.places_of(layer).any(|place| place.rate_factor > 0.0)
    }
}
