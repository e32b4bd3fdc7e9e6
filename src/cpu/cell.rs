//! One direction of a recurrent layer, packed as one or two phases.

use std::ops::Range;

use super::buffer::{self, Buffer};
use super::kernels::{Pointwise, Tile, Update};
use super::matrix::Packed;
use super::memory::LINE;
use super::plan;
use super::pool::{Threads, share};
use super::weights::Source;
use crate::{Activation, Cell, GruReset, Result, Role, Rule};

pub(super) struct PackedCell {
    /// The first multiplies `h`; a second multiplies what the first gave.
    pub phases: Vec<Phase>,
    pub reverse: bool,
    /// The width of `h`.
    pub outputs: usize,
    /// The width of `c`; zero if there is none.
    pub cell_width: usize,
    pub peepholes: Buffer,
    /// One row each of `h` and `c`.
    pub initial_state: [Buffer; 2],
}

/// A product with a state, and a pointwise rule.
pub(super) struct Phase {
    pub pointwise: Pointwise,
    pub usual: bool,
    pub units: usize,
    /// For each column of the sums, its row in the model's arrays.
    pub order: Vec<usize>,
    /// `None` in a projection.
    pub input: Option<Packed>,
    pub recurrent: Packed,
    /// A small `recurrent` again, in the wide panels that a single row is fastest with.
    pub recurrent_wide: Option<Packed>,
    /// The panels and units at which threads may divide the phase, from the first to the end.
    cuts: Vec<(usize, usize)>,
}

impl PackedCell {
    /// The cell with all its trainable values zero.
    pub fn new(cell: &Cell, reverse: bool, tile: Tile, trained: bool) -> Result<Self> {
        let (inputs, units, outputs) = (Some(cell.inputs()), cell.units(), cell.outputs());
        let options = |update| {
            let peepholes = cell.peepholes.is_some();
            let base = Pointwise { clip: cell.clip, peepholes, ..Pointwise::usual(update) };
            match cell.rule {
                Rule::Elman { activation } => Pointwise { candidate: activation, ..base },
                Rule::Gru { gate, candidate, .. } => Pointwise { gate, candidate, ..base },
                Rule::Lstm { gate, candidate, output, coupled } => {
                    Pointwise { gate, candidate, output, coupled, ..base }
                }
            }
        };
        let updates: &[(Update, usize)] = match cell.rule {
            Rule::Elman { .. } => &[(Update::Elman, 0)],
            Rule::Gru { reset: GruReset::After, .. } => &[(Update::Gru, 0)],
            Rule::Gru { .. } => &[(Update::Reset, 0), (Update::Blend, 2)],
            Rule::Lstm { .. } => &[(Update::Lstm, 0)],
        };
        let mut phases = (updates.iter())
            .map(|&(update, gate)| {
                Phase::new(options(update), gate, units, inputs, outputs, tile, trained)
            })
            .collect::<Result<Vec<_>>>()?;
        if cell.projection.is_some() {
            let identity =
                Pointwise { candidate: Activation::Linear, ..Pointwise::usual(Update::Elman) };
            phases.push(Phase::new(identity, 0, outputs, None, units, tile, trained)?);
        }

        let cell_width = if cell.has_cell_state() { units } else { 0 };
        let mut initial_state = [Buffer::zeros(1, outputs)?, Buffer::zeros(1, cell_width)?];
        for (stored, row) in
            [&cell.first_hidden, &cell.first_cell].into_iter().zip(&mut initial_state)
        {
            stored.iter().for_each(|values| buffer::import(values.view(), row.values_mut()));
        }
        let peepholes = Buffer::zeros(3, cell_width)?;
        Ok(Self { phases, reverse, outputs, cell_width, peepholes, initial_state })
    }

    pub fn load(&mut self, threads: &Threads, source: &Source) {
        self.phases.iter_mut().for_each(|phase| phase.load(threads, source));
        if let Some(peepholes) = source(Role::Peepholes) {
            for (gate, values) in peepholes.chunks(self.cell_width).enumerate() {
                buffer::copy(values, self.peepholes.row_mut(gate));
            }
        }
    }

    /// The multiplications of one step that must wait for the step before.
    pub fn recurrent_weights(&self) -> usize {
        self.phases.iter().map(|phase| phase.order.len() * phase.recurrent.forward.k).sum()
    }

    pub fn input_weights(&self) -> usize {
        let inputs = self.phases.iter().flat_map(|phase| &phase.input);
        inputs.map(|input| input.forward.k * input.forward.columns).sum()
    }

