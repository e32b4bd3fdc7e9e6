//! A program, with the buffers that its kernels read its weights from.

use super::cells::{Recurrence, state_width};
use super::matmul::WeightMatrix;
use super::packing::{BufferRecipe, Packing, Transfer};
use super::stages::Stages;
use super::state::StateLayout;
use super::tensor::BufferView;
use super::wavefront::Stack;
use crate::gpu::Profile;
use crate::lower::{Home, OpProgram, VectorSource};
use crate::{Precision, Result, State};

#[derive(Debug)]
pub(crate) struct ModelOutline {
    pub program: OpProgram,
    /// One for each entry of the program's table of that name.
    pub(super) tables: Vec<WeightMatrix>,
    pub(super) linears: Vec<WeightMatrix>,
    pub(super) scans: Vec<Recurrence>,
    pub(super) stacks: Vec<Stack>,
    /// All of the program's vectors in one line, and where each starts.
    pub(super) vectors: Option<BufferView>,
    pub(super) vector_offsets: Vec<usize>,
    /// The widest value in each shared buffer.
    pub(super) buffer_widths: Vec<usize>,
    pub packed: Vec<BufferRecipe>,
    pub state: StateLayout,
    /// One line of state, read by every row.
    pub initial_state: BufferView,
    pub parameters: usize,
    /// Whether the weights are padded for the matrix units.
    pub(super) padded: bool,
}

impl ModelOutline {
    pub fn new(program: OpProgram, profile: &Profile) -> Result<Self> {
        let model = &program.model;
        let padded = profile.matrix_units().is_some() && model.precision() == Precision::F16;
        let recurrent = |layer: usize| model.layers()[layer].as_recurrent();
        let stages = |layer| {
            Some(Stages::all(
                recurrent(layer)?,
                program.is_training(),
                program.masks_operands(layer),
            ))
        };
        let stages = Vec::from_iter((0..model.layers().len()).map(stages));
        let state = StateLayout::new(model, |entry| {
            match recurrent(entry.layer).zip(stages[entry.layer].as_ref()) {
                Some((layer, stages)) => state_width(&layer.cells()[0], stages),
                None => entry.widths[0],
            }
        });
        let mut packing = Packing { model, padded, buffers: Vec::new() };
        let initial = state.pack(&State::first(model, 1)?, 0..1);
        let initial_state =
            packing.floats(1, state.width(), Vec::new(), vec![(0, initial)]).with_row_stride(0);

        let tables = program.tables.iter();
        let tables = tables.map(|it| packing.table(it.offset, it.vocabulary, it.width)).collect();
        let linears = program.linears.iter().map(|linear| packing.linear(linear)).collect();
        let scans = program.scans.iter().map(|scan| {
            let (layer, stages) =
                recurrent(scan.layer).zip(stages[scan.layer].as_ref()).expect("it is a scan");
            let offsets = state.offsets()[scan.entry].clone();
            Recurrence::new(layer, scan.layer, stages, offsets, &mut packing)
        });
        let mut scans = Vec::from_iter(scans);
        let stacks = Stack::all(&program, &mut scans, &mut packing, profile.binding_bytes);

        let (mut vector_offsets, mut end) = (Vec::new(), 0);
        let (mut transfers, mut fixed) = (Vec::new(), Vec::new());
        for vector in &program.vectors {
            match vector.source {
                VectorSource::Fixed(ref values) => fixed.push((end, values.clone())),
                VectorSource::Parameters { offset, stride } => {
                    let block = Transfer::block(offset, 1, vector.width, end, 0);
                    transfers.push(Transfer { strides: [0, stride], ..block });
                }
            }
            vector_offsets.push(end);
            end += vector.width;
        }
        let vectors = (end > 0).then(|| packing.floats(1, end, transfers, fixed));

        let mut buffer_widths = Vec::new();
        for value in &program.values {
            if let Some(Home::Shared(buffer)) = value.home {
                buffer_widths.resize(buffer_widths.len().max(buffer + 1), 0);
                buffer_widths[buffer] = value.width.max(buffer_widths[buffer]);
            }
        }
        let (packed, parameters) = (packing.buffers, model.parameter_count());
        Ok(Self {
            program,
            tables,
            linears,
            scans,
            stacks,
            vectors,
            vector_offsets,
            buffer_widths,
            packed,
            state,
            initial_state,
            parameters,
            padded,
        })
    }
}
