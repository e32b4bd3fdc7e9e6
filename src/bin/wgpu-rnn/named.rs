//! `wgpu-rnn run` on a `.npz` file: an array for each input, under its name.

use wgpu_rnn::ndarray::{ArrayD, Ix1, Ix2, Ix3};
use wgpu_rnn::{Input, Model, Port};

use crate::Result;
use crate::npy::Npy;
use crate::sequences::whole;

enum Values {
    Features(ArrayD<f32>),
    Tokens(ArrayD<u32>),
}

/// An array for each of a model's inputs, in its order, with the axes that the input has.
pub struct NamedInputs(Vec<(Port, Values)>);

impl NamedInputs {
    /// `unused` names the inputs that only dropped outputs need. Any other stray array is refused,
    /// as it may be a state or lengths that the user expects to count.
    pub fn new(mut arrays: Vec<(String, Npy)>, model: &Model, unused: &[String]) -> Result<Self> {
        let wanted = Vec::from_iter(model.input_ports().iter().map(|port| &port.name));
        let given = Vec::from_iter(arrays.iter().map(|(name, _)| name.clone()));
        let misfit = || format!("it holds the arrays {given:?}, and the model takes {wanted:?}");
        let take = |port: &Port| {
            let index =
                arrays.iter().position(|(name, _)| *name == port.name).ok_or_else(misfit)?;
            let values = Values::new(arrays.swap_remove(index).1, port);
            Ok((port.clone(), values.map_err(|error| format!("{:?}: {error}", port.name))?))
        };
        let inputs = model.input_ports().iter().map(take).collect::<Result<_>>()?;
        if arrays.iter().any(|(name, _)| !unused.contains(name)) {
            return Err(misfit().into());
        }
        Ok(Self(inputs))
    }

    /// Calls `use_input` with all the arrays as one input.
    pub fn with<T>(
        &self,
        lengths: Option<&[usize]>,
        is_time_first: bool,
        use_input: impl FnOnce(Input<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut parts = Vec::new();
        for (port, values) in &self.0 {
            let part = match (values, port.has_time) {
                (Values::Features(x), true) => {
                    Input::features(x.view().into_dimensionality::<Ix3>()?)
                }
                (Values::Features(x), false) => {
                    Input::vectors(x.view().into_dimensionality::<Ix2>()?)
                }
                (Values::Tokens(x), true) => Input::tokens(x.view().into_dimensionality::<Ix2>()?),
                (Values::Tokens(x), false) => Input::ids(x.view().into_dimensionality::<Ix1>()?),
            };
            parts.push((&*port.name, part));
        }
        let input = Input::named(&parts);
        let input = lengths.map_or(input, |lengths| input.lengths(lengths));
        use_input(if is_time_first { input.time_first() } else { input })
    }
}

impl Values {
    fn new(array: Npy, port: &Port) -> Result<Self> {
        let takes_tokens = port.vocabulary.is_some();
        let axes = 1 + usize::from(port.has_time) + usize::from(!takes_tokens);
        let shape = array.shape();
        if shape.len() != axes || !(takes_tokens || shape.last() == Some(&port.features)) {
            let time = if port.has_time { ", time" } else { "" };
            let features =
                if takes_tokens { String::new() } else { format!(", {}", port.features) };
            return Err(format!("it is {shape:?}; the model takes [batch{time}{features}]").into());
        }
        Ok(match takes_tokens {
            // What is no token is fine as padding, and is otherwise outside every table.
            true => Self::Tokens(array.values(|token| whole(token).unwrap_or(u32::MAX))?),
            false => Self::Features(array.values(|feature| feature as f32)?),
        })
    }
}
