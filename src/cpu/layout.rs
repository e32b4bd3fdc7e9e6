//! Where a program's values and states lie in this backend's buffers.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::s;

use super::buffer::{self, Buffer};
use super::cell::interleaved_width;
use super::schedule::first_position_slot;
use crate::lower::{Combine, Gather, OpKind, OpProgram, Region};
use crate::model::{ONCE, StateEntry, TimelineId};
use crate::{LayerState, Model, Result, State};

pub(super) struct MemoryLayout {
    /// For each value.
    pub places: Vec<ValuePlace>,
    pub buffers: usize,
    /// The forward ops of each region.
    pub regions: [Range<usize>; 3],
    /// The inputs that each region reads in, and the outputs that it gives.
    pub inputs: [Vec<usize>; 3],
    pub outputs: [Vec<usize>; 3],
    pub carried: Vec<Carried>,
    /// For each entry of the state, and lastly for none, its first index in `carried`.
    pub first_carried: Vec<usize>,
    /// For each scan, whether its one cell works in the buffer of the output's gradient.
    pub gradient_in_place: Vec<bool>,
    /// The features of all values at one step; at least 1.
    pub step_width: usize,
    /// Whether any sequence is of [`packed_samples`].
    pub has_samples: bool,
    /// The most steps that a window keeps.
    pub longest_history: usize,
}

#[derive(Clone, Copy)]
pub(super) struct ValuePlace {
    pub buffer: usize,
    pub stride: usize,
    /// The timeline whose schedule lists its positions.
    pub schedule: TimelineId,
    /// Whether a cell works in the buffer itself, and so needs the slots of the initial states
    /// before the positions.
    pub has_slots: bool,
    /// Whether it is stored. Tokens lie apart.
    pub is_stored: bool,
}

impl ValuePlace {
    /// Where the value is if it has one position: after the slots of one row, if it has any.
    #[inline(always)]
    pub fn single_slot(&self) -> usize {
        if self.has_slots { first_position_slot(1) } else { 0 }
    }

    #[inline(always)]
    pub fn single_row(&self) -> Range<usize> {
        self.single_slot() * self.stride..(self.single_slot() + 1) * self.stride
    }
}

/// One head's `h` and other states, or all of a window's history as an `h`.
pub(super) struct Carried {
    pub entry: usize,
    /// The steps of a window; 0 for a cell.
    pub history: usize,
    /// What a row of each of the two holds.
    pub pieces: [Vec<StateColumns>; 2],
    /// One row each.
    pub initial: [Buffer; 2],
    pub widths: [usize; 2],
}

/// Some columns of one direction or step of a state's array, and where they start in a row.
pub(super) struct StateColumns {
    pub index: usize,
    pub columns: Range<usize>,
    pub at: usize,
}

impl Carried {
    fn all(model: &Model, entry: usize, initial: &LayerState, lanes: usize) -> Result<Vec<Self>> {
        let StateEntry { layer, count, widths: [outputs, others] } = model.states()[entry];
        let carried = |history, pieces: [Vec<StateColumns>; 2], widths: [usize; 2]| {
            let mut rows = [Buffer::zeros(1, widths[0])?, Buffer::zeros(1, widths[1])?];
            for ((array, row), pieces) in
                [&initial.hidden].into_iter().chain(&initial.cell).zip(&mut rows).zip(&pieces)
            {
                for StateColumns { index, columns, at } in pieces {
                    buffer::import(
                        array.slice(s![*index, 0, columns.clone()]),
                        &mut row.values_mut()[*at..],
                    );
                }
            }
            Ok(Self { entry, history, pieces, initial: rows, widths })
        };
        let Some(layer) = model.layers()[layer].as_recurrent() else {
            let steps = (0..count).map(|index| StateColumns {
                index,
                columns: 0..outputs,
                at: index * outputs,
            });
            return Ok(vec![carried(count, [steps.collect(), Vec::new()], [count * outputs, 0])?]);
        };
        let (heads, all_units) = (layer.cells()[0].heads, layer.cells()[0].units());
        let (outputs, units, states) = (outputs / heads, all_units / heads, others / all_units);
        // Several states take turns, a vector of units at a time.
        let together = if states == 1 { units } else { lanes };
        let head = |(index, head): (usize, usize)| {
            let hidden =
                vec![StateColumns { index, columns: head * outputs..(head + 1) * outputs, at: 0 }];
            let others = ndarray::indices((units.div_ceil(together), states)).into_iter().map(
                |(vector, state)| {
                    let (first, unit) = (state * all_units + head * units, vector * together);
                    StateColumns {
                        index,
                        columns: first + unit..first + units.min(unit + together),
                        at: unit * states + state * together,
                    }
                },
            );
            carried(
                0,
                [hidden, others.collect()],
                [outputs, interleaved_width(states, units, lanes)],
            )
        };
        ndarray::indices((count, heads)).into_iter().map(head).collect()
    }
}

