//! The ways in which threads share a call.

#[cfg(test)]
mod tests;

/// What is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    /// The call has several threads at all.
    Call,
    /// The batch's rows.
    Groups,
    /// The ops of a stack, as stages.
    Pipeline,
    /// The two cells of a layer.
    Directions,
    /// A cell's units, at every step.
    Units,
    /// The columns of a product that is not recurrent.
    Product,
    /// The positions of an activation.
    Activation,
    /// The steps that are copied from the caller's array.
    Import,
    /// The steps that are copied to it.
    Export,
    /// The rows of a matrix's gradient.
    WeightGradient,
    /// Those rows, when the groups' gradients are summed.
    Reduction,
    /// The panels of a matrix that is packed.
    Packing,
}

impl Sharing {
    /// The number of parts to use, which is the `planned` one. Every such decision goes through
    /// here, so that the tests can see it, and force 1 or the `most` that would work.
    #[inline(always)]
    pub fn decide(self, planned: usize, most: usize) -> usize {
        cfg_select! {
            test => tests::decide(self, planned, most),
            _ => {
                let _ = most;
                planned
            }
        }
    }
}
