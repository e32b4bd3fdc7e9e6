//! Writes a model as an ONNX graph of standard operators.

mod activation;
mod layers;
mod nodes;
mod proto;
mod recurrent;
mod refusals;
mod window;

use std::path::Path;

use prost::Message;

use crate::model::Timeline;
use crate::{AtomicFile, Error, InputLayout, Model, Port, Result, Value};
use layers::Layers;
use nodes::{Edge, NodeWriter};
use proto::{Dimension, OperatorSet, ValueInfo, data_type};

/// The first with LayerNormalization, and the version of the format that came with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

impl Model {
    /// Writes the model as ONNX, in opset 17. Inputs and outputs keep their names, and are
    /// batch-first with a free batch size and length; tokens are int64.
    ///
    /// The file at `path` is replaced at once or not at all, and an ending other than `.onnx` is
    /// refused. If ONNX cannot express the model, [`Error::Unsupported`] names all that is in the
    /// way: a padding value, a projection, a cell or a cell's activation that it lacks, or more
    /// than 2 GB of weights.
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("onnx")) {
            let path = path.display();
            return Err(Error::Invalid(format!("{path}: an ONNX file's name must end in .onnx")));
        }
        let bytes = self.to_onnx()?;
        AtomicFile::create(path)?.write(|file| file.write_all(&bytes))
    }

    /// What [`save_onnx`](Self::save_onnx) writes. Equal models give equal bytes.
    ///
    /// ```
    /// use wgpu_rnn::Model;
    ///
    /// let model = Model::builder(3).lstm(8).build(0)?;
    /// assert_eq!(Model::from_bytes(model.to_onnx()?)?, model);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        self.to_onnx_with_layout(InputLayout::BatchFirst)
    }

    /// [`to_onnx`](Self::to_onnx), with the sequences among the inputs and outputs in this layout.
    /// [`InputLayout::OneStep`] is refused.
    pub fn to_onnx_with_layout(&self, layout: InputLayout) -> Result<Vec<u8>> {
        if layout == InputLayout::OneStep {
            let reason =
                "a model is written batch-first or time-first, and not for one step a call";
            return Err(Error::Unsupported(reason.into()));
        }
        let layers = needed_layers(self);
        refusals::check(self, &layers)?;
        let file = proto::Model {
            ir_version: IR_VERSION,
            producer_name: env!("CARGO_PKG_NAME").into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: graph(self, &layers, layout == InputLayout::TimeFirst),
            opset_import: OperatorSet { domain: String::new(), version: OPSET },
        };
        let size = file.encoded_len() as u64;
        Error::check_limit("the size of the ONNX file in bytes", refusals::MOST_BYTES, size)?;
        Ok(file.encode_to_vec())
    }
}

/// The indices of the layers that an output depends on, in order.
fn needed_layers(model: &Model) -> Vec<usize> {
    let mut is_needed = vec![false; model.layers().len()];
    let mut pending = Vec::from_iter(model.output_ports().iter().map(|port| port.value));
    while let Some(value) = pending.pop() {
        if let Value::Layer(index) = value
            && !std::mem::replace(&mut is_needed[index], true)
        {
            pending.extend(&model.sources()[index]);
        }
    }
    (0..is_needed.len()).filter(|&index| is_needed[index]).collect()
}

fn graph(model: &Model, needed: &[usize], is_time_first: bool) -> proto::Graph {
    let (inputs, outputs) = (model.input_ports(), model.output_ports());
    let name = |port: &Port| port.name.clone();
    let nodes = NodeWriter::new(inputs.iter().chain(outputs).map(name));
    // Between a port's layout and the time-first one inside, in either direction.
    let swap = |port: &Port, x: Edge| match port.vocabulary {
        _ if is_time_first || !port.has_time => x,
        Some(_) => nodes.transpose(x, &[1, 0]),
        None => nodes.transpose(x, &[1, 0, 2]),
    };
    let read = |port: &Port| {
        nodes.enter(&port.name);
        swap(port, nodes.named(&port.name))
    };
    let mut layers = Layers::new(model, &nodes, inputs.iter().map(read).collect());
    needed.iter().for_each(|&index| layers.write(index));
    for port in outputs {
        nodes.enter(&port.name);
        let y = layers.id(port.value);
        let y = if port.has_time && model.has_reversed_output() { nodes.reverse(y) } else { y };
        nodes.push("Identity", &[swap(port, y)], &[nodes.named(&port.name)], Vec::new());
    }
    let declare_all =
        |ports: &[Port]| ports.iter().map(|port| declare(model, port, is_time_first)).collect();
    proto::Graph {
        name: "model".into(),
        input: declare_all(inputs),
        output: declare_all(outputs),
        ..nodes.finish(outputs.iter().map(name))
    }
}

fn declare(model: &Model, port: &Port, is_time_first: bool) -> ValueInfo {
    let timeline = model.timeline_of(port);
    let mut shape = vec![Dimension::free("batch")];
    if port.has_time {
        let steps = match model.timelines()[timeline] {
            Timeline::Fixed(steps) => Dimension::fixed(steps),
            _ if timeline == model.main_timeline() => Dimension::free("time"),
            _ => Dimension::free(format!("time_{timeline}")),
        };
        shape.insert(usize::from(!is_time_first), steps);
    }
    if port.vocabulary.is_some() {
        return ValueInfo::new(&port.name, data_type::INT64, shape);
    }
    shape.push(Dimension::fixed(port.features));
    ValueInfo::new(&port.name, data_type::FLOAT, shape)
}
