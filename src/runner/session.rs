//! Calls with named arrays in the layouts of a model's file.

use std::fmt;

use ndarray::{ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, Axis, Dimension, IxDyn};

use super::arrange::{Arrangement, Staged, resize};
use super::{Stream, block_on};
use crate::model::{Ports, limits};
use crate::{Error, Input, Model, NamedArrays, Port, PortAxis, Result};

/// One of the arrays that a [`Session`] takes, with any strides. Either kind serves any input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Feed<'a> {
    /// Features, or whole numbers as Keras takes them.
    Floats(ArrayViewD<'a, f32>),
    /// Tokens or lengths. A negative token counts from the end of its table.
    Integers(ArrayViewD<'a, i64>),
}

impl<'a, D: Dimension> From<ArrayView<'a, f32, D>> for Feed<'a> {
    fn from(values: ArrayView<'a, f32, D>) -> Self {
        Self::Floats(values.into_dyn())
    }
}

impl<'a, D: Dimension> From<ArrayView<'a, i64, D>> for Feed<'a> {
    fn from(values: ArrayView<'a, i64, D>) -> Self {
        Self::Integers(values.into_dyn())
    }
}

/// Runs a model as its framework does: each array has the name and the [layout](Port::layout) that
/// the file gives it, states and lengths included.
///
/// On the CPU with one thread, a call of the same size as the one before allocates nothing, if no
/// array has more than four axes.
///
/// ```no_run
/// use wgpu_rnn::ndarray::Array2;
/// use wgpu_rnn::{Backend, Runner, Selection, Weights};
///
/// let selection = Selection::as_declared().fix("sr", 16_000);
/// let model = Weights::open("silero_vad.onnx")?.network_with(&selection)?;
/// let mut session = Runner::new(&model, Backend::Cpu)?.session().keep("state", "stateN")?;
/// let frame = Array2::<f32>::zeros((1, 576));
/// println!("{}", session.run(&[("input", frame.view().into())])?["output"]);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub struct Session {
    model: Model,
    stream: Stream,
    inputs: Vec<Staged>,
    kept: Vec<KeptInput>,
    /// The steps of each timeline.
    steps: Vec<usize>,
    /// Batch-first, for the outputs whose own layout is another.
    staged_outputs: Vec<Vec<f32>>,
    outputs: NamedArrays,
}

/// An input that is an output of the call before.
struct KeptInput {
    input: usize,
    output: usize,
    values: ArrayD<f32>,
    is_set: bool,
}

impl Session {
    pub(super) fn new(model: &Model, stream: Stream) -> Self {
        let empty = |port: &Port| (port.name.clone(), ArrayD::zeros(IxDyn(&[0])));
        Self {
            model: model.clone(),
            stream,
            inputs: model.input_ports().iter().map(|port| Staged::new(model, port)).collect(),
            kept: Vec::new(),
            steps: Vec::new(),
            staged_outputs: vec![Vec::new(); model.output_ports().len()],
            outputs: NamedArrays(model.output_ports().iter().map(empty).collect()),
        }
    }

    /// Feeds an output back as an input of the next call, which makes the session a stream. The
    /// input starts at zero, and a call that gives it replaces what was kept.
    pub fn keep(mut self, input: &str, output: &str) -> Result<Self> {
        let find = |what: &str, ports: &[Port], name: &str| {
            ports.iter().position(|port| port.name == name).ok_or_else(|| {
                let known = Vec::from_iter(ports.iter().map(|port| &port.name));
                Error::Invalid(format!("no {what} is named {name:?}; the model has {known:?}"))
            })
        };
        let input = find("input", self.model.input_ports(), input)?;
        let output = find("output", self.model.output_ports(), output)?;
        self.kept.retain(|kept| kept.input != input);
        let values = ArrayD::zeros(IxDyn(&[0]));
        self.kept.push(KeptInput { input, output, values, is_set: false });
        Ok(self)
    }

