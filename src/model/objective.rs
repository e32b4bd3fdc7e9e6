//! The loss of each output, with its targets checked against a batch.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayView3, Axis, Ix2, Ix3, aview1, s};

use super::input::View;
use super::targets::TargetContent;
use super::{Batch, Loss, Port, Targets, limits, step};
use crate::{Error, Result};

/// Checked targets for the whole input, arranged as the output is.
#[derive(Clone, Debug)]
pub(crate) enum TargetView<'a> {
    /// `[batch, time or 1, features]`
    Values(View<'a, f32, Ix3>),
    /// `[batch, time or 1]`
    Classes(View<'a, u32, Ix2>),
    /// For each row the number of its labels, and then those in the order of the input's steps.
    Labels(Array2<u32>),
}

/// The loss on one output.
#[derive(Clone, Debug)]
pub(crate) struct Objective<'a> {
    pub loss: Loss,
    pub targets: TargetView<'a>,
    /// `[batch, time or 1]`, unless all are 1. Where one is zero, the target may hold anything.
    pub weights: Option<Array2<f32>>,
    /// For targets that are values. Those of classes are part of the weights.
    pub class_weights: Option<&'a [f32]>,
    /// What turns the weighted sum into this output's share of the loss; zero if nothing counts.
    pub scale: f32,
}

impl<'a> Objective<'a> {
    /// One for each output, from its loss and that one's weight.
    pub fn all(losses: &[(Loss, f32)], targets: &Targets<'a>, batch: Batch) -> Result<Vec<Self>> {
        let ports = batch.model.output_ports();
        let each = ports.iter().zip(losses).zip(targets.by_output(ports)?);
        let objectives = each.map(|((port, &loss), targets)| {
            Self::new(loss, targets, batch, port).map_err(|error| match error {
                Error::Invalid(reason) if ports.len() > 1 => {
                    Error::Invalid(format!("output {:?}: {reason}", port.name))
                }
                other => other,
            })
        });
        objectives.collect()
    }

    fn new(
        (loss, share): (Loss, f32),
        given: &Targets<'a>,
        batch: Batch,
        port: &Port,
    ) -> Result<Self> {
        given.check_options(loss, port)?;
        let (shape, reversed) = (batch.shape(port), batch.model.has_reversed_output());
        let (targets, class_weights) = match &given.content {
            TargetContent::Values(values) => {
                Error::check_shape("targets", &shape, values.shape())?;
                let values = batch.orient(port, reversed, values.clone());
                (TargetView::Values(values), given.class_weights)
            }
            TargetContent::Classes(classes) => {
                Error::check_shape("target classes", &shape[..shape.len() - 1], classes.shape())?;
                (TargetView::Classes(batch.orient(port, reversed, classes.clone())), None)
            }
            TargetContent::Labels(labels, lengths) => {
                (TargetView::Labels(label_table(*labels, lengths, batch)?), None)
            }
            TargetContent::Named(_) => unreachable!("the options were checked"),
        };
        let weights = given.position_weights(loss, batch, port)?;
        let mut this = Self { loss, targets, weights, class_weights, scale: 0.0 };
        let flags = batch.flags(batch.model.timeline_of(port));
        let is_valid = |at| flags.is_none_or(|flags| flags[at] & step::VALID != 0);
        let size = (batch.rows(), batch.steps(batch.model.timeline_of(port)));
        let total = match loss {
            Loss::Ctc { blank, zero_infinity } => {
                let steps = |row| (0..size.1).filter(|&step| is_valid((row, step))).count();
                this.weigh_rows((blank, zero_infinity), port.features, steps)?
            }
            _ => {
                let mut positions = ndarray::indices(size).into_iter().filter(|&at| is_valid(at));
                positions.try_fold(0.0, |total, at| {
                    this.weigh_position(given, at, port.features).map(|weight| total + weight)
                })?
            }
        };
        let scale = if total > 0.0 { (f64::from(share) / total) as f32 } else { 0.0 };
        Ok(Self { scale, ..this })
    }

