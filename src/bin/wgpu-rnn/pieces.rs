//! Running an input a piece at a time, so that a long run can show how far it has come.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wgpu_rnn::ndarray::{ArrayD, Axis, Slice};
use wgpu_rnn::{Layer, Model, Operation, Runner, step};

use crate::Result;
use crate::sequences::Sequences;

/// The multiplications in a piece, and its fewest steps or rows. They are estimates, not measured,
/// of what keeps a piece as efficient as the whole.
const PIECE_WORK: u128 = 1 << 33;
const FEWEST_STEPS: usize = 64;
const FEWEST_ROWS: usize = 256;
/// One for each percent.
const MOST_PIECES: u128 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pieces {
    /// This many steps of every row, as a stream.
    Steps(usize),
    /// Every step of this many rows.
    Rows(usize),
}

impl Pieces {
    /// A short run is one piece.
    pub fn choose(model: &Model, (rows, steps): (usize, usize)) -> Self {
        let table = match &model.layers()[0] {
            Layer::Embedding(embedding) => embedding.table.len(),
            _ => 0,
        };
        let work = (model.parameter_count() - table) as u128 * rows as u128 * steps as u128;
        let count = (work / PIECE_WORK).clamp(1, MOST_PIECES) as usize;
        if count > 1 && steps > FEWEST_STEPS && check_chunks(model).is_ok() {
            return Self::Steps(steps.div_ceil(count).max(FEWEST_STEPS));
        }
        Self::Rows(rows.div_ceil(count).max(FEWEST_ROWS))
    }

    /// The rows and steps of the largest piece.
    pub fn size(self, (rows, steps): (usize, usize)) -> (usize, usize) {
        match self {
            Self::Steps(most) => (rows, steps.min(most)),
            Self::Rows(most) => (rows.min(most), steps),
        }
    }

    /// Progress goes to standard error, if that is a terminal.
    pub fn run(self, runner: &Runner, sequences: &Sequences) -> Result<ArrayD<f32>> {
        let (model, (rows, steps)) = (runner.model(), sequences.size());
        if rows == 0 || steps == 0 || self.size((rows, steps)) == (rows, steps) {
            let _spinner = spinner()?;
            return Ok(runner.run(sequences.input(
                0..rows,
                0..steps,
                sequences.lengths.as_deref(),
            ))?);
        }
        let mut output =
            zeros(sequences.input(0..rows, 0..steps, None).output_shapes(model)?.remove(0))?;
        match self {
            Self::Steps(chunk) => by_steps(runner, sequences, chunk, &mut output)?,
            Self::Rows(chunk) => by_rows(runner, sequences, chunk, &mut output)?,
        }
        Ok(output)
    }
}

/// Fails unless chunks of any length give the whole run's output, each at its own steps.
pub fn check_chunks(model: &Model) -> Result<()> {
    model.check_streamable()?;
    let stride = |layer: &Layer| match layer {
        Layer::Convolution(layer) => layer.window.stride,
        Layer::Operation(Operation::Pool(_, window)) => window.stride,
        Layer::Operation(Operation::Steps { stride, .. }) => *stride,
        _ => 1,
    };
    let strided = model.layers().iter().zip(model.names()).find(|(layer, _)| stride(layer) > 1);
    strided.map_or(Ok(()), |(_, name)| {
        Err(format!("layer `{}` has a stride, so it cannot run in chunks", name.escape_debug())
            .into())
    })
}

/// Shows the time so far, until it is dropped.
pub fn spinner() -> Result<ProgressBar> {
    progress(0, "{spinner} running for {elapsed}")
}

fn progress(length: usize, template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::new(length as u64)
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar.enable_steady_tick(Duration::from_millis(250));
    Ok(bar)
}

fn zeros(shape: Vec<usize>) -> Result<ArrayD<f32>> {
    let count = shape.iter().fold(1, |count: usize, &axis| count.saturating_mul(axis));
    let values = bytemuck::try_zeroed_vec(count);
    let values = values.map_err(|()| format!("no memory for an output of {shape:?}"))?;
    Ok(ArrayD::from_shape_vec(shape, values)?)
}

