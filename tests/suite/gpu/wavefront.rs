//! Layers of a stack in the same dispatches.

use wgpu_rnn::gpu::{Cost, Kernel, Planner, Precision, Profile, Tuning};
use wgpu_rnn::{Activation, Builder, Model, Rule, Shape};

use super::devices::{DEFAULT, FULL, options};
use super::kernels::{GRU_BEFORE, irregular};
use crate::case::{Case, check_against_reference};
use crate::strategy::with_stored_state;

fn cost(model: &Model, profile: &Profile, tuning: Tuning, size: (usize, usize)) -> Cost {
    let planner = Planner::new(model, profile.clone(), model.precision(), tuning).unwrap();
    planner.plan(size.0, size.1, false).unwrap().cost(profile)
}

fn stack(layers: usize, layer: impl Fn(Builder) -> Builder) -> Builder {
    (0..layers).fold(Model::builder(6), |below, _| layer(below))
}

#[test]
fn a_wavefront_matches_the_reference() {
    let models = [
        stack(2, |below| below.gru(9)),
        stack(4, |below| below.lstm(10).projection(7)).dense(3, Activation::Tanh),
        stack(3, |below| below.recurrent(GRU_BEFORE, 8).heads(2)).final_state(),
        // Two stacks, after a layer that is like neither.
        stack(1, |below| below.gru(5))
            .rnn(6)
            .rnn(6)
            .recurrent(Rule::SLstm, 6)
            .recurrent(Rule::SLstm, 6),
    ];
    let precisions = [Precision::F32, Precision::Int8, Precision::F16, Precision::F32];
    for (model, precision) in models.into_iter().zip(precisions) {
        let model =
            with_stored_state(&model.build(1).unwrap(), 2).with_precision(precision).unwrap();
        for (kernel, context) in [(Kernel::Sequence, &FULL), (Kernel::Step, &DEFAULT)] {
            let tuning =
                |on| Tuning { kernel: Some(kernel), wavefront: Some(on), ..Tuning::default() };
            let [layered, in_turn] = [true, false]
                .map(|on| cost(&model, context.profile(), tuning(on), (5, 23)).dependent_steps);
            assert!(layered < in_turn, "{kernel}: {layered} and {in_turn}\n{model}");
            // A prime number of steps leaves some over.
            let case = match kernel {
                Kernel::Step => Case::new(model.clone(), 2, 23, 3),
                _ => irregular(model.clone(), 5, 23),
            };
            let name = format!("{kernel}\n{model}");
            check_against_reference(&name, &options(context, tuning(true)), &case);
        }
    }
}

#[test]
fn an_h100_takes_it_where_it_has_room() {
    let shares = |text: &str| {
        let (shape, profile) = (text.parse::<Shape>().unwrap(), Profile::large_nvidia());
        let [own, in_turn] = [None, Some(false)].map(|wavefront| {
            let tuning = Tuning { wavefront, ..Tuning::default() };
            cost(&shape.model(0).unwrap(), &profile, tuning, (shape.batch, shape.steps))
        });
        assert_eq!(own.operations, in_turn.operations, "{text}");
        (
            own.dependent_steps / in_turn.dependent_steps,
            own.dispatches as f64 / in_turn.dispatches as f64,
        )
    };
    assert!(shares("gru:64,64,2,1,256").0 <= 0.65, "{:?}", shares("gru:64,64,2,1,256"));
    assert!(shares("lstm:256,256,3,16,200").1 <= 0.5, "{:?}", shares("lstm:256,256,3,16,200"));
    assert_eq!(shares("lstm:1024,1024,2,256,30"), (1.0, 1.0));
}
