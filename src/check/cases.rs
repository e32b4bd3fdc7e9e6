//! The problems that between them take every kernel through each of its forms.

use crate::gpu::{Kernel, MatmulTile, Planner, Precision, Profile, Tile, Tuning};
use crate::{
    Activation, Builder, Direction, GruReset, Loss, Merge, Model, Operation, Optimizer, Rule,
    Sampling, Selector, Window,
};

#[derive(Clone)]
pub(super) struct Case {
    pub name: String,
    pub model: Builder,
    pub rows: usize,
    pub task: Task,
    pub tuning: Tuning,
    pub profile: Profile,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    Forward(Precision),
    /// The taped forward pass and every parameter's gradient.
    Backward,
    /// One step of a trainer, with dropout and clipping.
    Update(Loss, Optimizer),
    /// Tokens that are drawn and fed back.
    Generate(Sampling),
}

const FORWARD: Task = Task::Forward(Precision::F32);
const HALVED: Task = Task::Forward(Precision::F16);

impl Case {
    pub fn tolerance(&self) -> f64 {
        match self.task {
            // The matrix units round each vector to 11 bits.
            HALVED if self.profile.matrix_size.is_some() => 1e-3,
            Task::Forward(_) => 1e-5,
            Task::Backward | Task::Update(..) => 1e-4,
            Task::Generate(_) => 0.0,
        }
    }

    fn doing(&self, task: Task) -> Self {
        let what = match task {
            FORWARD => "forward".into(),
            Task::Forward(precision) => format!("{precision} weights"),
            Task::Backward => "backward".into(),
            Task::Update(..) => "training step".into(),
            Task::Generate(_) => "generation".into(),
        };
        Self { name: format!("{}, {what}", self.name), task, ..self.clone() }
    }

    fn both_ways(self) -> [Self; 2] {
        [FORWARD, Task::Backward].map(|task| self.doing(task))
    }

    fn fits(&self) -> bool {
        let planner =
            |model| Planner::for_training(&model, self.profile.clone(), self.tuning.clone());
        self.model.build(0).and_then(planner).and_then(|planner| planner.tiles(self.rows)).is_ok()
    }
}

/// Every form of cell, with odd widths, a narrow input, and both directions.
fn every_cell() -> Builder {
    let (gate, candidate) = (Activation::Sigmoid, Activation::Tanh);
    let reset_before = Rule::Gru { gate, candidate, reset: GruReset::Before };
    let model = Model::builder(3).rnn(10).gru(13).direction(Direction::Reverse);
    let model = model.recurrent(reset_before, 9).bidirectional(Merge::Concat);
    model.lstm(19).projection(6).lstm(11)
}

