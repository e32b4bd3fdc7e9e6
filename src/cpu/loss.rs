//! An output's loss, and its gradient.

use std::ops::Range;

use ndarray::{ArrayView1, Zip};

use super::buffer::{Rows, RowsMut};
use super::ctc::CtcScratch;
use super::forward::Run;
use super::kernels::{Kernels, Normaliser};
use super::long_sum::sum_of;
use super::plan;
use super::pool::shares;
use super::schedule::Position;
use super::sharing::Sharing;
use super::values::ValueTable;
use crate::model::{Objective, TargetView, step};
use crate::{Activation, Loss, Result};

/// Sets the gradient of the output at this index, and gives its share of the loss.
pub(super) fn score(
    run: &Run,
    (index, objective): (usize, &Objective),
    values: &mut ValueTable,
    ctc: &mut CtcScratch,
) -> Result<f64> {
    let Run { weights, threads, batch, .. } = *run;
    let (program, kernels) = (&weights.program, &*weights.kernels);
    let (output, mut target) =
        (program.outputs[index], values.take(weights, program.output_gradients[index]));
    let (width, timeline) = (program.values[output].width, program.values[output].timeline);
    let (y, schedule) = (values.rows(weights, output), values.schedule_of(weights, output));

    let (first_row, first_step) = batch.origin();
    let first_step = if program.has_steps(output) { first_step } else { 0 };
    // A schedule has only valid steps, but it has every row of a value with no time axis.
    let row_flags = batch.flags(timeline).filter(|_| !program.has_steps(output));
    let score = |positions: Range<usize>, mut dy: RowsMut, normalisers: &mut [Normaliser]| {
        let each = positions.zip(normalisers).map(|(position, normaliser)| {
            let Position { row, step } = schedule.positions[position];
            let (at, mut dy) =
                ((first_row + row as usize, first_step + step as usize), dy.split_off(1));
            let is_absent = row_flags.is_some_and(|it| it[[row as usize, 0]] & step::VALID == 0);
            let weight = if is_absent { 0.0 } else { objective.weight(at) };
            if weight == 0.0 {
                dy.row(0).fill(0.0);
                return 0.0;
            }
            let one = ScoredVector { kernels, y: y.skip(position), dy, width, weight };
            f64::from(weight) * one.score(objective, at, normaliser)
        });
        each.sum::<f64>()
    };

    let (count, mut dy) = (schedule.positions.len(), target.rows());
    let parts =
        plan::parts(Sharing::Activation, count, width * plan::FUNCTION_WORK, threads.count());
    let mut sums = vec![0.0; parts];
    ctc.normalisers.resize(count, Normaliser::default());
    let mut rest = &mut ctc.normalisers[..];
    let pieces = shares(count, parts).zip(&mut sums).map(|(positions, sum)| {
        let normalisers = rest.split_off_mut(..positions.len()).unwrap_or_default();
        (dy.split_off(positions.len()), normalisers, positions, sum)
    });
    threads.for_each(pieces, |(dy, normalisers, positions, sum)| {
        *sum = score(positions, dy, normalisers)
    });

    let mut total = sums.into_iter().sum::<f64>();
    let finished = (0..batch.rows()).try_for_each(|row| {
        let Loss::Ctc { blank, .. } = objective.loss else { return Ok(()) };
        let labels = (objective.targets.labels(first_row + row), blank);
        let weight = objective.weight((first_row + row, 0));
        total += ctc.score((schedule, row), labels, weight, y, target.rows())?;
        Ok(())
    });
    values.put(target);
    finished.map(|()| total)
}

/// The first row of `y`, and the only one of its gradient.
struct ScoredVector<'a> {
    kernels: &'a dyn Kernels,
    y: Rows<'a>,
    dy: RowsMut<'a>,
    width: usize,
    /// It multiplies the gradient, and not yet the loss.
    weight: f32,
}

