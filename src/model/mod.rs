//! Networks, their inputs and their state, as plain data.

mod activation;
mod batch;
mod builder;
mod cell;
mod compact;
mod equations;
mod gate;
mod graph;
mod input;
mod layer;
mod layouts;
pub mod limits;
mod named;
mod network;
mod objective;
mod operation;
mod outline;
mod parameters;
mod port;
mod precision;
mod prune;
mod recurrent;
mod rule;
mod sampling;
mod shape;
mod signature;
mod state;
pub mod step;
mod streaming;
mod stripped;
mod summary;
mod time;
mod training;
mod wiring;

pub use activation::Activation;
pub(crate) use batch::{Batch, Ports};
pub use builder::Builder;
pub use cell::Cell;
pub(crate) use compact::{
    CompactMatrix, CompactValues, MatrixFormat, largest_magnitude, nearest_integer, quantize_row,
};
pub(crate) use equations::{Definition, Formula};
pub use equations::{Equations, Term, Timestep};
pub(crate) use gate::StepFlags;
pub use graph::Graph;
pub use input::Input;
pub(crate) use input::InputValues;
pub use layer::{Constant, Convolution, Dense, Embedding, Layer, Norm, NormKind, Prelu, Rescale};
pub use named::NamedArrays;
pub use network::Model;
pub use objective::Targets;
pub(crate) use objective::{Objective, TargetView, sum_of_squares};
pub use operation::{Arithmetic, Operation, PadMode, Pooling, Selector, Window};
pub use outline::Biases;
pub use parameters::{Parameter, Role};
pub(crate) use port::Declared;
pub use port::{Padding, Port, PortAxis};
pub use precision::Precision;
pub use recurrent::{Direction, Merge, Recurrent};
pub use rule::{GruReset, Rule};
pub use sampling::{Generated, Sampling};
pub(crate) use sampling::{NO_TOKEN, TokenDraw};
pub use shape::Shape;
pub(crate) use signature::TimeRule;
pub(crate) use state::StateEntry;
pub use state::{LayerState, State};
pub(crate) use stripped::MatrixSource;
#[cfg(feature = "onnx")]
pub(crate) use time::Length;
pub(crate) use time::{ONCE, Timeline, TimelineId};
pub(crate) use training::Dropout;
pub use training::{Loss, Optimizer};
pub(crate) use wiring::Node;
#[cfg(any(feature = "onnx", feature = "keras"))]
pub(crate) use wiring::Types;
pub use wiring::Value;
