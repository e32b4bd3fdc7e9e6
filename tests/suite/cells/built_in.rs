//! The built-in cells: against calculus, against their own equations, and on every backend.

use ndarray::{Axis, s};
use wgpu_rnn::gpu::{Kernel, Planner, Precision, Profile, Tuning};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{
    Backend, Builder, Cell, Equations, InstructionSet, Layer, Model, Options, Rule, Runner,
};

use super::draw::{around, with_uneven_vectors};
use super::random::{check_conditioning, check_every_pass};
use super::{RULES, coupled_lstm, minimal_gated_unit};
use crate::case::{Case, check_against_reference, check_runner};
use crate::gpu::devices::each_kernel;
use crate::gpu::kernels::{GRU_BEFORE, irregular};
use crate::gpu::precision::rounded;
use crate::gradient_check::{
    assert_near, check_backprop, check_finite_differences, check_gradients, gradients,
};
use crate::support::{TOLERANCE, assert_close, backends, random};

/// Every rule and option that a user's cell can have too.
fn expressible(units: usize, heads: usize) -> Vec<Builder> {
    let layer = |rule| Model::builder(6).recurrent(rule, units).heads(heads);
    let plain = [Rule::ELMAN, Rule::GRU, GRU_BEFORE, Rule::LSTM];
    let clipped = plain.map(|rule| layer(rule).clip(0.6));
    let peepholes = layer(Rule::LSTM).peepholes();
    RULES.into_iter().chain(plain).map(layer).chain(clipped).chain([peepholes]).collect()
}

fn every_layer(units: usize, heads: usize) -> Vec<Builder> {
    let layer = |rule| Model::builder(6).recurrent(rule, units).heads(heads);
    let others = [layer(coupled_lstm()).peepholes(), layer(Rule::LSTM).projection(3 * heads)];
    [expressible(units, heads), others.into()].concat()
}

/// Each layer a few times, at odd sizes.
fn cases() -> impl Iterator<Item = Case> {
    let sizes = [(5, 1), (19, 1), (40, 1), (21, 3), (38, 2), (64, 4)];
    let layers = sizes.into_iter().flat_map(|(units, heads)| every_layer(units, heads));
    layers.zip(0..).map(|(layer, seed)| around(layer, seed))
}

#[test]
fn the_reference_matches_finite_differences() {
    for (layer, seed) in [every_layer(5, 1), every_layer(10, 2)].concat().into_iter().zip(0..) {
        // Just after a state of zero, a LayerNorm is too steep for differences.
        let model = with_uneven_vectors(layer.build(seed).unwrap());
        check_finite_differences(&Case::new(model, 2, 3, seed).with_lengths(&[3, 2]));
    }
}

#[test]
fn each_instruction_set_matches_the_reference() {
    cases().for_each(|case| check_conditioning(&case));
    for name in InstructionSet::available() {
        let options = Options::new(Backend::Cpu).instructions(name);
        cases().for_each(|case| check_every_pass(&format!("{name}: {case:?}"), &options, &case));
    }
}

#[test]
fn each_kernel_takes_masks_resets_and_heads() {
    for ((rule, seed), (name, options)) in
        RULES.into_iter().zip(0..).zip(each_kernel().iter().cycle())
    {
        let case = around(Model::builder(6).recurrent(rule, 38).heads(2), seed);
        check_conditioning(&case);
        check_every_pass(&format!("{name}: {case:?}"), options, &case);
    }
}

/// The reference has each rule by hand, and evaluates a user's cell from its equations. The other
/// backends compute both from the equations.
#[test]
fn its_equations_as_a_users_cell_give_the_same_results() {
    for (layer, seed) in [expressible(7, 1), expressible(12, 2)].concat().into_iter().zip(0..) {
        let case = around(layer, seed);
        let mut layers = case.model.layers().to_vec();
        let Layer::Recurrent(layer) = &mut layers[0] else { unreachable!() };
        for cell in layer.cells_mut() {
            let old = cell.clone();
            *cell = Cell::custom(&cell.equations(), old.input_weights, old.recurrent_weights);
            (cell.input_bias, cell.recurrent_bias) = (old.input_bias, old.recurrent_bias);
            (cell.first_hidden, cell.first_cell) = (old.first_hidden, old.first_cell);
            (cell.vectors, cell.heads) = (old.vectors.or(old.peepholes), old.heads);
        }
        let mut custom = Backprop::new(&Model::new(layers).unwrap(), Backend::Reference).unwrap();
        check_backprop(&format!("{case:?}"), &mut custom, &case);
    }
}

#[test]
fn a_users_lstm_in_another_order_has_the_built_in_shaders() {
    let lstm = Equations::new("mine", |step| {
        let h = step.state("hidden");
        let [ui, uf, ug, uo] = ["a", "b", "c", "d"].map(|name| step.product(name, h));
        let [i, f, g, o] = ["a", "b", "c", "d"].map(|name| step.input(name));
        let o = (o + uo).sigmoid();
        let _unread = h.exp();
        let (g, i) = ((g + ug).tanh(), (i + ui).sigmoid());
        let added = i * g;
        let c = step.state("memory");
        let kept = (f + uf).sigmoid() * c;
        [o * (kept + added).tanh(), kept + added]
    });
    let layers = [Model::builder(9).cell(&lstm.unwrap(), 24), Model::builder(9).lstm(24)];
    for kernel in [Kernel::Step, Kernel::Sequence, Kernel::Persistent] {
        let [ours, built_in] = layers.each_ref().map(|layer| {
            let (model, profile) = (layer.build(0).unwrap(), Profile::large_nvidia);
            let tuning = || Tuning { kernel: Some(kernel), ..Tuning::default() };
            [
                Planner::new(&model, profile(), Precision::F32, tuning()),
                Planner::for_training(&model, profile(), tuning()),
            ]
            .map(|planner| planner.unwrap().plan(4, 10, true).unwrap().sources().unwrap())
        });
        assert_eq!(ours, built_in, "{kernel:?}");
    }
}