impl ScoredVector<'_> {
    /// CTC leaves its softmax's normaliser in `kept`.
    fn score(mut self, objective: &Objective, at: (usize, usize), kept: &mut Normaliser) -> f64 {
        let (kernels, y, width, weight) = (self.kernels, self.y.row(0), self.width, self.weight);
        let (targets, class_weights) = (|| objective.targets.values(at), objective.class_weights);
        match (objective.loss, &objective.targets) {
            (Loss::MeanSquaredError, _) => self.regress(targets(), |it| it * it, |it| 2.0 * it),
            (Loss::MeanAbsoluteError, _) => {
                self.regress(targets(), f32::abs, |it| if it == 0.0 { it } else { it.signum() })
            }
            (Loss::Huber { delta }, _) => {
                let slope = |error: f32| error.clamp(-delta, delta);
                self.regress(targets(), |it| slope(it) * (it - slope(it) / 2.0), slope)
            }
            (Loss::CrossEntropy, TargetView::Classes(classes)) => {
                let (class, dy) = (classes[at] as usize, self.dy.row(0));
                let normaliser = kernels.scaled_softmax(width, y, weight, dy);
                dy[class] -= weight;
                -f64::from(normaliser.log_probability(y[class]))
            }
            (Loss::CrossEntropy, _) => self.soft_cross_entropy(targets(), class_weights),
            (Loss::BinaryCrossEntropy, _) => self.binary_cross_entropy(targets(), class_weights),
            // The rest of it needs the whole row. A NaN in a class that no label has must show too.
            (Loss::Ctc { .. }, _) => {
                *kept = kernels.scaled_softmax(width, y, weight, self.dy.row(0));
                0.0 * f64::from(kept.log_total)
            }
        }
    }

    /// For a loss that is a function of each error.
    #[inline(always)]
    fn regress(
        &mut self,
        targets: ArrayView1<f32>,
        loss: impl Fn(f32) -> f32,
        derivative: impl Fn(f32) -> f32,
    ) -> f64 {
        let (y, dy) = (&self.y.row(0)[..self.width], &mut self.dy.row(0)[..self.width]);
        Zip::from(&mut *dy).and(y).and(targets).for_each(|error, y, target| *error = y - target);
        let total = sum_of(dy, loss);
        dy.iter_mut().for_each(|error| *error = scaled(derivative(*error), self.weight));
        total
    }

    fn soft_cross_entropy(&mut self, targets: ArrayView1<f32>, weights: Option<&[f32]>) -> f64 {
        let weighted =
            || (0..).zip(&targets).map(|(at, it)| it * weights.map_or(1.0, |all| all[at]));
        let (y, dy, mass) = (self.y.row(0), self.dy.row(0), weighted().map(f64::from).sum::<f64>());
        let normaliser = self.kernels.scaled_softmax(self.width, y, self.weight * mass as f32, dy);
        let terms = weighted().zip(y).zip(dy).filter(|((target, _), _)| *target > 0.0);
        let losses = terms.map(|((target, &logit), dy)| {
            *dy -= self.weight * target;
            -f64::from(target * normaliser.log_probability(logit))
        });
        losses.sum()
    }

    fn binary_cross_entropy(&mut self, targets: ArrayView1<f32>, weights: Option<&[f32]>) -> f64 {
        // The weight of the class being there, and that with the weight of its absence.
        let shares = || {
            let yes = |(at, target): (usize, &f32)| target * weights.map_or(1.0, |all| all[at]);
            (0..).zip(&targets).map(move |it| (yes(it), 1.0 + (yes(it) - it.1)))
        };
        self.kernels.activate(Activation::Softplus, self.width, self.y, self.dy.reborrow());
        let terms = shares().zip(self.y.row(0)).zip(&*self.dy.row(0));
        let loss = terms.map(|(((yes, all), logit), softplus)| all * softplus - yes * logit);
        let loss = loss.map(f64::from).sum();
        self.kernels.activate(Activation::Sigmoid, self.width, self.y, self.dy.reborrow());
        for ((yes, all), dy) in shares().zip(self.dy.row(0)) {
            *dy = scaled(all * *dy - yes, self.weight);
        }
        loss
    }
}

/// A derivative that the weight would make subnormal would slow the whole backward pass.
#[inline(always)]
fn scaled(derivative: f32, weight: f32) -> f32 {
    weight * if derivative.abs() < f32::MIN_POSITIVE / weight { 0.0 } else { derivative }
}
