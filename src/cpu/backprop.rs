//! Training: a program's regions forward with a tape, and backward.

use ndarray::ArrayViewMut3;

use super::CpuSettings;
use super::carry::CarriedState;
use super::forward::Run;
use super::gradient::{Destination, WeightGradient};
use super::groups::{Group, Groups};
use super::plan::{self, ThreadPlan};
use super::pool::{ThreadPool, Threads};
use super::recurrent_backward::CellGradients;
use super::tape::{GroupTape, gradient_of};
use super::values::absent_rows;
use super::weights::PackedWeights;
use crate::lower::{InputGradients, OpKind, OpProgram, Seed, Sink, VectorSource, Visit, Wanted};
use crate::model::{Batch, Dropout};
use crate::{Result, State};

/// Callers check every shape first. The same call with the same number of threads gives the same
/// bits.
pub(crate) struct CpuBackprop {
    weights: PackedWeights,
    threads: Option<usize>,
    /// For work on the weights alone.
    pool: ThreadPool,
    /// The state going forward, and its gradient going back.
    carry: CarriedState,
    groups: Groups<GroupTape>,
    dropout: Option<Dropout>,
}

impl CpuBackprop {
    pub fn new(program: OpProgram, settings: CpuSettings) -> Result<Self> {
        let weights = PackedWeights::new(program, settings.kernels()?)?;
        let (carry, (pool, dropout)) = (CarriedState::new(&weights.layout), Default::default());
        Ok(Self { weights, threads: settings.threads, pool, carry, groups: Groups::new(), dropout })
    }

    pub fn program(&self) -> &OpProgram {
        &self.weights.program
    }

    /// After an `update`, frozen layers are as they were.
    pub fn repack(&mut self, flat: &[f32], update: bool) {
        let threads = self.pool.start(plan::weight_threads(&self.weights, self.threads));
        self.weights.load(&threads, &|offset| &flat[offset..], update);
    }

    pub fn tape_bytes(&self, rows: usize, steps: &[usize]) -> u64 {
        GroupTape::bytes(&self.weights, rows, steps)
    }

    /// Divides the rows for a pass, whose longest segment is given.
    pub fn begin(
        &mut self,
        batch: &Batch,
        segment: &Batch,
        dropout: Option<Dropout>,
    ) -> Result<()> {
        let weights = &self.weights;
        self.dropout = dropout;
        self.carry.reserve(batch.rows())?;
        let plan = ThreadPlan::new(weights, segment.size(), self.threads, 3);
        self.groups.assign(plan, batch, || GroupTape::new(weights))
    }

    /// Takes `state` through the region, and gives the loss if the sink is one. For the prologue
    /// and the epilogue, the batch is any segment.
    pub fn forward(
        &mut self,
        visit: Visit,
        batch: &Batch,
        state: &mut State,
        sink: Sink,
    ) -> Result<f64> {
        let (weights, dropout) = (&self.weights, self.dropout);
        let Visit { region, counted, fresh, taped } = visit;
        let (outputs, objectives) = match sink {
            Sink::Arrays(outputs) => (outputs, None),
            Sink::Loss(objectives) => (&mut [][..], Some(objectives)),
            Sink::Nowhere => (&mut [][..], None),
        };
        self.carry.import(&weights.layout, 0..batch.rows(), state);
        self.groups.run(&mut self.carry, outputs, |tape, threads, group| {
            let Group { rows, mut carry, arrays } = group;
            let (batch, workspace) = (&batch.with_rows(rows.clone()), &mut tape.workspace);
            let run = Run { weights, threads, batch, dropout, counted, fresh, taped };
            workspace.prepare(weights, batch, threads.count())?;
            workspace.values.read_inputs(weights, threads, batch, region);
            workspace.forward(&run, weights.ops(region), &mut carry);
            if !arrays.is_empty() {
                run.deliver(&workspace.values, region, (arrays, rows.start));
            }
            tape.loss = 0.0;
            let mut given = weights.layout.outputs[region as usize].iter();
            objectives
                .map_or(Ok(()), |all| given.try_for_each(|&it| tape.apply_loss(&run, it, all)))
        })?;
        self.carry.export(&weights.layout, state);
        Ok(self.groups.iter().map(|tape| tape.loss).sum())
    }

