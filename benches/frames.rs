//! The microseconds of one call of a session, on one CPU thread. `frames.py` runs it beside ONNX
//! Runtime.
//!
//! `cargo bench --features onnx --bench frames -- MODEL BATCH STEPS [SWITCH=N]`

use std::error::Error;
use std::time::{Duration, Instant};

use wgpu_rnn::ndarray::{ArrayD, Dimension};
use wgpu_rnn::{Backend, Options, Port, PortAxis, Runner, Selection, Weights};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let [path, rows, steps, switches @ ..] = &arguments[..] else {
        println!("skipped: it needs MODEL BATCH STEPS");
        return Ok(());
    };
    let mut selection = Selection::as_declared();
    for (name, value) in switches.iter().filter_map(|switch| switch.split_once('=')) {
        selection = selection.fix(name, value.parse()?);
    }
    let model = Weights::open(path)?.network_with(&selection)?;
    let (rows, steps) = (rows.parse()?, steps.parse()?);
    let array = |port: &Port| {
        let shape = port.layout.iter().map(|axis| match *axis {
            PortAxis::Features { size, .. } => size,
            PortAxis::Batch => rows,
            _ => steps,
        });
        ArrayD::from_shape_fn(Vec::from_iter(shape), |at| {
            (at.slice().iter().sum::<usize>() as f32).sin() / 2.0
        })
    };
    let arrays = Vec::from_iter(model.input_ports().iter().map(|port| (&*port.name, array(port))));
    let feeds = Vec::from_iter(arrays.iter().map(|(name, array)| (*name, array.view().into())));
    let mut session = Runner::new(&model, Options::new(Backend::Cpu).threads(1))?.session();

    let (mut times, start) = (Vec::new(), Instant::now());
    while start.elapsed() < Duration::from_millis(500) {
        let call = Instant::now();
        session.run(&feeds)?;
        times.push(call.elapsed());
    }
    times.sort();
    println!("{:.2}", times[times.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}
