//! The arguments that describe an input, borrowed for the length of a call.

use numpy::{Element, PyReadonlyArray2, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgpu_rnn::ndarray::{ArrayD, ArrayViewD, ArrayViewMutD, IxDyn};
use wgpu_rnn::{Input, Model, State};

use crate::arrays::{self, Object};
use crate::error::{Result, invalid};

pub type Keywords<'py> = Bound<'py, PyDict>;

#[derive(Default)]
pub struct Call<'py> {
    /// A lone array has no name.
    parts: Vec<(Option<String>, Values<'py>)>,
    lengths: Option<Vec<usize>>,
    mask: Option<PyReadonlyArray2<'py, bool>>,
    resets: Option<PyReadonlyArray2<'py, bool>>,
    pub state: Option<State>,
    time_first: bool,
}

enum Values<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Tokens(PyReadonlyArrayDyn<'py, u32>),
    NarrowedTokens(ArrayD<u32>),
}

impl<'py> Call<'py> {
    /// `x` is an array, or a dictionary of them.
    pub fn new(model: &Model, x: &Object<'py>, keywords: Option<&Keywords<'py>>) -> Result<Self> {
        let mut call = Self::default();
        if let Ok(named) = x.cast::<PyDict>() {
            for (name, array) in named {
                let name: String = name.extract()?;
                let values = Values::new(&name, &array)?;
                call.parts.push((Some(name), values));
            }
        } else {
            call.parts.push((None, Values::new("x", x)?));
        }
        for (name, value) in keywords.into_iter().flatten() {
            let given = Some(&value).filter(|value| !value.is_none());
            match name.extract::<&str>()? {
                "lengths" => call.lengths = given.map(lengths).transpose()?,
                "mask" => call.mask = given.map(|it| arrays::read("mask", it)).transpose()?,
                "resets" => call.resets = given.map(|it| arrays::read("resets", it)).transpose()?,
                "state" => {
                    call.state = given.map(|it| arrays::read_state(model, it)).transpose()?
                }
                "time_first" => call.time_first = value.extract()?,
                other => {
                    let message = format!("unexpected keyword argument '{other}'");
                    return Err(PyTypeError::new_err(message).into());
                }
            }
        }
        Ok(call)
    }

    /// Does the work without the GIL.
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Input) -> Result<T> + Send,
    ) -> Result<T> {
        let named: Vec<_>;
        let mut input = if let [(None, values)] = &self.parts[..] {
            values.input("x")?
        } else {
            let parts = self.parts.iter().map(|(name, values)| {
                let name = name.as_deref().unwrap_or_default();
                Ok((name, values.input(name)?))
            });
            named = parts.collect::<Result<_>>()?;
            Input::named(&named)
        };
        if let Some(lengths) = &self.lengths {
            input = input.lengths(lengths);
        }
        if let Some(mask) = &self.mask {
            input = input.mask(mask.as_array());
        }
        if let Some(resets) = &self.resets {
            input = input.resets(resets.as_array());
        }
        if let Some(state) = &self.state {
            input = input.state(state);
        }
        if self.time_first {
            input = input.time_first();
        }
        py.detach(|| work(input))
    }

    /// [`run`](Self::run) for work that fills the caller's array, which it gives back.
    pub fn run_into(
        &self,
        out: Object<'py>,
        work: impl FnOnce(Input, ArrayViewMutD<f32>) -> Result<()> + Send,
    ) -> Result<Object<'py>> {
        let mut borrowed = arrays::write("out", &out)?;
        let target = borrowed.as_array_mut();
        self.run(out.py(), |input| work(input, target))?;
        Ok(out)
    }
}

pub fn lengths(object: &Object) -> Result<Vec<usize>> {
    let natural = |length: i64| {
        usize::try_from(length).or_else(|_| invalid(format!("`lengths` holds {length}")))
    };
    object.extract::<Vec<i64>>()?.into_iter().map(natural).collect()
}

impl<'py> Values<'py> {
    fn new(name: &str, object: &Object<'py>) -> Result<Self> {
        if arrays::has_type::<f32>(object) {
            arrays::read(name, object).map(Self::Floats)
        } else if arrays::has_type::<u32>(object) {
            arrays::read(name, object).map(Self::Tokens)
        } else if arrays::has_type::<i64>(object) {
            Self::narrow::<i64>(name, object)
        } else if arrays::has_type::<i32>(object) {
            Self::narrow::<i32>(name, object)
        } else {
            arrays::wrong_type(name, "float32, or for tokens of uint32, int32 or int64", object)
        }
    }

    fn narrow<T: Element + Copy + Into<i64>>(name: &str, object: &Object) -> Result<Self> {
        let array = arrays::read::<T, IxDyn>(name, object)?;
        let tokens = array.as_array();
        match tokens.iter().map(|&it| it.into()).find(|&it: &i64| u32::try_from(it).is_err()) {
            Some(token) => invalid(format!("`{name}` holds {token}, which is no token")),
            None => Ok(Self::NarrowedTokens(tokens.mapv(|token| token.into() as u32))),
        }
    }

    fn input(&self, name: &str) -> Result<Input<'_>> {
        match self {
            Self::Floats(array) => features(name, array.as_array()),
            Self::Tokens(array) => tokens(name, array.as_array()),
            Self::NarrowedTokens(array) => tokens(name, array.view()),
        }
    }
}

fn features<'a>(name: &str, view: ArrayViewD<'a, f32>) -> Result<Input<'a>> {
    let input = (view.clone().into_dimensionality().map(Input::features))
        .or_else(|_| view.clone().into_dimensionality().map(Input::vectors));
    input.or_else(|_| wrong_axes(name, "[batch, time, features]", view.shape()))
}

fn tokens<'a>(name: &str, view: ArrayViewD<'a, u32>) -> Result<Input<'a>> {
    let input = (view.clone().into_dimensionality().map(Input::tokens))
        .or_else(|_| view.clone().into_dimensionality().map(Input::ids));
    input.or_else(|_| wrong_axes(name, "[batch, time]", view.shape()))
}

fn wrong_axes<T>(name: &str, axes: &str, shape: &[usize]) -> Result<T> {
    invalid(format!("`{name}` must be {axes}, or that without time; its shape is {shape:?}"))
}
