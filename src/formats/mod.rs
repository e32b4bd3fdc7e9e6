//! Model files: each importer yields a [`Model`], or single tensors as the file stores them.

// Some of the shared parts serve only the optional formats.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

#[cfg(any(feature = "pytorch", feature = "keras", feature = "numpy"))]
mod archive;
mod atomic;
#[cfg(any(feature = "pytorch", feature = "onnx", feature = "keras", feature = "numpy"))]
mod bounds;
mod catalog;
mod chain;
#[cfg(any(feature = "onnx", feature = "keras"))]
mod draft;
#[cfg(feature = "keras")]
mod keras;
mod kind;
mod list;
mod names;
mod native;
#[cfg(feature = "numpy")]
mod numpy;
mod obstacles;
mod offer;
#[cfg(feature = "onnx")]
mod onnx;
mod options;
#[cfg(feature = "pytorch")]
mod pytorch;
mod safetensors;
mod selection;
mod state_dict;
mod stated;
mod suggest;
mod tensor;
mod weightless;

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use ndarray::{Array, ArrayD, Dimension};

use crate::{Error, Model, Precision, Result};
pub use atomic::AtomicFile;
use catalog::{Catalog, TensorInfo};
use chain::Chain;
use list::Item;
pub(crate) use native::{Attachments, Writer};
use offer::Offer;
pub use selection::Selection;
use stated::Stated;

/// An opened model file, from which the whole network, a list of layers or a tensor can be taken.
///
/// The file's kind comes from its content. Safetensors is always read; PyTorch pickles, ONNX, Keras
/// and `.npz` need the cargo features `pytorch`, `onnx`, `keras` and `numpy`. `Display` lists the
/// layers.
///
/// ```
/// use wgpu_rnn::{Activation, Model, Weights};
///
/// let file = Model::builder(3).gru(8).dense(2, Activation::Linear).build(0)?.to_bytes()?;
/// let model = Weights::from_bytes(file)?.model("gru_0,@last,dense_1:softmax")?;
/// assert_eq!(model.layers().len(), 3);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub struct Weights {
    source: Box<dyn ParsedFile>,
    /// Made when first needed, as loading a whole network does without them.
    offers: OnceLock<Vec<Offer>>,
    catalog: OnceLock<Catalog>,
}

/// A parsed file of one format.
trait ParsedFile: Send + Sync {
    /// The layers that a list can name, in the file's order.
    fn offers(&self) -> Vec<Offer>;

    /// Adds the layer at this index of [`offers`](Self::offers), which has no obstacle.
    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()>;

    /// The network, or [`Error::Unsupported`] with the reason that it does not load. The selection
    /// fixes only [`switches`](Self::switches).
    fn network(&self, selection: &Selection) -> Result<Model>;

    /// That of its models.
    fn precision(&self) -> Precision {
        Precision::F32
    }

    /// The names of the network's inputs and of its outputs.
    fn ports(&self) -> [Vec<String>; 2] {
        Default::default()
    }

    /// The inputs that pick a branch.
    fn switches(&self) -> Vec<String> {
        Vec::new()
    }

    /// The tensors that it stores, in the file's order.
    fn tensors(&self) -> Vec<TensorInfo>;

    /// The row-major values of the tensor at this index of [`tensors`](Self::tensors).
    fn tensor(&self, index: usize) -> Result<ArrayD<f32>>;

    /// Lines that suggest layer lists, from [`suggest`]. `weights` holds this source.
    fn suggestions(&self, _weights: &Weights) -> Vec<String> {
        Vec::new()
    }

    /// The other files that hold its weights.
    fn external_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

impl Weights {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = kind::check_folder(path).and_then(|()| read(path));
        bytes.and_then(|bytes| Self::parse(bytes.into(), Some(path))).map_err(|error| match error {
            Error::Format(reason) => Error::Format(format!("{}: {reason}", path.display())),
            other => other,
        })
    }

