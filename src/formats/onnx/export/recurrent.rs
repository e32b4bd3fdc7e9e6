//! Recurrent layers as RNN, GRU and LSTM nodes.

use ndarray::Array1;

use super::activation::in_cell;
use super::nodes::{ABSENT, Edge, NodeWriter};
use super::proto::{Attribute, float, floats, integer, text, texts};
use crate::{Cell, Direction, GruReset, Merge, Recurrent, Rule};

/// Whether one node, which has one clip, can hold both directions. The RNN of ONNX Runtime 1.22
/// also aborts if only one direction's activation has a parameter.
fn share_a_node(forward: &Cell, reverse: &Cell) -> bool {
    let parameters = |it| in_cell(it).map(|(_, alpha, beta)| (alpha.is_some(), beta.is_some()));
    forward.clip == reverse.clip
        && match (forward.rule, reverse.rule) {
            (Rule::Elman { activation: a }, Rule::Elman { activation: b }) => {
                parameters(a) == parameters(b)
            }
            _ => true,
        }
}

/// The flag that chooses between the forms of a rule, if it is set.
fn form(rule: Rule) -> Option<&'static str> {
    match rule {
        Rule::Gru { reset: GruReset::After, .. } => Some("linear_before_reset"),
        Rule::Lstm { coupled: true, .. } => Some("input_forget"),
        _ => None,
    }
}

fn attributes(cells: &[Cell], is_reverse: bool) -> Vec<Attribute> {
    let direction = match (cells.len(), is_reverse) {
        (2, _) => "bidirectional",
        (_, true) => "reverse",
        (_, false) => "forward",
    };
    let (mut names, mut alphas, mut betas) = (Vec::new(), Vec::new(), Vec::new());
    for activation in cells.iter().flat_map(|cell| cell.rule.activations()) {
        let (name, alpha, beta) = in_cell(activation).expect("others were refused");
        names.push(name.into());
        alphas.extend(alpha);
        betas.extend(beta);
    }
    let mut attributes = vec![
        integer("hidden_size", cells[0].units() as i64),
        text("direction", direction),
        texts("activations", names),
    ];
    attributes.extend((!alphas.is_empty()).then(|| floats("activation_alpha", alphas)));
    attributes.extend((!betas.is_empty()).then(|| floats("activation_beta", betas)));
    attributes.extend(cells[0].clip.map(|clip| float("clip", clip)));
    attributes.extend(form(cells[0].rule).map(|flag| integer(flag, 1)));
    attributes
}

/// Our rows in the order of ONNX, which has each of our blocks of `units` at its place.
fn in_order(places: &[usize], units: usize) -> impl Iterator<Item = usize> {
    let blocks = (0..places.len()).filter_map(|place| places.iter().position(|&it| it == place));
    blocks.flat_map(move |block| block * units..(block + 1) * units)
}

/// A row of the recurrent matrix, with zeros outside the block of its head.
fn whole_row(cell: &Cell, row: usize) -> impl Iterator<Item = f32> {
    let (units, width) = (cell.units(), cell.recurrent_weights.ncols());
    let (before, stored) = (row % units / width * width, cell.recurrent_weights.row(row));
    let zeros = |count| std::iter::repeat_n(0.0, count);
    zeros(before).chain(stored.into_iter().copied()).chain(zeros(units - before - width))
}

fn or_zero(vector: &Option<Array1<f32>>, index: usize) -> f32 {
    vector.as_ref().map_or(0.0, |vector| vector[index])
}

