//! Our own format: safetensors with PyTorch's tensor names, and the architecture as JSON in the
//! metadata.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use ndarray::{Array, Array1, CowArray, Dimension, IxDyn, aview1};
use safetensors::{Dtype, View};
use serde::{Deserialize, Serialize};

use super::offer::{Offer, Outline};
use super::state_dict::Tensors;
use super::tensor::Tensor;
use super::{Chain, Source, Stated, damaged, shown};
use crate::{
    Activation, Cell, Dense, Direction, Embedding, Error, Layer, Model, Padding, Recurrent, Result,
    Rule, Selector, limits,
};

/// The one metadata entry. Several would be written in no fixed order.
pub(super) const KEY: &str = "wgpu_rnn";
const VERSION: u64 = 1;
const EXTRA_PREFIX: &str = "__extra__.";

/// What a file holds beside its model, such as an optimiser's state.
#[derive(Debug, Default)]
pub(crate) struct Extras {
    pub tensors: BTreeMap<String, Vec<f32>>,
    /// An f64 may come back one unit in the last place off; store its bits where that matters.
    pub metadata: serde_json::Value,
}

#[derive(Deserialize)]
struct Versioned {
    format_version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format_version: u64,
    layers: Vec<(String, Record)>,
    padding: Option<Padding>,
    reversed_output: bool,
    extra: serde_json::Value,
}

/// A layer, with the name of a tensor in place of each array.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Record {
    Embedding { table: String },
    Dense { weights: String, bias: Option<String>, activation: Activation },
    Recurrent { direction: Direction, cells: Vec<CellRecord> },
    Activation(Activation),
    Select(Selector),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CellRecord {
    rule: Rule,
    clip: Option<f32>,
    input_weights: String,
    recurrent_weights: String,
    input_bias: Option<String>,
    recurrent_bias: Option<String>,
    projection: Option<String>,
    peepholes: Option<String>,
    first_hidden: Option<String>,
    first_cell: Option<String>,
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
        // PyTorch has two biases or none, so a lone one gets a partner that only PyTorch reads.
        match (&cell.input_bias, &cell.recurrent_bias) {
            (Some(bias), None) => drop(self.add("bias_hh", Array1::zeros(bias.len()))),
            (None, Some(bias)) => drop(self.add("bias_ih", Array1::zeros(bias.len()))),
            _ => {}
        }
        CellRecord {
            rule: cell.rule,
            clip: cell.clip,
            input_weights: self.add("weight_ih", cell.input_weights.view()),
            recurrent_weights: self.add("weight_hh", cell.recurrent_weights.view()),
            input_bias: self.optional("bias_ih", &cell.input_bias),
            recurrent_bias: self.optional("bias_hh", &cell.recurrent_bias),
            projection: self.optional("weight_hr", &cell.projection),
            peepholes: self.optional("peepholes", &cell.peepholes),
            first_hidden: self.optional("first_hidden", &cell.first_hidden),
            first_cell: self.optional("first_cell", &cell.first_cell),
        }
    }
}

/// The model's PyTorch modules: each layer alone, but for recurrent ones in a row under one name.
/// A name that comes again gets `#` and a number.
fn modules(model: &Model) -> Vec<(String, Range<usize>)> {
    let (names, layers) = (model.names(), model.layers());
    let mut modules: Vec<(String, Range<usize>)> = Vec::new();
    let mut used = HashSet::new();
    for (index, name) in names.iter().enumerate() {
        let stacks = |at: usize| names[at] == *name && layers[at].as_recurrent().is_some();
        match modules.last_mut() {
            Some((_, range)) if stacks(index) && stacks(index - 1) => range.end += 1,
            _ => modules.push((super::unique(name, &mut used), index..index + 1)),
        }
    }
    modules
}

pub(super) fn write(model: &Model, extras: &Extras) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    let mut layers = Vec::new();
    for (prefix, range) in modules(model) {
        writer.prefix = prefix;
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
        padding: model.padding(),
        reversed_output: model.has_reversed_output(),
        extra: extras.metadata.clone(),
    };
    let failed = |error: String| Error::Invalid(format!("the model cannot be written: {error}"));
    let header = serde_json::to_string(&header).map_err(|error| failed(error.to_string()))?;
    safetensors::serialize(writer.tensors, Some(HashMap::from([(KEY.into(), header)])))
        .map_err(|error| failed(error.to_string()))
}

