//! What to take of a file's network.

/// Chooses among a network's outputs and branches, and what becomes of its states. The default is
/// what [`Model::load`](crate::Model::load) takes.
///
/// ```no_run
/// use wgpu_rnn::{Selection, Weights};
///
/// let selection = Selection::as_declared().fix("sr", 16_000);
/// println!("{}", Weights::open("silero_vad.onnx")?.network_with(&selection)?);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    pub(super) outputs: Vec<String>,
    pub(super) fixed: Vec<(String, i64)>,
    pub(super) examples: Vec<(String, Vec<usize>)>,
    pub(super) has_state_ports: bool,
}

impl Selection {
    /// Every input and output of the file. Otherwise the states of recurrent layers that it passes
    /// in and out are left to the model's [`State`](crate::State), so that it can stream.
    pub fn as_declared() -> Self {
        Self { has_state_ports: true, ..Self::default() }
    }

    /// Keeps only these outputs or inner layers. What they do not need is neither loaded nor an
    /// input, and need not be supported.
    pub fn outputs<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        Self { outputs: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The shape that an input will have. It ties an ONNX graph's open axes to those sizes, if the
    /// graph does not load otherwise, or if it squeezes an axis only where that has size 1.
    pub fn example(mut self, input: &str, shape: &[usize]) -> Self {
        self.examples.push((input.into(), shape.into()));
        self
    }

    /// Gives one of the file's [switches](crate::Weights::switches) its value.
    pub fn fix(mut self, input: &str, value: i64) -> Self {
        self.fixed.retain(|(name, _)| name != input);
        self.fixed.push((input.into(), value));
        self
    }
}
