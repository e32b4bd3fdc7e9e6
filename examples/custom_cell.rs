//! Defines a cell that is not built in, trains it, saves it and loads it back.
//!
//! The task is the adding problem: of a sequence of numbers, give the sum of the two that are marked.
//!
//! ```text
//! cargo run --release --example custom_cell -- [BACKEND]
//! ```

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::{Array2, Array3};
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{Activation, Backend, Equations, Loss, Model, Optimizer, Result, Runner};

const STEPS: usize = 20;

/// A gate chooses what goes into a running total, which leaks at a trained rate.
fn accumulator() -> Result<Equations> {
    Equations::new("accumulator", |step| {
        let (h, total) = (step.state("h"), step.state("total"));
        let gate = (step.input("gate") + step.product("gate", h)).sigmoid();
        let kept = step.vector("kept", 3.0..=6.0).sigmoid();
        let total = kept * total + gate * step.input("value").tanh();
        [step.product("output", total).tanh(), total]
    })
}

/// Sequences of a number and its mark, and their sums.
fn problems(rows: usize, random: &mut Xoshiro256PlusPlus) -> (Array3<f32>, Array2<f32>) {
    let (mut x, mut sums) = (Array3::zeros((rows, STEPS, 2)), Array2::zeros((rows, 1)));
    for row in 0..rows {
        (0..STEPS).for_each(|step| x[[row, step, 0]] = random.random_range(-1.0..1.0));
        for half in [0..STEPS / 2, STEPS / 2..STEPS] {
            let step = random.random_range(half);
            x[[row, step, 1]] = 1.0;
            sums[[row, 0]] += x[[row, step, 0]];
        }
    }
    (x, sums)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let backend = std::env::args().nth(1).map_or(Ok(Backend::Auto), |name| name.parse())?;
    let layers = Model::builder(2).cell(&accumulator()?, 16).last().dense(1, Activation::Linear);
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.02)).clip_norm(1.0);
    let mut trainer = Trainer::new(&layers.build(0)?, settings, backend)?;

    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let (held_out, sums) = problems(256, &mut random);
    println!(
        "mean squared error before training: {:.4}",
        trainer.evaluate(held_out.view(), sums.view())?
    );
    for _ in 0..1500 {
        let (x, sums) = problems(32, &mut random);
        trainer.step(x.view(), sums.view())?;
    }
    println!(
        "mean squared error after training: {:.4}",
        trainer.evaluate(held_out.view(), sums.view())?
    );

    // The file holds the equations, so a program that loads it need not define them.
    let (trained, folder) = (trainer.model()?, tempfile::tempdir()?);
    let path = folder.path().join("accumulator.safetensors");
    trained.save(&path)?;
    let loaded = Runner::new(&Model::load(&path)?, backend)?.run(held_out.view())?;
    let expected = Runner::new(&trained, Backend::Reference)?.run(held_out.view())?;
    assert!(
        loaded.iter().zip(&expected).all(|(loaded, expected)| (loaded - expected).abs() < 1e-4)
    );
    println!("the loaded model matches the trained one on the reference");
    Ok(())
}
