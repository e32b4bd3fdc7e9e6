//! `wgpu-rnn bench`: checks each backend against the reference, and then times it.

mod chart;
mod check;
mod measure;
mod plan;
mod problem;
mod report;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressStyle};
use wgpu_rnn::gpu::{Context, Precision, Profile, Tuning};
use wgpu_rnn::{Backend, Error, InstructionSet, Model, Options, Shape};

use crate::device::{DeviceFlags, describe, is_software};
use crate::output::OutputFile;
use crate::{ModelFile, Result};
use problem::Problem;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("problems").args(["models", "shapes", "chart"]).required(true).multiple(true)))]
pub struct Arguments {
    /// Safetensors, PyTorch, ONNX or Keras files, timed on random input
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// A stack with random weights, CELL:INPUTS,HIDDEN,LAYERS,BATCH,STEPS with `:bi` after it for
    /// both directions; CELL is rnn, gru, lstm, lnlstm, lngru, slstm, mingru or indrnn
    #[arg(long = "shape", value_name = "SHAPE")]
    shapes: Vec<Shape>,
    /// The layers to take from each MODEL, as for `run`
    #[arg(long, value_name = "LIST", requires = "models")]
    layers: Option<String>,
    /// The rows of each MODEL's input
    #[arg(long, default_value = "1", requires = "models")]
    batch: NonZeroUsize,
    /// The steps of each MODEL's input
    #[arg(long, default_value = "256", requires = "models")]
    steps: NonZeroUsize,
    /// Time only this one of auto, gpu, cpu and reference [default: gpu and cpu]
    #[arg(long)]
    backend: Option<Backend>,
    /// The most threads that the CPU may use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The CPU's SIMD instructions: avx512, avx2-vnni, avx2, neon-dot or baseline [default: the widest it has]
    #[arg(long, value_name = "SET")]
    instructions: Option<InstructionSet>,
    /// Time the forward pass and all weight gradients of the sum of the outputs
    #[arg(long)]
    train: bool,
    /// Draw each row's length uniformly from 1 to the number of steps
    #[arg(long)]
    unequal: bool,
    /// How long to time each problem on each backend
    #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print a line of JSON for each problem and backend, in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceFlags,
    /// Time the GPU's candidate kernels and tiles first, print each, and keep the best
    #[arg(long, conflicts_with_all = ["tuning", "kernel", "unequal"])]
    sweep: bool,
    /// How many tiles of each kernel the sweep tries on each layer
    #[arg(long, default_value = "6", requires = "sweep")]
    candidates: usize,
    /// Where to write the tiles that the sweep chose, for --tuning
    #[arg(long, value_name = "FILE.json", requires = "sweep")]
    save_tuning: Option<PathBuf>,
    /// Draw the GPU against the CPU over width and batch, for the shapes or a grid of LSTMs
    #[arg(long, value_name = "FILE.svg", conflicts_with_all = ["models", "backend"])]
    chart: Option<PathBuf>,
    /// Time nothing: print what the planner would dispatch
    #[arg(long, conflicts_with_all = ["sweep", "chart", "json", "backend", "threads", "instructions", "seconds"])]
    plan: bool,
    /// The chip to plan for, such as h100, rtx3060, rx7900, m1, m3max, irisxe or web
    #[arg(long, default_value = "h100", requires = "plan", value_parser = Profile::of_chip)]
    chip: Profile,
    /// Add each distinct shader of the plans to this folder
    #[arg(long, value_name = "DIR", requires = "plan")]
    shaders: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    /// Each name, model, and rows and steps. A model is built when its turn comes, so that only one is in memory.
    fn subjects(
        &self,
        shapes: &[Shape],
    ) -> impl Iterator<Item = Result<(String, Model, (usize, usize))>> {
        let files = self.models.iter().map(|path| {
            let model =
                ModelFile { model: path.clone(), layers: self.layers.clone(), fix: Vec::new() }
                    .load()?;
            Ok((path.display().to_string(), model, (self.batch.get(), self.steps.get())))
        });
        files.chain(
            shapes
                .iter()
                .map(|shape| Ok((shape.to_string(), shape.model(0)?, (shape.batch, shape.steps)))),
        )
    }

    fn options(
        &self,
        backend: Backend,
        problem: &Problem,
        context: Option<&Context>,
    ) -> Result<Options> {
        // In a comparison the GPU's flags are for the GPU's column alone.
        let compared = backend == Backend::Cpu && self.backend.is_none();
        let options =
            if compared { Options::new(backend) } else { self.device.options(backend, context)? };
        let (batch, steps) = problem.size();
        let options =
            self.instructions.into_iter().fold(options.hint(batch, steps), Options::instructions);
        Ok(self.threads.map(NonZeroUsize::get).into_iter().fold(options, Options::threads))
    }