    /// Checks the target at a valid step, settles its weight, and gives its share of the divisor.
    fn weigh_position(&mut self, given: &Targets, at: (usize, usize), width: usize) -> Result<f64> {
        let fault = |what: &str, fault: String| {
            Err(Error::Invalid(format!("the {what} at row {}, step {} is {fault}", at.0, at.1)))
        };
        let (mut weight, mut terms) = (self.weights.as_ref().map_or(1.0, |it| it[at]), 1);
        if !is_weight(weight) {
            return fault("weight", format!("{weight}, and must be finite and at least 0"));
        }
        match &self.targets {
            _ if weight == 0.0 => {}
            TargetView::Classes(classes) if Some(classes[at]) == given.ignored => weight = 0.0,
            TargetView::Classes(classes) if classes[at] as usize >= width => {
                let class = classes[at];
                return fault(
                    "target",
                    format!("class {class}, but the model has {width} outputs"),
                );
            }
            TargetView::Classes(classes) => {
                weight *= given.class_weights.map_or(1.0, |weights| weights[classes[at] as usize]);
            }
            TargetView::Values(values) => {
                let values = self.loss.reads_logits().then(|| lane(*values, at)).into_iter();
                if let Some(value) = values.flatten().find(|&it| !(0.0..=1.0).contains(it)) {
                    return fault("target", format!("{value}, but a cross-entropy takes 0 to 1"));
                }
                terms = if self.loss == Loss::CrossEntropy { 1 } else { width };
            }
            TargetView::Labels(_) => unreachable!("labels belong to whole rows"),
        }
        self.weights.iter_mut().for_each(|weights| weights[at] = weight);
        Ok(f64::from(weight) * terms as f64)
    }

    /// The same for the labels of every row, given its number of valid steps.
    fn weigh_rows(
        &mut self,
        (blank, zero_infinity): (u32, bool),
        classes: usize,
        steps: impl Fn(usize) -> usize,
    ) -> Result<f64> {
        let (TargetView::Labels(table), Some(weights)) = (&mut self.targets, &mut self.weights)
        else {
            unreachable!("CTC has labels and weights")
        };
        let mut total = 0.0;
        let rows = table.outer_iter_mut().zip(weights.outer_iter_mut());
        for (row, (mut line, mut weights)) in rows.enumerate() {
            let fault = |reason: String| Err(Error::Invalid(format!("row {row} {reason}")));
            let (labels, weight) = (line.slice(s![1..=line[0] as usize]), weights.first());
            let weight = weight.copied().unwrap_or(0.0);
            let repeats = labels.iter().zip(labels.iter().skip(1)).filter(|(a, b)| a == b).count();
            let (has, needs) = (steps(row), labels.len() + repeats);
            match labels.iter().find(|&&label| label == blank || label as usize >= classes) {
                _ if !is_weight(weight) => return fault(format!("has a weight of {weight}")),
                _ if weight == 0.0 => {}
                Some(label) => {
                    return fault(format!(
                        "has the label {label}, but the model has {classes} outputs, of which \
                         {blank} is the blank"
                    ));
                }
                None if has < needs && !zero_infinity => {
                    return fault(format!(
                        "has {has} steps, and its labels need {needs}; `zero_infinity` leaves such \
                         rows out"
                    ));
                }
                None => {}
            }
            total += f64::from(weight);
            let counts = weight > 0.0 && has >= needs;
            weights.fill(if counts { weight / labels.len().max(1) as f32 } else { 0.0 });
            line[0] *= u32::from(counts);
        }
        Ok(total)
    }

    /// What multiplies the loss at a valid step, or with CTC that of its row.
    #[inline]
    pub fn weight(&self, at: (usize, usize)) -> f32 {
        self.scale * self.weights.as_ref().map_or(1.0, |weights| weights[at])
    }
}

impl TargetView<'_> {
    /// The values at one row and step.
    #[inline]
    pub fn values(&self, at: (usize, usize)) -> ArrayView1<'_, f32> {
        let Self::Values(values) = self else { unreachable!("the loss takes values") };
        lane(values.view(), at)
    }

    pub fn labels(&self, row: usize) -> &[u32] {
        let Self::Labels(table) = self else { unreachable!("the loss takes labels") };
        let line = table.row(row).to_slice().expect("the table is row-major");
        &line[1..=line[0] as usize]
    }
}

#[inline]
fn lane(values: ArrayView3<f32>, (row, step): (usize, usize)) -> ArrayView1<f32> {
    values.index_axis_move(Axis(0), row).index_axis_move(Axis(0), step)
}

fn is_weight(weight: f32) -> bool {
    weight.is_finite() && weight >= 0.0
}

