//! Recurrent layers as an operator of PyTorch's autograd, which owns their weights.
//!
//! A state is `[h]` or `[h, c]`, each `[layers · directions, batch, width]`, as in `torch.nn`.

use std::sync::Mutex;

use numpy::{IntoPyArray, PyReadonlyArrayDyn};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wgpu_rnn::ndarray::{Array3, Axis, Ix3, IxDyn, concatenate};
use wgpu_rnn::train::{self, Backprop};
use wgpu_rnn::{
    Activation, Backend, Biases, Input, LayerState, Merge, Options, Rule, Runner, Shape, State,
};

use crate::arrays::{self, Object};
use crate::call::{Call, Keywords};
use crate::error::{Result, invalid};
use crate::model::Model;
use crate::openmp;
use crate::process::{self, ForkGuard};

/// The multiplications of a forward pass below which the CPU backend takes no second thread.
const SHARED_WORK: usize = 300_000;

/// A stack of one kind of cell, with seeded weights. `cell` is a rule's name, or `rnn_relu`.
#[pyfunction]
#[pyo3(signature = (cell, *, inputs, units, layers, bias, bidirectional, projection, heads, seed))]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
pub fn stack_model(
    cell: &str,
    inputs: usize,
    units: usize,
    layers: usize,
    bias: bool,
    bidirectional: bool,
    projection: usize,
    heads: usize,
    seed: u64,
) -> Result<Model> {
    let rule = match cell {
        "rnn_relu" => Rule::Elman { activation: Activation::Relu },
        _ => format!("{cell}:1,1,1,1,1").parse::<Shape>()?.rule,
    };
    let mut builder = wgpu_rnn::Model::builder(inputs);
    for _ in 0..layers {
        let biases = if bias { Biases::Two } else { Biases::None };
        builder = builder.recurrent(rule, units).biases(biases).heads(heads);
        if projection > 0 {
            builder = builder.projection(projection);
        }
        if bidirectional {
            builder = builder.bidirectional(Merge::Concat);
        }
    }
    Ok(Model(builder.build(seed)?))
}

/// Computes a model from `stack_model`, with the weights that each call brings.
#[pyclass(frozen)]
pub struct Stack {
    model: wgpu_rnn::Model,
    directions: usize,
    threads: usize,
    engines: ForkGuard<Mutex<Engines>>,
}

#[pyclass(frozen)]
pub struct TapeId(train::TapeId);

/// Each is made when it is first needed.
struct Engines {
    options: Options,
    /// The latest call's, as one flat list.
    weights: Vec<f32>,
    runner: Option<Runner>,
    backprop: Option<Backprop>,
    is_backprop_current: bool,
}

type Arrays<'py> = Vec<Object<'py>>;

#[pymethods]
impl Stack {
    #[new]
    fn new(py: Python, model: &Model, backend: &str, threads: usize) -> Result<Self> {
        let (model, options) =
            (model.0.clone(), py.detach(|| process::options(backend, Some(threads)))?);
        let directions = model.recurrent_layers().next().map_or(1, |layer| layer.cells().len());
        let weights = model.flat_parameters();
        let (runner, backprop, is_backprop_current) = Default::default();
        let engines = Engines { options, weights, runner, backprop, is_backprop_current };
        let engines = ForkGuard::new(engines.into(), backend.parse()?);
        Ok(Self { model, directions, threads, engines })
    }

    /// Gives the output, the final state and, if a backward pass may follow, the tape.
    #[pyo3(signature = (x, initial, weights, taped, **keywords))]
    fn forward<'py>(
        &self,
        x: &Object<'py>,
        initial: Arrays<'py>,
        weights: Arrays<'py>,
        taped: bool,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<(Object<'py>, Arrays<'py>, Option<TapeId>)> {
        let (py, mut call) = (x.py(), Call::new(&self.model, x, keywords)?);
        call.state = self.split_state(&initial)?;
        let weights = borrow_weights(&weights)?;
        let weights = slices(&weights)?;
        let (y, state, tape) = self.compute(py, &call, |engines, input| {
            engines.load(&weights)?;
            if !taped {
                let (y, state) = engines.runner(&self.model)?.run_with_state(input)?;
                return Ok((y, state, None));
            }
            let (y, mut tape) = engines.backprop(&self.model)?.forward(input)?;
            Ok((y, tape.final_state()?, Some(TapeId(tape.suspend()))))
        })?;
        Ok((y.into_pyarray(py).into_any(), join_state(py, &state), tape))
    }

