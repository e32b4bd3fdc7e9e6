//! Between each port's own layout and the time-first one inside the graph.

use super::nodes::{Edge, NodeWriter};
use super::proto::{Dimension, ValueInfo, data_type};
use crate::model::Timeline;
use crate::{Layer, Model, Operation, Port, PortAxis};

/// The ports as they are written. A stream's file passed one step and its state in each call; with
/// that state folded in, only whole sequences make sense.
pub(super) fn written(model: &Model) -> [Vec<Port>; 2] {
    let is_step = |port: &Port| port.has_time && !port.layout.contains(&PortAxis::Time);
    let is_stream = model.input_ports().iter().any(is_step)
        && !model.states().is_empty()
        && model.check_streamable().is_ok();
    let written = |port: &Port| match is_stream {
        true => Port { layout: port.batch_first(), ..port.clone() },
        false => port.clone(),
    };
    [model.input_ports(), model.output_ports()].map(|ports| ports.iter().map(written).collect())
}

/// A port's axes, with one each for the rows and the steps, and how they relate to those inside.
struct PortAxes {
    axes: Vec<PortAxis>,
    /// The indices of the axes for time, the batch, and the features from the outermost on.
    order: Vec<usize>,
    /// The places inside of the time and batch axes that the port lacks.
    missing: Vec<i64>,
    /// The sizes of its feature axes, in that order.
    features: Vec<usize>,
}

impl PortAxes {
    fn of(port: &Port) -> Self {
        use PortAxis::{Batch, BatchTime, Features, Time, TimeBatch};
        let axes = Vec::from_iter(port.layout.iter().flat_map(|&axis| match axis {
            BatchTime => vec![Batch, Time],
            TimeBatch => vec![Time, Batch],
            other => vec![other],
        }));
        let mut order = Vec::from_iter(0..axes.len());
        order.sort_by_key(|&index| match axes[index] {
            Features { stride, .. } => (2, usize::MAX - stride),
            Batch => (1, 0),
            _ => (0, 0),
        });
        let outer = &[Time, Batch][usize::from(!port.has_time)..];
        let missing = (0..).zip(outer).filter(|(_, axis)| !axes.contains(axis)).map(|it| it.0);
        let features = order.iter().filter_map(|&index| match axes[index] {
            Features { size, .. } => Some(size),
            _ => None,
        });
        Self { missing: missing.collect(), features: features.collect(), axes, order }
    }
}

impl NodeWriter {
    fn permute(&self, x: Edge, order: &[usize]) -> Edge {
        let order = Vec::from_iter(order.iter().map(|&axis| axis as i64));
        if order.is_sorted() { x } else { self.transpose(x, &order) }
    }

    /// Gives `x` other feature axes, after those for time and the batch.
    fn refold(&self, port: &Port, x: Edge, [from, to]: [&[usize]; 2]) -> Edge {
        let outer = vec![0; 1 + usize::from(port.has_time)];
        if from == to { x } else { self.reshape(x, &[&outer, to].concat()) }
    }

    fn with_axes(&self, operator: &str, x: Edge, axes: &[i64]) -> Edge {
        if axes.is_empty() { x } else { self.apply(operator, &[x, self.list(axes)]) }
    }

    /// An input as the layers take it; with one row if it has no batch axis.
    pub fn read(&self, port: &Port) -> Edge {
        self.enter(&port.name);
        let PortAxes { order, missing, features, .. } = PortAxes::of(port);
        let x = self.with_axes("Unsqueeze", self.permute(self.named(&port.name), &order), &missing);
        let inside = Vec::from_iter(port.vocabulary.is_none().then_some(port.features));
        self.refold(port, x, [&features, &inside])
    }

    /// Makes `y` an output.
    pub fn give(&self, port: &Port, y: Edge) {
        let PortAxes { axes, order, missing, features } = PortAxes::of(port);
        let y = self.with_axes(
            "Squeeze",
            self.refold(port, y, [&[port.features], &features]),
            &missing,
        );
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|&place| order[place]);
        let mut y = self.permute(y, &back);
        if axes.len() > port.layout.len() {
            let size = |axis: &PortAxis| match *axis {
                PortAxis::Features { size, .. } => size as i64,
                _ => -1,
            };
            y = self
                .apply("Reshape", &[y, self.list(&Vec::from_iter(port.layout.iter().map(size)))]);
        }
        self.push("Identity", &[y], &[self.named(&port.name)], Vec::new());
    }
}

pub(super) fn declare(model: &Model, port: &Port) -> ValueInfo {
    let timeline = model.masked_timeline_of(port);
    let flattened = model.layers().iter().zip(model.sources()).find_map(|pair| match pair {
        (&Layer::Operation(Operation::Flatten(steps)), sources) => {
            (model.type_of(sources[0]).timeline == model.timeline_of(port))
                .then_some(Timeline::Fixed(steps))
        }
        _ => None,
    });
    let dimension =
        |axis: &PortAxis| match (*axis, flattened.unwrap_or(model.timelines()[timeline])) {
            (PortAxis::Features { size, .. }, _) | (PortAxis::Time, Timeline::Fixed(size)) => {
                Dimension::fixed(size)
            }
            (PortAxis::Batch, _) => Dimension::free("batch"),
            (PortAxis::Time, _) if timeline == model.main_timeline() => Dimension::free("time"),
            (PortAxis::Time, _) => Dimension::free(format!("time_{timeline}")),
            _ => Dimension::free(format!("batch_by_time_{timeline}")),
        };
    let kind = if port.vocabulary.is_some() { data_type::INT64 } else { data_type::FLOAT };
    ValueInfo::new(&port.name, kind, port.layout.iter().map(dimension).collect())
}

/// The names of the inputs that hold lengths, each once.
pub(super) fn lengths(model: &Model) -> Vec<&String> {
    let mut names = Vec::from_iter(model.input_ports().iter().flat_map(|port| &port.lengths));
    names.sort();
    names.dedup();
    names
}

impl Model {
    /// The name of the input whose lengths mask a value.
    pub(super) fn lengths_of(&self, value: crate::Value) -> Option<&String> {
        let timeline = self.type_of(value).timeline;
        let ports = self.input_ports().iter();
        ports
            .filter(|port| self.masked_timeline_of(port) == timeline)
            .find_map(|it| it.lengths.as_ref())
    }
}
