//! Where a cell's pass loads or stores one value for each unit.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu) struct Place(pub FrameArray, pub RowOf, pub FrameColumn, pub Write);

/// An index into one of the lists of a [`Frame`](crate::cpu::kernels::Frame).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu) enum FrameArray {
    Own(usize),
    Read(usize),
}

/// The row that goes with a position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu) enum RowOf {
    Position,
    /// The slot of its new state, and that of the state before.
    Slot,
    Previous,
    Batch,
    /// Its index among the positions of its step.
    InStep,
    /// One for each [`BAND`](super::BAND) of positions.
    Band,
    Fixed(usize),
}

/// The first two have a block's index, and the number of blocks that take turns by vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu) enum FrameColumn {
    Whole(usize, usize),
    /// Where the last vector is not full its blocks have no gap, so that no product computes
    /// padding for each. A store spills into the next block, so all are stored, in order.
    Tight(usize, usize),
    /// One value for all units. Storing takes the mean.
    Scalar(usize),
}

/// How a value is stored. States and gradients that have all but vanished are stored as zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu) enum Write {
    Plain,
    State,
    Gradient,
    AddGradient,
    /// Zero after a reset, which no gradient crosses.
    CarryGradient,
}
