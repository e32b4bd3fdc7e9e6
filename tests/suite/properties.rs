//! Laws that hold for any model and input.

use ndarray::{Axis, Slice};

use crate::case::{assert_states_close, check_against_reference};
use crate::strategy::{Space, for_each_case};
use crate::support::{TOLERANCE, assert_close, backends};

#[test]
fn every_backend_matches_the_reference() {
    for (seed, (name, options)) in (0..).zip(backends()) {
        for_each_case(Space::SMALL, 4, seed, |case| check_against_reference(&name, &options, case));
    }
}

#[test]
fn a_row_of_the_reference_does_not_depend_on_its_batch() {
    for_each_case(Space::SMALL, 100, 1, |case| {
        let (output, mut state) = case.expected();
        let row = case.size().0 - 1;
        let (alone, alone_state) = case.row(row).expected();
        assert_close("row", &alone, &output.slice_axis(Axis(0), Slice::from(row..)), TOLERANCE);
        state.arrays_mut().for_each(|array| array.collapse_axis(Axis(1), row));
        assert_states_close("row", &alone_state, &state);
    });
}
