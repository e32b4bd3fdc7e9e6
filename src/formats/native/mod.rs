//! Our own format: safetensors with PyTorch's tensor names, and the architecture as JSON in the
//! metadata.

mod write;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use ndarray::{Array, Dimension, IxDyn};
use serde::{Deserialize, Serialize};

use super::offer::{Offer, Outline};
use super::state_dict::Tensors;
use super::tensor::Tensor;
use super::{Chain, InputLayout, Source, Stated, damaged, shown};
use crate::{
    Activation, Cell, Dense, Direction, Embedding, Error, Layer, Model, Padding, Recurrent, Result,
    Rule, Selector, limits,
};
pub(crate) use write::{save, write};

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
    padding: Option<PaddingRecord>,
    reversed_output: bool,
    extra: serde_json::Value,
}

/// JSON has no infinite numbers, so those get names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PaddingRecord {
    Token(u32),
    Value(f32),
    Infinity,
    NegativeInfinity,
}

impl From<Padding> for PaddingRecord {
    fn from(padding: Padding) -> Self {
        match padding {
            Padding::Token(token) => Self::Token(token),
            Padding::Value(f32::INFINITY) => Self::Infinity,
            Padding::Value(f32::NEG_INFINITY) => Self::NegativeInfinity,
            Padding::Value(value) => Self::Value(value),
        }
    }
}

impl From<PaddingRecord> for Padding {
    fn from(record: PaddingRecord) -> Self {
        match record {
            PaddingRecord::Token(token) => Self::Token(token),
            PaddingRecord::Value(value) => Self::Value(value),
            PaddingRecord::Infinity => Self::Value(f32::INFINITY),
            PaddingRecord::NegativeInfinity => Self::Value(f32::NEG_INFINITY),
        }
    }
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
        model = model.with_padding(padding.into())?;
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
            Offer::new(name, Ok(outline))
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

    fn network(&self) -> Result<(Model, InputLayout)> {
        Ok((self.0.clone(), InputLayout::BatchFirst))
    }
}
