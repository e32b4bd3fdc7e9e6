//! What the planner dispatches. None of this needs a GPU.

use wgpu_rnn::gpu::{Kernel, Planner, Precision, Profile, Tile, Tuning};
use wgpu_rnn::{Activation, Error, Merge, Model, Options, Rule, Shape};

use super::kernels::GRU_BEFORE;

fn planner(model: &Model, profile: Profile, kernel: Option<Kernel>) -> Planner {
    Planner::new(model, profile, Precision::F32, Tuning { kernel, ..Tuning::default() }).unwrap()
}

#[test]
fn the_step_kernel_takes_one_dispatch_for_each_timestep_and_phase() {
    let one_phase = Model::builder(8).rnn(9).gru(9).lstm(9).bidirectional(Merge::Concat);
    let two_phases =
        Model::builder(8).recurrent(GRU_BEFORE, 9).bidirectional(Merge::Sum).lstm(9).projection(4);
    for (model, phases) in [(one_phase, 3), (two_phases, 4)] {
        let planner = planner(&model.build(0).unwrap(), Profile::portable(), Some(Kernel::Step));
        let plan = planner.plan(5, 1500, true).unwrap();
        assert_eq!(plan.dispatches_of("step"), 1500 * phases);
        assert!(plan.cost(&Profile::portable()).dispatches < 1500 * phases + 20);
    }
}

#[test]
fn a_small_layer_takes_a_thousand_steps_in_a_few_dispatches_with_any_option() {
    let coupled = Rule::Lstm {
        gate: Activation::HARD_SIGMOID,
        candidate: Activation::Softsign,
        output: Activation::Relu,
        coupled: true,
    };
    let start = || Model::builder(64);
    let models = [
        start().rnn(64).dense(10, Activation::Softmax),
        start().recurrent(GRU_BEFORE, 64).bidirectional(Merge::Mean).final_state(),
        start().recurrent(coupled, 64).peepholes().clip(3.0).projection(32).last(),
    ];
    for model in models.map(|model| model.build(0).unwrap()) {
        for profile in [Profile::portable(), Profile::large_nvidia()] {
            for rows in [1, 32] {
                let plan = planner(&model, profile.clone(), None).plan(rows, 1000, true).unwrap();
                let dispatches = plan.cost(&profile).dispatches;
                assert!(
                    dispatches < 20 && plan.dispatches_of("sequence") > 0,
                    "{dispatches} for {rows} rows of\n{model}"
                );
            }
        }
    }
}

#[test]
fn a_workspace_of_more_than_2_to_the_32_values_is_cut_to_fit() {
    // The hidden sequence alone has 2³³ values, between a narrow input and a narrow output.
    let (rows, steps, units) = (1 << 11, 1 << 14, 256);
    let model = Model::builder(1).rnn(units).dense(1, Activation::Linear).build(0).unwrap();
    let profile = Profile::portable();
    let cost = planner(&model, profile.clone(), Some(Kernel::Step))
        .plan(rows, steps, false)
        .unwrap()
        .cost(&profile);
    assert!(cost.largest_buffer_bytes <= profile.binding_bytes);
    assert_eq!(cost.operations, 2.0 * (rows * steps) as f64 * (units * units + units) as f64);
}

#[test]
fn what_cannot_be_cut_to_fit_is_refused() {
    let both = Model::builder(1).rnn(64).bidirectional(Merge::Sum).final_state().build(0).unwrap();
    let error = planner(&both, Profile::portable(), None).plan(1, 1 << 20, false).unwrap_err();
    assert!(matches!(error, Error::TooLarge { limit: 0x800_0000, .. }), "{error}");

    let tile = Tile {
        kernel: Kernel::Step,
        rows: 3,
        units: 0,
        slices: 1 << 40,
        unit_lanes: 1,
        row_lanes: 1,
    };
    let tuning = Tuning { tile: Some(tile), ..Tuning::default() };
    let planner = Planner::new(&both, Profile::portable(), Precision::F32, tuning).unwrap();
    assert!(matches!(planner.plan(1, 1, false), Err(Error::Unsupported(_))));
}

#[test]
fn wide_layers_fill_a_large_chip() {
    let profile = Profile::large_nvidia();
    for shape in [
        "gru:512,512,1,1,100",
        "lstm:700,700,1,16,20",
        "rnn:1500,1500,1,5,20",
        "lstm:8,1024,1,64,9",
    ] {
        let shape: Shape = shape.parse().unwrap();
        let plan = planner(&shape.model(0).unwrap(), profile.clone(), None).plan(
            shape.batch,
            shape.steps,
            false,
        );
        let workgroups = plan.unwrap().cost(&profile).recurrent_workgroups;
        assert!(3 * workgroups >= 2 * profile.multiprocessors, "{shape}: {workgroups} workgroups");
    }
}

#[test]
fn auto_wants_a_gpu_for_large_work_only() {
    let prefers_gpu = |shape: &str| {
        let shape: Shape = shape.parse().unwrap();
        let options = Options::default().threads(4).hint(shape.batch, shape.steps);
        options.prefers_gpu(&shape.model(0).unwrap(), &Profile::large_nvidia(), false)
    };
    assert_eq!(["lstm:1,40,1,1,2048", "lstm:512,512,1,1,1"].map(prefers_gpu), [false; 2]);
    assert!(!prefers_gpu("lstm:256,256,1,64,2000000:bi"), "one row would not fit a binding");
    assert_eq!(["lstm:512,512,2,64,50", "gru:256,256,3,16,500:bi"].map(prefers_gpu), [true; 2]);
}

#[test]
fn auto_weighs_the_chip_against_the_cpus_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(32).build().unwrap();
    let prefers_gpu = |shape: &str, chip, threads| {
        let shape: Shape = shape.parse().unwrap();
        let (model, profile) = (shape.model(0).unwrap(), Profile::of_chip(chip).unwrap());
        let options = Options::default().threads(threads).hint(shape.batch, shape.steps);
        pool.install(|| options.prefers_gpu(&model, &profile, false))
    };
    assert_eq!(
        [1, 32].map(|threads| prefers_gpu("lstm:8,256,1,64,100", "m1", threads)),
        [true, false]
    );
}