pub(super) fn all(device: &Profile) -> Vec<Case> {
    let profile = Profile { matrix_size: None, ..device.clone() };
    let case = |name: &str, model, rows, tuning| Case {
        name: name.into(),
        model,
        rows,
        task: FORWARD,
        tuning,
        profile: profile.clone(),
    };
    let plain = |name, model| case(name, model, 3, Tuning::default());
    let forced = |kernel| Tuning { kernel: Some(kernel), ..Tuning::default() };
    let mut cases = Vec::new();

    for tile in [MatmulTile::Small, MatmulTile::Medium, MatmulTile::Large] {
        // The first layer's operands are read in vec4s, and the second's result singly.
        let model = Model::builder(36).dense(132, Activation::Tanh).dense(131, Activation::Linear);
        let tuning = Tuning { matmul: Some(tile), ..Tuning::default() };
        let name = format!("matmul and sum, {tile:?} tile").to_lowercase();
        cases.push(case(&name, model, 29, tuning).doing(Task::Backward));
    }
    for kernel in [Kernel::Sequence, Kernel::Step] {
        let cells = case(&kernel.to_string(), every_cell(), 3, forced(kernel));
        cases.extend(cells.clone().both_ways());
        cases.extend(Precision::ALL[1..].iter().map(|&it| cells.doing(Task::Forward(it))));
    }
    // Means, more than two states, heads, and an odd number of phases.
    let normalized =
        Model::builder(5).recurrent(Rule::LAYER_NORM_LSTM, 22).heads(2).recurrent(Rule::SLstm, 9);
    for kernel in [Kernel::Sequence, Kernel::Step] {
        cases.extend(
            case(&format!("{kernel} with means"), normalized.clone(), 3, forced(kernel))
                .both_ways(),
        );
    }
    let elementwise = Model::builder(3).recurrent(Rule::MinGru, 7).recurrent(Rule::IND_RNN, 70);
    cases.extend(plain("elementwise", elementwise.bidirectional(Merge::Sum)).both_ways());
    let lstm = || Model::builder(5).lstm(70);
    let onnx_only = lstm().peepholes().clip(0.5).bidirectional(Merge::Mean);
    cases.extend(plain("peepholes and clip", onnx_only).both_ways());
    cases.push(case("rolled step", lstm(), 3, forced(Kernel::RolledStep)).doing(FORWARD));

    // Several workgroups, each with two groups of rows, whatever the chip would choose.
    let kernel = Kernel::Persistent;
    let tile = Tile { kernel, rows: 2, units: 1, slices: 8, unit_lanes: 8, row_lanes: 2 };
    let mut persistent =
        case("persistent", every_cell(), 3, Tuning { tile: Some(tile), ..forced(kernel) });
    persistent.profile.multiprocessors = profile.multiprocessors.max(4);
    // With a dispatch for each exchange nothing waits, so no standby can answer for the kernel.
    persistent.profile.coresident = false;
    cases.extend(persistent.clone().both_ways());
    cases.push(persistent.doing(Task::Forward(Precision::Int8)));
    cases.extend(
        Case { name: "persistent with means".into(), model: normalized, ..persistent.clone() }
            .both_ways(),
    );
    (persistent.model, persistent.profile.coresident) = (Model::builder(5).lstm(19), true);
    if profile.coresident {
        cases.extend(
            Case { name: "persistent with waits".into(), ..persistent.clone() }.both_ways(),
        );
    }
    persistent.profile.patience = 0;
    cases.extend(Case { name: "persistent with no patience".into(), ..persistent }.both_ways());

    // The tiles that this chip gets at real sizes.
    let sizes = [(Rule::LSTM, 128, 8), (Rule::GRU, 512, 1), (Rule::LSTM, 256, 32)];
    let layer = |rule, units| Model::builder(8).recurrent(rule, units);
    for (rule, units, rows) in sizes {
        let name = format!("{} of {units} at batch {rows}", rule.name());
        cases.extend(case(&name, layer(rule, units), rows, Tuning::default()).both_ways());
    }
    let wide = case("persistent lstm of 160 at batch 8", layer(Rule::LSTM, 160), 8, forced(kernel));
    cases.extend(wide.fits().then(|| wide.both_ways()).into_iter().flatten());

    if device.matrix_size.is_some() {
        let model = Model::builder(70).lstm(45).projection(21).bidirectional(Merge::Concat);
        let matrices =
            case("cooperative matmul and step", model, 37, forced(Kernel::CooperativeStep));
        cases.push(Case { profile: device.clone(), ..matrices }.doing(HALVED));
    }

    // Each gets values on both sides of its corners, or only positive ones if it needs those.
    let activations = [
        Activation::Gelu,
        Activation::GeluTanh,
        Activation::Silu,
        Activation::Mish,
        Activation::Affine { alpha: 9.0, beta: 0.0 },
        Activation::Selu,
        Activation::Clip { min: -0.2, max: 1.5 },
        Activation::Exp,
        Activation::Sqrt,
        Activation::Reciprocal,
        Activation::Square,
        Activation::Log,
        Activation::Abs,
        Activation::Affine { alpha: 1.0, beta: -0.3 },
        Activation::ScaledTanh { alpha: 2.0, beta: 3.0 },
        Activation::LeakyRelu { alpha: 0.5 },
        Activation::Elu { alpha: 1.5 },
        Activation::Softsign,
        Activation::Tanh,
        Activation::Softplus,
        Activation::Affine { alpha: 9.0, beta: -6.0 },
        Activation::HARD_SIGMOID,
        Activation::ThresholdedRelu { alpha: 0.3 },
        Activation::Sigmoid,
        Activation::Affine { alpha: 1.0, beta: -0.6 },
        Activation::Relu,
    ];
    let dense = |width, activation| Model::builder(4).dense(width, activation);
    let rnn = || Model::builder(5).rnn(6);
    let linear = |width| dense(width, Activation::Linear);
    let strided = Window::new(3).stride(2).same();
    let small = [
        plain(
            "pointwise",
            activations.into_iter().fold(dense(33, Activation::Linear), Builder::activation),
        ),
        plain("softmax", dense(65, Activation::Softmax).dense(3, Activation::LogSoftmax)),
        plain("normalize", linear(70).layer_norm().dense(9, Activation::Linear).rms_norm()),
        plain("sum of features", linear(70).layer(Operation::SumFeatures)),
        plain("embed", Model::token_builder(7, 70)),
        plain("last step and flags", linear(5).last()),
        plain("reduce to a maximum", linear(37).layer(Selector::Max)),
        plain("reduce to a mean", linear(3).layer(Selector::Mean)),
        plain("gather and scatter", linear(5).conv(6, Window::new(3).causal(), Activation::Tanh)),
        plain("ranks and lengths", linear(5).max_pool(strided).layer(Operation::Reverse)),
        plain("remask", rnn().layer(Operation::Hold).layer(Selector::Mean)),
        plain("merge and copy", rnn().bidirectional(Merge::Product).final_state()),
    ];
    cases.extend(small.map(|case| case.doing(Task::Backward)));

    let last = linear(301).last().dense(7, Activation::Tanh);
    cases.extend(
        [FORWARD, Task::Forward(Precision::Int8)].map(|it| plain("matvec", last.clone()).doing(it)),
    );
    let writer = Model::token_builder(70, 6).gru(9).dense(70, Activation::Softmax);
    let sampling = Sampling::new(1).temperature(0.05).top_k(20).top_p(0.9).stop(0);
    cases.push(plain("sample", writer).doing(Task::Generate(sampling)));

    // With so large an epsilon, Adam's first step does not hang on the sign of a tiny gradient.
    let (learning_rate, beta1, beta2) = (1.0, 0.9, 0.999);
    let adam = Optimizer::Adam { learning_rate, beta1, beta2, epsilon: 0.1, weight_decay: 0.01 };
    for (name, loss, optimizer) in [
        ("squared error and sgd", Loss::MeanSquaredError, Optimizer::sgd(1.0, 0.9)),
        ("cross-entropy and adam", Loss::CrossEntropy, adam),
        ("binary cross-entropy", Loss::BinaryCrossEntropy, adam),
        ("absolute error", Loss::MeanAbsoluteError, adam),
        ("huber", Loss::Huber { delta: 0.5 }, adam),
        ("ctc", Loss::Ctc { blank: 20, zero_infinity: false }, adam),
    ] {
        let model = dense(9, Activation::Linear).dense(21, Activation::Linear);
        cases.push(plain(name, model).doing(Task::Update(loss, optimizer)));
    }
    let dropping = linear(5).dropout(0.2).gru(6).recurrent_dropout(0.3).bidirectional(Merge::Sum);
    cases.push(
        plain("recurrent dropout", dropping).doing(Task::Update(Loss::MeanSquaredError, adam)),
    );
    cases
}
