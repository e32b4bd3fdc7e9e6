//! A model under construction, which follows the order of time from layer to layer.

use super::offer::OfferOutline;
use super::shown;
use crate::model::{LayerTraining, Node};
use crate::{
    Direction, Error, Layer, Merge, Model, Operation, Padding, Recurrent, Result, Selector, limits,
};

/// Layers in the terms of their file, turned into those of a [`Model`].
///
/// Keras' `go_backwards` hands its steps on last to first, while a model keeps every sequence in
/// the input's order. So while time is flipped each recurrent layer runs the other way, any other
/// layer that depends on the order gets a real reversal before it, and a flip that lasts to the end
/// reverses the output.
#[derive(Default)]
pub(super) struct Chain {
    nodes: Vec<Node>,
    padding: Option<Padding>,
    flipped: bool,
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn is_masked(&self) -> bool {
        self.padding.is_some()
    }

    pub fn padding(&self) -> Option<Padding> {
        self.padding
    }

    pub fn is_flipped(&self) -> bool {
        self.flipped
    }

    pub fn has_selector(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.layer, Layer::Select(_)))
    }

    /// The features that the last layer with weights gives.
    pub fn width(&self) -> Option<usize> {
        self.nodes.iter().rev().find_map(|node| Some(OfferOutline::of(&node.layer).widths?.1))
    }

    /// Reverses the order of the steps that the next layer sees.
    pub fn flip(&mut self) {
        self.flipped = !self.flipped;
    }

    /// Masks the steps of the model's input that hold `padding`.
    pub fn pad(&mut self, name: &str, padding: Padding) -> Result<()> {
        if !self.is_empty() || self.padding.is_some_and(|earlier| earlier != padding) {
            let name = shown(name);
            return Err(Error::Unsupported(format!("`{name}` masks steps, so it must come first")));
        }
        self.padding = Some(padding);
        Ok(())
    }

    /// The same for a mask that a list states, once its first entry has shown what the input is.
    pub fn state_mask(&mut self, mask: f32) -> Result<()> {
        let padding = match self.nodes.first().map(|node| &node.layer) {
            Some(Layer::Embedding(_)) if mask as u32 as f32 == mask => Padding::Token(mask as u32),
            Some(Layer::Embedding(_)) => {
                return Err(Error::Invalid(format!("an embedding's mask is a token, not {mask}")));
            }
            _ => Padding::Value(mask),
        };
        match self.padding.replace(padding).filter(|&recorded| recorded != padding) {
            Some(recorded) => Err(Error::Invalid(format!(
                "the file records the mask {recorded:?}, and the list says otherwise"
            ))),
            None => Ok(()),
        }
    }

    pub fn push(&mut self, name: &str, layer: Layer) -> Result<()> {
        self.push_trained(name, layer, LayerTraining::default())
    }

    /// [`push`](Self::push) for a layer whose file says how it trains.
    pub fn push_trained(
        &mut self,
        name: &str,
        layer: Layer,
        mut training: LayerTraining,
    ) -> Result<()> {
        let layer = match layer {
            layer if !self.flipped => layer,
            Layer::Recurrent(layer) => {
                let last = layer.cells().len() - 1;
                training.arrays.iter_mut().for_each(|array| array.cell = last - array.cell);
                mirror(name, layer)?.into()
            }
            Layer::Select(Selector::Last) if self.last_direction() == Some(Direction::Reverse) => {
                Selector::Final.into()
            }
            Layer::Select(Selector::Final | Selector::Sum | Selector::Mean | Selector::Max) => {
                layer
            }
            Layer::Operation(Operation::Reverse) => {
                self.flip();
                return Ok(());
            }
            Layer::Convolution(_) | Layer::Select(_) | Layer::Operation(_) => {
                self.flip();
                self.push("@reverse", Operation::Reverse.into())?;
                layer
            }
            at_each_step => at_each_step,
        };
        limits::check("the number of layers", limits::LAYERS, self.nodes.len() + 1)?;
        self.flipped &= !matches!(layer, Layer::Select(_));
        let sources = vec![Model::before(self.nodes.len())];
        self.nodes.push(Node { name: name.into(), layer, sources, training });
        Ok(())
    }

    /// Adds `@last` or `@final`, unless the file has just recorded one that means the same.
    pub fn select(&mut self, selector: Selector) -> Result<()> {
        if let [.., before, last] = &self.nodes[..]
            && let (Layer::Recurrent(layer), Layer::Select(recorded)) = (&before.layer, &last.layer)
            && matches!(recorded, Selector::Last | Selector::Final)
            && (*recorded == selector || layer.cells().len() == 1)
        {
            return Ok(());
        }
        self.push(&name(selector), selector.into())
    }

    pub fn finish(self) -> Result<Model> {
        let mut model = Model::chain(self.nodes)?;
        if let Some(padding) = self.padding {
            model = model.with_padding(padding)?;
        }
        if self.flipped && model.selector().is_none() {
            model = model.with_reversed_output()?;
        }
        Ok(model)
    }

    fn last_direction(&self) -> Option<Direction> {
        Some(self.nodes.last()?.layer.as_recurrent()?.direction())
    }
}

/// As a layer list writes it.
pub(super) fn name(selector: Selector) -> String {
    format!("@{}", selector.name())
}

/// The layer that does to a sequence what `layer` does to its reversal.
fn mirror(name: &str, layer: Recurrent) -> Result<Recurrent> {
    let direction = layer.direction();
    let mut cells = layer.into_cells();
    let mut last = || cells.pop().expect("a layer has a cell for each direction");
    Ok(match direction {
        Direction::Forward => Recurrent::reverse(last()),
        Direction::Reverse => Recurrent::forward(last()),
        Direction::Both(Merge::Concat) => {
            return Err(Error::Unsupported(format!(
                "`{}` concatenates two directions over reversed steps, which is not supported; \
                 run the layers before it as one model and the rest as another",
                shown(name)
            )));
        }
        Direction::Both(merge) => Recurrent::bidirectional(last(), last(), merge),
    })
}
