//! Every shader through naga's validator and its back ends for Vulkan, Metal and Direct3D.

use std::collections::BTreeSet;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use ndarray::{Array2, Axis, aview2};

use super::executor::fence;
use super::plan::{BackwardScope, Feedback, Slot};
use super::{Kernel, MatmulTile, Plan, Planner, Precision, Profile, Tuning};
use crate::lower::Purpose;
use crate::model::{Objective, TargetView};
use crate::{
    Activation, Direction, GruReset, Loss, Merge, Model, Operation, Optimizer, Rule, Sampling,
    Selector, Window,
};

fn every_cell() -> Model {
    let before = Rule::Gru {
        gate: Activation::Sigmoid,
        candidate: Activation::Tanh,
        reset: GruReset::Before,
    };
    let model = Model::builder(5).rnn(1).gru(7).direction(Direction::Reverse);
    let model = model.recurrent(before, 9).bidirectional(Merge::Product);
    model.lstm(11).projection(6).lstm(300).dense(3, Activation::Tanh).build(0).unwrap()
}

fn training_step(planner: &Planner, flags: bool, loss: Loss, optimizer: Optimizer) -> Plan {
    let (mut plan, mut frame) = (fence(), planner.frame(33, 4, flags));
    planner.complete_flags(&mut plan, &mut frame);
    let (piece, flow) = (planner.piece(&frame), BackwardScope { inputs: true, compensated: flags });
    planner.forward(&mut plan, &piece).unwrap();
    let targets = match loss {
        Loss::CrossEntropy if flags => TargetView::Classes(aview2(&[[0]])),
        Loss::Ctc { .. } => TargetView::Labels(Array2::zeros((1, 3))),
        _ => TargetView::Values(aview2(&[[0.0]]).insert_axis(Axis(0))),
    };
    let (weights, class_weights) =
        (flags.then(|| Array2::zeros((0, 0))), loss.reads_logits().then_some(&[][..]));
    let objective = Objective { loss, targets, weights, class_weights, scale: 1.0 };
    planner.score(&mut plan, &piece, (0, &objective), true, flow);
    planner.backward(&mut plan, &piece, flow).unwrap();
    planner.update(&mut plan, optimizer, flags.then_some(1.0));
    plan
}

fn translate(name: &str, source: &str) {
    let module = naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(source)));
    let storage = module
        .global_variables
        .iter()
        .filter(|(_, global)| matches!(global.space, naga::AddressSpace::Storage { .. }));
    assert!(storage.count() <= 8, "{name} has too many storage bindings");

    spv::write_vec(
        &module,
        &info,
        &spv::Options { lang_version: (1, 3), ..Default::default() },
        None,
    )
    .expect(name);
    // Metal's matrices are 8 × 8, and Direct3D has none.
    if !source.contains("coop_mat16x16") {
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        let (_, translated) =
            msl::write_string(&module, &info, &options, &Default::default()).expect(name);
        assert!(translated.entry_point_names.iter().all(Result::is_ok), "{name}");
    }
    if !source.contains("enable f16") {
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
        let mut text = String::new();
        let translated = hlsl::Writer::new(&mut text, &options, &Default::default())
            .write(&module, &info, None)
            .expect(name);
        assert!(translated.entry_point_names.iter().all(Result::is_ok), "{name}");
        assert_eq!(text.contains("WaveGetLaneCount"), source.contains("subgroup_size"), "{name}");
    }
}

