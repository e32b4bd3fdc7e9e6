//! The one gate between a caller's input and the backends: its checks, and its step flags.

use ndarray::{ArrayView2, ArrayViewMut2, Axis, Zip, s};

use super::input::InputContent;
use super::time::{Timeline, TimelineId};
use super::{
    Batch, Input, InputValues, Model, NamedArrays, Operation, Padding, Port, TimeRule, Value,
    limits, step,
};
use crate::{Error, Result};

/// The steps and the [`step`] flags of each timeline of a call. It keeps its memory between calls.
#[derive(Debug, Default)]
pub(crate) struct StepFlags {
    pub(super) rows: usize,
    pub(super) steps: Vec<usize>,
    /// `[rows, steps]`; empty where every step is valid and none resets.
    flags: Vec<Vec<u8>>,
}

impl StepFlags {
    #[inline]
    pub(super) fn of(&self, timeline: TimelineId) -> Option<ArrayView2<'_, u8>> {
        let flags = Some(&self.flags[timeline]).filter(|flags| !flags.is_empty())?;
        Some(
            ArrayView2::from_shape((self.rows, self.steps[timeline]), flags).expect("it was sized"),
        )
    }

    /// Makes room for any flags of the last call's size. If that is refused, the call that needs
    /// the room asks again.
    #[inline]
    pub fn reserve(&mut self) {
        for (flags, steps) in self.flags.iter_mut().zip(&self.steps).skip(1) {
            flags.clear();
            let _ = flags.try_reserve(self.rows * steps);
        }
    }

    fn start(&mut self, timeline: TimelineId, value: u8) -> Result<&mut [u8]> {
        let (flags, count) = (&mut self.flags[timeline], self.rows * self.steps[timeline]);
        flags.try_reserve(count).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        flags.resize(count, value);
        Ok(flags)
    }

    /// Each row's leading steps are valid, as many as follow from its valid steps in the origin.
    fn derive(&mut self, timeline: TimelineId, kind: Timeline) -> Result<()> {
        let Some((origin, length)) = kind.origin() else { return Ok(()) };
        let (before, steps) = (self.steps[origin], self.steps[timeline]);
        if (self.flags[origin].is_empty() && before > 0) || self.rows * steps == 0 {
            return Ok(());
        }
        self.start(timeline, 0)?;
        let (earlier, [own, ..]) = self.flags.split_at_mut(timeline) else { unreachable!() };
        for (source, row) in earlier[origin].chunks(before.max(1)).zip(own.chunks_mut(steps)) {
            let valid = source.iter().filter(|&flags| flags & step::VALID != 0).count();
            row[..length.of(valid)].fill(step::VALID);
        }
        self.finish(timeline);
        Ok(())
    }

    fn finish(&mut self, timeline: TimelineId) {
        let flags = &mut self.flags[timeline];
        if flags.iter().all(|&flags| flags == step::VALID) {
            flags.clear();
        }
        for row in flags.chunks_mut(self.steps[timeline]) {
            if let Some(flags) = row.iter_mut().rfind(|flags| **flags & step::VALID != 0) {
                *flags |= step::LAST;
            }
        }
    }
}

