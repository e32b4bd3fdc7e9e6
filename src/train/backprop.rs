//! Gradients for a caller with its own loss and optimiser.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array3, ArrayD, ArrayView, ArrayViewD, Axis, Dimension};

use super::engine::{BatchPass, Engine, Flowing, List, Start};
use super::sweeps::{self, Progress, Sweeps};
use crate::lower::{InputGradients, Purpose, Sink};
use crate::model::{Batch, StepFlags};
use crate::{Backend, Error, Input, Model, NamedArrays, Options, Result, State};

/// A model made ready for forward and backward passes on one backend.
///
/// [`Backend::Reference`] gives the f64 oracle's gradients. Nothing is dropped here, whatever dropout
/// the model has.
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
    flags: StepFlags,
    /// The pass whose tape the engine still holds.
    suspended: Option<SuspendedPass>,
}

struct SuspendedPass {
    id: TapeId,
    progress: Progress,
    rows: usize,
    steps: Vec<usize>,
}

/// Stands for a [suspended](Tape::suspend) tape, and borrows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TapeId(usize);

/// What a forward pass kept for its backward pass.
pub struct Tape<'backprop, 'input> {
    sweeps: Sweeps<'backprop>,
    model: &'backprop Model,
    input: Input<'input>,
    flags: &'backprop StepFlags,
    suspended: &'backprop mut Option<SuspendedPass>,
    wants_input_gradients: bool,
}

/// The result of a backward pass.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients {
    /// Of every parameter, in the flat order that [`Parameter`](crate::Parameter) describes. A frozen
    /// one's is zero, and tied ones each have their sum.
    pub parameters: Vec<f32>,
    /// Of the first input, in its shape, and zero at masked steps; `None` for tokens. With no time
    /// axis it has one of length 1.
    pub input: Option<Array3<f32>>,
    /// Of each other input that is not tokens, in its shape.
    pub other_inputs: NamedArrays,
    /// Of the state that the pass started from.
    pub state: State,
}

impl Backprop {
    /// Prepares the model on a [`Backend`], or as [`Options`] say.
    pub fn new(model: &Model, options: impl Into<Options>) -> Result<Self> {
        let (engine, backend) = super::open(model, &options.into(), Purpose::Gradients)?;
        let budget = super::DEFAULT_MEMORY_BUDGET;
        let (flags, suspended) = Default::default();
        Ok(Self { model: model.clone(), engine, backend, budget, flags, suspended })
    }

    /// The backend in use; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The device that the model is on, if the backend is the GPU.
    #[cfg(feature = "gpu")]
    pub fn gpu_context(&self) -> Option<&crate::gpu::Context> {
        self.engine.gpu_context()
    }

    /// Sets the most bytes that the tape may take. A longer sequence is cut into segments, and
    /// each is run again when the backward pass reaches it. No segment is made so short that the
    /// states between segments would cost more than the shorter tape saves. The reference holds one
    /// row at a time, and is never cut.
    pub fn set_memory_budget(&mut self, bytes: u64) {
        self.budget = bytes;
    }

    /// The number of segments for an input of this size; with 1, nothing is run twice.
    pub fn segments(&self, batch: usize, steps: usize) -> Result<usize> {
        let all = self.model.steps_for(steps);
        let each =
            sweeps::segment_steps(&*self.engine, &self.model, batch, &all, (self.budget, false))?;
        Ok(all[self.model.main_timeline()].div_ceil(each))
    }

    /// Replaces the weights with a list in the order of [`Model::flat_parameters`].
    pub fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        Error::check_shape("parameters", &[self.model.parameter_count()], &[parameters.len()])?;
        self.suspended = None;
        self.engine.write(List::Parameters, parameters)
    }

    /// Gives the output of [`Runner::run`](crate::Runner::run), and the tape to go back along.
    pub fn forward<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: impl Into<Input<'input>>,
    ) -> Result<(ArrayD<f32>, Tape<'backprop, 'input>)> {
        self.model.check_output_count(1)?;
        let (mut outputs, tape) = self.forward_all(input)?;
        Ok((outputs.0.remove(0).1, tape))
    }

    /// [`forward`](Self::forward) for a model with any number of outputs.
    pub fn forward_all<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: impl Into<Input<'input>>,
    ) -> Result<(NamedArrays, Tape<'backprop, 'input>)> {
        let mut tape = self.begin(input.into())?;
        let batch = Batch::new(tape.model, &tape.input, tape.flags);
        let outputs = tape.sweeps.outputs(&batch)?;
        Ok((outputs, tape))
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
        self.record(input.into())?.run_backward(&[output_gradient.into_dyn()], &mut [])
    }

    /// Whether [`resume`](Self::resume) would find this tape, and so run nothing again.
    pub fn holds(&self, tape: TapeId) -> bool {
        self.suspended.as_ref().is_some_and(|pass| pass.id == tape)
    }

    /// Gives a [suspended](Tape::suspend) tape back. `input` must be that of its forward pass.
    ///
    /// Only the latest tape is kept, until it is resumed or the parameters are set. For any other
    /// the forward pass is run again, with the current parameters. So any number of passes may wait
    /// for their gradients in the memory of one.
    pub fn resume<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        tape: TapeId,
        input: impl Into<Input<'input>>,
    ) -> Result<Tape<'backprop, 'input>> {
        let (input, mut flags) = (input.into(), StepFlags::default());
        let Some(pass) = self.suspended.take_if(|pass| pass.id == tape) else {
            return self.record(input);
        };
        let batch = input.check(&self.model, &mut flags)?;
        Error::check_shape("the rows of a resumed input", &[pass.rows], &[batch.rows()])?;
        Error::check_shape("the steps of a resumed input", &pass.steps, batch.all_steps())?;
        Ok(self.tape(input, pass.progress))
    }

    /// A forward pass that gives no output.
    fn record<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: Input<'input>,
    ) -> Result<Tape<'backprop, 'input>> {
        let mut tape = self.begin(input)?;
        let batch = Batch::new(tape.model, &tape.input, tape.flags);
        tape.sweeps.forward(&batch, true, Sink::Nowhere)?;
        Ok(tape)
    }

    fn begin<'backprop, 'input: 'backprop>(
        &'backprop mut self,
        input: Input<'input>,
    ) -> Result<Tape<'backprop, 'input>> {
        self.suspended = None;
        let batch = input.check(&self.model, &mut self.flags)?;
        let start = input.given_state().map_or(Start::Initial, Start::Given);
        let pass = BatchPass { start, dropout: None, objectives: &[], optimizer: None };
        let progress = Sweeps::begin(&mut *self.engine, &batch, pass, self.budget)?.progress;
        Ok(self.tape(input, progress))
    }

    fn tape<'input>(&mut self, input: Input<'input>, progress: Progress) -> Tape<'_, 'input> {
        let Self { model, engine, flags, suspended, .. } = self;
        let sweeps = Sweeps { engine: &mut **engine, progress };
        Tape { sweeps, model, input, flags, suspended, wants_input_gradients: true }
    }
}

