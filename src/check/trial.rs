//! One case on the device and on the reference.
//!
//! `train` blocks, which a browser cannot, so the device's side is planned here.

use ndarray::{Array1, Array2, Array3, ArrayD, NewAxis, s};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::cases::{Case, Task};
use super::{gradient_error, largest};
use crate::gpu::plan::{BackwardScope, BufferView, Feedback, Slot, scalar_bits, scalars};
use crate::gpu::{Context, Executor, Network, Plan};
use crate::lower::Purpose;
use crate::model::{Objective, StepFlags};
use crate::train::{Backprop, Settings, Targets, Trainer};
use crate::{Backend, Input, Loss, Model, Result, Runner};

const STEPS: usize = 5;
const CLIP: f32 = 0.1;

pub(super) struct KernelTrial {
    executor: Executor,
    pub plan: Plan,
    model: Model,
    task: Task,
    data: Data,
    /// The output, and then any gradients or new parameters.
    results: Vec<BufferView>,
}

/// A batch with masked steps and resets. The targets double as the output's gradient.
struct Data {
    features: Array3<f32>,
    tokens: Array2<u32>,
    mask: Array2<bool>,
    resets: Array2<bool>,
    targets: Array3<f32>,
    classes: Array2<u32>,
    /// For each row, of its labels for CTC. Those are the first of its classes.
    label_counts: Vec<usize>,
    weights: Array1<f32>,
    class_weights: Vec<f32>,
}

impl Data {
    fn new(model: &Model, rows: usize) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mask = Array2::from_shape_fn((rows, STEPS), |(row, step)| (row + step) % 4 != 3);
        let features = Array3::from_shape_fn((rows, STEPS, model.inputs()), |(row, step, _)| {
            if mask[[row, step]] { random.random_range(-1.0..1.0) } else { f32::NAN }
        });
        let output_steps = model.steps_for(STEPS)[model.timeline_of(&model.output_ports()[0])];
        let mut below = |end: usize| {
            Array2::from_shape_simple_fn((rows, STEPS), || random.random_range(0..end as u32))
        };
        Self {
            features,
            tokens: below(model.vocabulary().unwrap_or(1)),
            // The last class is CTC's blank.
            classes: below(model.outputs().max(2) - 1),
            label_counts: (0..rows).map(|row| 2 - row % 3).collect(),
            weights: Array1::from_shape_fn(rows, |row| 1.0 + row as f32),
            class_weights: (0..model.outputs()).map(|class| 0.5 + (class % 3) as f32).collect(),
            mask,
            resets: Array2::from_shape_fn((rows, STEPS), |(row, step)| row % 3 + 2 == step),
            targets: Array3::from_shape_simple_fn((rows, output_steps, model.outputs()), || {
                random.random()
            }),
        }
    }

    fn targets(&self, loss: Loss) -> Targets<'_> {
        let targets = match loss {
            Loss::CrossEntropy => Targets::classes(self.classes.view()),
            Loss::Ctc { .. } => Targets::labels(self.classes.view(), &self.label_counts),
            Loss::BinaryCrossEntropy => {
                Targets::values(self.targets.view()).class_weights(&self.class_weights)
            }
            _ => return self.targets.view().into(),
        };
        targets.weights(self.weights.view())
    }

    fn input(&self, model: &Model) -> Input<'_> {
        let values = match model.vocabulary() {
            Some(_) => Input::tokens(self.tokens.view()),
            None => Input::features(self.features.view()),
        };
        let masked = values.mask(self.mask.view());
        match model.check_resets(model.main_timeline()) {
            Ok(()) => masked.resets(self.resets.view()),
            Err(_) => masked,
        }
    }
}

fn settings(task: Task) -> Option<Settings> {
    let Task::Update(loss, optimizer) = task else { return None };
    Some(Settings::new(loss, optimizer).clip_norm(CLIP).dropout(0.25, 1))
}

