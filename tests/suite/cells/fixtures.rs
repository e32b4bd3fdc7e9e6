//! Each cell against a loop in PyTorch: its results, and autograd's gradients.
//! `scripts/fixtures/cells.py` makes the file.

use ndarray::{Array, Dimension, Ix3, IxDyn, aview1};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Biases, Builder, Input, Model, Options, Parameter, Rule, Runner, State, Weights};

use super::{RULES, coupled_lstm, minimal_gated_unit};
use crate::case::assert_states_close;
use crate::support::{FIXTURES, TOLERANCE, assert_close, backends};

fn cases() -> impl Iterator<Item = (&'static str, Builder)> {
    let layer = |rule| Model::builder(3).recurrent(rule, 10);
    RULES.map(|rule| (rule.name(), layer(rule))).into_iter().chain([
        ("peepholes_clip", layer(Rule::LSTM).peepholes().clip(0.75)),
        ("coupled", layer(coupled_lstm())),
        ("gru_heads", layer(Rule::GRU).heads(5)),
        ("slstm_heads", layer(Rule::SLstm).heads(2)),
        ("lnlstm_heads", layer(Rule::LAYER_NORM_LSTM).heads(2).biases(Biases::Two)),
        ("projected_heads", layer(Rule::LSTM).projection(6).heads(2)),
        ("mgu", Model::builder(3).cell(&minimal_gated_unit(), 10)),
    ])
}

struct Fixture<'a> {
    file: &'a Weights,
    name: &'a str,
}

impl Fixture<'_> {
    fn get<D: Dimension>(&self, key: &str) -> Array<f32, D> {
        let found: Array<f32, IxDyn> = self.file.tensor(&format!("{}.{key}", self.name)).unwrap();
        found.into_dimensionality().unwrap()
    }

    /// A parameter's values, or with the prefix `d` their gradient.
    fn array(&self, prefix: &str, parameter: &Parameter) -> Vec<f32> {
        let (_, role) = parameter.name.split_once('.').unwrap();
        let array = self.get::<IxDyn>(&format!("{prefix}{role}"));
        assert_eq!(array.shape(), parameter.values.shape(), "{}: {role}", self.name);
        array.into_iter().collect()
    }

    fn state(&self, model: &Model, key: &str) -> State {
        let mut state = State::zeros(model, 3).unwrap();
        for (index, array) in state.arrays_mut().enumerate() {
            *array = self.get(&format!("{key}.{index}"));
        }
        state
    }

    fn check(&self, mut model: Model, backend: &str, options: &Options) {
        let flat = Vec::from_iter(model.parameters().iter().flat_map(|it| self.array("", it)));
        model.set_flat_parameters(&flat).unwrap();
        let name = &format!("{} on {backend}", self.name);
        let [x, y, dx, dy] = ["x", "y", "dx", "dy"].map(|key| self.get::<Ix3>(key));
        let [initial, last, dinitial, dlast] =
            ["initial", "final", "dinitial", "dfinal"].map(|key| self.state(&model, key));
        let input = Input::features(x.view()).lengths(&[2, 5, 1]).state(&initial);

        let runner = Runner::new(&model, options.clone()).unwrap();
        let (output, state) = runner.run_with_state(input).unwrap();
        assert_close(name, &output, &y, TOLERANCE);
        assert_states_close(name, &state, &last);

        let mut backprop = Backprop::new(&model, options.clone()).unwrap();
        let (taped, tape) = backprop.forward(input).unwrap();
        assert_close(name, &taped, &y, TOLERANCE);
        let found = tape.backward(dy.view(), Some(&dlast)).unwrap();
        assert_close(name, &found.input.unwrap(), &dx, TOLERANCE);
        assert_states_close(name, &found.state, &dinitial);
        for parameter in model.parameters() {
            let (what, expected) =
                (format!("{name}: {}", parameter.name), self.array("d", &parameter));
            assert_close(
                &what,
                &aview1(&found.parameters[parameter.range]),
                &aview1(&expected),
                TOLERANCE,
            );
        }
    }
}

#[test]
fn every_cell_matches_pytorch_on_every_backend() {
    let file = Weights::open(format!("{FIXTURES}/cells.safetensors")).unwrap();
    for (backend, options) in backends() {
        for (name, builder) in cases() {
            Fixture { file: &file, name }.check(builder.build(0).unwrap(), &backend, &options);
        }
    }
}