    /// The fraction of the units that the busiest of several threads has.
    pub fn largest_share(&self, parts: usize) -> f32 {
        let phase = &self.phases[0];
        let largest = (0..parts).map(|part| phase.part(part, parts).1.len()).max();
        largest.unwrap_or(0) as f32 / phase.units as f32
    }

    /// The width of what the first of two phases gives; zero if there is one phase.
    pub fn inner_width(&self) -> usize {
        self.phases.get(1).map_or(0, |_| self.phases[0].units)
    }

    /// The room for the sums of each phase, or in a one-phase GRU of the input and of the state.
    pub fn sums_widths(&self) -> [usize; 2] {
        // The last gate of a last vector that is not full is read as a whole vector.
        let width =
            |phase: &Phase| phase.order.len() + phase.units.next_multiple_of(LINE) - phase.units;
        let first = &self.phases[0];
        let other = self.phases.get(1).or(first.keeps_sums_apart().then_some(first));
        [width(first), other.map_or(0, width)]
    }

    /// For each phase, the first unit of each part.
    pub fn unit_starts(&self, parts: usize) -> Vec<Vec<usize>> {
        let starts =
            |phase: &Phase| (0..parts).map(|part| phase.part(part, parts).1.start).collect();
        self.phases.iter().map(starts).collect()
    }

    /// The most threads that can share a step.
    pub fn most_parts(&self) -> usize {
        self.phases[0].cuts.len() - 1
    }
}

impl Phase {
    fn new(
        pointwise: Pointwise,
        first_gate: usize,
        units: usize,
        inputs: Option<usize>,
        k: usize,
        tile: Tile,
        trained: bool,
    ) -> Result<Self> {
        let gates = pointwise.update.gates();
        let mut order = Vec::with_capacity(gates * units);
        for start in (0..units).step_by(tile.lanes) {
            for gate in first_gate..first_gate + gates {
                order
                    .extend((start..units.min(start + tile.lanes)).map(|unit| gate * units + unit));
            }
        }
        let pack = |k| Packed::new(k, order.len(), tile, trained);
        let (input, recurrent) = (inputs.map(pack).transpose()?, pack(k)?);
        let recurrent_wide = (k * order.len() <= plan::WIDE_WEIGHTS)
            .then(|| Packed::new(k, order.len(), tile.of_single_row(), false))
            .transpose()?;
        let cuts = (recurrent.forward.panels.iter().enumerate())
            .filter(|(_, panel)| panel.column.is_multiple_of(gates * tile.lanes))
            .map(|(index, panel)| (index, panel.column / gates))
            .chain([(recurrent.forward.panels.len(), units)])
            .collect();
        let usual = pointwise == Pointwise::usual(pointwise.update);
        Ok(Self { pointwise, usual, units, order, input, recurrent, recurrent_wide, cuts })
    }

    /// The array that its state is multiplied with.
    pub fn recurrent_role(&self) -> Role {
        if self.input.is_some() { Role::RecurrentWeights } else { Role::Projection }
    }

    /// Whether the recurrent sums, with their bias, stay apart from those of the input.
    pub fn keeps_sums_apart(&self) -> bool {
        self.pointwise.update == Update::Gru
    }

    fn load(&mut self, threads: &Threads, source: &Source) {
        let (apart, role, order) = (self.keeps_sums_apart(), self.recurrent_role(), &self.order);
        let pack = |matrix: &mut Packed, role| {
            matrix.load(threads, source(role).expect("every cell has it"), &|column| order[column]);
        };
        self.recurrent_wide
            .iter_mut()
            .chain([&mut self.recurrent])
            .for_each(|form| pack(form, role));
        let Some(input) = &mut self.input else { return };
        pack(input, Role::InputWeights);
        let [input_bias, recurrent_bias] = [Role::InputBias, Role::RecurrentBias]
            .map(source)
            .map(|bias| move |column: usize| bias.map_or(0.0, |bias| bias[order[column]]));
        if apart {
            input.forward.set_bias(&input_bias);
            let forms = self.recurrent_wide.iter_mut().chain([&mut self.recurrent]);
            forms.for_each(|form| form.forward.set_bias(&recurrent_bias));
        } else {
            input.forward.set_bias(&|column| input_bias(column) + recurrent_bias(column));
        }
    }

    /// The panels of one of several threads, and the units whose sums they give.
    #[inline]
    pub fn part(&self, part: usize, parts: usize) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = share(self.cuts.len() - 1, part, parts);
        let (start, end) = (self.cuts[start], self.cuts[end]);
        (start.0..end.0, start.1..end.1)
    }
}
