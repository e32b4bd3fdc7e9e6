//! The plans for chips that are not here.

use wgpu_rnn::gpu::{Context, Kernel, Planner, Precision, Profile, Tile, Tuning};
use wgpu_rnn::{Model, Shape, wgpu};

use super::devices::{ADAPTER, FULL, options};
use super::kernels::irregular;
use crate::case::check_against_reference;

fn sources(planner: &Planner, rows: usize, kernel: &str) -> Vec<String> {
    let all = planner.plan(rows, 3, true).unwrap().sources().unwrap();
    all.into_iter().filter(|(name, _)| *name == kernel).map(|(_, source)| source).collect()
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