    /// Takes the arguments of `forward` again, and the gradients of its output and final state.
    /// Gives those of `x`, of the initial state and of the weights, the last as one flat list.
    #[pyo3(signature = (x, initial, weights, tape, gradients, wants_dx, **keywords))]
    #[expect(clippy::too_many_arguments, reason = "it takes those of `forward` again")]
    fn backward<'py>(
        &self,
        x: &Object<'py>,
        initial: Arrays<'py>,
        weights: Arrays<'py>,
        tape: &TapeId,
        gradients: (Object<'py>, Arrays<'py>),
        wants_dx: bool,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<(Option<Object<'py>>, Arrays<'py>, Object<'py>)> {
        let (py, mut call) = (x.py(), Call::new(&self.model, x, keywords)?);
        call.state = self.split_state(&initial)?;
        let (weights, dy) = (borrow_weights(&weights)?, arrays::read("dy", &gradients.0)?);
        let (weights, dy, dstate) =
            (slices(&weights)?, dy.as_array(), self.split_state(&gradients.1)?);
        let found = self.compute(py, &call, |engines, input| {
            let backprop = match &mut engines.backprop {
                Some(backprop) if backprop.holds(tape.0) => backprop,
                _ => {
                    engines.load(&weights)?;
                    engines.backprop(&self.model)?
                }
            };
            let tape = backprop.resume(tape.0, input)?;
            let tape = if wants_dx { tape } else { tape.without_input_gradients() };
            Ok(tape.backward::<Ix3>(dy, dstate.as_ref())?)
        })?;
        let dx = found.input.map(|dx| dx.into_pyarray(py).into_any());
        Ok((dx, join_state(py, &found.state), found.parameters.into_pyarray(py).into_any()))
    }
}

impl Stack {
    fn compute<T: Send>(
        &self,
        py: Python,
        call: &Call,
        work: impl FnOnce(&mut Engines, Input) -> Result<T> + Send,
    ) -> Result<T> {
        call.run(py, |input| {
            let engines = self.engines.get()?.lock();
            let engines =
                &mut *engines.map_err(|_| PyRuntimeError::new_err("an earlier call panicked"))?;
            let (rows, steps) = input.size();
            let is_large = engines.weights.len().saturating_mul(rows * steps) >= SHARED_WORK;
            let is_shared = is_large && self.engines.backend == Backend::Cpu;
            openmp::run(if is_shared { self.threads } else { 1 }, || work(engines, input))
        })
    }

    fn split_state(&self, state: &[Object]) -> Result<Option<State>> {
        let split = |array| -> Result<Vec<Array3<f32>>> {
            let array = arrays::read::<f32, Ix3>("hx", array)?;
            let array = array.as_array();
            Ok(array.axis_chunks_iter(Axis(0), self.directions).map(|it| it.to_owned()).collect())
        };
        let Some(hidden) = state.first() else { return Ok(None) };
        let mut cells = state.get(1).map(split).transpose()?.into_iter().flatten();
        let layer = |hidden| LayerState { hidden, cell: cells.next() };
        Ok(Some(State { layers: split(hidden)?.into_iter().map(layer).collect() }))
    }
}

impl Engines {
    /// Compares the values themselves, because a write through `.data` or NumPy leaves a tensor's
    /// version as it was.
    fn load(&mut self, arrays: &[&[f32]]) -> Result<()> {
        let (expected, found) =
            (self.weights.len(), arrays.iter().map(|it| it.len()).sum::<usize>());
        if expected != found {
            return invalid(format!("the layers have {expected} weights, and got {found}"));
        }
        let mut rest = &mut self.weights[..];
        for array in arrays {
            let known = rest.split_off_mut(..array.len()).expect("the lengths add up");
            if bytemuck::cast_slice::<_, u8>(known) != bytemuck::cast_slice::<_, u8>(array) {
                known.copy_from_slice(array);
                (self.runner, self.is_backprop_current) = (None, false);
            }
        }
        Ok(())
    }

    fn runner(&mut self, model: &wgpu_rnn::Model) -> Result<&Runner> {
        Ok(match &mut self.runner {
            Some(runner) => runner,
            none => {
                let mut model = model.clone();
                model.set_flat_parameters(&self.weights)?;
                none.insert(Runner::new(&model, self.options.clone())?)
            }
        })
    }

    fn backprop(&mut self, model: &wgpu_rnn::Model) -> Result<&mut Backprop> {
        let backprop = match &mut self.backprop {
            Some(backprop) => backprop,
            none => none.insert(Backprop::new(model, self.options.clone())?),
        };
        if !self.is_backprop_current {
            backprop.set_parameters(&self.weights)?;
            self.is_backprop_current = true;
        }
        Ok(backprop)
    }
}

fn borrow_weights<'py>(weights: &[Object<'py>]) -> Result<Vec<PyReadonlyArrayDyn<'py, f32>>> {
    weights.iter().map(|array| arrays::read::<f32, IxDyn>("weights", array)).collect()
}

fn slices<'a>(weights: &'a [PyReadonlyArrayDyn<f32>]) -> Result<Vec<&'a [f32]>> {
    let slices = weights.iter().map(|array| array.as_array().to_slice()).collect::<Option<_>>();
    slices.map_or_else(|| invalid("the weights must be row-major".into()), Ok)
}

fn join_state<'py>(py: Python<'py>, state: &State) -> Arrays<'py> {
    let hidden = Vec::from_iter(state.layers.iter().map(|layer| layer.hidden.view()));
    let cells = Vec::from_iter(state.layers.iter().filter_map(|it| Some(it.cell.as_ref()?.view())));
    let joined = [hidden, cells].into_iter().filter(|parts| !parts.is_empty()).map(|parts| {
        concatenate(Axis(0), &parts).expect("a stack's layers have states of one shape")
    });
    joined.map(|array| array.into_pyarray(py).into_any()).collect()
}
