//! Writes a model as an ONNX graph of standard operators.

mod activation;
mod layers;
mod nodes;
mod ports;
mod proto;
mod recurrent;
mod refusals;
mod window;

use std::path::Path;

use prost::Message;

use crate::{AtomicFile, Error, Model, Port, Result, Value};
use layers::Layers;
use nodes::NodeWriter;
use proto::{Dimension, OperatorSet, ValueInfo, data_type};

/// The first with LayerNormalization, and the version of the format that came with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

impl Model {
    /// Writes the model as ONNX, in opset 17. Inputs and outputs keep their names and
    /// [layouts](Port::layout), with a free batch size and length; tokens and lengths are int64.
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
        let layers = needed_layers(self);
        refusals::check(self, &layers)?;
        let file = proto::ModelMessage {
            ir_version: IR_VERSION,
            producer_name: env!("CARGO_PKG_NAME").into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: graph(self, &layers),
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

fn graph(model: &Model, needed: &[usize]) -> proto::GraphMessage {
    let ([inputs, outputs], lengths) = (ports::written(model), ports::lengths(model));
    let name = |port: &Port| port.name.clone();
    let names = inputs.iter().chain(&outputs).map(name);
    let nodes = NodeWriter::new(names.chain(lengths.iter().copied().cloned()));
    let mut layers = Layers::new(model, &nodes, &inputs);
    needed.iter().for_each(|&index| layers.write(index));
    for port in &outputs {
        nodes.enter(&port.name);
        let y = layers.zeroed(port.value);
        nodes.give(
            port,
            if port.has_time && model.has_reversed_output() { nodes.reverse(y) } else { y },
        );
    }
    let declare = |port| ports::declare(model, port);
    let declare_lengths =
        |name: &String| ValueInfo::new(name, data_type::INT64, vec![Dimension::free("batch")]);
    proto::GraphMessage {
        name: "model".into(),
        input: inputs.iter().map(declare).chain(lengths.into_iter().map(declare_lengths)).collect(),
        output: outputs.iter().map(declare).collect(),
        ..nodes.finish(outputs.iter().map(name))
    }
}