fn label_table(labels: ArrayView2<u32>, lengths: &[usize], batch: Batch) -> Result<Array2<u32>> {
    let (rows, longest) = (batch.rows(), lengths.iter().copied().max().unwrap_or(0));
    Error::check_shape("the lengths of the labels", &[rows], &[lengths.len()])?;
    Error::check_shape("labels", &[rows, longest.max(labels.ncols())], labels.shape())?;
    limits::check("the number of labels in a row", limits::LABELS, longest)?;
    // Few widths, so that a GPU's prepared programs serve many batches.
    let shape = (rows, 1 + longest.next_multiple_of(16));
    let mut table = limits::zeros("the labels", shape)?.mapv(f32::to_bits);
    for ((mut line, labels), &length) in table.outer_iter_mut().zip(labels.rows()).zip(lengths) {
        let order = if batch.model.has_reversed_output() { -1 } else { 1 };
        line[0] = length as u32;
        line.slice_mut(s![1..=length]).assign(&labels.slice(s![..length; order]));
    }
    Ok(table)
}

impl Targets<'_> {
    /// Those of each output, in the model's order.
    pub(super) fn by_output(&self, ports: &[Port]) -> Result<Vec<&Self>> {
        let found = match &self.content {
            TargetContent::Named(_) if self.has_options() => {
                let reason = "weights and an ignored class go on the targets of one output";
                return Err(Error::Invalid(reason.into()));
            }
            TargetContent::Named(named) if named.len() == ports.len() => {
                let find = |port: &Port| named.iter().find(|it| it.0 == port.name).map(|it| &it.1);
                ports.iter().map(find).collect()
            }
            TargetContent::Named(_) => None,
            _ => (ports.len() == 1).then(|| vec![self]),
        };
        found.ok_or_else(|| {
            let names = Vec::from_iter(ports.iter().map(|port| &port.name));
            Error::Invalid(format!("the outputs {names:?} each need their `Targets::named` once"))
        })
    }

    fn has_options(&self) -> bool {
        self.weights.is_some() || self.class_weights.is_some() || self.ignored.is_some()
    }

    fn check_options(&self, loss: Loss, port: &Port) -> Result<()> {
        let (is_ctc, has_classes) =
            (matches!(loss, Loss::Ctc { .. }), matches!(self.content, TargetContent::Classes(_)));
        let fits = match self.content {
            TargetContent::Values(_) => !is_ctc,
            TargetContent::Classes(_) => loss == Loss::CrossEntropy,
            TargetContent::Labels(..) => is_ctc,
            TargetContent::Named(_) => false,
        };
        let reason = match self.class_weights {
            _ if !fits => {
                "cross-entropy takes u32 classes or f32 probabilities, CTC takes `Targets::labels`, \
                 and the other losses take f32 values"
            }
            _ if self.ignored.is_some() && !has_classes => "only a u32 class can be ignored",
            Some(_) if is_ctc || !loss.reads_logits() => "only a cross-entropy has class weights",
            Some(weights) if !weights.iter().copied().all(is_weight) => {
                "each class weight must be finite and at least 0"
            }
            Some(weights) => {
                return Error::check_shape("class weights", &[port.features], &[weights.len()]);
            }
            None => return Ok(()),
        };
        Err(Error::Invalid(format!("the targets do not fit {loss:?}: {reason}")))
    }

    /// The given weights at each row and step, if any step may come to have one other than 1.
    fn position_weights(
        &self,
        loss: Loss,
        batch: Batch,
        port: &Port,
    ) -> Result<Option<Array2<f32>>> {
        let is_ctc = matches!(loss, Loss::Ctc { .. });
        if !(self.has_options() || is_ctc) {
            return Ok(None);
        }
        let (shape, steps) = (batch.shape(port), batch.steps(batch.model.timeline_of(port)));
        let mut all = limits::zeros("the weights", (batch.rows(), steps))?;
        match self.weights.clone() {
            None => all.assign(&aview1(&[1.0])),
            Some(weights) if weights.ndim() == 1 || is_ctc => {
                Error::check_shape("the weights", &[batch.rows()], weights.shape())?;
                all.assign(&weights.insert_axis(Axis(1)));
            }
            Some(weights) => {
                Error::check_shape("the weights", &shape[..shape.len() - 1], weights.shape())?;
                let reversed = batch.model.has_reversed_output();
                all.assign::<Ix2>(&batch.orient(port, reversed, weights));
            }
        }
        Ok(Some(all))
    }
}
