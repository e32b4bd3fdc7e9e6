//! Random cells: the reference against calculus, and every backend against the reference.

use std::collections::BTreeSet;

use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Backend, Direction, Model, Options, Runner};

use super::draw::{NARROW, WIDE, for_each_cell};
use crate::case::{Case, check_runner, check_stream};
use crate::gradient_check::{check_backprop, check_finite_differences, cut_into};
use crate::support::{fast_backends, random};

/// The CPU's cells and the GPU's. A GPU compiles shaders for each.
const COUNTS: (u64, u64) = (600, 12);

/// Whole, as a stream if it can, and backward both whole and in segments.
pub fn check_every_pass(name: &str, options: &Options, case: &Case) {
    let runner = Runner::new(&case.model, options.clone()).unwrap();
    check_runner(name, &runner, case);
    if case.model.layers()[0].as_recurrent().unwrap().direction() == Direction::Forward {
        check_stream(name, &runner, case, &[1, 3]);
    }
    let mut backprop = Backprop::new(&case.model, options.clone()).unwrap();
    check_backprop(name, &mut backprop, case);
    cut_into(&mut backprop, case, 3);
    check_backprop(&format!("{name} in segments"), &mut backprop, case);
}

/// Fails if errors of the size of f32's rounding, in the weights, already break the tolerances.
pub fn check_conditioning(case: &Case) {
    let (mut nudged, flat) = (case.model.clone(), case.model.flat_parameters());
    let factors = 1.0 + 4.0 * f32::EPSILON * random(flat.len(), 0);
    nudged.set_flat_parameters(&(factors * ndarray::aview1(&flat)).to_vec()).unwrap();
    check_backprop("nudged", &mut Backprop::new(&nudged, Backend::Reference).unwrap(), case);
}

#[test]
fn every_backend_matches_the_reference() {
    for (name, options, seeds) in fast_backends(COUNTS.0, COUNTS.1) {
        for_each_cell(seeds, WIDE, |case| check_every_pass(&name, &options, case));
    }
}

#[test]
fn the_draw_is_varied_and_well_conditioned() {
    let mut sizes = BTreeSet::new();
    for (_, _, seeds) in fast_backends(COUNTS.0, COUNTS.1) {
        for_each_cell(seeds, WIDE, |case| {
            check_conditioning(case);
            let equations = case.model.layers()[0].as_recurrent().unwrap().cells()[0].equations();
            sizes.insert((equations.states().len(), equations.products().len().min(5)));
        });
    }
    assert_eq!(sizes.len(), 4 * 6, "{sizes:?}");
}

#[test]
fn the_reference_matches_finite_differences() {
    for_each_cell(0..200, NARROW, check_finite_differences);
}

#[test]
fn a_saved_cell_comes_back_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for_each_cell(0..100, NARROW, |case| {
        case.model.save(&file).unwrap();
        assert_eq!(Model::load(&file).unwrap(), case.model);
    });
}
