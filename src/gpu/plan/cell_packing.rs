//! The recipes for a recurrent layer's buffers.

use minijinja::{Value, context};

use super::cell_text::Text;
use super::cells::{FactorStart, GradientBlock, Phases, TapeLayout, vector_length};
use super::matmul::WeightMatrix;
use super::packing::{Packing, Transfer};
use super::stages::{self, Field, StagePlace, Stages};
use super::tensor::BufferView;
use crate::lower::cell::{Exchange, RecurrentProduct, StagedTimestep, SumBlock};
use crate::{Cell, Role};

/// A row of the table that has a column for each unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UnitConstant {
    /// What a reset sets this state to.
    Initial(usize),
    Vector(usize),
    /// Of a block that is not merged.
    RecurrentBias(usize),
    /// For a narrow input: a gate's bias, and a feature's weight for a gate.
    Bias(usize),
    Weight(usize, usize),
}

pub(super) struct CellPacker<'a, 'model> {
    pub cells: &'a [Cell],
    pub step: &'a StagedTimestep,
    pub layer: usize,
    pub packing: &'a mut Packing<'model>,
}

impl UnitConstant {
    /// The vectors are neighbours, in their order, and so are the gates of each of the last two.
    pub fn all(forward: &Stages, gates: usize, narrow_inputs: usize) -> Vec<Self> {
        let vectors = forward
            .loads()
            .filter_map(|it| if let StagePlace::Vector(at) = it { Some(at + 1) } else { None });
        let biases = forward
            .loads()
            .filter_map(|it| if let StagePlace::Sum(_, row) = it { row } else { None });
        let mut all = Vec::from_iter((0..forward.step.next_states.len()).map(Self::Initial));
        all.extend(
            (0..vectors.max().unwrap_or(0))
                .map(Self::Vector)
                .chain(biases.map(Self::RecurrentBias)),
        );
        all.extend((0..gates).filter(|_| narrow_inputs > 0).map(Self::Bias));
        all.extend((0..narrow_inputs * gates).map(|at| Self::Weight(at / gates, at % gates)));
        all
    }
}

/// Each run of blocks whose rows are neighbours and which are `alike`, with its first's index.
fn runs<'a>(
    blocks: &'a [SumBlock],
    alike: impl Fn(&SumBlock, &SumBlock) -> bool + 'a,
) -> impl Iterator<Item = (usize, &'a [SumBlock])> {
    blocks.chunk_by(move |a, b| a.row + 1 == b.row && alike(a, b)).scan(0, |first, run| {
        *first += run.len();
        Some((*first - run.len(), run))
    })
}

/// Whether the gradients of two blocks lie side by side.
fn are_neighbours(a: &SumBlock, b: &SumBlock) -> bool {
    a.merged.map(|gate| gate + 1) == b.merged
}

impl CellPacker<'_, '_> {
    /// The input weights, with the biases that can be added along with them.
    pub fn projection(&mut self) -> WeightMatrix {
        let (directions, cell) = (self.cells.len(), &self.cells[0]);
        let (sums, inputs) = cell.input_weights.dim();
        let sources = Vec::from_iter(
            (0..directions).map(|direction| self.weights(direction, Role::InputWeights)),
        );
        let biases = (0..directions)
            .flat_map(|direction| self.biases(direction, direction * sums, cell.units()))
            .collect();
        let bias = self.packing.floats(directions, sums, biases, Vec::new());
        WeightMatrix {
            bias: Some(bias.with_z_stride(sums)),
            ..self.packing.matrix(&sources, sums, inputs)
        }
    }