    /// Takes a file's content. ONNX weights that lie in a second file need [`open`](Self::open).
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::parse(bytes.into().into(), None)
    }

    fn parse(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        Ok(Self {
            source: kind::open(bytes, path)?,
            offers: OnceLock::new(),
            catalog: OnceLock::new(),
        })
    }

    fn offers(&self) -> &[Offer] {
        self.offers.get_or_init(|| self.source.offers())
    }

    fn catalog(&self) -> &Catalog {
        self.catalog.get_or_init(|| Catalog::new(self.source.tensors()))
    }

    /// Chains the layers that a list names, as in `conv:relu:padding=1,rnn:tanh,@mean,fc:softmax`.
    ///
    /// An entry is a name, and then any activations (the gates' second) and options, each after a
    /// colon. A name is a PyTorch module path, a Keras layer name or an ONNX node name; leading
    /// parts may be left off where the rest is unique. In its place may stand a layer without
    /// weights: `@last`, `@final`, `@first`, `@step=N`, `@mean`, `@max`, `@sum`, `@reverse`,
    /// `@flatten=STEPS`, `@max_pool=SIZE`, `@mean_pool=SIZE`, `@layer_norm`, `@rms_norm`, or an
    /// activation such as `@gelu`.
    ///
    /// What the file records about a layer holds. What it cannot record must be stated:
    ///
    /// - tanh or ReLU for `nn.RNN`, and the activations in a Keras weights-only file;
    /// - `layer_norm`, `rms_norm` or `prelu` for a module whose weight is a vector;
    /// - where they are not PyTorch's defaults, a norm's `epsilon=X`, a convolution's `groups=N`,
    ///   and a window's `stride=N`, `dilation=N` and `padding=N`, `padding=BEFORE=AFTER`, `same` or
    ///   `causal`;
    /// - `embedding` or `dense` for a lone matrix, where its place does not tell;
    /// - `mask=X` on the first entry, for the token or the value that marks padding;
    /// - `reverse` or `go_backwards`, and `merge=sum`, `mul`, `ave` or `concat`.
    pub fn model(&self, layers: &str) -> Result<Model> {
        let (mut chain, mut items) = (Chain::default(), list::parse(layers, self.offers())?);
        let mask = match items.first_mut() {
            Some(Item::Layer(_, stated)) => stated.options.mask.take(),
            _ => None,
        };
        for (position, item) in items.into_iter().enumerate() {
            match item {
                Item::Select(selector) => chain.select(selector)?,
                Item::Weightless(name, layer) => chain.push(&name, layer)?,
                Item::Layer(index, stated) => self.source.append(index, stated, &mut chain)?,
            }
            mask.filter(|_| position == 0).map_or(Ok(()), |mask| chain.state_mask(mask))?;
        }
        chain.finish()?.into_precision(self.source.precision())
    }

    /// The whole network, if the file describes one that can be imported. Otherwise the error
    /// is [`Error::Unsupported`]: it names what is in the way and lists the layers.
    pub fn network(&self) -> Result<Model> {
        self.network_with(&Selection::default())
    }

    /// [`network`](Self::network), or the part of it that a [`Selection`] chooses.
    pub fn network_with(&self, selection: &Selection) -> Result<Model> {
        let switches = self.switches();
        if let Some((name, _)) = selection.fixed.iter().find(|it| !switches.contains(&it.0)) {
            let reason =
                format!("no input {name:?} picks a branch; those that do are {switches:?}");
            return Err(Error::Invalid(reason));
        }
        self.source.network(selection).map_err(|error| match error {
            Error::Unsupported(reason) => {
                let advice = suggest::outputs(self, selection).unwrap_or_default();
                Error::Unsupported(format!("{reason}\n{self}{advice}"))
            }
            other => other,
        })
    }

    /// The name of each input that the file's network declares, whether or not it loads.
    pub fn inputs(&self) -> Vec<String> {
        let [inputs, _] = self.source.ports();
        inputs
    }

    /// Those of the inputs that are one integer and pick a branch of the network, such as a sample
    /// rate. Each needs [`Selection::fix`].
    pub fn switches(&self) -> Vec<String> {
        self.source.switches()
    }

    /// One float tensor in the file's own layout, as row-major f32.
    ///
    /// The name is one from [`tensors`](Self::tensors); leading parts may be left off where the
    /// rest is unique. An unknown or ambiguous name is [`Error::Invalid`], and so is a number of
    /// axes other than `D`'s; `IxDyn` takes any. Other values than floats are
    /// [`Error::Unsupported`].
    ///
    /// ```
    /// use wgpu_rnn::ndarray::Array2;
    /// use wgpu_rnn::{Model, Weights};
    ///
    /// let weights = Weights::from_bytes(Model::builder(3).gru(8).build(0)?.to_bytes()?)?;
    /// let input_weights: Array2<f32> = weights.tensor("weight_ih_l0")?;
    /// assert_eq!(input_weights.dim(), (24, 3));
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn tensor<D: Dimension>(&self, name: &str) -> Result<Array<f32, D>> {
        let index = self.catalog().find(name, D::NDIM)?;
        tensor::with_rank(self.source.tensor(index)?, name)
    }

    /// The name and shape of each float tensor, in the file's order.
    ///
    /// A name is a key of a safetensors file, the dotted path in a PyTorch file, the name of an
    /// ONNX initialiser or of a Constant node's output, or for Keras `layer/weight`, with an index
    /// for the weight where the file has no names. One that comes again gets `#` and a number.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        self.catalog().floats().map(|(name, shape)| (name.into(), shape.into())).collect()
    }

    /// The files other than the opened one that hold weights: an ONNX model's external data.
    pub fn external_files(&self) -> Vec<PathBuf> {
        self.source.external_files()
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&offer::listing(self.offers()))?;
        self.source.suggestions(self).iter().try_for_each(|line| write!(formatter, "\n{line}"))
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.offers().iter().map(|offer| &offer.name)).finish()
    }
}