    /// Returns what is kept to zero, so that the next call may have any batch size.
    pub fn reset(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.is_set = false);
    }

    /// Gives every output. A call that is refused leaves what is kept as it was.
    pub fn run(&mut self, inputs: &[(&str, Feed<'_>)]) -> Result<&NamedArrays> {
        block_on(self.call(inputs, None))
    }

    /// [`run`](Self::run) for a browser, where nothing may block.
    pub async fn run_async(&mut self, inputs: &[(&str, Feed<'_>)]) -> Result<&NamedArrays> {
        self.call(inputs, None).await
    }

    /// [`run`](Self::run) with [lengths](Input::lengths) that the file has no input for.
    pub fn run_with_lengths(
        &mut self,
        inputs: &[(&str, Feed<'_>)],
        lengths: &[usize],
    ) -> Result<&NamedArrays> {
        block_on(self.call(inputs, Some(lengths)))
    }

    async fn call(
        &mut self,
        given: &[(&str, Feed<'_>)],
        lengths: Option<&[usize]>,
    ) -> Result<&NamedArrays> {
        let Self { model, stream, inputs, kept, steps, staged_outputs, outputs } = self;
        let ports = model.input_ports();
        check_names(ports, kept, given)?;
        let named = |name: &str| given.iter().find(|it| it.0 == name).map(|it| &it.1);
        for (index, (port, staged)) in ports.iter().zip(&mut *inputs).enumerate() {
            match (named(&port.name), kept.iter().find(|it| it.input == index && it.is_set)) {
                (Some(feed), _) => staged.take(port, feed)?,
                (None, Some(kept)) => staged.copy(port, &kept.values.view().into())?,
                (None, None) => staged.zero(port)?,
            }
            if let Some((name, feed)) = port.lengths.as_ref().and_then(|it| Some((it, named(it)?)))
            {
                staged.take_lengths(name, feed)?;
            }
        }
        let rows = inputs.iter().find_map(|staged| staged.rows).unwrap_or(1);
        limits::check("the batch size", limits::BATCH, rows)?;
        model.count_steps(|input| inputs[input].steps, steps);

        {
            let mut parts = Ports::new();
            for (port, staged) in ports.iter().zip(&*inputs) {
                parts.push((&*port.name, staged.input(port, named(&port.name), rows)?));
            }
            let input = Input::named(&parts);
            let input = lengths.map_or(input, |lengths| input.lengths(lengths));
            let mut targets = Ports::new();
            let arrays = outputs.0.iter_mut().map(|it| &mut it.1).zip(&mut *staged_outputs);
            for (port, (array, staged)) in model.output_ports().iter().zip(arrays) {
                let size = (rows, steps[model.timeline_of(port)]);
                targets.push(target(port, size, array, staged)?);
            }
            let targets = targets.iter_mut().map(|target| target.view_mut());
            stream.fill(&input, targets).await.map_err(explain)?;
        }

        let arrays = outputs.0.iter_mut().map(|it| &mut it.1).zip(&*staged_outputs);
        for (port, (array, staged)) in model.output_ports().iter().zip(arrays) {
            if !staged.is_empty() {
                Arrangement::new(port, (rows, steps[model.timeline_of(port)]))
                    .restore(staged, array);
            }
        }
        for kept in kept {
            kept.values.clone_from(&outputs.0[kept.output].1);
            kept.is_set = true;
        }
        Ok(outputs)
    }
}

/// A stray array is refused, as it may be a state or lengths that the caller expects to count.
fn check_names(ports: &[Port], kept: &[KeptInput], given: &[(&str, Feed<'_>)]) -> Result<()> {
    let wanted = || {
        ports.iter().enumerate().flat_map(|(index, port)| {
            let is_needed = kept.iter().all(|kept| kept.input != index);
            let lengths = port.lengths.as_deref().map(|name| (name, true));
            std::iter::once((&*port.name, is_needed)).chain(lengths)
        })
    };
    let count = |name| given.iter().filter(|it| it.0 == name).count();
    if wanted().all(|(name, is_needed)| (usize::from(is_needed)..=1).contains(&count(name)))
        && given.iter().all(|(name, _)| wanted().any(|it| it.0 == *name))
    {
        return Ok(());
    }
    let wanted = Vec::from_iter(wanted().map(|it| it.0));
    let given = Vec::from_iter(given.iter().map(|it| it.0));
    Err(Error::Invalid(format!("the model takes {wanted:?}, and got {given:?}")))
}

/// Sizes an output's array. Gives where the model writes it: that array, or else `staged`.
fn target<'a>(
    port: &Port,
    (rows, steps): (usize, usize),
    array: &'a mut ArrayD<f32>,
    staged: &'a mut Vec<f32>,
) -> Result<ArrayViewMutD<'a, f32>> {
    let arrangement = Arrangement::new(port, (rows, steps));
    if arrangement.len() != rows.saturating_mul(steps).saturating_mul(port.features) {
        let (name, layout) = (&port.name, port.layout_text());
        let has_batch = port.layout.contains(&PortAxis::Batch);
        let (count, what) = if has_batch || rows == 1 { (steps, "steps") } else { (rows, "rows") };
        return Err(Error::Invalid(format!(
            "output `{name}` is {layout}, which has no axis for the {count} {what} of this call"
        )));
    }
    if array.shape() != arrangement.merged.slice() {
        *array = limits::zeros("the output", arrangement.merged.slice())?;
    }
    let values = if arrangement.is_batch_first() {
        staged.clear();
        array.as_slice_mut().expect("it is row-major")
    } else {
        resize(staged, array.len())?
    };
    let view = ArrayViewMutD::from_shape(IxDyn(&[rows, steps, port.features]), values);
    let view = view.expect("it was sized");
    Ok(if port.has_time { view } else { view.remove_axis(Axis(1)) })
}

/// [`Staged`] turns what is no token into the largest one.
fn explain(error: Error) -> Error {
    match error {
        Error::Token { row, step, token: u32::MAX, vocabulary } => Error::Invalid(format!(
            "the token at row {row}, step {step} is no whole number within the table of \
             {vocabulary} tokens"
        )),
        other => other,
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = self.kept.iter().map(|kept| &self.model.input_ports()[kept.input].name);
        formatter
            .debug_struct("Session")
            .field("kept", &Vec::from_iter(kept))
            .finish_non_exhaustive()
    }
}
