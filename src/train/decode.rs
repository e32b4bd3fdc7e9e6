//! From the output of a model that was trained with CTC to its labels.

use ndarray::{ArrayView, ArrayView1, Dimension};

use crate::{Error, Result};

/// Greedy CTC decoding: the likeliest class at each step, with repeats joined and then blanks left
/// out. `output` is `[batch, time, classes]`, as probabilities or logits, and `lengths` has the
/// steps of it that count in each row.
///
/// ```
/// use wgpu_rnn::ndarray::array;
///
/// let output = array![[[0.1, 0.9], [0.2, 0.8], [0.7, 0.3], [0.4, 0.6]]];
/// assert_eq!(wgpu_rnn::train::decode_ctc(output.view(), &[4], 0)?, [[1, 1]]);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub fn decode_ctc<D: Dimension>(
    output: ArrayView<f32, D>,
    lengths: &[usize],
    blank: u32,
) -> Result<Vec<Vec<u32>>> {
    let at_least =
        |axis: usize, size: usize| output.shape().get(axis).map_or(size, |&it| it.max(size));
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let expected = [lengths.len(), at_least(1, longest), at_least(2, blank as usize + 1)];
    Error::check_shape("the output, for these lengths and this blank", &expected, output.shape())?;
    let output = output.into_dimensionality::<ndarray::Ix3>().expect("it has three axes");
    let decode = |(row, &length): (usize, &usize)| {
        let steps = output.index_axis(ndarray::Axis(0), row).into_outer_iter().take(length);
        let mut labels = steps
            .map(likeliest)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::Invalid(format!("row {row} of the output holds NaN")))?;
        labels.dedup();
        labels.retain(|&label| label != blank);
        Ok(labels)
    };
    lengths.iter().enumerate().map(decode).collect()
}

/// The first of the largest; `None` if any is NaN.
fn likeliest(scores: ArrayView1<f32>) -> Option<u32> {
    let best = (0..scores.len()).try_fold(0, |best, class| {
        Some(if scores[class].partial_cmp(&scores[best])?.is_gt() { class } else { best })
    });
    Some(best? as u32)
}