/// The tensors that no layer has claimed yet. Each is claimed once, so the model is no larger
/// than the file.
struct Reader<'a>(HashMap<&'a str, &'a Tensor>);

impl Reader<'_> {
    fn take<D: Dimension>(&mut self, name: String) -> Result<Array<f32, D>> {
        let missing = || damaged("wgpu-rnn", format_args!("it has no tensor `{}`", shown(&name)));
        self.0.remove(&*name).ok_or_else(missing)?.read(&name)
    }

    fn optional<D: Dimension>(&mut self, name: Option<String>) -> Result<Option<Array<f32, D>>> {
        name.map(|name| self.take(name)).transpose()
    }

    fn layer(&mut self, record: Record) -> Result<Layer> {
        Ok(match record {
            Record::Embedding { table } => Embedding { table: self.take(table)? }.into(),
            Record::Dense { weights, bias, activation } => {
                Dense { weights: self.take(weights)?, bias: self.optional(bias)?, activation }
                    .into()
            }
            Record::Recurrent { direction, cells } => {
                let cells = cells.into_iter().map(|cell| self.cell(cell)).collect::<Result<_>>()?;
                Recurrent::from_cells(direction, cells)?.into()
            }
            Record::Activation(activation) => activation.into(),
            Record::Select(selector) => selector.into(),
        })
    }

    fn cell(&mut self, record: CellRecord) -> Result<Cell> {
        Ok(Cell {
            rule: record.rule,
            clip: record.clip,
            input_weights: self.take(record.input_weights)?,
            recurrent_weights: self.take(record.recurrent_weights)?,
            input_bias: self.optional(record.input_bias)?,
            recurrent_bias: self.optional(record.recurrent_bias)?,
            projection: self.optional(record.projection)?,
            peepholes: self.optional(record.peepholes)?,
            first_hidden: self.optional(record.first_hidden)?,
            first_cell: self.optional(record.first_cell)?,
        })
    }
}

/// `header` is the metadata under [`KEY`].
pub(super) fn read(header: &str, tensors: &Tensors) -> Result<(Model, Extras)> {
    let unreadable = |error| damaged("wgpu-rnn", error);
    let Versioned { format_version } = serde_json::from_str(header).map_err(unreadable)?;
    if format_version != VERSION {
        return Err(Error::Unsupported(format!(
            "the file has format version {format_version}, and this build reads version \
             {VERSION}; use a newer wgpu-rnn"
        )));
    }
    let header: Header = serde_json::from_str(header).map_err(unreadable)?;
    limits::check("the number of layers", limits::LAYERS, header.layers.len())?;
    let mut reader = Reader(tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect());
    let layers = header.layers.into_iter().map(|(name, record)| Ok((name, reader.layer(record)?)));
    let mut model = Model::named(layers.collect::<Result<Vec<_>>>()?)?;
    if let Some(padding) = header.padding {
        model = model.with_padding(padding)?;
    }
    if header.reversed_output {
        model = model.with_reversed_output()?;
    }
    let mut extras = Extras { metadata: header.extra, ..Extras::default() };
    for (name, tensor) in reader.0 {
        if let Some(short) = name.strip_prefix(EXTRA_PREFIX) {
            extras
                .tensors
                .insert(short.into(), tensor.read::<IxDyn>(name)?.into_raw_vec_and_offset().0);
        }
    }
    Ok((model, extras))
}

/// A model that was read from our own format.
pub(super) struct Saved(pub Model);

impl Source for Saved {
    fn offers(&self) -> Vec<Offer> {
        let offer = |(name, range): (String, Range<usize>)| {
            let mut outline = Outline::of(&self.0.layers()[range.start]);
            if let Some((_, outputs)) = &mut outline.widths {
                *outputs = self.0.widths()[range.end];
            }
            Offer { name, outline: Ok(outline) }
        };
        modules(&self.0).into_iter().map(offer).collect()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (name, range) = modules(&self.0).swap_remove(index);
        if let (0, Some(padding)) = (index, self.0.padding()) {
            chain.pad(&name, padding)?;
        }
        for layer in &self.0.layers()[range.clone()] {
            chain.push(&name, stated.reconcile(layer.clone(), &name)?)?;
        }
        if range.end == self.0.layers().len() && self.0.has_reversed_output() {
            chain.flip();
        }
        Ok(())
    }

    fn network(&self) -> Result<Model> {
        Ok(self.0.clone())
    }
}
