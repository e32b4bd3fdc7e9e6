//! What a visitor can learn of their own GPU: whether the kernels are right on it, and how fast.

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::js_sys::Function;
use wgpu_rnn::gpu::Context;
use wgpu_rnn::ndarray::{Array3, ArrayD, s};
use wgpu_rnn::{Backend, Options, Runner, Shape};

/// The steps of the first row that the slow reference vouches for.
const CHECKED_STEPS: usize = 8;

/// The browser's WebGPU device.
#[wasm_bindgen]
pub struct Device(Context);

#[wasm_bindgen]
impl Device {
    /// Fails where the browser has no WebGPU.
    pub async fn open() -> Result<Device, JsError> {
        Ok(Self(Context::new().await?))
    }

    /// Whether it only imitates a GPU on the CPU.
    #[wasm_bindgen(getter)]
    pub fn software(&self) -> bool {
        self.0.adapter_info().device_type == wgpu_rnn::wgpu::DeviceType::Cpu
    }

    /// The same as `wgpu-rnn check`. It calls `report` with each line, and says if all were right.
    pub async fn check(&self, report: Function) -> bool {
        let show = |outcome: &wgpu_rnn::check::Outcome| {
            drop(report.call1(&JsValue::NULL, &outcome.to_string().into()));
        };
        wgpu_rnn::check::kernels(&self.0, show).await
    }

    /// A benchmark shape on `gpu` or `cpu`, once its output has matched the reference.
    pub async fn prepare(&self, shape: String, backend: String) -> Result<Benchmark, JsError> {
        let shape: Shape = shape.parse()?;
        let (model, size) = (shape.model(0)?, (shape.batch, shape.steps, shape.inputs));
        let input =
            Array3::from_shape_fn(size, |(row, step, at)| ((row + 3 * step + 7 * at) as f32).sin());
        let runner =
            Runner::new_async(&model, Options::new(backend.parse()?).context(&self.0)).await?;
        let benchmark = Benchmark { runner, input };

        let part = s![..1, ..CHECKED_STEPS.min(shape.steps), ..];
        let expected = Runner::new(&model, Backend::Reference)?.run(benchmark.input.slice(part))?;
        let output = benchmark.output().await?;
        if !output.slice(part).iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4) {
            return Err(JsError::new(&format!("{shape} is wrong on the {backend} backend")));
        }
        Ok(benchmark)
    }
}

/// A one-way stack with its input, for the page to time.
#[wasm_bindgen]
pub struct Benchmark {
    runner: Runner,
    input: Array3<f32>,
}

#[wasm_bindgen]
impl Benchmark {
    /// One call, host to host.
    pub async fn run(&self) -> Result<(), JsError> {
        Ok(self.output().await.map(drop)?)
    }

    async fn output(&self) -> wgpu_rnn::Result<ArrayD<f32>> {
        self.runner.run_async(self.input.view()).await
    }
}
