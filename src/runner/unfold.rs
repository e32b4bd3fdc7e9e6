//! The hidden sequence of every layer, to see the network unfolded in time.

use ndarray::Array3;

use super::{Options, Runner};
use crate::model::StepFlags;
use crate::{Input, Result, Value, limits};

impl Runner {
    /// `h(t)` of each recurrent layer, first to last: `[batch, time, features]` with the
    /// directions merged, or time-first if the input is.
    ///
    /// The first call prepares the model again with those outputs, so that runs pay nothing for this.
    pub fn unfold<'a>(&self, input: impl Into<Input<'a>>) -> Result<Vec<Array3<f32>>> {
        let (input, mut sequences) = (input.into(), Vec::new());
        input.check(self.model(), &mut StepFlags::default())?;
        for runner in self.unfolded()? {
            let arrays = runner.run_all(input)?.0.into_iter();
            sequences.extend(arrays.map(|(_, it)| it.into_dimensionality().expect("it has steps")));
        }
        Ok(sequences)
    }

    /// One runner, unless there are more layers than a model has outputs.
    fn unfolded(&self) -> Result<&[Runner]> {
        if let Some(runners) = self.0.unfolded.get() {
            return Ok(runners);
        }
        let options = Options {
            backend: self.backend(),
            #[cfg(feature = "gpu")]
            context: self.gpu_context().cloned(),
            ..self.0.options.clone()
        };
        let whole = self.model().detached();
        let layers = whole.layers().iter().enumerate();
        let layers = Vec::from_iter(layers.filter(|(_, layer)| layer.as_recurrent().is_some()));
        let runner = |layers: &[(usize, _)]| {
            let outputs = layers.iter().map(|&(index, _)| (index.to_string(), Value::Layer(index)));
            let model = whole.clone().with_steps_reversed(false).with_outputs(outputs)?;
            Runner::new(&model, options.clone())
        };
        let runners = layers.chunks(limits::PORTS).map(runner).collect::<Result<_>>()?;
        Ok(self.0.unfolded.get_or_init(|| runners))
    }
}
