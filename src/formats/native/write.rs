//! Writing our own format, so that PyTorch loads what it can run and nothing else.

use std::collections::HashMap;
use std::path::Path;

use ndarray::{Array, Array1, Dimension};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::compact::{self, EncodedTensor};
use super::header::{CellRecord, GraphHeader, InputRecord, Record, VERSION};
use super::{EXTRA_PREFIX, KEY, modules};
use crate::formats::state_dict::CELL_TENSORS;
use crate::model::{CompactMatrix, Declared, LayerTraining};
use crate::{Activation, AtomicFile, Cell, Error, Layer, Model, Port, Precision, Result, Rule};

/// Endings from which other programs would expect another format.
const FOREIGN_ENDINGS: [&str; 18] = [
    "onnx", "ort", "pt", "pth", "pkl", "keras", "h5", "hdf5", "pb", "tflite", "gguf", "npy", "npz",
    "zip", "tar", "gz", "json", "csv",
];

/// In place of [`CELL_TENSORS`], for a cell that PyTorch would load and run as another one.
const OWN_NAMES: [&str; 5] =
    ["input_weights", "recurrent_weights", "input_bias", "recurrent_bias", "projection"];

/// Whether an `nn.RNN`, `nn.GRU` or `nn.LSTM` has the cells of this stack.
fn fits_pytorch(stack: &[Layer]) -> bool {
    let relu = Rule::Elman { activation: Activation::Relu };
    let cells = || stack.iter().filter_map(Layer::as_recurrent).flat_map(|layer| layer.cells());
    let is_plain = |cell: &Cell| {
        let has_initial_state = cell.first_hidden.is_some() || cell.first_cell.is_some();
        cell.clip.is_none() && cell.peepholes.is_none() && cell.heads == 1 && !has_initial_state
    };
    [Rule::ELMAN, relu, Rule::GRU, Rule::LSTM]
        .into_iter()
        .any(|rule| cells().all(|cell| cell.rule == rule && is_plain(cell)))
}

/// Takes the next values of a file.
pub(crate) type WriteValues<'a> = dyn FnMut(&[f32]) -> Result<()> + 'a;

/// A file of one model. Its values are streamed, so that writing takes no copy of them: first the
/// flat parameters that are f32, then any extra tensors, the arrays that are not trained, and lastly
/// the matrices below f32.
pub(crate) struct Writer {
    header: Vec<u8>,
    fixed: Vec<f32>,
    rounded: Vec<EncodedTensor>,
    bytes: usize,
}

/// The names and shapes of a model's tensors, as its layers are described.
#[derive(Default)]
struct TensorList {
    parameters: Vec<(String, Vec<usize>)>,
    fixed: Vec<(String, Array1<f32>)>,
    /// What stands before and after the role in the current layer's tensor names.
    prefix: String,
    ending: String,
    fits_pytorch: bool,
}

impl TensorList {
    /// They must come in their flat order.
    fn parameter<D: Dimension>(&mut self, role: &str, array: &Array<f32, D>) -> String {
        let name = format!("{}.{role}{}", self.prefix, self.ending);
        self.parameters.push((name.clone(), array.shape().to_vec()));
        name
    }

    fn optional<D: Dimension>(
        &mut self,
        role: &str,
        array: &Option<Array<f32, D>>,
    ) -> Option<String> {
        array.as_ref().map(|array| self.parameter(role, array))
    }

    fn fixed(&mut self, role: &str, array: &Array1<f32>) -> String {
        let name = format!("{}.{role}{}", self.prefix, self.ending);
        self.fixed.push((name.clone(), array.clone()));
        name
    }

