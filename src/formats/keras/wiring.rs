//! The calls of a Sequential or Functional model, in an order in which they can be made.

use ndarray::Array1;

use crate::Padding;

/// A tensor within one model.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KerasTensorId {
    Input(usize),
    Result { call: usize, index: usize },
}

/// One call of a layer.
pub(super) struct LayerCall {
    /// An index into the file's parts.
    pub part: usize,
    /// At least one. A recurrent layer's initial states follow its sequence.
    pub inputs: Vec<KerasTensorId>,
    /// Its initial states, if they are constants.
    pub states: Vec<Array1<f32>>,
    pub mask: Mask,
}

/// What a call says about its mask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mask {
    /// Nothing, so it gets the mask of its input.
    Implied,
    /// `mask=None`, which Keras 2 obeys and Keras 3 takes for the default.
    None,
    /// The steps at which the model's input of this index holds the padding.
    Given(Padding, usize),
}

pub(super) const OWN_MASK: &str =
    "it is given a mask of its own; pass that mask with the input instead";
pub(super) const MASK_NONE: &str = "it is called with mask=None, and a list masks every layer";

/// The sizes after the batch axis; `None` for one that is open.
pub(super) type Sizes = Vec<Option<usize>>;

pub(super) struct Wiring {
    /// Each with its name, and its shape if the file records one.
    pub inputs: Vec<(String, Option<Sizes>)>,
    pub calls: Vec<LayerCall>,
    pub outputs: Vec<(String, KerasTensorId)>,
}

impl Wiring {
    /// The calls from the first input to the first output, each with the index of the result that
    /// goes on. `None` if one of them also reads something other than an input.
    pub fn path(&self) -> Option<Vec<(&LayerCall, usize)>> {
        let (mut path, mut slot) = (Vec::new(), self.outputs.first()?.1);
        while let KerasTensorId::Result { call, index } = slot {
            let call = &self.calls[call];
            call.inputs[1..]
                .iter()
                .all(|other| matches!(other, KerasTensorId::Input(_)))
                .then_some(())?;
            call.states.is_empty().then_some(())?;
            path.push((call, index));
            slot = call.inputs[0];
        }
        path.reverse();
        (slot == KerasTensorId::Input(0)).then_some(path)
    }
}
