//! The words of a list's entry that are no activations, such as `stride=2` or `layer_norm`.

use std::str::FromStr;

use super::{Chain, shown};
use crate::{Direction, Error, Layer, Merge, Operation, Result, Window};

pub(super) const OPTIONS: &str = "stride=N, dilation=N, padding=N, padding=BEFORE=AFTER, same, \
                                  causal, groups=N, epsilon=X, mask=X, reverse, go_backwards, \
                                  merge=M, embedding, dense, layer_norm, rms_norm, batch_norm and \
                                  prelu";

const KINDS: [&str; 6] = ["embedding", "dense", "layer_norm", "rms_norm", "batch_norm", "prelu"];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ItemOptions {
    /// One of [`KINDS`].
    pub kind: Option<&'static str>,
    pub epsilon: Option<f32>,
    pub groups: Option<usize>,
    /// The token or the value that marks a step of the input as padding.
    pub mask: Option<f32>,
    backwards: Option<Backwards>,
    merge: Option<Merge>,
    stride: Option<usize>,
    dilation: Option<usize>,
    padding: Option<WindowPadding>,
}

/// How a layer that runs from the last step to the first hands its steps on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Backwards {
    /// `reverse`: in the input's order.
    InOrder,
    /// `go_backwards`: last to first, as Keras does.
    Flipped,
}

#[derive(Clone, Copy, Debug)]
enum WindowPadding {
    Steps(usize, usize),
    Same,
    Causal,
}

/// Splits `key=value`. The key is in lower case, and the value is empty if there is none.
pub(super) fn split(word: &str) -> (String, &str) {
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    (key.trim().to_ascii_lowercase(), value.trim())
}

/// The error for a word that should have had this form.
pub(super) fn malformed(word: &str, form: &str) -> Error {
    Error::Invalid(format!("`{}` in the layer list must be {form}", shown(word.trim())))
}

/// The value of `key=N`.
pub(super) fn count(word: &str) -> Result<usize> {
    let (key, value) = split(word);
    let count = value.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| malformed(word, &format!("`{key}=N`, with a whole number above zero")))
}

impl ItemOptions {
    /// Takes `word` if it is an option, and tells whether it is.
    pub fn read(&mut self, word: &str) -> Result<bool> {
        let (key, value) = split(word);
        let bare = || if word.contains('=') { Err(malformed(word, &key)) } else { Ok(()) };
        let is_repeated = match &*key {
            "stride" => self.stride.replace(count(word)?).is_some(),
            "dilation" => self.dilation.replace(count(word)?).is_some(),
            "groups" => self.groups.replace(count(word)?).is_some(),
            "epsilon" => {
                let epsilon = f32::from_str(value).ok().filter(|it| it.is_normal() && *it > 0.0);
                let error = || malformed(word, "`epsilon=X`, with a finite number above zero");
                self.epsilon.replace(epsilon.ok_or_else(error)?).is_some()
            }
            "padding" => {
                let (before, after) = value.split_once('=').unwrap_or((value, value));
                let (Ok(before), Ok(after)) = (before.trim().parse(), after.trim().parse()) else {
                    let forms = "`padding=N`, `padding=BEFORE=AFTER`, `same` or `causal`";
                    return Err(malformed(word, forms));
                };
                self.padding.replace(WindowPadding::Steps(before, after)).is_some()
            }
            "mask" => {
                let mask = f32::from_str(value).ok().filter(|it| !it.is_nan());
                let error = || malformed(word, "`mask=X`, with a token or a number");
                self.mask.replace(mask.ok_or_else(error)?).is_some()
            }
            "merge" => {
                let merge = match &*value.to_ascii_lowercase() {
                    "concat" => Merge::Concat,
                    "sum" => Merge::Sum,
                    "mul" => Merge::Product,
                    "ave" => Merge::Mean,
                    _ => return Err(malformed(word, "`merge=concat`, `sum`, `mul` or `ave`")),
                };
                self.merge.replace(merge).is_some()
            }
            "reverse" => bare().map(|()| self.backwards.replace(Backwards::InOrder).is_some())?,
            "go_backwards" => {
                bare().map(|()| self.backwards.replace(Backwards::Flipped).is_some())?
            }
            "same" => bare().map(|()| self.padding.replace(WindowPadding::Same).is_some())?,
            "causal" => bare().map(|()| self.padding.replace(WindowPadding::Causal).is_some())?,
            _ => match KINDS.into_iter().find(|kind| *kind == key) {
                Some(kind) => bare().map(|()| self.kind.replace(kind).is_some())?,
                None => return Ok(false),
            },
        };
        if is_repeated {
            let word = shown(word.trim());
            return Err(Error::Invalid(format!("`{word}` sets what its entry has already set")));
        }
        Ok(true)
    }

