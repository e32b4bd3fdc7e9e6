//! The reference against PyTorch, Keras and ONNX Runtime, one fixture for each option.

use ndarray::IxDyn;

use crate::case::assert_states_close;
use crate::fixture::{Fixture, load};
use crate::support::{TOLERANCE, assert_close};

fn fixtures() -> impl Iterator<Item = Fixture> {
    ["pytorch", "keras", "onnx"].into_iter().flat_map(load)
}

#[test]
fn the_reference_gives_each_frameworks_output_and_final_state() {
    for fixture in fixtures() {
        let case = fixture.case();
        let (output, state) = case.expected();
        assert_close(&fixture.name, &output, &fixture.tensor::<IxDyn>("y").unwrap(), TOLERANCE);
        match fixture.state("final", &case.model) {
            Some(expected) => assert_states_close(&fixture.name, &state, &expected),
            None => assert!(case.resets.is_some(), "{} has no final state", fixture.name),
        }
    }
}

#[test]
fn each_option_changes_the_output() {
    for fixture in fixtures() {
        let (plain, _) = fixture.plain().case().expected();
        let change = (plain - fixture.tensor::<IxDyn>("y").unwrap()).abs();
        assert!(change.iter().all(|change| change.is_finite()), "{}", fixture.name);
        assert!(change.iter().any(|&change| change > 5e-3), "{}: no change", fixture.name);
    }
}

#[test]
fn parameter_counts_equal_pytorchs_and_keras() {
    for fixture in ["pytorch", "keras"].into_iter().flat_map(load) {
        let (model, expected) = (fixture.model(), fixture.field::<usize>("parameters"));
        assert_eq!(model.parameter_count(), expected, "{}", fixture.name);
        let summary = model.to_string();
        let total = summary.lines().last().unwrap();
        assert!(total.ends_with(&format!(" {expected}")), "{}: {total}", fixture.name);
    }
}