impl Tape<'_, '_> {
    /// The state after the forward pass.
    pub fn final_state(&mut self) -> Result<State> {
        self.sweeps.engine.state(Flowing::State)
    }

    /// Ends the borrows, so that other passes can run before this one's backward pass, as a
    /// framework's autograd needs. [`Backprop::resume`] goes on from here.
    pub fn suspend(self) -> TapeId {
        // One count for all, so that no `Backprop` takes another's tape for its own.
        static SUSPENDED: AtomicUsize = AtomicUsize::new(0);
        let id = TapeId(SUSPENDED.fetch_add(1, Ordering::Relaxed));
        let batch = Batch::new(self.model, &self.input, self.flags);
        let (rows, steps) = (batch.rows(), batch.all_steps().to_vec());
        *self.suspended = Some(SuspendedPass { id, progress: self.sweeps.progress, rows, steps });
        id
    }

    /// Spends nothing on [`Gradients::input`] and [`Gradients::other_inputs`], and leaves them out.
    pub fn without_input_gradients(self) -> Self {
        Self { wants_input_gradients: false, ..self }
    }

    /// Takes the gradients of the output and of the final state, each in the shape of what it is
    /// the gradient of; `None` stands for zero. Values at masked steps are ignored, even NaN.
    pub fn backward<D: Dimension>(
        self,
        output_gradient: ArrayView<f32, D>,
        state_gradient: Option<&State>,
    ) -> Result<Gradients> {
        self.backward_all(&[output_gradient.into_dyn()], state_gradient)
    }

    /// [`backward`](Self::backward) with a gradient for each output, in the model's order.
    pub fn backward_all(
        mut self,
        output_gradients: &[ArrayViewD<f32>],
        state_gradient: Option<&State>,
    ) -> Result<Gradients> {
        let ports = if self.wants_input_gradients { self.model.input_ports() } else { &[] };
        let input = self.input;
        let batch = Batch::new(self.model, &input, self.flags);
        if let Some(gradient) = state_gradient {
            gradient.check(self.model, batch.rows())?;
            self.sweeps.engine.set_state_gradient(gradient)?;
        }
        let mut inputs = batch.zeros(ports.iter().filter(|port| port.vocabulary.is_none()))?;
        let mut arrays = inputs.views_mut();
        let mut arranged = Vec::from_iter(ports.iter().map(|port| {
            Some(batch.orient(port, false, port.vocabulary.is_none().then(|| arrays.next())??))
        }));
        drop(arrays);
        let parameters = self.run_backward(output_gradients, &mut arranged)?;
        let input = ports.first().filter(|port| port.vocabulary.is_none()).map(|port| {
            let array = inputs.0.remove(0).1;
            let array = if port.has_time { array } else { array.insert_axis(Axis(1)) };
            array.into_dimensionality().expect("it has three axes")
        });
        let state = self.sweeps.engine.state(Flowing::Gradient)?;
        Ok(Gradients { parameters, input, other_inputs: inputs, state })
    }

    fn run_backward(
        &mut self,
        outputs: &[ArrayViewD<f32>],
        inputs: InputGradients,
    ) -> Result<Vec<f32>> {
        let batch = Batch::new(self.model, &self.input, self.flags);
        self.sweeps.backward_from(&batch, outputs.iter().map(|it| it.view()), inputs)?;
        let mut gradients =
            self.sweeps.engine.list(List::Gradients, self.model.parameter_count())?;
        self.sweeps.engine.layout().spread(&mut gradients);
        Ok(gradients)
    }
}

impl fmt::Debug for Backprop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Backprop");
        fields.field("backend", &self.backend).field("budget", &self.budget).finish_non_exhaustive()
    }
}

impl fmt::Debug for Tape<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tape").field("size", &self.input.size()).finish_non_exhaustive()
    }
}
