//! The plans for chips that are not here, run with their shuffles emulated.

use wgpu_rnn::gpu::{Context, Kernel, Planner, Precision, Profile, Tile, Tuning};
use wgpu_rnn::{Model, Shape, wgpu};

use super::devices::{ADAPTER, FULL, options};
use super::kernels::irregular;
use crate::case::{Case, check_against_reference};
use crate::gradient_check::check_gradients;

fn emulating(chip: &str) -> Context {
    let mut profile = Profile::of_chip(chip).unwrap();
    (profile.emulates_subgroups, profile.coresident) = (true, false);
    FULL.with_profile(profile)
}

fn sources(planner: &Planner, rows: usize, kernel: &str) -> Vec<String> {
    let all = planner.plan(rows, 3, true).unwrap().sources().unwrap();
    all.into_iter().filter(|(name, _)| *name == kernel).map(|(_, source)| source).collect()
}

#[test]
fn sums_meet_across_whole_subgroups_of_32_and_64_lanes() {
    // The second pair's sums span two subgroups, and the third has more sites than lanes.
    let tiles = [
        (Kernel::Sequence, [1, 2, 1, 1, 1], 3),
        (Kernel::Step, [2, 1, 2, 2, 1], 70),
        (Kernel::Step, [8, 2, 1, 1, 2], 70),
        (Kernel::Persistent, [2, 2, 1, 2, 2], 70),
    ];
    for (chip, lanes) in [("h100", 32), ("vega64", 64)] {
        let context = emulating(chip);
        for (kernel, [rows, units, subgroups, unit_lanes, row_lanes], width) in tiles {
            let case = irregular(Model::builder(2).lstm(width).build(1).unwrap(), 3, 3);
            let tile =
                Tile { kernel, rows, units, slices: subgroups * lanes, unit_lanes, row_lanes };
            let tuning = Tuning { tile: Some(tile), ..Tuning::default() };
            let planner =
                Planner::for_training(&case.model, context.profile().clone(), tuning.clone());
            let widest = format!(", {}u);", lanes / 2);
            let sources = sources(&planner.unwrap(), 3, &kernel.to_string());
            let reaches = |source: &String| {
                source
                    .lines()
                    .any(|line| line.contains("shuffle_xor(thread, s") && line.ends_with(&widest))
            };
            assert!(sources.len() == 2 && sources.iter().all(reaches), "{tile}");
            check_gradients(&format!("{chip}, {tile}"), &options(&context, tuning), &case);
        }
    }
}

#[test]
fn the_tiles_that_other_chips_get_are_right() {
    for (chip, shape) in [
        ("h100", "lstm:4,128,1,2,3"),
        ("h100", "gru:4,300,1,19,3"),
        ("rx7900", "lstm:4,40,1,1,3"),
        ("vega64", "gru:4,520,1,1,3"),
        ("m1", "gru:4,64,1,40,3"),
    ] {
        let shape: Shape = shape.parse().unwrap();
        let case = Case::new(shape.model(1).unwrap(), shape.batch, shape.steps, 1);
        check_against_reference(chip, &options(&emulating(chip), Tuning::default()), &case);
    }
}

#[test]
fn workgroups_are_whole_waves_and_a_step_has_one_barrier() {
    for chip in ["h100", "rtx3060", "rx7900", "m1", "m3max", "irisxe", "web"] {
        let profile = Profile::of_chip(chip).unwrap();
        for shape in
            ["lstm:4,600,1,6,3", "gru:4,512,1,1,3", "lstm:4,1024,1,64,3", "rnn:4,1760,1,16,3"]
        {
            let shape: Shape = shape.parse().unwrap();
            let tuning = Tuning { kernel: Some(Kernel::Step), ..Tuning::default() };
            let planner =
                Planner::for_training(&shape.model(0).unwrap(), profile.clone(), tuning).unwrap();
            for (_, tile) in planner.tiles(shape.batch).unwrap() {
                let threads = tile.slices * tile.unit_lanes * tile.row_lanes;
                assert!(threads.is_multiple_of(profile.wave), "{chip}, {shape}: {tile}");
            }
            let barriers = |source: &String| source.matches("workgroupBarrier").count();
            let barriers: Vec<_> =
                sources(&planner, shape.batch, "step").iter().map(barriers).collect();
            assert_eq!(barriers, [1, 1], "{chip}, {shape}");
        }
    }
}

#[test]
fn the_tuner_is_offered_large_workgroups_with_and_without_unrolling() {
    let model = Model::builder(4).lstm(768).build(0).unwrap();
    let planner =
        Planner::new(&model, Profile::large_nvidia(), Precision::F32, Tuning::default()).unwrap();
    let problem = planner.tiles(16).unwrap().remove(0).0;
    for kernel in [Kernel::Step, Kernel::RolledStep] {
        let tiles = planner.candidates(&problem, kernel).unwrap();
        let large = |tile: &Tile| tile.slices * tile.unit_lanes * tile.row_lanes > 256;
        assert!(tiles[..2].iter().any(large), "{:?}", &tiles[..2]);
    }
}

#[test]
fn subgroups_of_an_unknown_chip_are_used_only_once_they_are_probed() {
    let required_features = ADAPTER.features() & wgpu::Features::SUBGROUP;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(ADAPTER.request_device(&descriptor)).unwrap();
    let guest = Context::from_device(device, queue).unwrap();
    if guest.adapter_info().device_type == wgpu::DeviceType::Cpu {
        assert_eq!(guest.profile().subgroup_sizes, None);
    }
    let sizes = pollster::block_on(guest.probe()).unwrap().profile().subgroup_sizes;
    assert_eq!(
        (sizes, sizes.is_none()),
        (FULL.profile().subgroup_sizes, required_features.is_empty())
    );
}

/// The tile's gates do not fit WebGPU's default workgroup memory together.
#[test]
fn a_tuning_file_of_version_0_1_still_runs() {
    let tuning = Tuning::from_json(include_str!("../../fixtures/tuning-1.json")).unwrap();
    let case = irregular(Model::builder(4).lstm(20).build(1).unwrap(), 16, 3);
    let context = &super::devices::DEFAULT;
    let planner =
        Planner::new(&case.model, context.profile().clone(), Precision::F32, tuning.clone())
            .unwrap();
    assert_eq!(planner.tiles(16).unwrap(), tuning.tiles);
    assert_eq!([16, 17].map(|rows| planner.tuning_matches_nothing(rows)), [false, true]);
    check_against_reference("saved tuning", &options(context, tuning), &case);
}
