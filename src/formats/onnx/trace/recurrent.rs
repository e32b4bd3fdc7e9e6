//! RNN, GRU and LSTM nodes, and what they share with loops.

use ndarray::Array1;

use super::Tracer;
use super::layers::ValueFacts;
use super::tensor::{AxisRole, Column, OnnxTensor, columns_of, numbers};
use crate::formats::draft::{Drafted, MaskSource};
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::states::{LENGTHS, STATES};
use crate::{Cell, Direction, Operation, Recurrent, Result, Selector, Value};

impl Tracer<'_> {
    pub fn recur(&mut self, node: &OnnxNode) -> Result<Vec<OnnxTensor>> {
        let (x, is_batch_first) = (self.input(node, 0)?, node.integer("layout", 0) != 0);
        if x.rank() != 3 {
            return Err(node.misfit());
        }
        let arranged = |x: OnnxTensor| if is_batch_first { x.swapped(0, 1) } else { x };
        let x = arranged(x);
        // Where each call is one step, the final state is that step's output.
        let is_frame = x.steps.is_some() && x.time_axis().is_none();
        let x = self.as_time(node, x, 0)?;
        let x = self.as_batch(node, x, 1)?;
        let x = self.as_features(node, x, 2, None)?;
        let mask = node
            .optional(LENGTHS)
            .map(|id| self.mask_by_lengths(node, &x, id))
            .transpose()?
            .flatten();
        let mut direction = node.direction()?;
        let x = if mask.is_some() || matches!(direction, Direction::Both(_)) {
            self.in_order(node, x)?
        } else {
            x
        };
        if x.is_flipped {
            direction = if direction == Direction::Forward {
                Direction::Reverse
            } else {
                Direction::Forward
            };
        }

        let mut states = [None, None];
        for (state, slot) in states.iter_mut().zip(STATES) {
            let Some(id) = node.optional(slot).filter(|&id| self.graph.is_dynamic(id)) else {
                continue;
            };
            let given = Some(self.tensor(node, id)?)
                .filter(|it| it.rank() == 3)
                .ok_or_else(|| node.misfit())?;
            *state = Some(self.state(node, &x, arranged(given), 1)?);
        }
        let mut cells = self.constants.recurrent(node)?.into_cells();
        let columns =
            self.operand(node, &x.list(), cells.iter_mut().map(|it| &mut it.input_weights))?;
        let (count, units, has_cell) = (cells.len(), cells[0].units(), cells[0].has_cell_state());
        let source = self.sequence(node, &x, &columns)?;
        let steps = self.scan(node, (direction, cells), (source, mask), states)?;

        let tensor = |value, roles: Vec<_>, shape: &[usize]| OnnxTensor {
            roles,
            columns: columns_of(value, 0, shape),
            is_integer: false,
            ..x.clone()
        };
        let all =
            if mask.is_some() { self.assist(node, Operation::Unmask, &[steps])? } else { steps };
        use AxisRole::{Batch, Features, Time};
        let y = tensor(all, vec![Time, Features, Batch, Features], &[1, count, 1, units]);
        let mut results = vec![if is_batch_first { y.permuted(&[2, 0, 1, 3]) } else { y }];
        for selector in
            [Selector::Final, Selector::FinalCell].into_iter().take(1 + usize::from(has_cell))
        {
            let is_step = is_frame && selector == Selector::Final;
            let value = if is_step { all } else { self.select(node, selector, steps)? };
            let state = tensor(value, vec![Features, Batch, Features], &[count, 1, units]);
            results.push(arranged(if is_step { state } else { state.timeless() }));
        }
        Ok(results)
    }

    /// The columns of an initial state for the sequence `x`.
    pub fn state(
        &mut self,
        node: &OnnxNode,
        x: &OnnxTensor,
        state: OnnxTensor,
        batch_axis: usize,
    ) -> Result<Vec<Column>> {
        if state.is_sorted != x.is_sorted && !state.is_constant() {
            return Err(
                node.refuse("has its initial state in another order of rows than its input")
            );
        }
        let state = self.pin(node, state, None)?;
        Ok(self.as_batch(node, state, batch_axis)?.list())
    }

    /// Adds a recurrent layer. `states` are its `h` and its others, where its cells do not store them.
    pub fn scan(
        &mut self,
        node: &OnnxNode,
        (direction, mut cells): (Direction, Vec<Cell>),
        (x, mask): (Value, Option<MaskSource>),
        mut states: [Option<Vec<Column>>; 2],
    ) -> Result<Value> {
        let stored: [fn(&mut Cell) -> &mut _; 2] =
            [|it| &mut it.first_hidden, |it| &mut it.first_cell];
        let widths = [cells[0].outputs(), cells[0].cell_width()];
        let count =
            states.iter().rposition(|it| it.as_deref().is_some_and(|it| numbers(it).is_none()));
        let mut sources = vec![mask.map_or(Ok(x), |mask| self.masked(x, mask))?];
        for (index, state) in states.iter_mut().enumerate() {
            if state.as_ref().is_some_and(|state| state.len() != cells.len() * widths[index]) {
                return Err(node.refuse("has an initial state of the wrong shape"));
            }
            if Some(index) <= count {
                let values = cells.iter_mut().flat_map(|it| {
                    stored[index](it).take().unwrap_or(Array1::zeros(widths[index]))
                });
                let columns = state.take().unwrap_or_else(|| values.map(Column::Number).collect());
                sources.push(self.value(node, &columns)?);
            } else if let Some(values) =
                state.as_deref().and_then(numbers).filter(|it| it.iter().any(|&it| it != 0.0))
            {
                let parts = cells.iter_mut().zip(values.chunks(widths[index]));
                parts
                    .for_each(|(cell, values)| *stored[index](cell) = Some(values.to_vec().into()));
            }
        }
        self.layer(node, Recurrent::from_cells(direction, cells)?, &sources)
    }

    /// A final state. The cells' own width counts, which that of their output may not be.
    pub fn select(&mut self, node: &OnnxNode, selector: Selector, steps: Value) -> Result<Value> {
        let state = self.assist(node, selector, &[steps])?;
        let layer = self.layers.draft.layer(steps).and_then(|(layer, _)| layer.as_recurrent());
        if let Some(layer) = layer.filter(|_| selector == Selector::FinalCell) {
            let width = layer.cells().len() * layer.cells()[0].cell_width();
            self.layers.note(state, ValueFacts { width, ..self.layers.facts(state) });
        }
        Ok(state)
    }

    pub fn masked(&mut self, x: Value, mask: MaskSource) -> Result<Value> {
        self.drafted("@mask", Drafted::Mask(mask), &[x], self.layers.facts(x))
    }
}
