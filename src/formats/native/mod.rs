//! Our own format: safetensors with PyTorch's tensor names, and the architecture as JSON in the
//! metadata.

mod compact;
mod header;
mod write;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use ndarray::{Array, Dimension, Ix2, IxDyn};

use super::offer::{Offer, OfferOutline};
use super::state_dict::DictEntries;
use super::tensor::StoredTensor;
use super::{Chain, Stated, damaged, shown};
use crate::model::{Declared, Node};
use crate::{
    Cell, Constant, Convolution, Dense, Embedding, Equations, Error, Layer, Model, Norm, Prelu,
    Recurrent, Rescale, Result, Value, limits,
};
pub(super) use compact::join_int8;
use header::{CellRecord, ChainHeader, GraphHeader, InputRecord, Record, VERSION, Versioned};
pub(crate) use write::Writer;

/// The one metadata entry. Several would be written in no fixed order.
pub(super) const KEY: &str = "wgpu_rnn";
const EXTRA_PREFIX: &str = "__extra__.";

/// What a file holds beside its model, such as an optimiser's state.
#[derive(Debug, Default)]
pub(crate) struct Attachments {
    pub tensors: BTreeMap<String, Vec<f32>>,
    /// An f64 may come back one unit in the last place off; store its bits where that matters.
    pub metadata: serde_json::Value,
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
            Some((_, range))
                if stacks(index)
                    && stacks(index - 1)
                    && model.sources()[index] == [Value::Layer(index - 1)] =>
            {
                range.end += 1
            }
            _ => modules.push((super::unique(name, &mut used), index..index + 1)),
        }
    }
    modules
}

/// The tensors that no layer has claimed yet. Each is claimed once, so the model is no larger
/// than the file.
struct Reader<'a>(HashMap<&'a str, &'a StoredTensor>);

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
            Record::Dropout(rate) => Layer::Dropout(rate),
            Record::Select(selector) => selector.into(),
            Record::Convolution { weights, bias, window, groups, activation } => {
                let (weights, bias) = (self.take(weights)?, self.optional(bias)?);
                Convolution { weights, bias, window, groups, activation }.into()
            }
            Record::Norm { kind, epsilon, scale, shift } => {
                Norm { kind, epsilon, scale: self.optional(scale)?, shift: self.optional(shift)? }
                    .into()
            }
            Record::Rescale { scale, shift } => {
                Rescale { scale: self.take(scale)?, shift: self.take(shift)? }.into()
            }
            Record::Prelu { slopes } => Prelu { slopes: self.take(slopes)? }.into(),
            Record::Constant { values, trainable } => {
                Constant { values: self.take(values)?, trainable }.into()
            }
            Record::Operation(operation) => operation.into(),
        })
    }

    fn graph(&mut self, mut header: GraphHeader) -> Result<(Model, bool, serde_json::Value)> {
        limits::check("the number of layers", limits::LAYERS, header.layers.len())?;
        let inputs = header.inputs.into_iter().map(|record| {
            let InputRecord { name, features, has_time, padding, reads_padding, layout, lengths } =
                record;
            let padding = padding.map(Into::into);
            Declared { name, features, has_time, padding, reads_padding, layout, lengths }
        });
        let node = |(index, (name, record, sources))| {
            let training = header.training.remove(&index).unwrap_or_default();
            Ok(Node { name, layer: self.layer(record)?, sources, training })
        };
        let nodes = header.layers.into_iter().enumerate().map(node).collect::<Result<_>>()?;
        let model = Model::assemble(inputs.collect(), nodes, header.outputs)?.with_output_layouts(
            header.output_layouts.into_iter().chain(std::iter::repeat(None)),
        )?;
        // Rounding changes nothing in a file that was written so, and makes sure of any other.
        let model = model.into_precision(header.precision.unwrap_or_default())?;
        Ok((model, header.reversed_output, header.extra))
    }

    fn chain(&mut self, header: ChainHeader) -> Result<(Model, bool, serde_json::Value)> {
        limits::check("the number of layers", limits::LAYERS, header.layers.len())?;
        let layers =
            header.layers.into_iter().map(|(name, record)| Ok((name, self.layer(record)?)));
        let model = Model::named(layers.collect::<Result<Vec<_>>>()?)?;
        let model =
            header.padding.into_iter().map(Into::into).try_fold(model, Model::with_padding)?;
        Ok((model, header.reversed_output, header.extra))
    }

    fn cell(&mut self, record: CellRecord) -> Result<Cell> {
        let (input_weights, heads) =
            (self.take::<Ix2>(record.input_weights)?, record.heads.unwrap_or(1));
        let no_rows = Array::zeros((0, input_weights.nrows() / record.rule.gates() / heads.max(1)));
        Ok(Cell {
            rule: record.rule,
            custom: record.equations.map(Equations::checked).transpose()?,
            heads,
            clip: record.clip,
            input_weights,
            recurrent_weights: self.optional(record.recurrent_weights)?.unwrap_or(no_rows),
            vectors: self.optional(record.vectors)?,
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
pub(super) fn read(header: &str, tensors: &DictEntries) -> Result<(Model, Attachments)> {
    let unreadable = |error| damaged("wgpu-rnn", error);
    let Versioned { format_version } = serde_json::from_str(header).map_err(unreadable)?;
    let mut reader = Reader(tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect());
    let (model, reversed_output, metadata) = match format_version {
        1 => reader.chain(serde_json::from_str(header).map_err(unreadable)?)?,
        VERSION => reader.graph(serde_json::from_str(header).map_err(unreadable)?)?,
        _ => {
            return Err(Error::Unsupported(format!(
                "the file has format version {format_version}, and this build reads versions 1 to \
                 {VERSION}; use a newer wgpu-rnn"
            )));
        }
    };
    let model = if reversed_output { model.with_reversed_output()? } else { model };
    let mut extras = Attachments { metadata, ..Attachments::default() };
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

impl Saved {
    pub fn offers(&self) -> Vec<Offer> {
        let offer = |(name, range): (String, Range<usize>)| {
            let mut outline = OfferOutline::of(&self.0.layers()[range.start]);
            if let Some((_, outputs)) = &mut outline.widths {
                *outputs = self.0.widths()[range.end];
            }
            let outline = match self.0.sources()[range.start].len() {
                0 => Err("it is a constant, and each layer of a list reads the one before".into()),
                1 => Ok(outline),
                count => Err(format!("it reads {count} values, and a list gives each layer one")),
            };
            Offer::new(name, outline)
        };
        modules(&self.0).into_iter().map(offer).collect()
    }

    pub fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (name, range) = modules(&self.0).swap_remove(index);
        if let [Value::Input(input), ..] = self.0.sources()[range.start][..]
            && let Some(padding) = self.0.input_ports()[input].padding
        {
            chain.pad(&name, padding)?;
        }
        for index in range.clone() {
            let layer = stated.reconcile(self.0.layers()[index].clone(), &name)?;
            chain.push_trained(&name, layer, self.0.training_of(index))?;
        }
        if self.0.has_reversed_output() && self.ends_with_steps(Value::Layer(range.end - 1)) {
            chain.flip();
        }
        Ok(())
    }

    /// Whether `value` is an output with a time axis that no layer reads.
    fn ends_with_steps(&self, value: Value) -> bool {
        self.0.output_ports().iter().any(|output| output.value == value && output.has_time)
            && self.0.sources().iter().all(|sources| !sources.contains(&value))
    }
}
