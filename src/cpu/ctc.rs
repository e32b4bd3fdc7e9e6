//! The forward-backward sums of connectionist temporal classification, for one row.
//!
//! A path takes the labels with a blank around each, so state `2·i + 1` is label `i`. Probabilities
//! keep their exponent apart: unlike logarithms they add with no `exp`, and lose no digits in a long
//! row. `shaders/parts/ctc.wgsl` does the same.

use std::f32::consts::LOG2_E;

use super::buffer::{Rows, RowsMut};
use super::kernels::Normaliser;
use super::schedule::Schedule;
use crate::{Error, Result};

/// The exponent that stands for a probability of zero.
const NEVER: f32 = -1e30;

/// `mantissa·2^exponent`, with a mantissa from 1 to 2 and a whole exponent.
#[derive(Clone, Copy)]
struct Wide {
    mantissa: f32,
    exponent: f32,
}

#[derive(Default)]
pub(super) struct CtcScratch {
    /// For each position of the schedule, from the softmax that was taken there.
    pub normalisers: Vec<Normaliser>,
    positions: Vec<u32>,
    /// `[steps, 1 + labels]`: the probability of the blank, and of each label.
    emissions: Vec<Wide>,
    /// `[1 + steps, states]`
    alphas: Vec<Wide>,
}

impl Wide {
    const ONE: Self = Self { mantissa: 1.0, exponent: 0.0 };
    const ZERO: Self = Self { mantissa: 1.0, exponent: NEVER };

    fn from_log(log: f32) -> Self {
        let bits = (log * LOG2_E).max(NEVER);
        Self { mantissa: (bits - bits.floor()).exp2(), exponent: bits.floor() }
    }

    /// The sum of `terms` times `factor`.
    #[inline(always)]
    fn sum_times(terms: [Self; 3], factor: Self) -> Self {
        let top =
            terms.iter().fold(NEVER, |top, it| if it.exponent > top { it.exponent } else { top });
        let sum: f32 = terms.iter().map(|it| it.mantissa * power_of_two(it.exponent - top)).sum();
        let bits = (sum * factor.mantissa).to_bits();
        let exponent = top + factor.exponent + ((bits >> 23) as i32 - 127) as f32;
        let mantissa = f32::from_bits(bits & 0x7f_ffff | 0x3f80_0000);
        Self { mantissa, exponent: if exponent > NEVER { exponent } else { NEVER } }
    }
}

/// Zero where it would be too small to count beside 1.
#[inline(always)]
fn power_of_two(exponent: f32) -> f32 {
    if exponent < -64.0 { 0.0 } else { f32::from_bits(((exponent + 127.0) as i32 as u32) << 23) }
}

/// Takes the probability of each state through one step. `class` and `emission` go by state.
#[inline(always)]
fn advance(
    before: &[Wide],
    after: &mut [Wide],
    class: impl Fn(usize) -> u32,
    emission: impl Fn(usize) -> Wide,
) {
    for (state, after) in after.iter_mut().enumerate() {
        let next_to = if state > 0 { before[state - 1] } else { Wide::ZERO };
        let skips = state > 1 && class(state) != class(state - 2);
        let terms = [before[state], next_to, if skips { before[state - 2] } else { Wide::ZERO }];
        *after = Wide::sum_times(terms, emission(state));
    }
}

fn refill(list: &mut Vec<Wide>, length: usize) -> Result<()> {
    list.clear();
    list.try_reserve(length).map_err(|error| Error::OutOfMemory(error.to_string()))?;
    list.resize(length, Wide::ZERO);
    Ok(())
}

impl CtcScratch {
    /// Gives the weighted loss of one row. `dy` has the weighted softmax of the logits `y`, from
    /// which this takes each class's share of the paths.
    pub fn score(
        &mut self,
        (schedule, row): (&Schedule, usize),
        (labels, blank): (&[u32], u32),
        weight: f32,
        y: Rows,
        mut dy: RowsMut,
    ) -> Result<f64> {
        if weight == 0.0 {
            return Ok(0.0);
        }
        let Self { normalisers, positions, emissions, alphas } = self;
        schedule.list_positions(row, positions);
        let (steps, states, kinds) = (positions.len(), 2 * labels.len() + 1, labels.len() + 1);
        let path = Vec::from_iter(labels.iter().flat_map(|&label| [blank, label]).chain([blank]));
        let kind = |state: usize| (state % 2) * state.div_ceil(2);
        refill(emissions, steps.saturating_mul(kinds))?;
        refill(alphas, (steps + 1).saturating_mul(states))?;

        alphas[0] = Wide::ONE;
        for (step, (own, &position)) in emissions.chunks_mut(kinds).zip(&*positions).enumerate() {
            let (logits, normaliser) = (y.row(position as usize), normalisers[position as usize]);
            for (emission, &class) in own.iter_mut().zip([blank].iter().chain(labels)) {
                *emission = Wide::from_log(normaliser.log_probability(logits[class as usize]));
            }
            let (before, after) = alphas[step * states..][..2 * states].split_at_mut(states);
            advance(before, after, |state| path[state], |state| own[kind(state)]);
        }
        let last = &alphas[steps * states..];
        let label = states.checked_sub(2).map_or(Wide::ZERO, |state| last[state]);
        let total = Wide::sum_times([last[states - 1], label, Wide::ZERO], Wide::ONE);
        if total.exponent < NEVER / 2.0 {
            return Ok(f64::INFINITY);
        }

        // Beta is alpha of the reversed row, so its states count from the last.
        let mut betas = [(); 2].map(|()| vec![Wide::ZERO; states]);
        betas[1][0] = Wide::ONE;
        for (step, (own, &position)) in emissions.chunks(kinds).zip(&*positions).enumerate().rev() {
            betas.swap(0, 1);
            let ([before, beta], mirror) = (&mut betas, |state: usize| states - 1 - state);
            advance(before, beta, |it| path[mirror(it)], |it| own[kind(mirror(it))]);
            let (alpha, dy) = (&alphas[(step + 1) * states..], dy.row(position as usize));
            for (state, (alpha, beta)) in alpha.iter().zip(beta.iter().rev()).enumerate() {
                let both = own[kind(state)];
                let share = alpha.mantissa * beta.mantissa / (both.mantissa * total.mantissa);
                let exponent = (alpha.exponent - total.exponent) + (beta.exponent - both.exponent);
                dy[path[state] as usize] -= weight * share * power_of_two(exponent);
            }
        }
        let bits = f64::from(total.exponent) + f64::from(total.mantissa).log2();
        Ok(-f64::from(weight) * bits * std::f64::consts::LN_2)
    }
}