    fn layer(&mut self, layer: &Layer, depth: usize) -> Record {
        self.ending.clear();
        match layer {
            Layer::Embedding(layer) => {
                Record::Embedding { table: self.parameter("weight", &layer.table) }
            }
            Layer::Dense(layer) => Record::Dense {
                weights: self.parameter("weight", &layer.weights),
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
            Layer::Convolution(layer) => Record::Convolution {
                weights: self.parameter("weight", &layer.weights),
                bias: self.optional("bias", &layer.bias),
                window: layer.window,
                groups: layer.groups,
                activation: layer.activation,
            },
            Layer::Norm(layer) => Record::Norm {
                kind: layer.kind,
                epsilon: layer.epsilon,
                scale: self.optional("weight", &layer.scale),
                shift: self.optional("bias", &layer.shift),
            },
            Layer::Rescale(layer) => Record::Rescale {
                scale: self.fixed("scale", &layer.scale),
                shift: self.fixed("shift", &layer.shift),
            },
            Layer::Prelu(layer) => {
                Record::Prelu { slopes: self.parameter("weight", &layer.slopes) }
            }
            Layer::Constant(layer) => {
                let add = if layer.trainable { Self::parameter } else { Self::fixed };
                Record::Constant {
                    values: add(self, "weight", &layer.values),
                    trainable: layer.trainable,
                }
            }
            Layer::Activation(activation) => Record::Activation(*activation),
            Layer::Dropout(rate) => Record::Dropout(*rate),
            Layer::Select(selector) => Record::Select(*selector),
            Layer::Operation(operation) => Record::Operation(*operation),
        }
    }

    fn cell(&mut self, cell: &Cell) -> CellRecord {
        let [input, recurrent, input_bias, recurrent_bias, projection] =
            if self.fits_pytorch { CELL_TENSORS } else { OWN_NAMES };
        // PyTorch has two biases or none, so a lone one gets a partner that only PyTorch reads.
        match (&cell.input_bias, &cell.recurrent_bias) {
            _ if !self.fits_pytorch => {}
            (Some(bias), None) => drop(self.fixed(recurrent_bias, &Array1::zeros(bias.len()))),
            (None, Some(bias)) => drop(self.fixed(input_bias, &Array1::zeros(bias.len()))),
            _ => {}
        }
        CellRecord {
            rule: cell.rule,
            clip: cell.clip,
            input_weights: self.parameter(input, &cell.input_weights),
            recurrent_weights: (!cell.recurrent_weights.is_empty())
                .then(|| self.parameter(recurrent, &cell.recurrent_weights)),
            input_bias: self.optional(input_bias, &cell.input_bias),
            recurrent_bias: self.optional(recurrent_bias, &cell.recurrent_bias),
            projection: self.optional(projection, &cell.projection),
            peepholes: self.optional("peepholes", &cell.peepholes),
            vectors: self.optional("vectors", &cell.vectors),
            heads: Some(cell.heads).filter(|&heads| heads > 1),
            equations: cell.custom.as_ref().map(|equations| (*equations.0).clone()),
            first_hidden: cell.first_hidden.as_ref().map(|array| self.fixed("first_hidden", array)),
            first_cell: cell.first_cell.as_ref().map(|array| self.fixed("first_cell", array)),
        }
    }
}

impl Writer {
    /// `extras` has the name and the length of each extra tensor, and `extra` goes with them.
    pub fn new(model: &Model, extras: &[(&str, usize)], extra: serde_json::Value) -> Result<Self> {
        let (mut tensors, mut layers) = (TensorList::default(), Vec::new());
        for (prefix, range) in modules(model) {
            tensors.prefix = prefix;
            tensors.fits_pytorch = fits_pytorch(&model.layers()[range.clone()]);
            for (depth, index) in range.enumerate() {
                let record = tensors.layer(&model.layers()[index], depth);
                layers.push((model.names()[index].clone(), record, model.sources()[index].clone()));
            }
        }
        let inputs = model.input_ports().iter().map(|port| {
            let Declared { name, features, has_time, padding, reads_padding, layout, lengths } =
                port.declared();
            let padding = padding.map(Into::into);
            InputRecord { name, features, has_time, padding, reads_padding, layout, lengths }
        });
        let mut output_layouts = Vec::from_iter(model.output_ports().iter().map(Port::own_layout));
        while output_layouts.pop_if(|layout| layout.is_none()).is_some() {}
        let training = (0..layers.len()).map(|index| (index, model.training_of(index)));
        let header = GraphHeader {
            format_version: VERSION,
            inputs: inputs.collect(),
            layers,
            outputs: model
                .output_ports()
                .iter()
                .map(|port| (port.name.clone(), port.value))
                .collect(),
            training: training.filter(|it| it.1 != LayerTraining::default()).collect(),
            output_layouts,
            reversed_output: model.has_reversed_output(),
            precision: Some(model.precision()).filter(|&it| it != Precision::F32),
            extra,
        };

        let (mut floats, mut rounded) = (Vec::new(), Vec::new());
        for ((name, shape), parameter) in tensors.parameters.into_iter().zip(model.parameters()) {
            let Some(format) = model.rounding_at(parameter.range.start) else {
                floats.push((name, shape));
                continue;
            };
            let matrix = CompactMatrix::new(format, model.flat_from(parameter.range.start))?;
            rounded.extend(compact::encode(&name, &shape, matrix.values));
        }
        // Wider elements come first, so that all are aligned.
        rounded.sort_by_key(|tensor| std::cmp::Reverse(tensor.dtype.bitsize()));

        let extras =
            extras.iter().map(|(name, length)| (format!("{EXTRA_PREFIX}{name}"), vec![*length]));
        let fixed = tensors.fixed.iter().map(|(name, array)| (name.clone(), vec![array.len()]));
        let mut end = 0;
        let floats = floats.into_iter().chain(extras).chain(fixed);
        let all = floats.map(|(name, shape)| (name, Dtype::F32, shape));
        let all = all.chain(rounded.iter().map(|it| (it.name.clone(), it.dtype, it.shape.clone())));
        let places = Vec::from_iter(all.map(|(name, dtype, shape)| {
            let start = end;
            end += shape.iter().product::<usize>() * (dtype.bitsize() / 8);
            (name, TensorInfo { dtype, shape, data_offsets: (start, end) })
        }));
        let failed = |error: &dyn std::fmt::Display| {
            Error::Invalid(format!("the model cannot be written: {error}"))
        };
        let entry = serde_json::to_string(&header).map_err(|error| failed(&error))?;
        let metadata = Metadata::new(Some(HashMap::from([(KEY.into(), entry)])), places);
        let mut text = serde_json::to_vec(&metadata.map_err(|error| failed(&error))?)
            .map_err(|error| failed(&error))?;
        // The container allows spaces here, so that the values are aligned.
        text.resize(text.len().next_multiple_of(8), b' ');
        let header = [&(text.len() as u64).to_le_bytes(), &text[..]].concat();
        let fixed = tensors.fixed.into_iter().flat_map(|(_, array)| array).collect();
        Ok(Self { bytes: header.len() + end, header, fixed, rounded })
    }