    pub fn constants(&mut self, rows: &[UnitConstant]) -> BufferView {
        let (units, inputs) = (self.cells[0].units(), self.cells[0].inputs());
        let (row_stride, mut transfers, mut fixed) =
            (units.max(self.cells[0].outputs()), Vec::new(), Vec::new());
        let vectors = rows.iter().filter(|it| matches!(it, UnitConstant::Vector(_))).count();
        for (direction, cell) in self.cells.iter().enumerate() {
            for (row, &constant) in rows.iter().enumerate() {
                let target = (direction * rows.len() + row) * row_stride;
                let copy = |role, skipped: usize, count| {
                    Some(Transfer::block(
                        self.offset(direction, role)? + skipped,
                        count,
                        units,
                        target,
                        row_stride,
                    ))
                };
                match constant {
                    UnitConstant::Initial(0) => {
                        fixed.extend(cell.first_hidden.iter().map(|it| (target, it.to_vec())))
                    }
                    UnitConstant::Initial(state) => {
                        fixed.extend(cell.first_cell.iter().map(|it| {
                            (target, it.to_vec()[(state - 1) * units..][..units].to_vec())
                        }));
                    }
                    UnitConstant::Vector(0) => {
                        transfers.extend(copy(cell.vector_role(), 0, vectors))
                    }
                    UnitConstant::RecurrentBias(block) => {
                        transfers.extend(copy(Role::RecurrentBias, block * units, 1))
                    }
                    UnitConstant::Bias(0) => {
                        transfers.extend(self.biases(direction, target, row_stride))
                    }
                    UnitConstant::Weight(feature, 0) => {
                        let weights = copy(Role::InputWeights, feature, cell.rule.gates());
                        transfers.extend(
                            weights.map(|it| Transfer { strides: [units * inputs, inputs], ..it }),
                        );
                    }
                    _ => {}
                }
            }
        }
        let table =
            self.packing.floats(self.cells.len() * rows.len(), row_stride, transfers, fixed);
        table.with_z_stride(rows.len() * row_stride)
    }

    /// A product's array, and the rows of each of its blocks and their length, for one head.
    fn shape(&self, product: &RecurrentProduct) -> (Role, usize, usize) {
        let [units, outputs] =
            [self.cells[0].units(), self.cells[0].outputs()].map(|it| it / self.cells[0].heads);
        if product.is_projection {
            (Role::Projection, outputs, units)
        } else {
            (Role::RecurrentWeights, units, outputs)
        }
    }

    /// Each phase's weights as `[gate, head, unit, k]`, K padded with zeros. Going backward they are
    /// transposed, with all gates along K.
    pub fn phases(&mut self, text: &Text) -> Phases {
        let (step, heads) = (&text.stages.step, self.cells[0].heads);
        let size = |exchange: &Exchange| match exchange {
            Exchange::Means(means) => [means.len(), self.cells[0].units() / heads, 0],
            &Exchange::Product(index) => {
                let ((_, rows, k), gates) =
                    (self.shape(&step.products[index]), step.products[index].blocks.len());
                if text.is_backward { [1, k, gates * rows] } else { [gates, rows, k] }
            }
        };
        let sizes = Vec::from_iter(step.exchanges.iter().map(size));
        let length = |&[gates, units, k]: &[usize; 3]| {
            if k == 0 { 0 } else { gates * heads * units * self.packing.line_stride(k) }
        };
        let direction_length: usize = sizes.iter().map(length).sum();
        let stride =
            self.packing.stride(sizes.iter().copied().map(vector_length).max().unwrap_or(1));

        let (mut transfers, mut values, mut start) = (Vec::new(), Vec::new(), 0);
        for (exchange, size @ &[gates, units, k]) in step.exchanges.iter().zip(&sizes) {
            let (row_stride, is_mean, k) =
                (self.packing.line_stride(k), k == 0, vector_length(*size));
            for direction in 0..self.cells.len() {
                if let Exchange::Product(index) = *exchange {
                    let target = (direction * direction_length + start, row_stride);
                    self.pack(
                        &step.products[index],
                        (direction, text.is_backward),
                        target,
                        &mut transfers,
                    );
                }
            }
            values.push(context! {
                gates, units, k, is_mean, k_vecs => k.div_ceil(4), padded_k => if is_mean { 0 } else { self.packing.stride(k) },
                stride => row_stride / 4, first_vec4 => start / 4,
                gate_stride => heads * units * row_stride / 4, head_vector => stride,
            });
            start += length(size);
        }
        let weights = self.packing.weights(
            self.packing.model.precision(),
            ((self.cells.len() * direction_length).max(4), stride),
            transfers,
        );
        // The matrix units read a last block of 16 units whole.
        let reach = direction_length + if self.packing.padded { 16 * stride } else { 0 };
        let (weights, cell) = (
            weights.with_z_stride(direction_length),
            text.value(sizes.iter().map(|it| it[0]).max().unwrap_or(1)),
        );
        Phases {
            sizes,
            weights,
            stride,
            reach,
            value: Value::from(values),
            cell,
            entry_registers: text.entry_registers(),
        }
    }

