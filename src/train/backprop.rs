//! Gradients for a caller with its own loss and optimiser.

use ndarray::{Array3, ArrayD, ArrayView, ArrayView3, Dimension, s};

use super::engine::{Engine, Start};
use super::sweeps::{self, Request, Sweeps};
use crate::{Backend, Error, Input, Model, Options, Result, State, limits};

/// A model made ready for forward and backward passes on one backend.
///
/// [`Backend::Reference`] gives the f64 oracle's gradients.
///
/// ```
/// use wgpu_rnn::ndarray::Array3;
/// use wgpu_rnn::train::Backprop;
/// use wgpu_rnn::{Backend, Model};
///
/// let model = Model::builder(3).lstm(8).build(0)?;
/// let x = Array3::ones((2, 5, 3));
/// let mut backprop = Backprop::new(&model, Backend::Auto)?;
///
/// let (y, tape) = backprop.forward(x.view())?;
/// let gradients = tape.backward((2.0 * &y).view(), None)?; // of the sum of y²
/// assert_eq!(gradients.input.unwrap().shape(), [2, 5, 3]);
///
/// let mut weights = model.flat_parameters();
/// weights.iter_mut().zip(&gradients.parameters).for_each(|(w, gradient)| *w -= 0.1 * gradient);
/// backprop.set_parameters(&weights)?;
/// assert!(backprop.forward(x.view())?.0.pow2().sum() < y.pow2().sum());
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub struct Backprop {
    /// Read for its shapes only; the engine has the current weights.
    model: Model,
    engine: Box<dyn Engine>,
    backend: Backend,
    budget: u64,
    words: Vec<u8>,
}

/// What a forward pass kept for its backward pass.
pub struct Tape<'backprop, 'input> {
    sweeps: Sweeps<'backprop>,
    model: &'backprop Model,
    input: Input<'input>,
}

/// The result of a backward pass.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients {
    /// Of every parameter, in the flat order that [`Parameter`](crate::Parameter) describes.
    pub parameters: Vec<f32>,
    /// Of the input, in its shape, and zero at masked steps; `None` for tokens.
    pub input: Option<Array3<f32>>,
    /// Of the state that the pass started from.
    pub state: State,
}

impl Backprop {
    /// Prepares the model on a [`Backend`], or as [`Options`] say. Peepholes, coupled gates and
    /// the clip are [`Error::Unsupported`].
    pub fn new(model: &Model, options: impl Into<Options>) -> Result<Self> {
        let (engine, backend) = super::open(model, &options.into())?;
        let budget = super::DEFAULT_MEMORY_BUDGET;
        Ok(Self { model: model.clone(), engine, backend, budget, words: Vec::new() })
    }

    /// The backend in use; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The device that the model is on, if the backend is the GPU.
    pub fn gpu_context(&self) -> Option<&crate::gpu::Context> {
        self.engine.gpu_context()
    }

    /// Sets the most bytes that the tape may take. A longer sequence is cut into segments, and
    /// each is run again when the backward pass reaches it. On the CPU no segment is made so short
    /// that the states between segments would cost more than the shorter tape saves.
    pub fn set_memory_budget(&mut self, bytes: u64) {
        self.budget = bytes;
    }

    /// The number of segments for an input of this size; with 1, nothing is run twice.
    pub fn segments(&self, batch: usize, steps: usize) -> Result<usize> {
        let each = sweeps::segment_steps(&*self.engine, &self.model, (batch, steps), self.budget)?;
        Ok(steps.div_ceil(each))
    }