impl<'a> Input<'a> {
    /// Checks the input against the model. Allocates only to grow `flags`.
    pub(crate) fn check<'b>(
        &'b self,
        model: &'b Model,
        flags: &'b mut StepFlags,
    ) -> Result<Batch<'b>> {
        self.check_shapes(model, flags)?;
        flags.flags.resize_with(flags.steps.len(), Vec::new);
        flags.flags.iter_mut().for_each(Vec::clear);
        for (timeline, &kind) in model.timelines().iter().enumerate() {
            match kind {
                Timeline::Input(_) => self.write_flags(model, timeline, flags)?,
                _ => flags.derive(timeline, kind)?,
            }
        }
        let batch = Batch::new(model, self, flags);
        (0..model.input_ports().len()).try_for_each(|input| batch.check_tokens(input))?;
        Ok(batch)
    }

    /// The shape of each of the model's outputs for this input.
    pub fn output_shapes(&self, model: &Model) -> Result<Vec<Vec<usize>>> {
        let mut flags = StepFlags::default();
        self.check_shapes(model, &mut flags)?;
        let batch = Batch::new(model, self, &flags);
        Ok(model.output_ports().iter().map(|port| batch.shape(port).to_vec()).collect())
    }

    /// Zeros in those shapes.
    pub(crate) fn new_outputs(&self, model: &Model) -> Result<NamedArrays> {
        let mut flags = StepFlags::default();
        self.check_shapes(model, &mut flags)?;
        Batch::new(model, self, &flags).zeros(model.output_ports())
    }

    /// Also notes the rows and the steps.
    fn check_shapes(&self, model: &Model, flags: &mut StepFlags) -> Result<()> {
        self.check_names(model)?;
        let ports = model.input_ports();
        let size = |input: usize| self.values_of(&ports[input]).size();
        flags.rows = size(0).0;
        limits::check("the batch size", limits::BATCH, flags.rows)?;
        model.count_steps(|input| size(input).1, &mut flags.steps);
        for &steps in &flags.steps {
            limits::check("the number of steps", limits::STEPS, steps)?;
        }
        for port in ports {
            self.check_array(port, (flags.rows, flags.steps[model.timeline_of(port)]))?;
        }
        if self.has_flags() && !ports.iter().any(|port| port.has_time) {
            let reason = "the model takes no sequence, so it takes no lengths, mask or resets";
            return Err(Error::Invalid(reason.into()));
        }
        model.check_steps(&flags.steps)?;
        self.state.map_or(Ok(()), |state| state.check(model, flags.rows))
    }

    /// The array of one input, batch-first. The names have been checked.
    #[inline]
    pub(super) fn values_of(&self, port: &Port) -> InputValues<'a> {
        self.part(port).and_then(|part| part.values(self.time_first)).expect("it was checked")
    }

    /// What can say which steps of an input count, each with whether it is time-first.
    fn settings(&self, port: &Port) -> impl Iterator<Item = (&Input<'a>, bool)> {
        let part = self.part(port).filter(|_| matches!(self.content, InputContent::Named(_)));
        let all = [Some(self).filter(|_| port.has_time), part].into_iter().flatten();
        all.filter(|it| it.has_flags()).map(|it| (it, it.time_first || self.time_first))
    }

    fn check_array(&self, port: &Port, (rows, steps): (usize, usize)) -> Result<()> {
        let (name, part) = (&port.name, self.part(port).expect("it was checked"));
        limits::check_values("the input", &[rows, steps, port.features])?;
        let fault = |reason: &str| Err(Error::Invalid(format!("`{name}` {reason}")));
        let (values, has_time) = match part.content {
            InputContent::Sequence(values) => (values, true),
            _ => (self.values_of(port), false),
        };
        let oriented = |time_first| if time_first { [steps, rows] } else { [rows, steps] };
        let [first, second] = oriented(has_time && (part.time_first || self.time_first));
        match (values, port.vocabulary) {
            _ if has_time && !port.has_time => {
                return fault("has no time axis; use `Input::vectors` or `Input::ids`");
            }
            _ if !has_time && (port.has_time || part.has_flags()) => {
                return fault("is given with no time axis, but needs one for that");
            }
            (InputValues::Features(view), None) if has_time => {
                Error::check_shape(name, &[first, second, port.features], view.shape())?;
            }
            (InputValues::Features(view), None) => {
                Error::check_shape(name, &[rows, port.features], &[view.dim().0, view.dim().2])?;
            }
            (InputValues::Tokens(view), Some(_)) => {
                let axes = 1 + usize::from(has_time);
                Error::check_shape(name, &[first, second][..axes], &view.shape()[..axes])?;
            }
            (InputValues::Features(_), Some(_)) => {
                return fault("goes to an embedding, so it takes integer tokens, not features");
            }
            (InputValues::Tokens(_), None) => {
                return fault("goes to no embedding, so it takes float features, not tokens");
            }
        }
        for (given, time_first) in self.settings(port) {
            for (what, flags) in [("mask", given.mask), ("resets", given.resets)] {
                let check = |view: ArrayView2<bool>| {
                    Error::check_shape(what, &oriented(time_first), view.shape())
                };
                flags.map_or(Ok(()), check)?;
            }
            if let Some(lengths) = given.lengths {
                Error::check_shape("lengths", &[rows], &[lengths.len()])?;
                if let Some(row) = lengths.iter().position(|&length| length > steps) {
                    return Err(Error::Length { row, length: lengths[row], steps });
                }
            }
        }
        Ok(())
    }

    fn write_flags(&self, model: &Model, timeline: TimelineId, all: &mut StepFlags) -> Result<()> {
        let size = (all.rows, all.steps[timeline]);
        let ports =
            model.input_ports().iter().filter(|port| model.masked_timeline_of(port) == timeline);
        let says = |port: &Port| port.padding.is_some() || self.settings(port).next().is_some();
        if size.0 * size.1 == 0 || !ports.clone().any(says) {
            return Ok(());
        }
        let storage = all.start(timeline, step::VALID)?;
        let mut flags = ArrayViewMut2::from_shape(size, storage).expect("just sized");
        let keep = |flags: &mut u8, valid: bool| *flags &= !step::VALID | u8::from(valid);
        for port in ports {
            match (self.values_of(port), port.padding) {
                (InputValues::Tokens(tokens), Some(Padding::Token(padding))) => {
                    flags.zip_mut_with(&tokens, |flags, &token| keep(flags, token != padding));
                }
                (InputValues::Features(features), Some(Padding::Value(padding))) => {
                    Zip::from(&mut flags).and(features.lanes(Axis(2))).for_each(|flags, lane| {
                        keep(flags, lane.iter().any(|&value| value != padding));
                    });
                }
                _ => {}
            }
            for (given, time_first) in self.settings(port) {
                let orient = |view: ArrayView2<'a, bool>| match time_first {
                    true => view.reversed_axes(),
                    false => view,
                };
                let lengths = given.lengths.unwrap_or_default();
                for (mut row, &length) in flags.outer_iter_mut().zip(lengths) {
                    row.slice_mut(s![length..]).map_inplace(|flags| keep(flags, false));
                }
                if let Some(mask) = given.mask.map(orient) {
                    flags.zip_mut_with(&mask, |flags, &valid| keep(flags, valid));
                }
                if let Some(resets) = given.resets.map(orient) {
                    model.check_resets(timeline)?;
                    let mark = |bit: u8| move |it: &mut u8, &set: &bool| *it |= bit * u8::from(set);
                    flags.zip_mut_with(&resets, mark(step::RESET_FORWARD));
                    let mut earlier = flags.slice_mut(s![.., ..-1]);
                    earlier.zip_mut_with(&resets.slice(s![.., 1..]), mark(step::RESET_REVERSE));
                }
            }
        }
        all.finish(timeline);
        Ok(())
    }
}

