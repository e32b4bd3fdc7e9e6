//! The step flags: the bits that describe each row and step.
//!
//! Lengths, masks, padding and resets all become these flags; see
//! [`Input::step_words`](crate::Input::step_words). Only callers that record GPU work themselves
//! need to know them, and they write only [`VALID`] and [`RESET_FORWARD`].

/// The step is real. Any other step carries the state over and outputs zero.
pub const VALID: u8 = 1;
/// An episode starts: forward cells return to their initial state before this step, whether or not
/// it is valid.
pub const RESET_FORWARD: u8 = 2;
/// The same for reverse cells. It is derived: an episode that starts at `t` sets it at `t - 1`.
pub const RESET_REVERSE: u8 = 4;
/// This is the row's last valid step in the call, the one that `@last` keeps. It is derived.
pub const LAST: u8 = 8;

/// The reset bit that a cell of this direction obeys.
pub(crate) fn reset_bit(reverse: bool) -> u8 {
    if reverse { RESET_REVERSE } else { RESET_FORWARD }
}
