//! A program, with its weights packed for one instruction set.

use std::sync::Arc;

use super::buffer::{self, Buffer};
use super::cell::PackedCell;
use super::kernels::Kernels;
use super::layout::MemoryLayout;
use super::matrix::PackedMatrix;
use super::pool::Threads;
use crate::lower::{Linear, Op, OpKind, OpProgram, Region, VectorSource};
use crate::{Result, Role};

/// Finds an array of one cell, in row-major order.
pub(super) type FindArray<'a> = dyn Fn(Role) -> Option<&'a [f32]> + 'a;

pub(super) struct PackedWeights {
    pub program: OpProgram,
    pub layout: MemoryLayout,
    pub kernels: Arc<dyn Kernels>,
    /// One for each entry of the program's table of that name.
    pub tables: Vec<Buffer>,
    pub linears: Vec<PackedMatrix>,
    pub scans: Vec<Vec<PackedCell>>,
    pub vectors: Vec<Buffer>,
    /// The multiplications for each position, and those for each row.
    pub work: u64,
    pub row_work: u64,
}

impl PackedWeights {
    pub fn new(program: OpProgram, kernels: Arc<dyn Kernels>) -> Result<Self> {
        let model = program.model.clone();
        let mut weights = Self::zeros(program, kernels)?;
        weights.load(&Threads::ONE, &|offset| model.flat_from(offset));
        Ok(weights)
    }

    /// The same with every trainable value zero.
    pub fn zeros(program: OpProgram, kernels: Arc<dyn Kernels>) -> Result<Self> {
        let (tile, trained) = (kernels.tile(), program.is_training());
        let tables =
            program.tables.iter().map(|table| Buffer::zeros(table.vocabulary, table.width));
        let linears = program
            .linears
            .iter()
            .map(|it| PackedMatrix::new(it.inputs, it.outputs, tile, trained));
        let scans = program.scans.iter().map(|scan| {
            let layer = program.model.layers()[scan.layer].as_recurrent().expect("it is a scan");
            PackedCell::all(layer, tile, trained)
        });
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
            kernels,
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
    /// end of the array that it lies in.
    pub fn load<'a>(&mut self, threads: &Threads, flat: &'a dyn Fn(usize) -> &'a [f32]) {
        let program = &self.program;
        for (table, packed) in program.tables.iter().zip(&mut self.tables) {
            for (token, values) in
                flat(table.offset).chunks(table.width).take(table.vocabulary).enumerate()
            {
                buffer::copy(values, packed.row_mut(token));
            }
        }
        for (linear, packed) in program.linears.iter().zip(&mut self.linears) {
            let Linear { weights, bias, taps, .. } = *linear;
            packed.load_taps(threads, flat(weights), taps);
            let bias = bias.map(flat);
            packed.forward.set_bias(&|column| bias.map_or(0.0, |bias| bias[column]));
        }
        for (scan, cells) in program.scans.iter().zip(&mut self.scans) {
            for cell in cells {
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
            &OpKind::Linear(linear, _) => {
                self.linears[linear].forward.k * self.linears[linear].forward.columns
            }
            &OpKind::Scan(scan) => {
                self.scans[scan].iter().map(|it| it.input_weights() + it.recurrent_weights()).sum()
            }
            OpKind::Pointwise(expression) => super::pointwise::work(expression),
            _ => widest * super::plan::FUNCTION_WORK,
        }
    }
}
