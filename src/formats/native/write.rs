//! Writing our own format, so that PyTorch loads what it can run and nothing else.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use ndarray::{Array, Array1, CowArray, Dimension, IxDyn, aview1};
use safetensors::{Dtype, View};

use super::{CellRecord, EXTRA_PREFIX, Extras, Header, KEY, Record, VERSION, modules};
use crate::formats::state_dict::CELL_TENSORS;
use crate::{Activation, AtomicFile, Cell, Error, Layer, Model, Result, Rule};

/// Endings from which other programs would expect another format.
const FOREIGN_ENDINGS: [&str; 18] = [
    "onnx", "ort", "pt", "pth", "pkl", "keras", "h5", "hdf5", "pb", "tflite", "gguf", "npy", "npz",
    "zip", "tar", "gz", "json", "csv",
];

/// In place of [`CELL_TENSORS`], for a cell that PyTorch would load and run as another one.
const OWN_NAMES: [&str; 5] =
    ["input_weights", "recurrent_weights", "input_bias", "recurrent_bias", "projection"];

/// Puts what [`write`] gave at `path`.
pub(crate) fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let ending = path.extension().unwrap_or_default();
    if let Some(other) = FOREIGN_ENDINGS.iter().find(|other| ending.eq_ignore_ascii_case(other)) {
        return Err(Error::Invalid(format!(
            "{}: models are saved as safetensors, and not as .{other}; end the name in .safetensors",
            path.display()
        )));
    }
    AtomicFile::create(path)?.write(|file| file.write_all(bytes))
}

/// Whether an `nn.RNN`, `nn.GRU` or `nn.LSTM` has the cells of this stack.
fn fits_pytorch(stack: &[Layer]) -> bool {
    let relu = Rule::Elman { activation: Activation::Relu };
    let cells = || stack.iter().filter_map(Layer::as_recurrent).flat_map(|layer| layer.cells());
    let is_plain = |cell: &Cell| {
        let has_initial_state = cell.first_hidden.is_some() || cell.first_cell.is_some();
        cell.clip.is_none() && cell.peepholes.is_none() && !has_initial_state
    };
    [Rule::ELMAN, relu, Rule::GRU, Rule::LSTM]
        .into_iter()
        .any(|rule| cells().all(|cell| cell.rule == rule && is_plain(cell)))
}

struct Stored<'a>(CowArray<'a, f32, IxDyn>);

impl View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let values = self.0.as_slice().expect("a model's arrays are row-major");
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn data_len(&self) -> usize {
        self.0.len() * size_of::<f32>()
    }
}

#[derive(Default)]
struct Writer<'a> {
    tensors: Vec<(String, Stored<'a>)>,
    /// What stands before and after the role in the current layer's tensor names.
    prefix: String,
    ending: String,
    fits_pytorch: bool,
}

impl<'a> Writer<'a> {
    fn add<D: Dimension>(&mut self, role: &str, array: impl Into<CowArray<'a, f32, D>>) -> String {
        let name = format!("{}.{role}{}", self.prefix, self.ending);
        self.tensors.push((name.clone(), Stored(array.into().into_dyn())));
        name
    }

    fn optional<D: Dimension>(
        &mut self,
        role: &str,
        array: &'a Option<Array<f32, D>>,
    ) -> Option<String> {
        array.as_ref().map(|array| self.add(role, array.view()))
    }

    fn layer(&mut self, layer: &'a Layer, depth: usize) -> Record {
        self.ending.clear();
        match layer {
            Layer::Embedding(layer) => {
                Record::Embedding { table: self.add("weight", layer.table.view()) }
            }
            Layer::Dense(layer) => Record::Dense {
                weights: self.add("weight", layer.weights.view()),
                bias: self.optional("bias", &layer.bias),
                activation: layer.activation,
            },
            Layer::Recurrent(layer) => {
                let cells = layer.cells().iter().enumerate().map(|(index, cell)| {
                    let reverse = if layer.is_reverse(index) { "_reverse" } else { "" };
                    self.ending = format!("_l{depth}{reverse}");
                    self.cell(cell)
                });
                Record::Recurrent { direction: layer.direction(), cells: cells.collect() }
            }
            Layer::Activation(activation) => Record::Activation(*activation),
            Layer::Select(selector) => Record::Select(*selector),
        }
    }

    fn cell(&mut self, cell: &'a Cell) -> CellRecord {
        let [input, recurrent, input_bias, recurrent_bias, projection] =
            if self.fits_pytorch { CELL_TENSORS } else { OWN_NAMES };
        // PyTorch has two biases or none, so a lone one gets a partner that only PyTorch reads.
        match (&cell.input_bias, &cell.recurrent_bias) {
            _ if !self.fits_pytorch => {}
            (Some(bias), None) => drop(self.add(recurrent_bias, Array1::zeros(bias.len()))),
            (None, Some(bias)) => drop(self.add(input_bias, Array1::zeros(bias.len()))),
            _ => {}
        }
        CellRecord {
            rule: cell.rule,
            clip: cell.clip,
            input_weights: self.add(input, cell.input_weights.view()),
            recurrent_weights: self.add(recurrent, cell.recurrent_weights.view()),
            input_bias: self.optional(input_bias, &cell.input_bias),
            recurrent_bias: self.optional(recurrent_bias, &cell.recurrent_bias),
            projection: self.optional(projection, &cell.projection),
            peepholes: self.optional("peepholes", &cell.peepholes),
            first_hidden: self.optional("first_hidden", &cell.first_hidden),
            first_cell: self.optional("first_cell", &cell.first_cell),
        }
    }
}

pub(crate) fn write(model: &Model, extras: &Extras) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    let mut layers = Vec::new();
    for (prefix, range) in modules(model) {
        writer.prefix = prefix;
        writer.fits_pytorch = fits_pytorch(&model.layers()[range.clone()]);
        for (depth, index) in range.enumerate() {
            layers
                .push((model.names()[index].clone(), writer.layer(&model.layers()[index], depth)));
        }
    }
    for (name, values) in &extras.tensors {
        let values = Stored(aview1(values).into_dyn().into());
        writer.tensors.push((format!("{EXTRA_PREFIX}{name}"), values));
    }
    let header = Header {
        format_version: VERSION,
        layers,
        padding: model.padding().map(Into::into),
        reversed_output: model.has_reversed_output(),
        extra: extras.metadata.clone(),
    };
    let failed = |error: String| Error::Invalid(format!("the model cannot be written: {error}"));
    let header = serde_json::to_string(&header).map_err(|error| failed(error.to_string()))?;
    safetensors::serialize(writer.tensors, Some(HashMap::from([(KEY.into(), header)])))
        .map_err(|error| failed(error.to_string()))
}
