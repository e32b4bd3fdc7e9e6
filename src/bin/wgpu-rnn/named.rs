//! The input of `run` as a `.npz` file: an array for each input, under its name.

use std::path::Path;

use wgpu_rnn::ndarray::ArrayD;
use wgpu_rnn::{Feed, Model, PortAxis, Selection};

use crate::Result;
use crate::npy::Npy;

enum Numbers {
    Floats(ArrayD<f32>),
    Integers(ArrayD<i64>),
}

impl Numbers {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(values) => values.shape(),
            Self::Integers(values) => values.shape(),
        }
    }
}

pub struct NamedInputs(Vec<(String, Numbers)>);

impl NamedInputs {
    pub fn read(path: &Path) -> Result<Self> {
        let convert = |(name, array): (String, Npy)| match array.has_floats() {
            true => Ok((name, Numbers::Floats(array.values(|value| value as f32)?))),
            false => Ok((name, Numbers::Integers(array.values(|value| value as i64)?))),
        };
        Npy::read_archive(path)?.into_iter().map(convert).collect::<Result<_>>().map(Self)
    }

    /// The network as its file declares it, with each switch that has an array fixed at that.
    /// `stated` are the values from the command line, which must agree.
    pub fn selection(&self, switches: &[String], stated: &[(String, i64)]) -> Result<Selection> {
        let example = |selection: Selection, (name, numbers): &(String, Numbers)| {
            selection.example(name, numbers.shape())
        };
        let mut selection = self.0.iter().fold(Selection::as_declared(), example);
        for (name, numbers) in self.0.iter().filter(|(name, _)| switches.contains(name)) {
            let value = match numbers {
                Numbers::Integers(values) if values.len() == 1 => values.sum(),
                _ => {
                    return Err(
                        format!("{name:?} picks a branch, so it must be one integer").into()
                    );
                }
            };
            if let Some((_, other)) = stated.iter().find(|it| it.0 == *name && it.1 != value) {
                return Err(format!("{name:?} is {value}, and --fix says {other}").into());
            }
            selection = selection.fix(name, value);
        }
        Ok(selection)
    }

    /// All arrays but those that are `declared` by the file and that this model does without.
    pub fn feeds(&self, model: &Model, declared: &[String]) -> Vec<(&str, Feed<'_>)> {
        let is_taken = |name: &String| {
            model
                .input_ports()
                .iter()
                .any(|it| it.name == *name || it.lengths.as_ref() == Some(name))
        };
        let arrays = self.0.iter().filter(|(name, _)| is_taken(name) || !declared.contains(name));
        Vec::from_iter(arrays.map(|(name, numbers)| match numbers {
            Numbers::Floats(values) => (&**name, values.view().into()),
            Numbers::Integers(values) => (&**name, values.view().into()),
        }))
    }

    /// The rows and steps, as a hint for the choice of backend.
    pub fn size(&self, model: &Model) -> (usize, usize) {
        let size = |axis| {
            let sizes = model.input_ports().iter().filter_map(|port| {
                let shape = self.0.iter().find(|it| it.0 == port.name)?.1.shape();
                shape.get(port.layout.iter().position(|&it| it == axis)?).copied()
            });
            sizes.max().unwrap_or(1)
        };
        (size(PortAxis::Batch), size(PortAxis::Time))
    }
}
