//! A batch of sequences that arrive a piece at a time.

use std::fmt;

use ndarray::{ArrayD, ArrayView3, ArrayViewMut, ArrayViewMut3, ArrayViewMutD, Axis, Dimension};

use super::backend::{BackendNetwork, BackendSession};
use super::block_on;
use crate::model::{Batch, Ports, StepFlags};
use crate::{Error, Input, Model, NamedArrays, Result, State};

/// A fixed number of rows whose state is carried from call to call, where the backend is.
///
/// Streams of one [`Runner`](super::Runner) share its weights, and each may live on its own
/// thread. A call that is refused leaves the state as it was.
///
/// ```
/// use wgpu_rnn::ndarray::Array3;
/// use wgpu_rnn::{Backend, Model, Runner};
///
/// let model = Model::builder(1).lstm(16).build(0)?;
/// let mut stream = Runner::new(&model, Backend::Auto)?.stream(1)?;
/// let frame = Array3::from_elem((1, 1, 1), 0.5);
/// let first = stream.run(frame.view())?;
/// assert_ne!(stream.run(frame.view())?, first);
/// stream.reset_rows(&[0])?;
/// assert_eq!(stream.run(frame.view())?, first);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub struct Stream {
    pub(super) model: Model,
    pub(super) session: BackendSession,
    /// The tokens that each row has drawn since the last reset.
    pub(super) draws: u32,
    rows: usize,
    flags: StepFlags,
    /// Whether each call goes on from the one before. A runner's own streams start afresh.
    continues: bool,
    /// The input's features and the output's axes and features, if the last call was a single
    /// position whose checks looked at nothing else. The next of those sizes needs none.
    checked_step: Option<(usize, usize, usize)>,
}

impl Stream {
    /// A stream that has no rows until it is restarted.
    pub(super) fn new(model: &Model, network: &BackendNetwork, continues: bool) -> Self {
        Self {
            model: model.clone(),
            session: network.session(),
            draws: 0,
            rows: 0,
            flags: StepFlags::default(),
            continues,
            checked_step: None,
        }
    }

    pub(super) fn restart(&mut self, rows: usize) -> Result<()> {
        State::check_size(&self.model, rows)?;
        self.session.restart(rows)?;
        self.rows = rows;
        Ok(())
    }

    /// The number of rows.
    pub fn batch(&self) -> usize {
        self.rows
    }

    /// Runs the next steps of every row. `@last` looks at this call's steps alone. Each row must
    /// bring a layer with a stride a multiple of that stride.
    pub fn run<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<ArrayD<f32>> {
        block_on(self.run_async(input))
    }

    /// [`run`](Self::run) for a browser, where nothing may block.
    pub async fn run_async<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<ArrayD<f32>> {
        self.model.check_output_count(1)?;
        Ok(self.run_all_async(input).await?.0.remove(0).1)
    }

    /// [`run`](Self::run) for a model with any number of outputs.
    pub fn run_all<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<NamedArrays> {
        block_on(self.run_all_async(input))
    }

    /// [`run_all`](Self::run_all) for a browser.
    pub async fn run_all_async<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<NamedArrays> {
        let input = input.into();
        let mut outputs = input.new_outputs(&self.model)?;
        self.fill(&input, outputs.views_mut()).await?;
        Ok(outputs)
    }

