//! Draws a token from one row of scores. `shaders/sample.wgsl` does the same on the GPU.

use super::CpuSettings;
use super::buffer::{self, Buffer};
use super::instructions::CpuKernels;
use crate::model::{NO_TOKEN, TokenDraw};
use crate::{Activation, Result};

/// The masses that are summed apart, so that a large vocabulary loses no digits.
const BAND: usize = 256;

pub(crate) struct Sampler {
    draw: TokenDraw,
    kernels: CpuKernels,
    logits: Buffer,
    /// Each token's probability over the likeliest one's.
    masses: Buffer,
    sorted: Vec<f32>,
}

impl Sampler {
    pub fn new(draw: TokenDraw, vocabulary: usize, settings: CpuSettings) -> Result<Self> {
        let (logits, masses) = (Buffer::zeros(1, vocabulary)?, Buffer::zeros(1, vocabulary)?);
        Ok(Self { draw, kernels: settings.kernels()?, logits, masses, sorted: Vec::new() })
    }

    /// [`NO_TOKEN`] if a logit is NaN or infinite upwards, or if none is finite.
    pub fn token(&mut self, scores: &[f32], uniform: f32) -> u32 {
        let (count, kernels) = (scores.len(), &*self.kernels.floats);
        if self.draw.from_probabilities {
            buffer::copy(scores, self.masses.values_mut());
            kernels.activate(Activation::Log, count, self.masses.rows(), self.logits.rows_mut());
        } else {
            buffer::copy(scores, self.logits.values_mut());
        }
        let logits = &mut self.logits.values_mut()[..count];
        let is_sound = logits.iter().fold(true, |all, &logit| all & (logit < f32::INFINITY));
        self.draw.banned.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if !is_sound || largest == f32::NEG_INFINITY {
            return NO_TOKEN;
        }
        let Some(temperature) = self.draw.temperature else {
            return logits.iter().position(|&logit| logit == largest).unwrap_or(0) as u32;
        };
        for logit in logits {
            let exponent = (*logit - largest) * temperature.recip();
            *logit =
                if exponent > TokenDraw::LOWEST_EXPONENT { exponent } else { f32::NEG_INFINITY };
        }
        kernels.activate(Activation::Exp, count, self.logits.rows(), self.masses.rows_mut());
        let masses = &mut self.masses.values_mut()[..count];
        if let Some(count) = self.draw.top_k {
            self.sorted.clear();
            self.sorted.extend_from_slice(masses);
            drop_below(*self.sorted.select_nth_unstable_by(count - 1, descending).1, masses);
        }
        if let Some(probability) = self.draw.top_p {
            drop_below(nucleus_edge(masses, probability, &mut self.sorted), masses);
        }
        pick(masses, f64::from(uniform) * total(masses))
    }
}

fn descending(a: &f32, b: &f32) -> std::cmp::Ordering {
    b.total_cmp(a)
}

fn drop_below(least: f32, masses: &mut [f32]) {
    masses.iter_mut().for_each(|mass| *mass = if *mass < least { 0.0 } else { *mass });
}

fn total(masses: &[f32]) -> f64 {
    masses.chunks(BAND).map(|band| f64::from(ndarray::aview1(band).sum())).sum()
}

/// The least mass among the fewest tokens that have this probability.
fn nucleus_edge(masses: &[f32], probability: f32, sorted: &mut Vec<f32>) -> f32 {
    let all = total(masses);
    // All tokens below this together have less than what may be left out, so they need no sorting.
    let slight = (f64::from(1.0 - probability) * all / masses.len() as f64) as f32;
    sorted.clear();
    sorted.extend(masses.iter().filter(|&&mass| mass >= slight));
    sorted.sort_unstable_by(descending);
    let mut missing = f64::from(probability) * all;
    let last = sorted.iter().find(|&&mass| {
        missing -= f64::from(mass);
        missing <= 0.0
    });
    last.copied().unwrap_or(0.0)
}

/// The last token with any mass whose predecessors together have at most `goal`.
fn pick(masses: &[f32], goal: f64) -> u32 {
    let (mut first, mut before) = (0, 0.0);
    for band in masses.chunks(BAND) {
        let after = before + total(band);
        if after > goal {
            break;
        }
        (first, before) = (first + band.len(), after);
    }
    let reached = masses[first..].iter().take_while(|&&mass| {
        let is_reached = before <= goal;
        before += f64::from(mass);
        is_reached
    });
    masses[..first + reached.count()].iter().rposition(|&mass| mass > 0.0).unwrap_or(0) as u32
}
