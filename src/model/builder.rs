//! A chain of layers with seeded random weights.

use super::initialization::Initialization;
use super::outline::{LayerOutline, RecurrentOutline};
use super::port::Declared;
use super::{
    Activation, Biases, Cell, Direction, Equations, Graph, Layer, Merge, Model, NormKind,
    Operation, Pooling, Rule, Selector, Window,
};
use crate::Result;

/// Describes a chain layer by layer, then draws its weights from a seed.
///
/// Weights and biases are uniform within `±1/√H` in a recurrent layer and `±1/√inputs` in a dense
/// one or a convolution, as in PyTorch; an embedding is uniform with variance 1.
/// [`glorot`](Self::glorot) and [`orthogonal`](Self::orthogonal) draw a layer otherwise.
///
/// ```
/// use wgpu_rnn::{Activation, Merge, Model};
///
/// let model = Model::builder(3)
///     .lstm(64)
///     .bidirectional(Merge::Concat)
///     .gru(32)
///     .last()
///     .dense(2, Activation::Softmax)
///     .build(7)?;
/// assert_eq!(model.widths(), [3, 128, 32, 32, 2]);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    /// `None` for tokens.
    inputs: Option<usize>,
    pub(super) layers: Vec<LayerOutline>,
    /// What is wrong with the first option that followed the wrong kind of layer.
    pub(super) misplaced: Option<String>,
}

impl Builder {
    pub(super) fn new(inputs: Option<usize>) -> Self {
        Self { inputs, layers: Vec::new(), misplaced: None }
    }

    /// Adds an embedding. It reads tokens, so it comes first.
    pub fn embedding(self, vocabulary: usize, features: usize) -> Self {
        self.push(LayerOutline::Embedding { vocabulary, features, padding_index: None })
    }

    /// Starts this token's row of the embedding just added at zero, and gives it no gradient:
    /// PyTorch's `padding_idx`. To mask its steps too, see [`Model::with_padding`].
    pub fn padding_index(mut self, token: u32) -> Self {
        match self.layers.last_mut() {
            Some(LayerOutline::Embedding { padding_index, .. }) => *padding_index = Some(token),
            _ => self.misplace("padding_index", "an embedding"),
        }
        self
    }

    /// Adds an Elman layer with tanh.
    pub fn rnn(self, units: usize) -> Self {
        self.recurrent(Rule::ELMAN, units)
    }

    /// Adds a GRU as PyTorch defines it.
    pub fn gru(self, units: usize) -> Self {
        self.recurrent(Rule::GRU, units)
    }

    /// Adds an LSTM.
    pub fn lstm(self, units: usize) -> Self {
        self.recurrent(Rule::LSTM, units)
    }

    /// Adds a forward recurrent layer with any rule. The LayerNorm rules start with no biases,
    /// since they have shifts.
    pub fn recurrent(self, rule: Rule, units: usize) -> Self {
        let has_shifts = matches!(rule, Rule::LayerNormLstm { .. } | Rule::LayerNormGru { .. });
        let biases = if has_shifts { Biases::None } else { Biases::Two };
        self.push_cell(Cell::new(rule, Default::default(), Default::default()), units)
            .biases(biases)
    }

    /// Adds a forward recurrent layer of a cell that is not built in.
    pub fn cell(self, equations: &Equations, units: usize) -> Self {
        self.push_cell(Cell::custom(equations, Default::default(), Default::default()), units)
    }

    /// Divides the units of the recurrent layer just added into [heads](Cell::heads).
    pub fn heads(self, heads: usize) -> Self {
        self.amend("heads", |layer| layer.cell.heads = heads)
    }

    /// Sets the direction of the recurrent layer just added.
    pub fn direction(self, direction: Direction) -> Self {
        self.amend("direction", |layer| layer.direction = direction)
    }

    /// Makes the recurrent layer just added run both ways.
    pub fn bidirectional(self, merge: Merge) -> Self {
        self.direction(Direction::Both(merge))
    }

    /// Sets the biases of the recurrent layer just added.
    pub fn biases(self, biases: Biases) -> Self {
        self.amend("biases", |layer| layer.biases = biases)
    }

    /// Projects the output of the LSTM just added to this width.
    pub fn projection(self, outputs: usize) -> Self {
        self.amend("projection", |layer| layer.projection = Some(outputs))
    }

    /// Gives peepholes to the LSTM just added.
    pub fn peepholes(self) -> Self {
        self.amend("peepholes", |layer| layer.peepholes = true)
    }

    /// Sets the [clip](Cell::clip) of the recurrent layer just added.
    pub fn clip(self, clip: f32) -> Self {
        self.amend("clip", |layer| layer.cell.clip = Some(clip))
    }

    /// Sets the bias of the forget gate in the recurrent layer just added. 1 is usual.
    pub fn forget_bias(self, bias: f32) -> Self {
        self.amend("forget_bias", |layer| layer.forget_bias = Some(bias))
    }

    /// In training, drops this share of the units that the recurrent weights of the layer just
    /// added read. Each row and direction keeps one mask for all steps of a batch.
    pub fn recurrent_dropout(self, rate: f32) -> Self {
        self.amend("recurrent_dropout", |layer| layer.training.recurrent_dropout = rate)
    }

