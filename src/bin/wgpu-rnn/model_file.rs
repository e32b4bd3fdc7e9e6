//! The arguments that name a model.

use std::path::PathBuf;

use wgpu_rnn::{Model, Selection, Weights};

#[derive(clap::Args)]
pub struct ModelFile {
    /// A safetensors, PyTorch, ONNX or Keras file
    pub model: PathBuf,
    /// The layers to take, separated by commas, as in conv:relu:padding=1,rnn,@mean,fc:softmax
    ///
    /// An entry is a NAME from the file, or one of @last, @final, @first, @step=N, @mean, @max,
    /// @sum, @reverse, @flatten=STEPS, @max_pool=SIZE, @mean_pool=SIZE, @layer_norm, @rms_norm and
    /// @ACTIVATION.
    ///
    /// These may follow, each after a colon: an ACTIVATION, and a second for the gates; stride=N,
    /// dilation=N, groups=N, and padding=N, padding=BEFORE=AFTER, same or causal; layer_norm,
    /// rms_norm, batch_norm, prelu, embedding or dense; epsilon=X; mask=X; reverse or go_backwards;
    /// merge=concat, sum, mul or ave.
    #[arg(long, value_name = "LIST")]
    pub layers: Option<String>,
    /// The value of an integer input that picks a branch of the graph, as in sr=16000
    #[arg(long, value_name = "NAME=N", value_parser = switch, conflicts_with = "layers")]
    pub fix: Vec<(String, i64)>,
}

fn switch(text: &str) -> Result<(String, i64), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, it)| Some((name.into(), it.parse().ok()?)));
    parsed.ok_or("it must be a name, = and a whole number")
}

impl ModelFile {
    pub fn load(&self) -> wgpu_rnn::Result<Model> {
        self.take(&Weights::open(&self.model)?, Selection::default(), &[])
    }

    /// The layer list, or else the selection of the network; with only `outputs`, if there are any.
    pub fn take(
        &self,
        weights: &Weights,
        selection: Selection,
        outputs: &[String],
    ) -> wgpu_rnn::Result<Model> {
        match &self.layers {
            Some(list) if outputs.is_empty() => weights.model(list),
            Some(list) => weights.model(list)?.pruned_to(outputs),
            None => {
                let fix = |selection: Selection, (name, value): &(String, i64)| {
                    selection.fix(name, *value)
                };
                weights.network_with(&self.fix.iter().fold(selection.outputs(outputs), fix))
            }
        }
    }
}
