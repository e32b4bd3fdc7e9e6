//! For `test.py` alone. It takes every kind of cell through a runner, on wasm SIMD or on WebGPU.

use wasm_bindgen::prelude::*;
use wgpu_rnn::gpu::{Kernel, Tuning};
use wgpu_rnn::ndarray::{Array2, Array3};
use wgpu_rnn::{Activation, Backend, GruReset, Input, Merge, Model, Options, Rule, Runner};

/// The outputs of some seeded models on the named backend, one after the other.
#[wasm_bindgen(js_name = runEveryCell)]
pub async fn run_every_cell(backend: String) -> Result<Vec<f32>, JsError> {
    let (gate, candidate) = (Activation::HARD_SIGMOID, Activation::Softsign);
    let reset_before = Rule::Gru { gate, candidate, reset: GruReset::Before };
    let wide = Model::builder(5).lstm(33).bidirectional(Merge::Concat).gru(18);
    let rare = Model::builder(5).lstm(9).projection(4).peepholes().recurrent(reset_before, 7);
    let builders = [
        wide.last().dense(3, Activation::LogSoftmax),
        rare.rnn(6).bidirectional(Merge::Product).final_state(),
    ];
    let x = Array3::from_shape_fn((3, 7, 5), |(row, step, at)| ((row + step * at) as f32).sin());
    let resets = Array2::from_shape_fn((3, 7), |(row, step)| row + 2 == step);
    let plain = Input::features(x.view());

    let mut outputs = Vec::new();
    for builder in builders {
        for kernel in [Kernel::Step, Kernel::Sequence] {
            let tuning = Tuning { kernel: Some(kernel), ..Tuning::default() };
            let options = Options::new(backend.parse::<Backend>()?).tuning(tuning);
            let runner = Runner::new_async(&builder.build(0)?, options).await?;
            for input in [plain, plain.lengths(&[7, 2, 5]).resets(resets.view())] {
                outputs.extend(runner.run_async(input).await?);
            }
        }
    }
    Ok(outputs)
}

/// Panics unless wasm's integer products round as the scalar model does.
#[wasm_bindgen(js_name = checkIntegerProducts)]
pub fn check_integer_products() {
    crate::scalar_model::check_every_tile();
}