    /// Uses up the region's tape, and gives the loss if the seed is one. Takes `state_gradient`
    /// back through the region. A counted visit adds once to each of `gradients`.
    pub fn backward(
        &mut self,
        (visit, batch): (Visit, &Batch),
        (seed, state_gradient): (Seed, &mut State),
        gradients: &mut [f32],
        inputs: InputGradients,
    ) -> Result<f64> {
        let (weights, dropout, program) = (&self.weights, self.dropout, &self.weights.program);
        let Visit { region, counted, fresh, taped } = visit;
        let wanted = Wanted { counted, inputs: counted && !inputs.is_empty() };
        let given = inputs.iter_mut().enumerate().filter(|(index, _)| {
            wanted.inputs && weights.layout.inputs[region as usize].contains(index)
        });
        let (values, mut targets): (Vec<_>, Vec<ArrayViewMut3<f32>>) = given
            .filter_map(|(index, target)| {
                Some((program.input_gradients[index]?, target.as_mut()?.view_mut()))
            })
            .unzip();

        self.carry.import(&weights.layout, 0..batch.rows(), state_gradient);
        self.groups.run(&mut self.carry, &mut targets, |tape, threads, group| {
            let Group { rows, mut carry, arrays } = group;
            tape.loss = 0.0;
            let batch = &batch.with_rows(rows);
            let run = Run { weights, threads, batch, dropout, counted, fresh, taped };
            tape.vectors.iter_mut().for_each(|totals| totals.fill(0.0));
            for &index in &weights.layout.outputs[region as usize] {
                match seed {
                    Seed::Loss(objectives) => tape.apply_loss(&run, index, objectives)?,
                    Seed::Arrays(given) => {
                        let (dy, values) =
                            (program.output_gradients[index], &mut tape.workspace.values);
                        let timeline = program.values[dy].timeline;
                        values.import(
                            weights,
                            threads,
                            dy,
                            batch.cut(timeline, given[index].view()),
                        );
                        values.write(weights, dy, |_, mut dy| {
                            absent_rows(batch, timeline).for_each(|row| dy.row(row).fill(0.0));
                        });
                    }
                }
            }
            for op in program.backward_ops(region, wanted) {
                tape.backward(&run, op, &mut carry, wanted)?;
            }
            for (&value, target) in values.iter().zip(arrays) {
                tape.workspace.values.export((weights, threads, batch), value, target.view_mut());
            }
            Ok(())
        })?;
        self.carry.export(&weights.layout, state_gradient);

        if counted {
            let threads = self.pool.start(plan::weight_threads(weights, self.threads));
            let tapes = Vec::from_iter(self.groups.iter());
            for op in program.backward_ops(region, wanted) {
                reduce(weights, &threads, &op.kind, &tapes, gradients);
            }
            add_vectors(program, &tapes, gradients);
        }
        Ok(self.groups.iter().map(|tape| tape.loss).sum())
    }
}

/// Adds the groups' gradients from one op to the model's, always in the same order.
fn reduce(
    weights: &PackedWeights,
    threads: &Threads,
    kind: &OpKind,
    tapes: &[&GroupTape],
    flat: &mut [f32],
) {
    let program = &weights.program;
    match *kind {
        OpKind::LinearBackward(index) => {
            let (linear, groups) =
                (program.linears[index], Vec::from_iter(tapes.iter().map(|it| &it.linears[index])));
            let to = Destination {
                weights: program.gradients.of(linear.weights),
                biases: [linear.bias.and_then(|bias| program.gradients.of(bias)), None],
                order: None,
                taps: linear.taps,
            };
            WeightGradient::reduce(&groups, threads, to, flat);
        }
        OpKind::ScanBackward(index) => {
            for (at, cell) in weights.scans[index].iter().enumerate() {
                let scan = &program.scans[index];
                let find = gradient_of(program, scan, cell);
                let groups = Vec::from_iter(tapes.iter().map(|it| &it.scans[index][at]));
                let lists = Vec::from_iter(groups.iter().map(|it| it.of_weights(cell, &find)));
                for (matrix, &(_, to)) in lists[0].iter().enumerate() {
                    let groups = Vec::from_iter(lists.iter().map(|list| list[matrix].0));
                    WeightGradient::reduce(&groups, threads, to, flat);
                }
                let vectors = program.model.range(scan.layer, cell.direction, cell.vector_role);
                if let Some((start, vectors)) = find(cell.vector_role).zip(vectors) {
                    CellGradients::add_vectors(
                        &groups,
                        cell,
                        weights.kernels.tile().lanes,
                        &mut flat[start..][..vectors.len()],
                    );
                }
            }
        }
        OpKind::EmbedBackward(index) => {
            let table = program.tables[index];
            let start =
                program.gradients.of(table.offset).expect("a frozen table has no backward op");
            tapes.iter().for_each(|it| it.tables[index].add_to(table.width, &mut flat[start..]));
        }
        _ => {}
    }
}

fn add_vectors(program: &OpProgram, tapes: &[&GroupTape], flat: &mut [f32]) {
    for (index, vector) in program.vectors.iter().enumerate() {
        let VectorSource::Parameters { offset, stride } = vector.source else { continue };
        let Some(offset) = program.gradients.of(offset) else { continue };
        for column in 0..vector.width {
            let total: f64 = tapes.iter().map(|tape| tape.vectors[index][column]).sum();
            flat[offset + column * stride] += total as f32;
        }
    }
}
