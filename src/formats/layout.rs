//! How a file's own network takes its input.

/// The order of the axes in which a graph takes its input. A [`Model`](crate::Model) takes
/// `[batch, time, ...]` whatever its graph did, unless told
/// [`Input::time_first`](crate::Input::time_first).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputLayout {
    /// `[batch, time, ...]`, or one sequence with no batch axis.
    BatchFirst,
    /// `[time, batch, ...]`, which is PyTorch's default.
    TimeFirst,
    /// `[batch, ...]`: one step a call, with no time axis.
    OneStep,
}