    /// Sets the options on `layer`, and refuses any that it does not have.
    pub fn apply(mut self, layer: &mut Layer, name: &str) -> Result<()> {
        self.kind.take_if(|kind| *kind == layer.kind());
        match layer {
            Layer::Convolution(layer) => {
                layer.groups = self.groups.take().unwrap_or(layer.groups);
                self.take_window(&mut layer.window, name)?;
            }
            Layer::Operation(Operation::Pool(_, window)) => self.take_window(window, name)?,
            Layer::Norm(layer) => layer.epsilon = self.epsilon.take().unwrap_or(layer.epsilon),
            _ => {}
        }
        self.check_empty(name, layer.kind())
    }

    /// For a recurrent layer whose file does not record which way it runs, nor how its directions
    /// merge: the way that these options give one with this many cells. Takes what it uses.
    pub fn take_direction(&mut self, cells: usize, chain: &mut Chain) -> Direction {
        if cells == 2 {
            return Direction::Both(self.merge.take().unwrap_or(Merge::Concat));
        }
        match self.backwards.take() {
            Some(Backwards::InOrder) => return Direction::Reverse,
            Some(Backwards::Flipped) => chain.flip(),
            None => {}
        }
        Direction::Forward
    }

    fn take_window(&mut self, window: &mut Window, name: &str) -> Result<()> {
        window.stride = self.stride.take().unwrap_or(window.stride);
        window.dilation = self.dilation.take().unwrap_or(window.dilation);
        *window = match self.padding.take() {
            None => *window,
            Some(WindowPadding::Steps(before, after)) => window.padding(before, after),
            Some(WindowPadding::Causal) => window.causal(),
            // PyTorch refuses this, and Keras pads by the length of the input.
            Some(WindowPadding::Same) if window.stride > 1 && window.same() != *window => {
                return Err(Error::Invalid(format!(
                    "`same` needs a stride of 1, and `{}` has {}; write padding=BEFORE=AFTER",
                    shown(name),
                    window.stride
                )));
            }
            Some(WindowPadding::Same) => window.same(),
        };
        Ok(())
    }

    /// Refuses any option, for the layer of this name and kind.
    pub fn check_empty(self, name: &str, kind: &str) -> Result<()> {
        let padding = self.padding.map(|padding| match padding {
            WindowPadding::Steps(..) => "padding",
            WindowPadding::Same => "same",
            WindowPadding::Causal => "causal",
        });
        let given = [
            self.kind,
            self.stride.and(Some("stride")),
            self.dilation.and(Some("dilation")),
            padding,
            self.groups.and(Some("groups")),
            self.epsilon.and(Some("epsilon")),
            self.mask.and(Some("mask")),
            self.merge.and(Some("merge")),
            self.backwards
                .map(|it| if it == Backwards::Flipped { "go_backwards" } else { "reverse" }),
        ];
        given.into_iter().flatten().next().map_or(Ok(()), |option| {
            Err(Error::Invalid(format!("`{option}` does not apply to `{}` ({kind})", shown(name))))
        })
    }
}

/// Everything about `layer` that options can set, as a list writes it.
pub(super) fn written(layer: &Layer) -> Option<String> {
    let window =
        layer.window().map(|Window { stride, dilation, padding: [before, after], .. }| {
            format!("stride={stride}:dilation={dilation}:padding={before}={after}")
        });
    match layer {
        Layer::Convolution(layer) => Some(format!("{}:groups={}", window?, layer.groups)),
        Layer::Norm(layer) => Some(format!("epsilon={:e}", layer.epsilon)),
        _ => window,
    }
}
