//! Draws text from a model that gives the probability of each next token.

use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use wgpu_rnn::ndarray::{ArrayD, s};
use wgpu_rnn::{Error, Result};

pub struct Sampler {
    temperature: f32,
    random: Xoshiro256PlusPlus,
}

impl Sampler {
    /// A temperature of 1 follows the model, and 0 always takes the likeliest token.
    pub fn new(temperature: f32, seed: u64) -> Result<Self> {
        if !(temperature.is_finite() && temperature >= 0.0) {
            let reason = format!("the temperature must be 0 or more; got {temperature}");
            return Err(Error::Invalid(reason));
        }
        Ok(Self { temperature: temperature.abs(), random: Xoshiro256PlusPlus::seed_from_u64(seed) })
    }

    /// Draws from the last step of `[1, time, tokens]`.
    pub fn draw(&mut self, probabilities: &ArrayD<f32>) -> Result<u32> {
        let last = probabilities.slice(s![0, -1, ..]);
        let largest = last.fold(0f32, |largest, &probability| largest.max(probability));
        let weights = last.iter().map(|chance| (chance / largest).powf(self.temperature.recip()));
        let choice = WeightedIndex::new(weights)
            .map_err(|error| Error::Invalid(format!("no token can be drawn: {error}")))?;
        Ok(choice.sample(&mut self.random) as u32)
    }
}
