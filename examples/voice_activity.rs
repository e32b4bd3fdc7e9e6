//! Prints where a WAV file has speech, by Silero VAD (<https://github.com/snakers4/silero-vad>).
//!
//! `cargo run --release --features onnx --example voice_activity -- silero_vad.onnx speech.wav`

use std::error::Error;
use std::process::ExitCode;

use hound::{SampleFormat, WavReader};
use wgpu_rnn::ndarray::{ArrayView1, Axis};
use wgpu_rnn::{Backend, Runner, Selection, Weights};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The model hears 32 ms at a time, after the last 4 ms of the frame before.
const FRAME_MS: usize = 32;
const CONTEXT_MS: usize = 4;
/// Speech starts above the first probability, and pauses below the second.
const THRESHOLDS: [f32; 2] = [0.5, 0.35];
/// A pause ends the speech if it lasts this many frames.
const PAUSE_FRAMES: usize = 4;

fn main() -> ExitCode {
    ExitCode::from(u8::from(run().inspect_err(|error| eprintln!("error: {error}")).is_err()))
}

fn run() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [model, wav] = &arguments[..] else {
        return Err("give the path of silero_vad.onnx, and that of a WAV file".into());
    };
    let (samples, rate) = read_mono(WavReader::open(wav)?)?;
    if ![8_000, 16_000].contains(&rate) {
        return Err(format!("the file has {rate} Hz; resample it to 8000 or 16000").into());
    }
    let selection = Selection::as_declared().fix("sr", rate.into());
    let model = Weights::open(model)?.network_with(&selection)?;
    let mut session = Runner::new(&model, Backend::Cpu)?.session().keep("state", "stateN")?;

    let [frame, context] = [FRAME_MS, CONTEXT_MS].map(|ms| ms * rate as usize / 1000);
    let mut padded = [vec![0.0; context], samples].concat();
    padded.resize(context + (padded.len() - context).next_multiple_of(frame), 0.0);
    let mut probabilities = Vec::new();
    for window in padded.windows(context + frame).step_by(frame) {
        let input = ArrayView1::from(window).insert_axis(Axis(0));
        probabilities.push(session.run(&[("input", input.into())])?["output"][[0, 0]]);
    }
    let spans = speech(&probabilities);
    for span in &spans {
        let [start, end] = span.map(|frame| (frame * FRAME_MS) as f32 / 1000.0);
        println!("{start:8.2} s to {end:8.2} s");
    }
    if spans.is_empty() {
        println!("no speech");
    }
    Ok(())
}

/// The mean of the channels, from -1 to 1, and the sample rate.
fn read_mono(reader: WavReader<impl std::io::Read>) -> Result<(Vec<f32>, u32)> {
    let spec = reader.spec();
    let scale = 0.5f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: hound::Result<Vec<f32>> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect(),
        SampleFormat::Int => {
            reader.into_samples::<i32>().map(|it| Ok(it? as f32 * scale)).collect()
        }
    };
    let mean = |channels: &[f32]| channels.iter().sum::<f32>() / channels.len() as f32;
    Ok((samples?.chunks(spec.channels.into()).map(mean).collect(), spec.sample_rate))
}

/// The first frame of each stretch of speech, and the one after its last.
fn speech(probabilities: &[f32]) -> Vec<[usize; 2]> {
    let mut spans = Vec::<[usize; 2]>::new();
    for (frame, &probability) in probabilities.iter().enumerate() {
        match spans.last_mut().filter(|[_, end]| frame < *end + PAUSE_FRAMES) {
            Some([_, end]) if probability >= THRESHOLDS[1] => *end = frame + 1,
            None if probability >= THRESHOLDS[0] => spans.push([frame, frame + 1]),
            _ => {}
        }
    }
    spans
}

#[test]
fn a_short_pause_does_not_end_the_speech() {
    let probabilities = [0.4, 0.9, 0.4, 0.1, 0.1, 0.8, 0.1, 0.1, 0.1, 0.1, 0.4, 0.6];
    assert_eq!(speech(&probabilities), [[1, 6], [11, 12]]);
}
