//! Consecutive layers with no selector among them, on the CPU or in the reference.

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3};

use crate::model::{Batch, Dropout};
use crate::reference::Chain;
use crate::train::memory;
use crate::{Model, Result, State, cpu};

/// The arithmetic under a [`Host`](super::Host).
pub(super) trait Stack: Send {
    /// Takes the flat parameters of the whole model.
    fn repack(&mut self, parameters: &[f32]);

    fn tape_bytes(&self, rows: usize, steps: usize) -> u64;

    /// Takes `state` from the first to the final one. `first_step` keys the dropout.
    fn forward(
        &mut self,
        batch: Batch,
        state: &mut State,
        dropout: Option<Dropout>,
        first_step: usize,
        taped: bool,
        output: ArrayViewMut3<f32>,
    ) -> Result<()>;

    /// Takes `state_gradient` from the final state's to the first's, and adds to `gradients`.
    fn backward(
        &mut self,
        batch: Batch,
        output_gradient: ArrayView3<f32>,
        state_gradient: &mut State,
        gradients: Option<&mut [f32]>,
        input_gradient: Option<ArrayViewMut3<f32>>,
    ) -> Result<()>;
}

impl Stack for cpu::Backprop {
    fn repack(&mut self, parameters: &[f32]) {
        self.repack(parameters);
    }

    fn tape_bytes(&self, rows: usize, steps: usize) -> u64 {
        self.tape_bytes(rows, steps)
    }

    fn forward(
        &mut self,
        batch: Batch,
        state: &mut State,
        dropout: Option<Dropout>,
        first_step: usize,
        taped: bool,
        output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        self.forward(batch, state, dropout, first_step, taped, output)
    }

    fn backward(
        &mut self,
        batch: Batch,
        output_gradient: ArrayView3<f32>,
        state_gradient: &mut State,
        gradients: Option<&mut [f32]>,
        input_gradient: Option<ArrayViewMut3<f32>>,
    ) -> Result<()> {
        self.backward(batch, output_gradient, state_gradient, gradients, input_gradient)
    }
}

/// The f64 oracle. It needs only the first state to go back, since it runs each row again.
pub(super) struct Reference {
    model: Model,
    layers: Range<usize>,
    first: State,
    dropout: Option<(Dropout, usize)>,
}

impl Reference {
    pub fn new(model: &Model, layers: Range<usize>) -> Result<Self> {
        let model =
            if layers.is_empty() { model.clone() } else { memory::copy_model(model, |_| {})? };
        Ok(Self { model, layers, first: State { layers: Vec::new() }, dropout: None })
    }

    fn chain(&self, dropout: Option<(Dropout, usize)>) -> Chain<'_> {
        Chain { model: &self.model, layers: self.layers.clone(), dropout }
    }
}

impl Stack for Reference {
    fn repack(&mut self, parameters: &[f32]) {
        if !self.layers.is_empty() {
            self.model.set_flat_parameters(parameters).expect("they are this model's");
        }
    }

    /// One row's inputs to each layer, and at most three vectors for each cell of one layer.
    fn tape_bytes(&self, _: usize, steps: usize) -> u64 {
        let inputs: usize = self.model.widths()[self.layers.clone()].iter().sum();
        let cells = self.model.recurrent_layers().flat_map(|layer| layer.cells());
        let widest = cells.map(|cell| cell.units().max(cell.outputs())).max().unwrap_or_default();
        steps as u64 * (inputs + 6 * widest) as u64 * size_of::<f64>() as u64
    }

    fn forward(
        &mut self,
        batch: Batch,
        state: &mut State,
        dropout: Option<Dropout>,
        first_step: usize,
        taped: bool,
        output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        let dropout = dropout.map(|dropout| (dropout, first_step));
        if taped {
            (self.first, self.dropout) = (state.clone(), dropout);
        }
        self.chain(dropout).run(batch, state, output);
        Ok(())
    }

    fn backward(
        &mut self,
        batch: Batch,
        output_gradient: ArrayView3<f32>,
        state_gradient: &mut State,
        gradients: Option<&mut [f32]>,
        input_gradient: Option<ArrayViewMut3<f32>>,
    ) -> Result<()> {
        let chain = self.chain(self.dropout);
        let found =
            chain.backward(batch, &self.first, output_gradient, state_gradient, input_gradient);
        gradients.into_iter().flatten().zip(found).for_each(|(sum, found)| *sum += found as f32);
        Ok(())
    }
}
