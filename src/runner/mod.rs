//! Running a model on host arrays, on any backend.

mod arrange;
#[cfg(feature = "gpu")]
mod auto;
mod backend;
mod block;
mod choice;
mod generate;
mod options;
mod session;
mod stream;
mod unfold;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ndarray::{ArrayD, ArrayViewMut, ArrayViewMutD, Dimension};

use crate::{Input, Model, NamedArrays, Result, State};
use backend::BackendNetwork;
pub(crate) use block::block_on;
pub(crate) use choice::ChosenBackend;
pub use options::{Backend, Options};
pub use session::{Feed, Session};
pub use stream::Stream;

/// A model made ready on one backend: its weights are packed, and uploaded, once.
///
/// Clones share the weights, and any number of threads may call one runner at the same time.
///
/// ```
/// use wgpu_rnn::ndarray::Array3;
/// use wgpu_rnn::{Activation, Backend, Model, Runner};
///
/// let model = Model::builder(3).rnn(64).rnn(32).dense(2, Activation::Softmax).build(7)?;
/// let runner = Runner::new(&model, Backend::Auto)?;
/// let y = runner.run(Array3::ones((4, 10, 3)).view())?;
/// assert_eq!(y.shape(), [4, 10, 2]);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Runner(Arc<RunnerShared>);

struct RunnerShared {
    model: Model,
    options: Options,
    network: BackendNetwork,
    /// Scratch from finished calls: one for each call that ever ran at the same time.
    idle: Mutex<Vec<Stream>>,
    /// The model with each recurrent layer as an output, made when it is first unfolded.
    unfolded: OnceLock<Vec<Runner>>,
}

impl Runner {
    /// Prepares the model on a [`Backend`], or as [`Options`] say.
    pub fn new(model: &Model, options: impl Into<Options>) -> Result<Self> {
        block_on(Self::new_async(model, options))
    }

    /// [`new`](Self::new) for a browser, where nothing may block.
    pub async fn new_async(model: &Model, options: impl Into<Options>) -> Result<Self> {
        let options = options.into();
        let (network, model) = BackendNetwork::new(model, &options).await?;
        let (idle, unfolded) = Default::default();
        Ok(Self(Arc::new(RunnerShared { model, options, network, idle, unfolded })))
    }

    /// The model that runs, in its precision. A runner holds the matrices in its own form alone, so
    /// the first look at the layers or the parameters unpacks a copy of them.
    pub fn model(&self) -> &Model {
        &self.0.model
    }

    /// The backend in use; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.network.backend()
    }

    /// The device that the model is on, if the backend is the GPU.
    #[cfg(feature = "gpu")]
    pub fn gpu_context(&self) -> Option<&crate::gpu::Context> {
        match &self.0.network {
            BackendNetwork::Gpu(network) => Some(network.context()),
            _ => None,
        }
    }

    /// Runs whole sequences. The result is `[batch, time, features]`, or `[batch, features]` if
    /// it has no time axis.
    pub fn run<'a>(&self, input: impl Into<Input<'a>>) -> Result<ArrayD<f32>> {
        block_on(self.run_async(input))
    }

    /// [`run`](Self::run) for a browser.
    pub async fn run_async<'a>(&self, input: impl Into<Input<'a>>) -> Result<ArrayD<f32>> {
        self.model().check_output_count(1)?;
        Ok(self.run_all_async(input).await?.0.remove(0).1)
    }

    /// [`run`](Self::run) for a model with any number of outputs.
    pub fn run_all<'a>(&self, input: impl Into<Input<'a>>) -> Result<NamedArrays> {
        block_on(self.run_all_async(input))
    }

    /// [`run_all`](Self::run_all) for a browser.
    pub async fn run_all_async<'a>(&self, input: impl Into<Input<'a>>) -> Result<NamedArrays> {
        let input = input.into();
        let mut outputs = input.new_outputs(self.model())?;
        self.fill(&input, outputs.views_mut(), false).await?;
        Ok(outputs)
    }

    /// [`run`](Self::run) into the caller's array, which may have any strides.
    pub fn run_into<'a, D: Dimension>(
        &self,
        input: impl Into<Input<'a>>,
        output: ArrayViewMut<f32, D>,
    ) -> Result<()> {
        block_on(self.fill(&input.into(), std::iter::once(output.into_dyn()), false)).map(drop)
    }

    /// [`run_into`](Self::run_into) with an array for each output, in the model's order.
    pub fn run_all_into<'a>(
        &self,
        input: impl Into<Input<'a>>,
        outputs: &mut [ArrayViewMutD<f32>],
    ) -> Result<()> {
        let outputs = outputs.iter_mut().map(|output| output.view_mut());
        block_on(self.fill(&input.into(), outputs, false)).map(drop)
    }

    /// [`run`](Self::run), and the final state too.
    pub fn run_with_state<'a>(&self, input: impl Into<Input<'a>>) -> Result<(ArrayD<f32>, State)> {
        self.model().check_output_count(1)?;
        let (mut outputs, state) = self.run_all_with_state(input)?;
        Ok((outputs.0.remove(0).1, state))
    }

    /// [`run_all`](Self::run_all), and the final state too.
    pub fn run_all_with_state<'a>(
        &self,
        input: impl Into<Input<'a>>,
    ) -> Result<(NamedArrays, State)> {
        let input = input.into();
        let mut outputs = input.new_outputs(self.model())?;
        let state = block_on(self.fill(&input, outputs.views_mut(), true))?;
        Ok((outputs, state.expect("the state was asked for")))
    }

    /// Opens a stream of `batch` rows at the model's initial state. The model must be
    /// [causal](Model::check_streamable).
    pub fn stream(&self, batch: usize) -> Result<Stream> {
        self.model().check_streamable()?;
        let mut stream = Stream::new(self.model(), &self.0.network, true);
        stream.restart(batch)?;
        Ok(stream)
    }

    /// Opens a [`Session`], which takes and gives arrays as the model's file lays them out.
    pub fn session(&self) -> Session {
        Session::new(self.model(), Stream::new(self.model(), &self.0.network, false))
    }

    async fn fill(
        &self,
        input: &Input<'_>,
        outputs: impl ExactSizeIterator<Item = ArrayViewMutD<'_, f32>>,
        with_state: bool,
    ) -> Result<Option<State>> {
        let idle = self.idle().pop();
        let mut stream = idle.unwrap_or_else(|| Stream::new(self.model(), &self.0.network, false));
        stream.fill(input, outputs).await?;
        let state = if with_state { Some(stream.state_async().await?) } else { None };
        self.idle().push(stream);
        Ok(state)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Stream>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Runner").field("backend", &self.backend()).finish_non_exhaustive()
    }
}