fn by_rows(
    runner: &Runner,
    sequences: &Sequences,
    chunk: usize,
    output: &mut ArrayD<f32>,
) -> Result<()> {
    let (rows, steps) = sequences.size();
    let bar = progress(rows, "{wide_bar} {pos}/{len} rows, {eta} left")?;
    for start in (0..rows).step_by(chunk) {
        let part = start..rows.min(start + chunk);
        let lengths = sequences.lengths.as_ref().map(|lengths| &lengths[part.clone()]);
        let target = output.slice_axis_mut(Axis(0), Slice::from(part.clone()));
        runner.run_into(sequences.input(part.clone(), 0..steps, lengths), target)?;
        bar.set_position(part.end as u64);
    }
    Ok(())
}

fn by_steps(
    runner: &Runner,
    sequences: &Sequences,
    chunk: usize,
    output: &mut ArrayD<f32>,
) -> Result<()> {
    let (model, (rows, steps)) = (runner.model(), sequences.size());
    let bar = progress(steps, "{wide_bar} {pos}/{len} steps, {eta} left")?;
    let mut stream = runner.stream(rows)?;
    for start in (0..steps).step_by(chunk) {
        let end = steps.min(start + chunk);
        let within = |length: &usize| length.clamp(&start, &end) - start;
        let lengths: Option<Vec<_>> =
            sequences.lengths.as_ref().map(|lengths| lengths.iter().map(within).collect());
        let input = sequences.input(0..rows, start..end, lengths.as_deref());
        if model.output_ports()[0].has_time {
            stream.run_into(input, output.slice_axis_mut(Axis(1), Slice::from(start..end)))?;
        } else {
            // A row keeps what it got from the last chunk in which it had a valid step.
            let (flags, result) = (input.step_words(model)?, stream.run(input)?);
            let is_valid = |&flags: &u32| flags & u32::from(step::VALID) != 0;
            for (row, mut kept) in output.outer_iter_mut().enumerate() {
                if start == 0 || flags.as_ref().is_none_or(|it| it.row(row).iter().any(is_valid)) {
                    kept.assign(&result.index_axis(Axis(0), row));
                }
            }
        }
        bar.set_position(end as u64);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use wgpu_rnn::ndarray::Array3;
    use wgpu_rnn::{Backend, Merge};

    use super::*;
    use crate::sequences::Values;

    #[test]
    fn only_long_runs_are_cut_and_along_an_axis_that_allows_it() {
        let one_way = Model::builder(256).lstm(256).build(0).unwrap();
        let both = Model::builder(256).lstm(256).bidirectional(Merge::Concat).build(0).unwrap();
        assert_eq!(Pieces::choose(&one_way, (300, 20)).size((300, 20)), (300, 20));
        assert_eq!(Pieces::choose(&one_way, (1, 10_000_000)), Pieces::Steps(100_000));
        assert_eq!(Pieces::choose(&one_way, (1_000_000, 20)), Pieces::Rows(10_000));
        assert_eq!(Pieces::choose(&both, (100_000, 1000)), Pieces::Rows(1000));
    }

    #[test]
    fn rows_in_pieces_give_the_whole_runs_output() {
        let x = Array3::from_shape_fn((5, 4, 2), |(a, b, c)| ((a * 7 + b * 3 + c) as f32).sin());
        let lengths = vec![4, 0, 2, 3, 1];
        let sequences = Sequences { values: Values::Features(x), lengths: Some(lengths.clone()) };
        let both = || Model::builder(2).gru(3).bidirectional(Merge::Concat);
        for builder in [both(), both().last(), both().final_state()] {
            let runner = Runner::new(&builder.build(0).unwrap(), Backend::Reference).unwrap();
            let whole = runner.run(sequences.input(0..5, 0..4, Some(&lengths))).unwrap();
            assert_eq!(Pieces::Rows(2).run(&runner, &sequences).unwrap(), whole);
        }
    }
}