/// The values of one feature that no vector kernel touches, such as the samples before a
/// convolution. Padded to whole lines, a waveform would take sixteen times its size in the cache.
fn packed_samples(program: &OpProgram) -> impl Iterator<Item = usize> {
    let mut is_packed = Vec::from_iter(program.values.iter().map(|value| value.width == 1));
    for op in program.forward.iter().chain(&program.backward) {
        if !matches!(op.kind, OpKind::Gather(Gather { combine: Combine::Stack, .. })) {
            op.inputs.iter().chain(&op.outputs).for_each(|&value| is_packed[value] = false);
        }
    }
    (0..is_packed.len()).filter(move |&value| is_packed[value] && !program.is_training())
}

impl MemoryLayout {
    pub fn new(program: &OpProgram, lanes: usize) -> Result<Self> {
        let (model, mut buffers) = (&program.model, HashMap::new());
        let mut places = Vec::from_iter(program.values.iter().enumerate().map(|(index, value)| {
            let next = buffers.len();
            ValuePlace {
                buffer: *buffers.entry(value.home).or_insert(next),
                stride: Buffer::stride(value.width),
                schedule: if program.has_steps(index) { value.timeline } else { ONCE },
                has_slots: false,
                is_stored: value.home.is_some(),
            }
        }));
        for (port, &input) in model.input_ports().iter().zip(&program.inputs) {
            places[input].is_stored = port.vocabulary.is_none();
        }
        for value in packed_samples(program) {
            places[value].stride = 1;
        }
        let mut gradient_in_place = vec![false; program.scans.len()];
        let has_one_cell = |scan: usize| {
            let layer = model.layers()[program.scans[scan].layer].as_recurrent();
            layer.is_some_and(|layer| layer.cells().len() * layer.cells()[0].heads == 1)
        };
        for op in program.forward.iter().chain(&program.backward) {
            match (&op.kind, op.inputs.get(2)) {
                (&OpKind::Scan(scan), _) => places[op.outputs[0]].has_slots = has_one_cell(scan),
                // The cell adds to that gradient, so no other op may read it.
                (&OpKind::ScanBackward(scan), Some(dy)) if has_one_cell(scan) => {
                    let readers = program.backward.iter().filter(|it| it.inputs.contains(dy));
                    gradient_in_place[scan] = readers.count() == 1;
                    places[*dy].has_slots = gradient_in_place[scan];
                }
                _ => {}
            }
        }

        let (initial, mut carried, mut first_carried) =
            (State::first(model, 1)?, Vec::new(), vec![0]);
        for (entry, state) in initial.layers.iter().enumerate() {
            carried.extend(Carried::all(model, entry, state, lanes)?);
            first_carried.push(carried.len());
        }
        let regions = [Region::Prologue, Region::Steps, Region::Epilogue];
        let sequences =
            (0..places.len()).filter(|&it| places[it].is_stored && program.has_steps(it));
        let histories = carried.iter().map(|it| it.history).filter(|&steps| steps > 1);
        Ok(Self {
            step_width: sequences.map(|it| program.values[it].width).sum::<usize>().max(1),
            has_samples: packed_samples(program)
                .any(|value| places[value].is_stored && program.has_steps(value)),
            longest_history: histories.max().unwrap_or(0),
            places,
            buffers: buffers.len(),
            regions: regions.map(|region| program.forward_range(region)),
            inputs: regions.map(|region| program.inputs_of(region).collect()),
            outputs: regions.map(|region| program.outputs_of(region).collect()),
            carried,
            first_carried,
            gradient_in_place,
        })
    }

    #[inline]
    pub fn carried_of(&self, entry: usize) -> Range<usize> {
        self.first_carried[entry]..self.first_carried[entry + 1]
    }
}