    /// Replaces the file at `path`. `values` writes the parameters and the extra tensors.
    pub fn save(
        &self,
        path: &Path,
        values: impl FnOnce(&mut WriteValues) -> Result<()>,
    ) -> Result<()> {
        let ending = path.extension().unwrap_or_default();
        if let Some(other) = FOREIGN_ENDINGS.iter().find(|other| ending.eq_ignore_ascii_case(other))
        {
            return Err(Error::Invalid(format!(
                "{}: models are saved as safetensors, and not as .{other}; end the name in .safetensors",
                path.display()
            )));
        }
        let mut fault = None;
        let written = AtomicFile::create(path)?.write(|file| {
            let mut put = |bytes: &[u8]| {
                file.write_all(bytes).map_err(|source| Error::Io { path: path.into(), source })
            };
            fault = self.stream(&mut put, values).err();
            fault.as_ref().map_or(Ok(()), |_| Err(std::io::ErrorKind::Other.into()))
        });
        fault.map_or(written, Err)
    }

    /// The same in memory.
    pub fn to_bytes(&self, values: impl FnOnce(&mut WriteValues) -> Result<()>) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        file.try_reserve_exact(self.bytes)
            .map_err(|error| Error::OutOfMemory(error.to_string()))?;
        let mut put = |bytes: &[u8]| {
            file.extend_from_slice(bytes);
            Ok(())
        };
        self.stream(&mut put, values)?;
        Ok(file)
    }

    fn stream(
        &self,
        put: &mut dyn FnMut(&[u8]) -> Result<()>,
        values: impl FnOnce(&mut WriteValues) -> Result<()>,
    ) -> Result<()> {
        put(&self.header)?;
        let mut bytes = [[0; 4]; 1 << 13];
        let mut write = |values: &[f32]| {
            values.chunks(bytes.len()).try_for_each(|piece| {
                bytes.iter_mut().zip(piece).for_each(|(to, value)| *to = value.to_le_bytes());
                put(bytes[..piece.len()].as_flattened())
            })
        };
        values(&mut write)?;
        write(&self.fixed)?;
        self.rounded.iter().try_for_each(|tensor| put(&tensor.bytes))
    }
}