impl Model {
    /// Reads a file that describes its network: one from [`save`](Self::save), ONNX or Keras. For
    /// any other file, and for part of a network, see [`Weights`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Weights::open(path)?.network()
    }

    /// [`load`](Self::load) from a file's content.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Weights::from_bytes(bytes)?.network()
    }

    /// Writes the model as safetensors, with its architecture in the metadata and PyTorch's names
    /// for its tensors, in the model's [precision](Self::precision). The file at `path` is replaced at once or not at all. A read-only file is
    /// refused, and so is the ending of another format, such as `.onnx` or `.pt`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let writer = Writer::new(self, &[], serde_json::Value::Null)?;
        writer.save(path.as_ref(), |write| self.unrounded_slices().try_for_each(write))
    }

    /// What [`save`](Self::save) writes. Equal models give equal bytes.
    ///
    /// ```
    /// use wgpu_rnn::Model;
    ///
    /// let model = Model::builder(3).lstm(8).build(0)?;
    /// assert_eq!(Model::from_bytes(model.to_bytes()?)?, model);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let writer = Writer::new(self, &[], serde_json::Value::Null)?;
        writer.to_bytes(|write| self.unrounded_slices().try_for_each(write))
    }

    /// The flat list without the matrices that are saved below f32.
    fn unrounded_slices(&self) -> impl Iterator<Item = &[f32]> {
        let all = self.parameters().into_iter().map(|parameter| parameter.range.start);
        all.filter(|&offset| self.rounding_at(offset).is_none())
            .map(|offset| self.flat_from(offset))
    }

    /// Reads one of our own files, with what it holds beside the model.
    pub(crate) fn from_bytes_with_extras(bytes: Vec<u8>) -> Result<(Self, Attachments)> {
        let (tensors, metadata) = safetensors::parse(bytes.into())?;
        let header = metadata.get(native::KEY).ok_or_else(|| {
            Error::Format("the file holds weights, but wgpu-rnn did not write it".into())
        })?;
        native::read(header, &native::join_int8(tensors)?)
    }
}

/// A file's content, with its path in any error.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|source| Error::Io { path: path.into(), source })
}

/// A file's own text, made safe to print: on one line, with no control codes, and not too long.
fn shown(text: &str) -> String {
    const LONGEST: usize = 400;
    let mut result = String::new();
    for character in text.chars().take(LONGEST) {
        match character {
            '\'' | '"' | '\\' => result.push(character),
            _ => result.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(LONGEST).is_some() {
        result.push('…');
    }
    result
}

/// The error for a file of a known kind whose content makes no sense.
pub(crate) fn damaged(kind: &str, reason: impl fmt::Display) -> Error {
    Error::Format(format!(
        "the {kind} file is cut short or damaged: {}",
        shown(&reason.to_string())
    ))
}

/// `name`, or if it is taken `name#2`, `name#3` and so on.
fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut result = name.to_string();
    // Starting from the count keeps many equal names from taking quadratic time.
    let mut number = if taken.len() < 64 { 1 } else { taken.len() };
    while !taken.insert(result.clone()) {
        number += 1;
        result = format!("{name}#{number}");
    }
    result
}