#[test]
fn a_small_layer_norm_lstm_takes_a_thousand_steps_in_a_few_dispatches() {
    let model = Model::builder(64).recurrent(Rule::LAYER_NORM_LSTM, 64).build(0).unwrap();
    let profile = Profile::large_nvidia();
    let planner = Planner::new(&model, profile.clone(), Precision::F32, Tuning::default()).unwrap();
    for rows in [1, 32] {
        let dispatches = planner.plan(rows, 1000, true).unwrap().cost(&profile).dispatches;
        assert!(dispatches < 20, "{dispatches} for {rows} rows");
    }
}

#[test]
fn f16_rounds_the_weights_and_nothing_else() {
    let start = || Model::builder(5);
    let layers = [
        start().recurrent(Rule::LAYER_NORM_LSTM, 13).recurrent(Rule::MinGru, 7),
        start().recurrent(Rule::SLstm, 14).heads(2).recurrent(Rule::IND_RNN, 7),
        start().recurrent(Rule::LAYER_NORM_GRU, 13).cell(&minimal_gated_unit(), 7),
    ];
    for (layers, (name, options)) in layers.iter().zip(each_kernel()) {
        let case = irregular(with_uneven_vectors(layers.build(1).unwrap()), 3, 5);
        let (exact, options) = (rounded(case.clone()), options.precision(Precision::F16));
        check_runner(&name, &Runner::new(&exact.model, options.clone()).unwrap(), &exact);
        let output = Runner::new(&case.model, options).unwrap().run(case.input()).unwrap();
        let error = (output - case.expected().0).abs();
        assert!(error.iter().any(|&error| error > 1e-6), "{name}: nothing was rounded");
    }
}

/// An sLSTM whose input and forget gates get ±100 from two features. If that is all they get, f32
/// has their sums exactly; otherwise it rounds them by as much as the tolerance.
fn saturated_slstm(exactly: bool) -> Case {
    const UNITS: usize = 5;
    let mut layers =
        Model::builder(4).recurrent(Rule::SLstm, UNITS).build(0).unwrap().layers().to_vec();
    let Layer::Recurrent(layer) = &mut layers[0] else { unreachable!() };
    let cell = &mut layer.cells_mut()[0];
    if exactly {
        for weights in [&mut cell.input_weights, &mut cell.recurrent_weights] {
            weights.slice_mut(s![..2 * UNITS, ..]).fill(0.0);
        }
        for bias in cell.input_bias.iter_mut().chain(&mut cell.recurrent_bias) {
            bias.slice_mut(s![..2 * UNITS]).fill(0.0);
        }
    }
    for (row, sign) in random(2 * UNITS, 1).indexed_iter() {
        cell.input_weights[[row, row / UNITS]] = 100f32.copysign(*sign);
    }
    let mut case = Case { state: None, ..Case::new(Model::new(layers).unwrap(), 4, 6, 2) };
    case.features.slice_axis_mut(Axis(2), (..2).into()).mapv_inplace(f32::signum);
    case
}

#[test]
fn an_slstm_is_finite_and_right_with_gate_inputs_of_100() {
    let (exact, rounded) = (saturated_slstm(true), saturated_slstm(false));
    for (name, options) in backends() {
        check_against_reference(&name, &options, &exact);
        check_gradients(&name, &options, &exact);
        let output = Runner::new(&rounded.model, options.clone()).unwrap().run(rounded.input());
        assert!(output.unwrap().iter().all(|it| it.abs() <= 1.0), "{name}");
        let found = gradients(&mut Backprop::new(&rounded.model, options).unwrap(), &rounded);
        let arrays = found.state.arrays().chain(&found.input).flatten();
        assert!(arrays.chain(&found.parameters).all(|it| it.is_finite()), "{name}");
    }
}

/// f64 holds `exp(100)`, so the reference can do without the stabiliser.
#[test]
fn the_slstms_stabiliser_changes_no_output_or_gradient() {
    let unstabilised = Equations::new("unstabilised", |step| {
        let [h, c, n] = ["h", "c", "n"].map(|name| step.state(name));
        let [i, f, z, o] =
            ["i", "f", "z", "o"].map(|name| step.input(name) + step.product(name, h));
        let (c, n) = (f.sigmoid() * c + i.exp() * z.tanh(), f.sigmoid() * n + i.exp());
        [o.sigmoid() * c / n, c, n]
    });
    let mut plain = Model::builder(4).cell(&unstabilised.unwrap(), 5).build(0).unwrap();
    let (case, dy) = (saturated_slstm(false), random((4, 6, 5), 3));
    plain.set_flat_parameters(&case.model.flat_parameters()).unwrap();
    let [actual, expected] = [&case.model, &plain].map(|model| {
        let mut backprop = Backprop::new(model, Backend::Reference).unwrap();
        let (y, tape) = backprop.forward(case.input()).unwrap();
        (y, tape.backward(dy.view(), None).unwrap().parameters)
    });
    assert_close("output", &actual.0, &expected.0, TOLERANCE);
    assert_near("gradients", &actual.1, &expected.1, 0.0);
}