impl KernelTrial {
    pub fn new(context: &Context, case: &Case) -> Result<Self> {
        let (mut model, task, tuning) = (case.model.build(1)?, case.task, case.tuning.clone());
        if let Task::Forward(precision) = task {
            model = model.into_precision(precision)?;
        }
        let network = match task {
            Task::Forward(_) | Task::Generate(_) => {
                Network::with_tuning(context, &model, model.precision(), tuning)?
            }
            _ => Network::for_training(
                context,
                &model,
                tuning,
                settings(task).map_or(Purpose::Gradients, |it| it.purpose()),
            )?,
        };
        let (planner, data) = (&network.planner, Data::new(&model, case.rows));
        let (mut executor, mut plan) = (Executor::new(&network), Plan::default());

        if let Task::Generate(sampling) = task {
            let (rows, draw) = (case.rows, Some(sampling.check(&model)?));
            let state = planner.outline.state.tensor(Slot::State(0), rows);
            let feedback = Feedback { rows, steps: STEPS, first_row: 0, state, draw, starts: true };
            let prompts = data.tokens.slice(s![.., ..1, NewAxis]);
            executor.write_array(planner.step_piece(&feedback, false).inputs[0], prompts)?;
            let (plan, results) = (planner.feed_back(&feedback)?, vec![feedback.results(1)]);
            return Ok(Self { executor, plan, model, task, data, results });
        }
        let (input, mut flags) = (data.input(&model), StepFlags::default());
        let batch = input.check(&model, &mut flags)?;
        let mut frame = executor.frame(&batch);
        executor.write_batch(&planner.piece(&frame), &batch)?;
        planner.complete_flags(&mut plan, &mut frame);
        let piece = planner.piece(&frame);

        planner.restart(&mut plan, piece.state, case.rows);
        planner.forward(&mut plan, &piece)?;
        let mut results = vec![piece.outputs[0]];
        match task {
            Task::Forward(_) | Task::Generate(_) => {}
            Task::Backward => {
                let gradient = planner.tensor(&piece, planner.outline.program.output_gradients[0]);
                executor.write_array(gradient, data.targets.view())?;
                results.push(planner.flat(Slot::Gradients));
            }
            Task::Update(loss, optimizer) => {
                let objectives = Objective::all(&[(loss, 1.0)], &data.targets(loss), batch)?;
                let dropout = settings(task).map(|settings| settings.dropout_at(0));
                executor.write(
                    scalars(),
                    0,
                    &scalar_bits(dropout, &objectives, Some(optimizer)),
                )?;
                executor.write_targets(&piece, &batch, (0, &objectives[0]))?;
                planner.score(
                    &mut plan,
                    &piece,
                    (0, &objectives[0]),
                    true,
                    BackwardScope::default(),
                );
                results.push(planner.flat(Slot::Parameters));
            }
        }
        if planner.is_training() {
            planner.backward(&mut plan, &piece, BackwardScope::default())?;
        }
        if let Task::Update(_, optimizer) = task {
            planner.update(&mut plan, optimizer, Some(CLIP));
        }
        Ok(Self { executor, plan, model, task, data, results })
    }

    /// The largest error; NaN if the result has any.
    pub async fn error(mut self) -> Result<f64> {
        self.executor.run(&self.plan)?;
        let actual = self.executor.read(&self.results, <[f32]>::to_vec).await?;
        let (model, data) = (&self.model, &self.data);
        if let Task::Generate(sampling) = self.task {
            let prompts = Input::tokens(data.tokens.slice(s![.., ..1]));
            let runner = Runner::new(model, Backend::Reference)?;
            let expected = runner.generate(prompts, STEPS, &sampling)?.tokens;
            let wrong =
                actual.iter().zip(&expected).filter(|(bits, token)| bits.to_bits() != **token);
            return Ok(wrong.count() as f64 / expected.len() as f64);
        }
        let (output, parameters) = actual.split_at(data.targets.len());
        let input = data.input(model);

        if let (Some(settings), Task::Update(loss, _)) = (settings(self.task), self.task) {
            let mut trainer = Trainer::new(model, settings, Backend::Reference)?;
            trainer.step(input, data.targets(loss))?;
            let change = |after: &[f32]| {
                Vec::from_iter(
                    after.iter().zip(model.flat_parameters()).map(|(new, old)| new - old),
                )
            };
            let expected = change(&trainer.model()?.flat_parameters());
            return gradient_error(model, &change(parameters), &expected);
        }
        let expected = Runner::new(model, Backend::Reference)?.run(input)?;
        let scale = expected.fold(1f32, |largest, value| largest.max(value.abs()));
        let errors = output.iter().zip(&expected).map(|(a, b)| f64::from((a - b).abs() / scale));
        let mut error = largest(errors);
        if self.task == Task::Backward {
            let gradient =
                ArrayD::from_shape_vec(expected.shape(), data.targets.iter().copied().collect());
            let gradient = gradient.expect("the targets have the output's size");
            let expected = Backprop::new(model, Backend::Reference)?
                .parameter_gradients(input, gradient.view())?;
            error = largest([error, gradient_error(model, parameters, &expected)?].into_iter());
        }
        Ok(error)
    }
}
