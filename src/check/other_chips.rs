//! Runs the tiles of chips that are not here, with their shuffles emulated.

use super::cases::{Case, Task};
use super::trial::KernelTrial;
use crate::gpu::{Context, Kernel, Precision, Profile, Tile, Tuning};
use crate::{Builder, Model, Rule};

/// Checks the task against the reference, and gives each shader that ran, by its kernel's name.
fn check(
    device: &Context,
    chip: &str,
    (model, rows): (Builder, usize),
    task: Task,
    tile: Option<Tile>,
) -> Vec<(&'static str, String)> {
    let chip_profile = Profile::of_chip(chip).unwrap();
    let profile = Profile { emulates_subgroups: true, coresident: false, ..chip_profile };
    let context = device.with_profile(profile.clone());
    let tuning = Tuning { tile, ..Tuning::default() };
    let case = Case { name: format!("{chip}, {tile:?}"), model, rows, task, tuning, profile };
    let trial = KernelTrial::new(&context, &case).unwrap();
    let sources = trial.plan.sources().unwrap();
    let error = pollster::block_on(trial.error()).unwrap();
    assert!(error <= case.tolerance() && !context.has_timed_out(), "{}: {error}", case.name);
    sources
}

#[test]
fn sums_meet_across_whole_subgroups_of_32_and_64_lanes() {
    let device = pollster::block_on(Context::new()).unwrap();
    // The second tile's sums span two subgroups, and the third has more entries than lanes.
    let tiles = [
        (Kernel::Sequence, [1, 2, 1, 1, 1], 3),
        (Kernel::Step, [2, 1, 2, 2, 1], 70),
        (Kernel::Step, [8, 2, 1, 1, 2], 70),
        (Kernel::Persistent, [2, 2, 1, 2, 2], 70),
    ];
    for (chip, lanes) in [("h100", 32), ("vega64", 64)] {
        for (kernel, [rows, units, subgroups, unit_lanes, row_lanes], width) in tiles {
            let tile =
                Tile { kernel, rows, units, slices: subgroups * lanes, unit_lanes, row_lanes };
            let model = Model::builder(2).lstm(width);
            let mut sources = check(&device, chip, (model, 3), Task::Backward, Some(tile));
            sources.retain(|(name, _)| *name == kernel.to_string());
            let widest = format!(", {}u);", lanes / 2);
            let reaches =
                |line: &str| line.contains("shuffle_xor(thread, s") && line.ends_with(&widest);
            assert_eq!(sources.len(), 2, "{tile}");
            assert!(sources.iter().all(|(_, source)| source.lines().any(reaches)), "{tile}");
        }
    }
}

#[test]
fn the_tiles_that_other_chips_get_are_right() {
    let device = pollster::block_on(Context::new()).unwrap();
    for (chip, rule, units, rows) in [
        ("h100", Rule::LSTM, 128, 2),
        ("h100", Rule::GRU, 300, 19),
        ("rx7900", Rule::LSTM, 40, 1),
        ("vega64", Rule::GRU, 520, 1),
        ("m1", Rule::GRU, 64, 40),
    ] {
        let model = Model::builder(4).recurrent(rule, units);
        check(&device, chip, (model, rows), Task::Forward(Precision::F32), None);
    }
}
