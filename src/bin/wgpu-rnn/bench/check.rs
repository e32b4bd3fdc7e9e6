//! The comparison with the reference that comes before any timing.

use wgpu_rnn::ndarray::{Array1, ArrayD, Axis, Slice, Zip};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Backend, Options, Precision, Runner};

use super::problem::{Problem, filled};
use crate::Result;
use crate::pieces::check_chunks;

/// The largest error that is timed: of an output relative to its largest magnitude or 1, and of
/// each parameter's gradient relative to its norm.
const TOLERANCE: f32 = 1e-4;
/// The same against the reference on the same rounded weights, where a product also rounds its other
/// side to 16 bits or to 8.
const TOLERANCE_16: f32 = 1e-2;
const TOLERANCE_8: f32 = 1e-1;
/// The multiplications that the reference gets for a check: a few tenths of a second.
const REFERENCE_WORK: usize = 200_000_000;

/// The part of a problem that the reference has time for.
struct Sample {
    /// The first, middle and last.
    rows: Vec<usize>,
    /// How many leading ones.
    steps: usize,
    /// Whether each step of the output follows from the steps up to it.
    is_causal: bool,
    /// All rows without the later steps, where those would change the leading outputs.
    shorter: Option<Problem>,
}

impl Sample {
    /// Runs a check on as many steps as the reference has time for. In a chaotic model, such as an
    /// untrained LayerNorm LSTM, rounding grows at every step, so a check that fails there is made
    /// again on fewer.
    fn check(
        problem: &Problem,
        work: usize,
        mut check: impl FnMut(&Self) -> Result<f32>,
    ) -> Result<f32> {
        let mut sample = Self::new(problem, work, usize::MAX);
        loop {
            let result = check(&sample);
            let fewer = result.is_err().then(|| Self::new(problem, work, sample.steps.div_ceil(2)));
            match fewer.filter(|fewer| fewer.steps < sample.steps) {
                Some(fewer) if sample.is_chaotic(problem)? => sample = fewer,
                _ => return result,
            }
        }
    }

    /// Whether the reference's own output moves by many times a change in the weights' last bits.
    fn is_chaotic(&self, problem: &Problem) -> Result<bool> {
        let (part, mut nudged) = (problem.part(&self.rows, self.steps), problem.model.clone());
        nudged.set_flat_parameters(&Vec::from_iter(
            nudged.flat_parameters().into_iter().map(f32::next_up),
        ))?;
        let run = |model| Runner::new(model, Backend::Reference)?.run(part.input());
        Ok((run(&problem.model)? - run(&nudged)?)
            .iter()
            .any(|change| change.abs() > TOLERANCE / 50.0))
    }

    fn new(problem: &Problem, work: usize, most_steps: usize) -> Self {
        let ((batch, all_steps), model) = (problem.size(), &problem.model);
        let mut rows = vec![0, batch / 2, batch - 1];
        rows.dedup();
        // Short vectors cost the reference more than their multiplications.
        let step_work = model.parameter_count() + 2000 * model.layers().len();
        let steps = all_steps.min(most_steps).min((work / rows.len() / step_work).max(3));
        if check_chunks(model).is_ok() && model.output_ports()[0].has_time {
            return Self { rows, steps, is_causal: true, shorter: None };
        }
        let shorter = (steps < all_steps).then(|| problem.part(&Vec::from_iter(0..batch), steps));
        // Some layers need more steps, or all of them.
        let shorter = shorter.filter(|shorter| shorter.output_shape().is_ok());
        let steps = if shorter.is_some() { steps } else { all_steps };
        Self { rows, steps, is_causal: false, shorter }
    }

    /// The sampled part of each axis of an output but the first.
    fn slice(&self, axis: Axis) -> Slice {
        if self.is_causal && axis == Axis(1) { (..self.steps).into() } else { (..).into() }
    }
}

/// The largest error in the sampled part of `output`.
pub fn output(problem: &Problem, runner: &Runner, output: &ArrayD<f32>) -> Result<f32> {
    Sample::check(problem, REFERENCE_WORK, |sample| sampled_output(problem, sample, runner, output))
}

fn sampled_output(
    problem: &Problem,
    sample: &Sample,
    runner: &Runner,
    output: &ArrayD<f32>,
) -> Result<f32> {
    let precision = runner.model().precision();
    let shorter = sample.shorter.as_ref().map(|shorter| runner.run(shorter.input())).transpose()?;
    let output = shorter.as_ref().unwrap_or(output);
    let leading = output.slice_each_axis(|axis| sample.slice(axis.axis));
    let reference =
        Runner::new(&problem.model, Options::new(Backend::Reference).precision(precision))?;
    let expected = reference.run(problem.part(&sample.rows, sample.steps).input())?;
    // In the total order a NaN is above every number, so it is not lost.
    let error = Zip::from(&leading.select(Axis(0), &sample.rows))
        .and(&expected)
        .fold(0.0, |largest, a, b| std::cmp::max_by(largest, (a - b).abs(), f32::total_cmp));
    let tolerance = match (precision, runner.backend()) {
        (Precision::F16, Backend::Gpu) | (Precision::F16 | Precision::Bf16, Backend::Cpu) => {
            TOLERANCE_16
        }
        (Precision::Int8, Backend::Cpu) => TOLERANCE_8,
        _ => TOLERANCE,
    };
    let bound = tolerance * expected.fold(1f32, |largest, value| largest.max(value.abs()));
    accept(problem, runner.backend(), "output", error, bound)
}

/// The error of the gradients of a weighted sum of the sampled outputs.
/// The plain sum of a softmax is constant, and its gradient only rounding.
pub fn gradients(problem: &Problem, backprop: &mut Backprop) -> Result<f32> {
    Sample::check(problem, REFERENCE_WORK / 4, |sample| {
        sampled_gradients(problem, sample, backprop)
    })
}

fn sampled_gradients(problem: &Problem, sample: &Sample, backprop: &mut Backprop) -> Result<f32> {
    let subject = sample.shorter.as_ref().unwrap_or(problem);
    let shape = subject.output_shape()?;
    let mut weights = ArrayD::from_shape_vec(&shape[..], filled(&shape, || 0.0)?)?;
    let mut leading = weights.slice_each_axis_mut(|axis| sample.slice(axis.axis));
    let columns = Array1::from_shape_fn(problem.model.outputs(), |column| (1 + column % 3) as f32);
    sample.rows.iter().for_each(|&row| leading.index_axis_mut(Axis(0), row).assign(&columns));
    let actual = backprop.parameter_gradients(subject.input(), weights.view())?;

    let part = problem.part(&sample.rows, sample.steps);
    let mut reference = Backprop::new(&problem.model, Backend::Reference)?;
    let expected = reference.parameter_gradients(
        part.input(),
        (ArrayD::<f32>::ones(part.output_shape()?) * &columns).view(),
    )?;
    let error = wgpu_rnn::check::gradient_error(&problem.model, &actual, &expected)?;
    accept(problem, backprop.backend(), "gradient", error as f32, TOLERANCE)
}

fn accept(problem: &Problem, backend: Backend, what: &str, error: f32, bound: f32) -> Result<f32> {
    if error.is_finite() && error <= bound {
        return Ok(error);
    }
    let (name, gap) = (problem.name.escape_debug(), format!("{error:e} from the reference's"));
    Err(format!("{name}: the {backend} backend's {what} is {gap}, above {bound:e}").into())
}