impl NodeWriter {
    /// `Y`, `Y_h` and an LSTM's `Y_c`, each with an axis for the directions. `sources` are the
    /// sequence and any initial states, and `rows` is `[batch, 1]`.
    pub fn recurrent(
        &self,
        layer: &Recurrent,
        sources: &[Edge],
        lengths: Edge,
        rows: Edge,
    ) -> Vec<Edge> {
        let (cells, units) = (layer.cells(), layer.cells()[0].units());
        let initial = |slot: usize, stored: fn(&Cell) -> &Option<Array1<f32>>| {
            if let Some(&given) = sources.get(slot) {
                return self.transpose(self.reshape(given, &[0, cells.len(), units]), &[1, 0, 2]);
            }
            if cells.iter().all(|cell| stored(cell).is_none()) {
                return ABSENT;
            }
            let values = cells.iter().flat_map(|it| (0..units).map(|at| or_zero(stored(it), at)));
            self.apply("Expand", &[self.floats("initial", &[cells.len(), 1, units], values), rows])
        };
        let states = [initial(1, |cell| &cell.first_hidden), initial(2, |cell| &cell.first_cell)];
        if !matches!(cells, [forward, reverse] if !share_a_node(forward, reverse)) {
            return self.cells(cells, layer.is_reverse(0), [sources[0], lengths], states);
        }
        let [forward, reverse] = [0, 1].map(|index| {
            let own = [index as i64, index as i64 + 1, 1];
            let states = states.map(|it| if it == ABSENT { it } else { self.slice(it, 0, own) });
            self.cells(
                &cells[index..=index],
                layer.is_reverse(index),
                [sources[0], lengths],
                states,
            )
        });
        let join = |slot: usize| self.concat(&[forward[slot], reverse[slot]], (slot == 0).into());
        (0..forward.len()).map(join).collect()
    }

    /// One node.
    fn cells(
        &self,
        cells: &[Cell],
        is_reverse: bool,
        [x, lengths]: [Edge; 2],
        [h, c]: [Edge; 2],
    ) -> Vec<Edge> {
        let (operator, order) = cells[0].rule.in_onnx().expect("others were refused");
        let (count, units) = (cells.len(), cells[0].units());
        let height = order.len() * units;
        let rows = || cells.iter().flat_map(|it| in_order(order, units).map(move |row| (it, row)));

        let values = rows().flat_map(|(cell, row)| cell.input_weights.row(row)).copied();
        let w = self.floats("W", &[count, height, cells[0].inputs()], values);
        let values = rows().flat_map(|(cell, row)| whole_row(cell, row));
        let r = self.floats("R", &[count, height, units], values);

        let biases = || cells.iter().flat_map(|cell| [&cell.input_bias, &cell.recurrent_bias]);
        let values = biases().flat_map(|bias| in_order(order, units).map(|at| or_zero(bias, at)));
        let b = match biases().any(Option::is_some) {
            true => self.floats("B", &[count, 2 * height], values),
            false => ABSENT,
        };
        let values = cells.iter().flat_map(|cell| {
            let value = |at| cell.peepholes.as_ref().map_or(0.0, |it| it[[at / units, at % units]]);
            in_order(Cell::PEEPHOLES_IN_ONNX, units).map(value)
        });
        let p = match cells.iter().any(|cell| cell.peepholes.is_some()) {
            true => self.floats("P", &[count, 3 * units], values),
            false => ABSENT,
        };
        let outputs = &["Y", "Y_h", "Y_c"][..2 + usize::from(cells[0].has_cell_state())];
        self.several(
            operator,
            &[x, w, r, b, lengths, h, c, p],
            outputs,
            attributes(cells, is_reverse),
        )
    }

    /// Joins the directions of a node's `Y` if `has_time`, and otherwise of a final state.
    pub fn merge(&self, direction: Direction, units: usize, x: Edge, has_time: bool) -> Edge {
        let axis = i64::from(has_time);
        match direction {
            Direction::Forward | Direction::Reverse => {
                self.apply("Squeeze", &[x, self.list(&[axis])])
            }
            Direction::Both(Merge::Concat) if has_time => {
                self.reshape(self.transpose(x, &[0, 2, 1, 3]), &[0, 0, 2 * units])
            }
            Direction::Both(Merge::Concat) => {
                self.reshape(self.transpose(x, &[1, 0, 2]), &[0, 2 * units])
            }
            Direction::Both(Merge::Sum) => self.reduce("ReduceSum", x, axis, false),
            Direction::Both(Merge::Mean) => self.reduce("ReduceMean", x, axis, false),
            Direction::Both(Merge::Product) => {
                self.apply("Mul", &[0, 1].map(|index| self.pick(x, axis, index)))
            }
        }
    }
}