    /// Has a trainer learn the [state](Cell::first_hidden) that the recurrent layer just added
    /// starts from.
    pub fn learned_initial_state(self) -> Self {
        self.amend("learned_initial_state", |layer| layer.training.learns_initial_state = true)
    }

    /// Draws the weights of the dense, convolutional or recurrent layer just added within
    /// `±√(6 / (inputs + outputs))`, and starts its biases at zero.
    pub fn glorot(self) -> Self {
        self.initialize("glorot", Initialization::Glorot)
    }

    /// Gives the dense layer or convolution just added a random orthogonal matrix, and zero biases.
    /// A recurrent layer gets one for each gate's recurrent weights, and Glorot's input weights.
    pub fn orthogonal(self) -> Self {
        self.initialize("orthogonal", Initialization::Orthogonal)
    }

    /// Adds a [`Layer::Dropout`].
    pub fn dropout(self, rate: f32) -> Self {
        self.layer(Layer::Dropout(rate))
    }

    /// Adds a dense layer with a bias.
    pub fn dense(self, outputs: usize, activation: Activation) -> Self {
        self.push(LayerOutline::Dense { outputs, activation, initialization: Default::default() })
    }

    /// Adds a convolution over time, with a bias.
    pub fn conv(self, outputs: usize, window: Window, activation: Activation) -> Self {
        let (groups, initialization) = (1, Default::default());
        self.push(LayerOutline::Convolution { outputs, window, groups, activation, initialization })
    }

    /// Sets the groups of the convolution just added. With one for each feature it is depthwise.
    pub fn groups(mut self, count: usize) -> Self {
        match self.layers.last_mut() {
            Some(LayerOutline::Convolution { groups, .. }) => *groups = count,
            _ => self.misplace("groups", "a convolution"),
        }
        self
    }

    /// Adds a layer that keeps the largest value of each window.
    pub fn max_pool(self, window: Window) -> Self {
        self.layer(Operation::Pool(Pooling::Max, window))
    }

    /// Adds a layer that takes the [mean](Pooling::Mean) of each window.
    pub fn mean_pool(self, window: Window) -> Self {
        self.layer(Operation::Pool(Pooling::Mean, window))
    }

    /// Adds a LayerNorm, with a scale of one and a shift of zero.
    pub fn layer_norm(self) -> Self {
        self.push(LayerOutline::Norm(NormKind::Layer))
    }

    /// Adds an RMSNorm, with a scale of one.
    pub fn rms_norm(self) -> Self {
        self.push(LayerOutline::Norm(NormKind::Rms))
    }

    /// Adds a PReLU, with a slope of 0.25 for each feature.
    pub fn prelu(self) -> Self {
        self.push(LayerOutline::Prelu)
    }

    /// Adds an activation on its own.
    pub fn activation(self, activation: Activation) -> Self {
        self.layer(activation)
    }

    /// Adds [`Selector::Last`].
    pub fn last(self) -> Self {
        self.layer(Selector::Last)
    }

    /// Adds [`Selector::Final`].
    pub fn final_state(self) -> Self {
        self.layer(Selector::Final)
    }

    /// Adds any layer as it is, such as a [`Selector`], an [`Operation`] or one with weights of
    /// its own.
    pub fn layer(self, layer: impl Into<Layer>) -> Self {
        self.push(LayerOutline::Given(layer.into()))
    }

    /// Draws the weights. A seed gives the same weights on every platform.
    pub fn build(&self, seed: u64) -> Result<Model> {
        let mut graph = Graph::new();
        let input = graph.declare(Declared::sequence(self.inputs));
        let output = graph.chain(input, |_| self.clone());
        graph.output(Model::OUTPUT, output);
        graph.build(seed)
    }

    fn push(mut self, layer: LayerOutline) -> Self {
        self.layers.push(layer);
        self
    }

    fn push_cell(self, cell: Cell, units: usize) -> Self {
        let (direction, biases) = (Direction::Forward, Biases::Two);
        let layer = RecurrentOutline {
            cell,
            units,
            direction,
            biases,
            projection: None,
            peepholes: false,
            initialization: Default::default(),
            forget_bias: None,
            training: Default::default(),
        };
        self.push(LayerOutline::Recurrent(Box::new(layer)))
    }

    fn amend(mut self, option: &str, change: impl FnOnce(&mut RecurrentOutline)) -> Self {
        match self.layers.last_mut() {
            Some(LayerOutline::Recurrent(layer)) => change(layer),
            _ => self.misplace(option, "a recurrent layer"),
        }
        self
    }

    fn initialize(mut self, option: &str, way: Initialization) -> Self {
        match self.layers.last_mut() {
            Some(LayerOutline::Recurrent(layer)) => layer.initialization = way,
            Some(
                LayerOutline::Dense { initialization, .. }
                | LayerOutline::Convolution { initialization, .. },
            ) => *initialization = way,
            _ => self.misplace(option, "a dense, convolutional or recurrent layer"),
        }
        self
    }

    fn misplace(&mut self, option: &str, kind: &str) {
        self.misplaced.get_or_insert_with(|| format!("`{option}` must follow {kind}"));
    }
}
