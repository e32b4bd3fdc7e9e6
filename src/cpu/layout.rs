//! Where a program's values and states lie in this backend's buffers.

use std::collections::HashMap;
use std::ops::Range;

use super::buffer::{self, Buffer};
use crate::lower::{Kind, Program, Region};
use crate::model::{ONCE, TimelineId};
use crate::{Result, State};

pub(super) struct Layout {
    /// For each value.
    pub places: Vec<Place>,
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
    /// The most steps that a window keeps.
    pub longest_history: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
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

/// One cell's `h` and `c`, or all of a window's history as an `h`.
pub(super) struct Carried {
    pub entry: usize,
    /// The directions or steps of that entry that lie side by side in a row.
    pub indices: Range<usize>,
    /// One row each.
    pub initial: [Buffer; 2],
    pub widths: [usize; 2],
}

impl Layout {
    pub fn new(program: &Program) -> Result<Self> {
        let (model, mut buffers) = (&program.model, HashMap::new());
        let mut places = Vec::from_iter(program.values.iter().enumerate().map(|(index, value)| {
            let next = buffers.len();
            Place {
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
        let mut gradient_in_place = vec![false; program.scans.len()];
        let has_one_cell = |scan: usize| model.states()[program.scans[scan].entry].count == 1;
        for op in program.forward.iter().chain(&program.backward) {
            match (&op.kind, op.inputs.get(2)) {
                (&Kind::Scan(scan), _) => places[op.outputs[0]].has_slots = has_one_cell(scan),
                // The cell adds to that gradient, so no other op may read it.
                (&Kind::ScanBackward(scan), Some(dy)) if has_one_cell(scan) => {
                    let readers = program.backward.iter().filter(|it| it.inputs.contains(dy));
                    gradient_in_place[scan] = readers.count() == 1;
                    places[*dy].has_slots = gradient_in_place[scan];
                }
                _ => {}
            }
        }

        let (initial, mut carried, mut first_carried) =
            (State::first(model, 1)?, Vec::new(), vec![0]);
        for (index, (entry, state)) in model.states().iter().zip(&initial.layers).enumerate() {
            let is_window = model.layers()[entry.layer].as_recurrent().is_none();
            let together = if is_window { entry.count } else { 1 };
            for first in (0..entry.count).step_by(together) {
                let widths = entry.widths.map(|width| together * width);
                let mut rows = [Buffer::zeros(1, widths[0])?, Buffer::zeros(1, widths[1])?];
                for (array, row) in [&state.hidden].into_iter().chain(&state.cell).zip(&mut rows) {
                    let values = array.as_slice().expect("a new array is row-major");
                    buffer::copy(&values[first * array.dim().2..], row.values_mut());
                }
                carried.push(Carried {
                    entry: index,
                    indices: first..first + together,
                    initial: rows,
                    widths,
                });
            }
            first_carried.push(carried.len());
        }
        let regions = [Region::Prologue, Region::Steps, Region::Epilogue];
        let sequences =
            (0..places.len()).filter(|&it| places[it].is_stored && program.has_steps(it));
        let histories = carried.iter().map(|it| it.indices.len()).filter(|&steps| steps > 1);
        Ok(Self {
            step_width: sequences.map(|it| program.values[it].width).sum::<usize>().max(1),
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
