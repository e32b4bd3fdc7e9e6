//! One timestep of one row, as the textbook writes it.

use ndarray::{Array1, Array2, Array3, s};

use super::activation::activate;
use super::{Vector, affine, narrow};
use crate::{Activation, Cell, GruReset, LayerState, Rule};

/// `h` and, for an LSTM, `c`; for other cells `c` stays zero. Also their gradients, and one
/// step of a window's history.
#[derive(Clone)]
pub(super) struct Carry {
    pub hidden: Vector,
    pub cell: Vector,
}

impl Carry {
    pub fn initial(cell: &Cell) -> Self {
        let or_zero = |stored: &Option<Array1<f32>>, width| {
            stored.as_ref().map_or_else(|| Vector::zeros(width), |values| values.mapv(f64::from))
        };
        Self {
            hidden: or_zero(&cell.first_hidden, cell.outputs()),
            cell: or_zero(&cell.first_cell, cell.units()),
        }
    }

    /// `h` or `c`.
    pub fn part(&mut self, index: usize) -> &mut Vector {
        if index == 0 { &mut self.hidden } else { &mut self.cell }
    }

    pub fn load(state: &LayerState, cell: usize, row: usize) -> Self {
        let load = |array: &Array3<f32>| array.slice(s![cell, row, ..]).mapv(f64::from);
        let hidden = load(&state.hidden);
        Self { cell: state.cell.as_ref().map_or_else(|| Vector::zeros(hidden.len()), load), hidden }
    }

    pub fn store(&self, state: &mut LayerState, cell: usize, row: usize) {
        state.hidden.slice_mut(s![cell, row, ..]).assign(&narrow(&self.hidden));
        if let Some(cells) = &mut state.cell {
            cells.slice_mut(s![cell, row, ..]).assign(&narrow(&self.cell));
        }
    }
}

/// One gate's part of the sums.
pub(super) fn block(cell: &Cell, sums: &Vector, gate: usize) -> Vector {
    sums.slice(s![gate * cell.units()..(gate + 1) * cell.units()]).to_owned()
}

pub(super) fn step(cell: &Cell, x: &Vector, before: &Carry) -> Carry {
    let units = cell.units();
    let block = |sums: &Vector, gate: usize| block(cell, sums, gate);
    let clip = cell.clip.map_or(f64::INFINITY, f64::from);
    let clipped = |activation: Activation, sums: Vector| {
        activate(activation, &sums.mapv(|x| x.clamp(-clip, clip)))
    };
    let recur = |h: &Vector| affine(&cell.recurrent_weights, h, &cell.recurrent_bias);

    let h = &before.hidden;
    let from_input = affine(&cell.input_weights, x, &cell.input_bias);
    let from_state = recur(h);
    let sums = &from_input + &from_state;
    match cell.rule {
        Rule::Elman { activation } => Carry { hidden: clipped(activation, sums), ..before.clone() },
        Rule::Gru { gate, candidate, reset } => {
            let r = clipped(gate, block(&sums, 0));
            let z = clipped(gate, block(&sums, 1));
            let recalled = match reset {
                GruReset::Before => block(&recur(&(r * h)), 2),
                GruReset::After => r * block(&from_state, 2),
            };
            let n = clipped(candidate, block(&from_input, 2) + recalled);
            Carry { hidden: (1.0 - &z) * n + z * h, ..before.clone() }
        }
        Rule::Lstm { gate, candidate, output, coupled } => {
            let peep = |row: usize, c: &Vector| {
                let weighted = |weights: &Array2<f32>| weights.row(row).mapv(f64::from) * c;
                cell.peepholes.as_ref().map_or_else(|| Vector::zeros(units), weighted)
            };
            let i = clipped(gate, block(&sums, 0) + peep(0, &before.cell));
            let f = if coupled {
                1.0 - &i
            } else {
                clipped(gate, block(&sums, 1) + peep(1, &before.cell))
            };
            let g = clipped(candidate, block(&sums, 2));
            let c = f * &before.cell + i * g;
            let o = clipped(gate, block(&sums, 3) + peep(2, &c));
            let m = o * activate(output, &c);
            let hidden = match &cell.projection {
                Some(projection) => affine(projection, &m, &None),
                None => m,
            };
            Carry { hidden, cell: c }
        }
    }
}
