//! A program, with its weights packed for one instruction set.

use std::sync::Arc;

use super::buffer::{self, Buffer};
use super::cell::PackedCell;
use super::instructions::CpuKernels;
use super::kernels::Kernels;
use super::layout::MemoryLayout;
use super::packed::{PackedMatrix, Packing};
use super::pool::Threads;
use crate::lower::{Linear, Op, OpKind, OpProgram, Region, VectorSource};
use crate::model::CompactMatrix;
use crate::{Result, Role};

/// Finds an array of one cell, in row-major order.
pub(super) type FindArray<'a> = dyn Fn(Role) -> Option<&'a [f32]> + 'a;

pub(super) struct PackedWeights {
    pub program: OpProgram,
    pub layout: MemoryLayout,
    pub kernels: Arc<dyn Kernels>,
    /// One for each entry of the program's table of that name.
    pub tables: Vec<CompactMatrix>,
    pub linears: Vec<PackedMatrix>,
    pub scans: Vec<Vec<PackedCell>>,
    pub vectors: Vec<Buffer>,
    /// The multiplications for each position, and those for each row.
    pub work: u64,
    pub row_work: u64,
}

impl PackedWeights {
    pub fn new(program: OpProgram, kernels: CpuKernels) -> Result<Self> {
        let model = program.model.clone();
        let mut weights = Self::zeros(program, kernels)?;
        weights.load(&Threads::ONE, &|offset| model.flat_from(offset), false);
        Ok(weights)
    }

    /// The same with every trainable value zero.
    pub fn zeros(program: OpProgram, kernels: CpuKernels) -> Result<Self> {
        let (model, tile) = (&program.model, kernels.floats.tile());
        let packing = Packing { kernels: &kernels, tile, trained: program.is_training() };
        let format = |offset| model.format_at(offset).expect("it is a matrix");
        let tables =
            program.tables.iter().map(|it| CompactMatrix::zeros(format(it.offset), it.vocabulary));
        let linears = program
            .linears
            .iter()
            .map(|it| PackedMatrix::new(format(it.weights), it.outputs, packing));
        let scans = program.scans.iter().map(|scan| PackedCell::all(&program, scan.layer, packing));
        let vectors = program.vectors.iter().map(|vector| {
            let mut row = Buffer::zeros(1, vector.width)?;
            if let VectorSource::Fixed(values) = &vector.source {
                buffer::copy(values, row.values_mut());
            }
            Ok(row)
        });
        let mut weights = Self {
            tables: tables.collect::<Result<_>>()?,
            linears: linears.collect::<Result<_>>()?,
            scans: scans.collect::<Result<_>>()?,
            vectors: vectors.collect::<Result<_>>()?,
            layout: MemoryLayout::new(&program, tile.lanes)?,
            program,
            kernels: kernels.floats,
            work: 0,
            row_work: 0,
        };
        for op in &weights.program.forward {
            let work = weights.multiplications(op) as u64;
            let has_steps = weights.program.model.timelines()[op.timeline].has_steps();
            *(if has_steps { &mut weights.work } else { &mut weights.row_work }) += work;
        }
        Ok(weights)
    }

    /// Replaces the trainable values. `flat` gives the flat list from an offset on, at least to the
    /// end of the array that it lies in. After an `update`, frozen layers are as they were.
    pub fn load<'a>(
        &mut self,
        threads: &Threads,
        flat: &'a dyn Fn(usize) -> &'a [f32],
        update: bool,
    ) {
        let program = &self.program;
        let is_new = |offset| !update || program.gradients.of(offset).is_some();
        for (table, packed) in
            program.tables.iter().zip(&mut self.tables).filter(|it| is_new(it.0.offset))
        {
            let values = &flat(table.offset)[..table.vocabulary * table.width];
            packed.store(values).expect("the model was rounded to its precision");
        }
        for (linear, packed) in program.linears.iter().zip(&mut self.linears) {
            let Linear { weights, bias, taps, .. } = *linear;
            if is_new(weights) {
                packed.load_taps(threads, flat(weights), taps);
            }
            let bias = bias.map(flat);
            packed.forward.set_bias(&|column| bias.map_or(0.0, |bias| bias[column]));
        }
        for (scan, cells) in program.scans.iter().zip(&mut self.scans) {
            for cell in cells.iter_mut().filter(|_| !update || program.model.trains(scan.layer)) {
                let ranges = Role::OF_CELL
                    .map(|role| (role, program.model.range(scan.layer, cell.direction, role)));
                cell.load(threads, &move |role| {
                    let range = ranges.iter().find(|it| it.0 == role)?.1.clone()?;
                    Some(&flat(range.start)[..range.len()])
                });
            }
        }
        for (vector, row) in program.vectors.iter().zip(&mut self.vectors) {
            if let VectorSource::Parameters { offset, stride } = vector.source {
                let values = flat(offset).iter().step_by(stride).take(vector.width);
                row.values_mut().iter_mut().zip(values).for_each(|(to, from)| *to = *from);
            }
        }
    }

    /// The offsets in the flat list of the matrices that it holds.
    pub fn matrices(&self) -> impl Iterator<Item = usize> {
        let (program, model) = (&self.program, &self.program.model);
        let cells = program.scans.iter().zip(&self.scans).flat_map(move |(scan, cells)| {
            cells.iter().flat_map(move |cell| {
                cell.matrices()
                    .filter_map(move |rows| model.range(scan.layer, cell.direction, rows.role))
            })
        });
        let others = program
            .tables
            .iter()
            .map(|it| it.offset)
            .chain(program.linears.iter().map(|it| it.weights));
        cells.map(|range| range.start).chain(others)
    }

    /// Writes the one that starts at this offset.
    pub fn unload(&self, offset: usize, target: &mut [f32]) {
        let (program, own) = (&self.program, offset..offset + target.len());
        let tables = program.tables.iter().zip(&self.tables).filter(|it| it.0.offset == offset);
        tables.for_each(|(_, table)| table.decode(target));
        for (linear, packed) in
            program.linears.iter().zip(&self.linears).filter(|it| own.contains(&it.0.weights))
        {
            packed.unload_taps(&mut target[linear.weights - offset..], linear.taps);
        }
        for (scan, cells) in program.scans.iter().zip(&self.scans) {
            for (cell, rows) in
                cells.iter().flat_map(|cell| cell.matrices().map(move |rows| (cell, rows)))
            {
                if program.model.range(scan.layer, cell.direction, rows.role).as_ref() == Some(&own)
                {
                    rows.matrix.unload(target, &|column| rows.order[column]);
                }
            }
        }
    }

    /// The ops that run for each chunk of time.
    #[inline]
    pub fn step_ops(&self) -> &[Op] {
        self.ops(Region::Steps)
    }

    #[inline]
    pub fn ops(&self, region: Region) -> &[Op] {
        &self.program.forward[self.layout.regions[region as usize].clone()]
    }

    /// What an op costs at each position, in multiplications.
    pub fn multiplications(&self, op: &Op) -> usize {
        let widths = op.inputs.iter().chain(&op.outputs).map(|&it| self.program.values[it].width);
        let widest = widths.max().unwrap_or(0);
        match &op.kind {
            &OpKind::Linear(linear, _) => self.linears[linear].forward.work(),
            &OpKind::Scan(scan) => {
                self.scans[scan].iter().map(|it| it.input_weights() + it.recurrent_weights()).sum()
            }
            OpKind::Pointwise(expression) => super::pointwise::work(expression),
            _ => widest * super::plan::FUNCTION_WORK,
        }
    }
}
