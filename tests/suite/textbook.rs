//! The equations, worked out with a calculator.

use ndarray::array;
use wgpu_rnn::{Activation, Cell, Dense, Model, Rule, Runner};

use crate::support::{assert_close, backends};

#[test]
fn three_steps_of_an_elman_network_match_the_worked_example() {
    let rule = Rule::Elman { activation: Activation::Relu };
    let joined = array![[1.0, 0.5, -1.0], [-2.0, 0.25, 0.5]];
    let apart = Cell::new(rule, array![[1.0], [-2.0]], array![[0.5, -1.0], [0.25, 0.5]]);
    assert_eq!(Cell::from_joined(rule, joined.view()).unwrap(), apart);
    let head = Dense {
        weights: array![[1.0, -0.5]],
        bias: Some(array![-1.0]),
        activation: Activation::Tanh,
    };
    let model = Model::new([apart.with_bias(array![0.0, 1.0]).into(), head.into()]).unwrap();

    // h1 = relu( 1 + 0   - 0,   -2 + 0    + 0    + 1) = (1, 0)
    // h2 = relu(-1 + 0.5 - 0,    2 + 0.25 + 0    + 1) = (0, 3.25)
    // h3 = relu( 4 + 0 - 3.25,  -8 + 0    + 1.625 + 1) = (0.75, 0)
    let x = array![[[1.0], [-1.0], [4.0]]];
    let hidden = array![[[1.0, 0.0], [0.0, 3.25], [0.75, 0.0]]];
    // y = tanh(0), tanh(-2.625), tanh(-0.25)
    let expected = array![[[0.0], [-0.989_559_7], [-0.244_918_66]]];

    for (name, options) in backends() {
        let runner = Runner::new(&model, options).unwrap();
        let (y, state) = runner.run_with_state(x.view()).unwrap();
        assert_close(&name, &y, &expected, 1e-6);
        assert_close(&name, &state.layers[0].hidden, &array![[[0.75, 0.0]]], 1e-6);
        assert_close(&name, &runner.unfold(x.view()).unwrap()[0], &hidden, 1e-6);
    }
}
