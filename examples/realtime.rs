//! Runs an amplifier-sized LSTM inside an audio callback, and times each block against its deadline.
//!
//! ```text
//! cargo run --release --example realtime
//! ```

use std::time::{Duration, Instant};

use wgpu_rnn::ndarray::{Axis, aview_mut1, aview1};
use wgpu_rnn::{Activation, Backend, Model, Options, Result, Runner, Stream};

const SAMPLE_RATE: usize = 48_000;
const BLOCK: usize = 64;

/// What an audio plug-in would hold.
struct Effect(Stream);

impl Effect {
    /// All that allocates happens here, away from the audio thread.
    fn new(model: &Model) -> Result<Self> {
        let runner = Runner::new(model, Options::new(Backend::Cpu).threads(1))?;
        let mut effect = Self(runner.stream(1)?);
        // The first call sizes the scratch, so make it with the largest block there will be.
        effect.process(&[0.0; BLOCK], &mut [0.0; BLOCK])?;
        effect.0.reset()?;
        Ok(effect)
    }

    /// The callback: it views the host's buffers as `[1, time, 1]`, allocates nothing and takes
    /// no lock.
    fn process(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let input = aview1(input).insert_axis(Axis(0)).insert_axis(Axis(2));
        self.0.run_into(input, aview_mut1(output).insert_axis(Axis(0)).insert_axis(Axis(2)))
    }
}

/// Two seconds of a note that dies away.
fn plucked_string() -> Vec<f32> {
    let times = (0..2 * SAMPLE_RATE).map(|sample| sample as f32 / SAMPLE_RATE as f32);
    times.map(|time| (std::f32::consts::TAU * 110.0 * time).sin() * (-3.0 * time).exp()).collect()
}

fn main() -> Result<()> {
    // A trained amplifier would come from `Model::load`.
    let model = Model::builder(1).lstm(40).dense(1, Activation::Linear).build(0)?;
    let mut effect = Effect::new(&model)?;
    let input = plucked_string();
    let mut output = vec![0.0; input.len()];

    let mut times = Vec::with_capacity(input.len().div_ceil(BLOCK));
    for (input, output) in input.chunks(BLOCK).zip(output.chunks_mut(BLOCK)) {
        let start = Instant::now();
        effect.process(input, output)?;
        times.push(start.elapsed());
    }
    times.sort();
    let deadline = Duration::from_secs_f64(BLOCK as f64 / SAMPLE_RATE as f64);
    println!("{} blocks of {BLOCK} samples, each due in {deadline:.1?}", times.len());
    println!("median {:.1?}, slowest {:.1?}", times[times.len() / 2], times[times.len() - 1]);

    let whole = aview1(&input).insert_axis(Axis(0)).insert_axis(Axis(2));
    let expected = Runner::new(&model, Backend::Cpu)?.run(whole)?;
    assert!(expected.iter().zip(&output).all(|(whole, block)| (whole - block).abs() < 1e-5));
    println!("the blocks match one run over the whole signal");
    Ok(())
}
