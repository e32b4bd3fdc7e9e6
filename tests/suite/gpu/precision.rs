//! f16 weights on the matrix units.

use wgpu_rnn::gpu::{Context, Kernel, MatmulTile, Network, Precision, Tile, Tuning};
use wgpu_rnn::{Merge, Model, Rule, Runner};

use super::devices::options;
use super::kernels::irregular;
use crate::case::{Case, check_runner};
use crate::support::assert_close;

/// The same case with weights that f16 holds exactly.
pub fn rounded(mut case: Case) -> Case {
    case.model = case.model.with_precision(Precision::F16).unwrap();
    case
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as lavapipe 26"]
fn the_matrix_units_are_right() {
    let adapter = pollster::block_on(Context::adapter(None)).unwrap();
    let context = pollster::block_on(Context::on_adapter_with_matrices(&adapter)).unwrap();
    let model = Model::builder(70).lstm(45).projection(21).bidirectional(Merge::Concat);
    let case = rounded(irregular(model.build(1).unwrap(), 71, 4));
    // The second has fewer units than a matrix has columns. Lavapipe takes minutes to compile
    // larger tiles.
    for (rows, units) in [(32, 8), (16, 2)] {
        let kernel = Kernel::CooperativeStep;
        let tile = Tile { kernel, rows, units, slices: 1, unit_lanes: 1, row_lanes: 1 };
        let tuning = Tuning { tile: Some(tile), ..Tuning::default() };
        let network =
            Network::with_tuning(&context, &case.model, Precision::F16, tuning.clone()).unwrap();
        let plan = network.planner().plan(71, 4, true).unwrap();
        assert_eq!(
            ["matmul_cooperative", "step_cooperative"].map(|name| plan.dispatches_of(name)),
            [1, 8]
        );
        let runner =
            Runner::new(&case.model, options(&context, tuning).precision(Precision::F16)).unwrap();
        // The vectors are rounded to 11 bits on their way into each product.
        assert_close("matrix units", &runner.run(case.input()).unwrap(), &case.expected().0, 1e-3);
    }
    // The other kernels read the same padded weights, and round nothing else.
    for kernel in [Kernel::Step, Kernel::Sequence] {
        let tuning =
            Tuning { kernel: Some(kernel), matmul: Some(MatmulTile::Small), ..Tuning::default() };
        let runner = Runner::new(&case.model, options(&context, tuning).precision(Precision::F16));
        check_runner("padded", &runner.unwrap(), &case);
    }
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as lavapipe 26"]
fn the_matrix_units_take_the_products_of_a_cell_with_means() {
    let adapter = pollster::block_on(Context::adapter(None)).unwrap();
    let context = pollster::block_on(Context::on_adapter_with_matrices(&adapter)).unwrap();
    let kernel = Kernel::CooperativeStep;
    let tile = Tile { kernel, rows: 16, units: 8, slices: 1, unit_lanes: 1, row_lanes: 1 };
    let tuning = Tuning { tile: Some(tile), ..Tuning::default() };
    for rule in [Rule::LAYER_NORM_LSTM, Rule::LAYER_NORM_GRU] {
        let model = Model::builder(70).recurrent(rule, 45).bidirectional(Merge::Concat);
        let case = rounded(irregular(model.build(1).unwrap(), 19, 3));
        let network =
            Network::with_tuning(&context, &case.model, Precision::F16, tuning.clone()).unwrap();
        let plan = network.planner().plan(19, 3, true).unwrap();
        assert!(plan.dispatches_of("step_cooperative") == 3 && plan.dispatches_of("step") >= 6);
        let options = options(&context, tuning.clone()).precision(Precision::F16);
        let output = Runner::new(&case.model, options).unwrap().run(case.input()).unwrap();
        assert_close("matrix units", &output, &case.expected().0, 1e-3);
    }
}