    /// The backends to time, and the device if the GPU is one of them.
    fn contenders(&self) -> Result<(Vec<Backend>, Option<Context>)> {
        let needs_gpu = self.sweep || self.chart.is_some() || self.device.need_gpu();
        match self.backend {
            Some(Backend::Gpu) => Ok((vec![Backend::Gpu], Some(self.device.open()?))),
            Some(other) if self.sweep => {
                Err(format!("--sweep is for the gpu backend, not {other}").into())
            }
            Some(other) => Ok((vec![other], None)),
            None => match self.device.open() {
                Err(error)
                    if !needs_gpu && matches!(error.downcast_ref(), Some(Error::NoAdapter(_))) =>
                {
                    eprintln!("timing the CPU alone: {error}");
                    Ok((vec![Backend::Cpu], None))
                }
                context => Ok((vec![Backend::Gpu, Backend::Cpu], Some(context?))),
            },
        }
    }
}

pub fn bench(arguments: &Arguments) -> Result<()> {
    if let Some(precision) =
        arguments.device.precision.filter(|&it| arguments.train && it != Precision::F32)
    {
        return Err(format!("--precision {precision} is for running, not for --train").into());
    }
    let cpu_flag = arguments.threads.map(|_| "--threads");
    if let (Some(flag), Some(backend @ (Backend::Gpu | Backend::Reference))) =
        (cpu_flag.or(arguments.instructions.map(|_| "--instructions")), arguments.backend)
    {
        return Err(format!("{flag} is for the cpu backend, not {backend}").into());
    }
    if arguments.plan {
        return Ok(std::io::stdout().write_all(plan::costs(arguments)?.as_bytes())?);
    }
    let output = |path, ending| {
        OutputFile::check(path, ending, arguments.models.iter().chain(&arguments.device.tuning))
    };
    let tuning_file =
        arguments.save_tuning.as_deref().map(|path| output(path, "json")).transpose()?;
    let chart_file = arguments.chart.as_deref().map(|path| output(path, "svg")).transpose()?;
    let (backends, context) = arguments.contenders()?;
    let mut shapes = arguments.shapes.clone();
    if arguments.chart.is_some() {
        chart::check(&shapes)?;
        if shapes.is_empty() {
            shapes = chart::grid(context.as_ref().is_some_and(is_software));
        }
    }
    context.iter().for_each(|context| eprintln!("adapter: {}", describe(context)));
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")?;
    let progress =
        ProgressBar::new((arguments.models.len() + shapes.len()) as u64).with_style(style);

    let (mut measurements, mut swept, mut auto_takes_gpu) =
        (Vec::new(), Tuning::default(), Vec::new());
    for subject in arguments.subjects(&shapes) {
        let (name, model, size) = subject?;
        let problem = Problem::new(name, model, size, arguments.unequal)?;
        for &backend in &backends {
            progress.set_message(format!("{} on {backend}", problem.name.escape_debug()));
            let mut tuning = arguments.device.tuning()?;
            if let Some(context) =
                context.as_ref().filter(|_| arguments.sweep && backend == Backend::Gpu)
            {
                tuning = plan::sweep(&problem, context, arguments, &progress)?;
                swept.tiles.extend(tuning.tiles.clone());
                // What holds for all layers suits one problem, but not a list of them.
                if progress.length() == Some(1) {
                    (swept.matmul, swept.wavefront) = (tuning.matmul, tuning.wavefront);
                }
            }
            // One problem's time-out must not put the next on the step kernel.
            let own =
                context.as_ref().map(|context| context.with_profile(context.profile().clone()));
            let options = arguments.options(backend, &problem, own.as_ref())?;
            if let Some(context) = context.as_ref().filter(|_| backend == Backend::Gpu) {
                let (subject, profile) = ((&*problem.name, &problem.model), context.profile());
                progress.suspend(|| {
                    arguments.device.report_unused_tuning(subject, profile, size.0, arguments.train)
                })?;
                auto_takes_gpu.push(
                    !is_software(context)
                        && options.prefers_gpu(&problem.model, context.profile(), arguments.train),
                );
            }
            let measurement = measure::measure(&problem, options, tuning, arguments)?;
            if arguments.json {
                let line = serde_json::to_string(&measurement)?;
                progress.suspend(|| writeln!(std::io::stdout(), "{line}"))?;
            }
            measurements.push(measurement);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();

    if !arguments.json {
        std::io::stdout().write_all(report::table(&measurements, backends.len()).as_bytes())?;
    }
    if let Some(output) = tuning_file {
        output.write(|file| file.write_all(swept.to_json().as_bytes()))?;
    }
    if let Some((output, context)) = chart_file.zip(context) {
        let speedups = measurements.chunks(2).map(|pair| pair[1].seconds / pair[0].seconds);
        let point =
            |((shape, speedup), auto_takes_gpu)| chart::Point { shape, speedup, auto_takes_gpu };
        let points: Vec<_> =
            shapes.into_iter().zip(speedups).zip(auto_takes_gpu).map(point).collect();
        let svg = chart::draw(&points, &describe(&context))?;
        output.write(|file| file.write_all(svg.as_bytes()))?;
    }
    Ok(())
}
