//! A model with a seeded input.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::{Array2, Array3, Axis, s};
use wgpu_rnn::{Error, Input, Model, limits};

use crate::Result;
use crate::sequences::check_one_sequence;

pub struct Problem {
    pub name: String,
    pub model: Model,
    values: Values,
    pub lengths: Option<Vec<usize>>,
}

enum Values {
    Features(Array3<f32>),
    Tokens(Array2<u32>),
}

/// A list that is refused, where a plain one would abort, if there is no memory for it.
pub fn filled<T>(shape: &[usize], value: impl FnMut() -> T) -> Result<Vec<T>> {
    let count = shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis as u64));
    if count > limits::VALUES {
        let what = format!("the number of values in an array of shape {shape:?}");
        return Err(Error::TooLarge { what, limit: limits::VALUES, actual: count }.into());
    }
    let (count, mut values) = (usize::try_from(count)?, Vec::new());
    values.try_reserve_exact(count).map_err(|_| format!("no memory for an array of {shape:?}"))?;
    values.resize_with(count, value);
    Ok(values)
}

impl Problem {
    pub fn new(
        name: String,
        model: Model,
        (rows, steps): (usize, usize),
        unequal: bool,
    ) -> Result<Self> {
        check_one_sequence(&model)?;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let lengths =
            unequal.then(|| filled(&[rows], || random.random_range(1..=steps))).transpose()?;
        let values = match model.vocabulary() {
            Some(vocabulary) => {
                let tokens = filled(&[rows, steps], || random.random_range(0..vocabulary as u32))?;
                Values::Tokens(Array2::from_shape_vec((rows, steps), tokens)?)
            }
            None => {
                let shape = [rows, steps, model.inputs()];
                let features = filled(&shape, || random.random_range(-1.0..1.0))?;
                Values::Features(Array3::from_shape_vec(shape, features)?)
            }
        };
        Ok(Self { name, model, values, lengths })
    }

    /// The number of rows and of steps.
    pub fn size(&self) -> (usize, usize) {
        match &self.values {
            Values::Features(array) => (array.dim().0, array.dim().1),
            Values::Tokens(array) => array.dim(),
        }
    }

    pub fn input(&self) -> Input<'_> {
        let input = match &self.values {
            Values::Features(array) => Input::features(array.view()),
            Values::Tokens(array) => Input::tokens(array.view()),
        };
        self.lengths.as_deref().into_iter().fold(input, Input::lengths)
    }

    pub fn output_shape(&self) -> Result<Vec<usize>> {
        Ok(self.input().output_shapes(&self.model)?.remove(0))
    }

    /// The same model on some rows and leading steps.
    pub fn part(&self, rows: &[usize], steps: usize) -> Self {
        let values = match &self.values {
            Values::Features(array) => {
                Values::Features(array.slice(s![.., ..steps, ..]).select(Axis(0), rows))
            }
            Values::Tokens(array) => {
                Values::Tokens(array.slice(s![.., ..steps]).select(Axis(0), rows))
            }
        };
        let cut = |lengths: &Vec<usize>| rows.iter().map(|&row| lengths[row].min(steps)).collect();
        let lengths = self.lengths.as_ref().map(cut);
        Self { name: self.name.clone(), model: self.model.clone(), values, lengths }
    }
}