    fn pack(
        &self,
        product: &RecurrentProduct,
        (direction, is_backward): (usize, bool),
        (target, row_stride): (usize, usize),
        transfers: &mut Vec<Transfer>,
    ) {
        let ((role, rows, k), heads) = (self.shape(product), self.cells[0].heads);
        for (first, run) in runs(&product.blocks, |_, _| heads == 1 || !is_backward) {
            let source = self.weights(direction, role) + run[0].row * heads * rows * k;
            if !is_backward {
                transfers.push(Transfer::block(
                    source,
                    run.len() * heads * rows,
                    k,
                    target + first * heads * rows * row_stride,
                    row_stride,
                ));
                continue;
            }
            transfers.extend((0..heads).map(|head| Transfer {
                strides: [1, k],
                ..Transfer::block(
                    source + head * rows * k,
                    k,
                    run.len() * rows,
                    target + head * k * row_stride + first * rows,
                    row_stride,
                )
            }));
        }
    }

    pub fn gradients(&self, direction: usize, tape: &TapeLayout) -> Vec<GradientBlock> {
        let (cell, heads) = (&self.cells[direction], self.cells[0].heads);
        let mut all = vec![GradientBlock {
            left: (FactorStart::Gates(0), cell.input_weights.nrows()),
            right: Some((
                FactorStart::Input,
                cell.inputs(),
                self.weights(direction, Role::InputWeights),
            )),
            sum: self.offset(direction, Role::InputBias),
        }];
        for (index, product) in self.step.products.iter().enumerate() {
            let ((role, rows, k), operand) =
                (self.shape(product), tape.offset(stages::operand(self.step, index)));
            let bias =
                self.offset(direction, Role::RecurrentBias).filter(|_| !product.is_projection);
            for (first, run) in runs(&product.blocks, |a, b| heads == 1 && are_neighbours(a, b)) {
                all.extend((0..heads).map(|head| {
                    let left = match stages::sums(self.step, index, first) {
                        StagePlace::Tape(field) => {
                            FactorStart::Tape(tape.offset(field) + head * rows)
                        }
                        _ => FactorStart::Gates(
                            run[0].merged.unwrap_or(0) * cell.units() + head * rows,
                        ),
                    };
                    let row = (run[0].row * heads + head) * rows;
                    let right = Some((
                        FactorStart::Tape(operand + head * k),
                        k,
                        self.weights(direction, role) + row * k,
                    ));
                    GradientBlock {
                        left: (left, run.len() * rows),
                        right,
                        sum: bias.map(|bias| bias + row),
                    }
                }));
            }
        }
        all.extend(self.packing.model.range(self.layer, direction, cell.vector_role()).map(
            |vectors| {
                let left =
                    (FactorStart::Tape(tape.offset(Field::VectorGradient(0))), vectors.len());
                GradientBlock { left, right: None, sum: Some(vectors.start) }
            },
        ));
        all
    }

    /// The input's bias, a row for each gate, plus the recurrent one of any block that is merged
    /// with it.
    fn biases(&self, direction: usize, target: usize, row_stride: usize) -> Vec<Transfer> {
        let (cell, blocks) =
            (&self.cells[direction], self.step.products.iter().flat_map(|it| &it.blocks));
        let [input, recurrent] =
            [Role::InputBias, Role::RecurrentBias].map(|role| self.offset(direction, role));
        let rows = Vec::from_iter((0..cell.rule.gates()).map(|gate| {
            (gate, blocks.clone().find(|it| it.merged == Some(gate)).map(|it| it.row))
        }));
        let transfer = |run: &[(usize, Option<usize>)]| {
            let ((gate, row), units) = (run[0], cell.units());
            let (input, recurrent) = (
                input.map(|it| it + gate * units),
                recurrent.zip(row).map(|(it, row)| it + row * units),
            );
            let block = Transfer::block(
                input.or(recurrent)?,
                run.len(),
                units,
                target + gate * row_stride,
                row_stride,
            );
            Some(Transfer { addend: input.and(recurrent), ..block })
        };
        rows.chunk_by(|a, b| a.1.map(|row| row + 1) == b.1).filter_map(transfer).collect()
    }

    fn offset(&self, direction: usize, role: Role) -> Option<usize> {
        self.packing.offset(self.layer, direction, role)
    }

    fn weights(&self, direction: usize, role: Role) -> usize {
        self.offset(direction, role).expect("a cell has the weights of each of its phases")
    }
}
