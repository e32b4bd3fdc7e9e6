//! Joins the two directions of a layer, one vector at a time.

use super::buffer;
use crate::Merge;

/// Joins the `h` of both directions, each `width` wide.
pub(super) fn forward(merge: Merge, width: usize, [forward, reverse]: [&[f32]; 2], to: &mut [f32]) {
    let (forward, reverse) = (&forward[..width], &reverse[..width]);
    let values = forward.iter().zip(reverse).zip(&mut *to);
    match merge {
        Merge::Concat => {
            buffer::copy(forward, to);
            buffer::copy(reverse, &mut to[width..]);
        }
        Merge::Sum => values.for_each(|((a, b), to)| *to = a + b),
        Merge::Product => values.for_each(|((a, b), to)| *to = a * b),
        Merge::Mean => values.for_each(|((a, b), to)| *to = (a + b) * 0.5),
    }
}

/// Takes the gradient `dy` of the joined vector to `dh`, that of one direction's `h`. `other` is
/// the other direction's `h`.
pub(super) fn backward(merge: Merge, direction: usize, dy: &[f32], other: &[f32], dh: &mut [f32]) {
    let values = dh.iter_mut().zip(dy).zip(other);
    match merge {
        Merge::Concat => buffer::copy(&dy[direction * dh.len()..], dh),
        Merge::Sum => buffer::copy(dy, dh),
        Merge::Mean => values.for_each(|((dh, dy), _)| *dh = dy * 0.5),
        Merge::Product => values.for_each(|((dh, dy), other)| *dh = dy * other),
    }
}
