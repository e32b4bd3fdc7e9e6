//! The CPU's kernels on NEON, in a build with no GPU backend.

#[path = "../suite/numbers.rs"]
mod numbers;
#[path = "../suite/precision/products.rs"]
mod products;
#[path = "../suite/precision/scalar_model.rs"]
mod scalar_model;

use ndarray::Array1;
use numbers::{assert_close, random};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Backend, Error, InstructionSet, Model, Runner, Shape};

#[test]
fn both_instruction_sets_are_tested() {
    assert_eq!(InstructionSet::available(), [InstructionSet::NeonDot, InstructionSet::Baseline]);
}

#[test]
fn every_cell_matches_the_reference_forward_and_backward() {
    for cell in ["rnn", "gru", "lstm", "lnlstm", "lngru", "slstm", "mingru", "indrnn"] {
        let model = format!("{cell}:5,19,1,1,1:bi").parse::<Shape>().unwrap().model(0).unwrap();
        for rows in [1, 7] {
            let (x, dy) = (random((rows, 4, 5), 1), random((rows, 4, model.outputs()), 2));
            let [actual, expected] = [Backend::Cpu, Backend::Reference].map(|backend| {
                let y = Runner::new(&model, backend).unwrap().run(x.view()).unwrap();
                let mut backprop = Backprop::new(&model, backend).unwrap();
                (y, Array1::from(backprop.parameter_gradients(x.view(), dy.view()).unwrap()))
            });
            assert_close(cell, &actual.0, &expected.0, 1e-5);
            assert_close(cell, &actual.1, &expected.1, 1e-5);
        }
    }
}

#[test]
fn without_its_feature_the_gpu_is_refused_and_auto_takes_the_cpu() {
    let model = Model::builder(1).gru(2).build(0).unwrap();
    assert_eq!(Runner::new(&model, Backend::Auto).unwrap().backend(), Backend::Cpu);
    let error = Runner::new(&model, Backend::Gpu).unwrap_err();
    assert!(matches!(&error, Error::NoAdapter(reason) if reason.contains("feature `gpu`")));
}