impl Model {
    /// Fails if a layer on this timeline cannot start afresh in the middle of a row.
    pub(crate) fn check_resets(&self, timeline: TimelineId) -> Result<()> {
        for (index, (layer, sources)) in self.outlines().iter().zip(self.sources()).enumerate() {
            let own = self.type_of(Value::Layer(index)).timeline;
            let Some(&source) = sources.first() else { continue };
            let read = self.type_of(source).timeline;
            let reason = match self.timelines()[own] {
                _ if self.timelines()[read] == Timeline::Padded(timeline)
                    && matches!(layer.time_rule(), TimeRule::Steps(_)) =>
                {
                    "reads across steps that are no longer masked"
                }
                _ if read != timeline => continue,
                _ if *layer == Operation::Hold.into() && self.stores_first_hidden(source) => {
                    "holds a stored initial state"
                }
                Timeline::Derived(..) => "changes the number of steps",
                _ if layer.as_recurrent().is_some() && sources.len() > 1 => "starts from a value",
                _ => continue,
            };
            let name = &self.names()[index];
            return Err(Error::Unsupported(format!(
                "layer `{name}` {reason}, so it takes no resets"
            )));
        }
        Ok(())
    }

    fn stores_first_hidden(&self, value: Value) -> bool {
        let Value::Layer(index) = value else { return false };
        self.outlines()[index].as_recurrent().is_some_and(|it| it.cells[0].first_hidden.is_some())
    }
}

impl Batch<'_> {
    fn check_tokens(&self, input: usize) -> Result<()> {
        let port = &self.model.input_ports()[input];
        let Some(vocabulary) = port.vocabulary else { return Ok(()) };
        let InputValues::Tokens(tokens) = self.values(input) else { return Ok(()) };
        let flags = self.flags(self.model.timeline_of(port));
        let stray = tokens.indexed_iter().find(|&(at, &token)| {
            token as usize >= vocabulary && flags.is_none_or(|flags| flags[at] & step::VALID != 0)
        });
        stray.map_or(Ok(()), |((row, step), &token)| {
            Err(Error::Token { row, step, token, vocabulary })
        })
    }
}