#[test]
fn every_shader_translates_for_every_platform() {
    let activations = "relu affine=2=1 leaky_relu=0.1 thresholded_relu=-1 scaled_tanh=2=3 \
        hard_sigmoid elu softsign softplus gelu gelu_tanh silu selu mish clip=-1=6 exp log sqrt \
        abs square reciprocal softmax log_softmax";
    let tokens = Model::token_builder(9, 3).lstm(4).last();
    let tokens =
        activations.split(' ').fold(tokens, |model, name| model.activation(name.parse().unwrap()));
    let onnx_only =
        Model::builder(2).lstm(5).peepholes().clip(2.0).bidirectional(Merge::Mean).final_state();
    let windows = Model::builder(3).conv(4, Window::new(3).causal(), Activation::Relu).layer_norm();
    let windows = windows.conv(4, Window::new(9).same(), Activation::Linear).groups(4).prelu();
    let windows = windows.max_pool(Window::new(2).stride(2)).mean_pool(Window::new(3).same());
    let windows =
        windows.rms_norm().layer(Operation::SumFeatures).layer(Operation::SoftmaxOverTime);
    let filled =
        Model::builder(2).dropout(0.1).gru(3).recurrent_dropout(0.1).layer(Operation::Hold);
    let models = [
        windows.layer(Selector::Mean).build(0).unwrap(),
        every_cell(),
        filled.layer(Operation::Pad(crate::PadMode::Reflect, [2, 1])).build(0).unwrap(),
        Model::builder(2)
            .recurrent(Rule::SLstm, 6)
            .heads(2)
            .recurrent(Rule::MinGru, 3)
            .build(0)
            .unwrap(),
        Model::builder(2).recurrent(Rule::LAYER_NORM_GRU, 6).build(0).unwrap(),
        tokens.dense(40, Activation::Softmax).build(0).unwrap(),
        onnx_only.build(0).unwrap(),
    ];

    let with_matrices = |size| Profile { matrix_size: Some(size), ..Profile::large_nvidia() };
    let variants = [
        (Profile::portable(), Precision::F32, Kernel::Step, Some(MatmulTile::Small)),
        (Profile::portable(), Precision::F16, Kernel::Sequence, Some(MatmulTile::Medium)),
        (Profile::large_nvidia(), Precision::F16, Kernel::Step, Some(MatmulTile::Large)),
        (Profile::large_nvidia(), Precision::F32, Kernel::Sequence, None),
        (Profile::large_nvidia(), Precision::F32, Kernel::Persistent, None),
        (
            Profile { emulates_subgroups: true, ..Profile::large_nvidia() },
            Precision::F16,
            Kernel::RolledStep,
            None,
        ),
        (Profile::portable(), Precision::Int8, Kernel::Sequence, Some(MatmulTile::Small)),
        (Profile::large_nvidia(), Precision::Bf16, Kernel::Step, None),
        (with_matrices(8), Precision::F16, Kernel::CooperativeStep, None),
        (with_matrices(16), Precision::F16, Kernel::CooperativeStep, None),
    ];
    let mut sources = BTreeSet::from_iter(super::probe::plan(64).sources().unwrap());
    for (index, (profile, precision, kernel, matmul)) in variants.into_iter().enumerate() {
        let (tuning, masked) =
            (Tuning { kernel: Some(kernel), matmul, ..Tuning::default() }, index % 2 == 0);
        let writer = Model::token_builder(40, 5).gru(8).dense(40, Activation::Softmax).build(0);
        let writer = Planner::new(&writer.unwrap(), profile.clone(), precision, Tuning::default());
        let (writer, filtered) = (writer.unwrap(), Sampling::new(0).top_k(3).top_p(0.5).stop(1));
        let draw = if masked { filtered } else { Sampling::greedy() }.check(writer.model()).ok();
        let state = writer.outline.state.tensor(Slot::State(0), 2);
        let feedback = Feedback { rows: 2, steps: 3, first_row: 0, state, draw, starts: true };
        sources.extend(writer.feed_back(&feedback).unwrap().sources().unwrap());
        for model in &models {
            if kernel == Kernel::CooperativeStep && model.layers()[0].kind() == "lngru" {
                continue;
            }
            let planner = Planner::new(model, profile.clone(), precision, tuning.clone()).unwrap();
            sources.extend(planner.plan(33, 4, masked).unwrap().sources().unwrap());
            if kernel != Kernel::CooperativeStep {
                let (profile, purpose) = (profile.clone(), Purpose::Training { dropout: true });
                let planner =
                    Planner::for_purpose(model, profile, Precision::F32, tuning.clone(), purpose)
                        .unwrap();
                let optimizers =
                    [Optimizer::Sgd { learning_rate: 0.1, momentum: 0.9 }, Optimizer::adam(0.1)];
                let (huber, ctc) =
                    (Loss::Huber { delta: 1.0 }, Loss::Ctc { blank: 0, zero_infinity: true });
                let loss = [
                    Loss::CrossEntropy,
                    Loss::CrossEntropy,
                    Loss::BinaryCrossEntropy,
                    Loss::MeanSquaredError,
                    ctc,
                    huber,
                    Loss::MeanAbsoluteError,
                    ctc,
                ][index % 8];
                let step = training_step(&planner, masked, loss, optimizers[index % 2]);
                sources.extend(step.sources().unwrap());
            }
        }
    }
    sources.iter().for_each(|(name, source)| translate(name, source));

    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap();
    let kernels = files.filter_map(|file| {
        Some(file.unwrap().file_name().to_str()?.strip_suffix(".wgsl")?.to_string())
    });
    let translated: BTreeSet<_> = sources.iter().map(|(name, _)| name.to_string()).collect();
    assert_eq!(translated, kernels.collect());
}