    /// [`run`](Self::run) into the caller's array, which may have any strides. On the CPU with one
    /// thread this allocates nothing and takes no lock, once a call of that size has been made,
    /// whatever lengths, mask or resets either has.
    pub fn run_into<'a, D: Dimension>(
        &mut self,
        input: impl Into<Input<'a>>,
        mut output: ArrayViewMut<f32, D>,
    ) -> Result<()> {
        let input = input.into();
        if self.repeat_step(&input, &mut output) {
            return Ok(());
        }
        block_on(self.fill(&input, std::iter::once(output.into_dyn())))
    }

    /// Runs a call that is the same single position as the last, and says whether it was.
    #[inline]
    fn repeat_step<D: Dimension>(
        &mut self,
        input: &Input,
        output: &mut ArrayViewMut<f32, D>,
    ) -> bool {
        let (Some(x), Some(checked)) = (input.single_position(), self.checked_step) else {
            return false;
        };
        let (axes, width) = (output.ndim(), output.shape().last().copied().unwrap_or(0));
        let Some(y) = output.as_slice_mut().filter(|y| y.len() == width) else { return false };
        (x.len(), axes, width) == checked
            && (self.session.step_chain(x, y)
                || self.session.repeat_step(&Batch::new(&self.model, input, &self.flags), x, y))
    }

    /// [`run_into`](Self::run_into) for one step, from and to plain slices with one row after the
    /// other. It is the cheapest call for a single audio sample.
    ///
    /// ```
    /// use wgpu_rnn::{Activation, Backend, Model, Options, Runner};
    ///
    /// let model = Model::builder(1).gru(8).dense(1, Activation::Linear).build(0)?;
    /// let mut stream = Runner::new(&model, Options::new(Backend::Cpu).threads(1))?.stream(1)?;
    /// let mut output = [0.0];
    /// stream.step(&[0.5], &mut output)?;
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    #[inline]
    pub fn step(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let sizes = self.checked_step.map(|(inputs, _, outputs)| (inputs, outputs));
        if sizes == Some((input.len(), output.len())) && self.session.step_chain(input, output) {
            return Ok(());
        }
        self.step_arrays(input, output)
    }

    fn step_arrays(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.model.check_output_count(1)?;
        let (rows, port) = (self.rows, &self.model.output_ports()[0]);
        let (inputs, outputs) = (self.model.input_ports()[0].features, port.features);
        Error::check_shape("the input", &[rows * inputs], &[input.len()])?;
        Error::check_shape("the output", &[rows * outputs], &[output.len()])?;
        let x = ArrayView3::from_shape((rows, 1, inputs), input).expect("its size is checked");
        let y = ArrayViewMut3::from_shape((rows, 1, outputs), output).expect("likewise");
        match port.has_time {
            true => self.run_into(x, y),
            false => self.run_into(x, y.remove_axis(Axis(1))),
        }
    }

    /// [`run_into`](Self::run_into) with an array for each output, in the model's order.
    pub fn run_all_into<'a>(
        &mut self,
        input: impl Into<Input<'a>>,
        outputs: &mut [ArrayViewMutD<f32>],
    ) -> Result<()> {
        block_on(self.fill(&input.into(), outputs.iter_mut().map(|output| output.view_mut())))
    }

    pub(super) async fn fill(
        &mut self,
        input: &Input<'_>,
        outputs: impl ExactSizeIterator<Item = ArrayViewMutD<'_, f32>>,
    ) -> Result<()> {
        self.checked_step = None;
        let (batch, mut arranged) = (input.check(&self.model, &mut self.flags)?, Ports::new());
        batch.arrange_outputs("output", outputs, &mut arranged)?;
        if self.continues {
            Error::check_shape("the rows of the input", &[self.rows], &[batch.rows()])?;
            batch.check_strides()?;
        } else {
            State::check_size(&self.model, batch.rows())?;
            self.session.restart(batch.rows())?;
            self.rows = batch.rows();
        }
        if let Some(state) = input.given_state() {
            self.session.set_state(state)?;
        }
        if batch.rows() > 0 {
            self.session.run(&batch, &mut arranged).await?;
        }
        if self.continues {
            if let (Some(x), [y]) = (input.single_position(), &arranged[..])
                && y.dim().1 == 1
                && self.model.input_ports()[0].padding.is_none()
                && (0..batch.all_steps().len()).all(|timeline| batch.flags(timeline).is_none())
            {
                let axes = 2 + usize::from(self.model.output_ports()[0].has_time);
                self.checked_step = Some((x.len(), axes, y.dim().2));
            }
            self.flags.reserve();
        }
        Ok(())
    }

    /// Runs an input that has been checked against the stream, and drops the outputs.
    pub(super) async fn advance(&mut self, input: &Input<'_>) -> Result<()> {
        self.checked_step = None;
        let batch = input.check(&self.model, &mut self.flags)?;
        if let Some(state) = input.given_state() {
            self.session.set_state(state)?;
        }
        if batch.rows() * batch.size().1 > 0 {
            self.session.run(&batch, &mut []).await?;
        }
        Ok(())
    }

    /// A copy of the state.
    pub fn state(&mut self) -> Result<State> {
        block_on(self.state_async())
    }

    /// [`state`](Self::state) for a browser.
    pub async fn state_async(&mut self) -> Result<State> {
        self.session.state().await
    }

    /// Replaces the state of every row.
    pub fn set_state(&mut self, state: &State) -> Result<()> {
        state.check(&self.model, self.rows)?;
        self.session.set_state(state)
    }

    /// Replaces the state of some rows. `state` has one row for each entry of `rows`.
    pub fn set_rows(&mut self, rows: &[usize], state: &State) -> Result<()> {
        self.check_rows(rows)?;
        state.check(&self.model, rows.len())?;
        self.session.set_rows(rows, Some(state))
    }

    /// Returns some rows to the model's [initial state](State::first).
    pub fn reset_rows(&mut self, rows: &[usize]) -> Result<()> {
        self.check_rows(rows)?;
        self.session.set_rows(rows, None)
    }

    /// Returns every row to the model's [initial state](State::first).
    pub fn reset(&mut self) -> Result<()> {
        self.draws = 0;
        self.session.restart(self.rows)
    }

    fn check_rows(&self, rows: &[usize]) -> Result<()> {
        rows.iter().find(|&&row| row >= self.rows).map_or(Ok(()), |row| {
            Err(Error::Invalid(format!("row {row} is past the stream's {} rows", self.rows)))
        })
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Stream").field("batch", &self.rows).finish_non_exhaustive()
    }
}