    /// Replaces the weights with a list in the order of [`Model::flat_parameters`].
    pub fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        Error::check_shape("parameters", &[self.model.parameter_count()], &[parameters.len()])?;
        self.engine.set_parameters(parameters)
    }

    /// Gives the output of [`Runner::run`](crate::Runner::run), and the tape to go back along.
    pub fn forward<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: impl Into<Input<'input>>,
    ) -> Result<(ArrayD<f32>, Tape<'backprop, 'input>)> {
        let mut tape = self.begin(input.into(), self.model.vocabulary().is_none())?;
        let mut output = tape.input.new_output(tape.model)?;
        let mut arranged = tape.input.arrange_output(tape.model, "output", output.view_mut())?;
        tape.sweeps.forward(true, |engine, steps| {
            engine.read_output(arranged.slice_mut(s![.., steps, ..]))
        })?;
        Ok((output, tape))
    }

    /// A forward and a backward pass in one, for an output gradient that is known beforehand.
    /// Gives [`Gradients::parameters`], and spends nothing on the output or the other gradients.
    ///
    /// The gradient has the output's shape, and may be a broadcast view: ones give the gradient
    /// of the output's sum.
    pub fn parameter_gradients<'a, D: Dimension>(
        &mut self,
        input: impl Into<Input<'a>>,
        output_gradient: ArrayView<f32, D>,
    ) -> Result<Vec<f32>> {
        let mut tape = self.begin(input.into(), false)?;
        let output_gradient = tape.arrange(output_gradient)?;
        tape.sweeps.forward(true, |_, _| Ok(()))?;
        tape.go_back(output_gradient, None)
    }

    fn begin<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: Input<'input>,
        input_gradient: bool,
    ) -> Result<Tape<'backprop, 'input>> {
        let batch = input.check(&self.model, &mut self.words)?;
        let start = input.given_state().map_or(Start::First, Start::Given);
        let request = Request { start, budget: self.budget, dropout: None, input_gradient };
        let sweeps = Sweeps::begin(&mut *self.engine, &self.model, batch, request)?;
        Ok(Tape { sweeps, model: &self.model, input })
    }
}

impl Tape<'_, '_> {
    /// The state after the forward pass.
    pub fn final_state(&mut self) -> Result<State> {
        self.sweeps.engine.final_state()
    }

    /// Takes the gradients of the output and of the final state, each in the shape of what it is
    /// the gradient of; `None` stands for zero. Values at masked steps are ignored, even NaN.
    pub fn backward<D: Dimension>(
        mut self,
        output_gradient: ArrayView<f32, D>,
        state_gradient: Option<&State>,
    ) -> Result<Gradients> {
        let (rows, steps) = self.input.size();
        let output_gradient = self.arrange(output_gradient)?;
        if let Some(gradient) = state_gradient {
            gradient.check(self.model, rows)?;
            self.sweeps.engine.set_final_gradient(gradient)?;
        }
        let zeros = || limits::zeros("the input's gradient", (rows, steps, self.model.inputs()));
        let mut input = self.model.vocabulary().is_none().then(zeros).transpose()?;
        let parameters = self.go_back(output_gradient, input.as_mut())?;
        if let Some(input) = input.as_mut().filter(|_| self.input.is_time_first()) {
            input.swap_axes(0, 1);
        }
        Ok(Gradients { parameters, input, state: self.sweeps.engine.first_gradient()? })
    }

    fn arrange<'a, D: Dimension>(
        &self,
        gradient: ArrayView<'a, f32, D>,
    ) -> Result<ArrayView3<'a, f32>> {
        self.input.arrange_output(self.model, "the output's gradient", gradient.into_dyn())
    }

    fn go_back(
        &mut self,
        output_gradient: ArrayView3<f32>,
        mut input_gradient: Option<&mut Array3<f32>>,
    ) -> Result<Vec<f32>> {
        self.sweeps.backward(
            |engine, steps, _| engine.set_output_gradient(output_gradient.slice(s![.., steps, ..])),
            |engine, steps| match &mut input_gradient {
                Some(gradient) => engine.read_input_gradient(gradient.slice_mut(s![.., steps, ..])),
                None => Ok(()),
            },
        )?;
        self.sweeps.engine.gradients()
    }
}
