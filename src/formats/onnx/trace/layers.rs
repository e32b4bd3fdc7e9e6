//! The layers that have been drafted, and how a list of columns becomes one value.

use std::collections::HashMap;

use ndarray::{Array1, Array2};

use super::Tracer;
use super::tensor::{Column, OnnxTensor, Steps, StepsOrigin, numbers};
use super::truth::Truth;
use crate::formats::draft::{Draft, Drafted};
use crate::formats::onnx::graph::OnnxNode;
use crate::model::TimeRule;
use crate::{
    Activation, Arithmetic, Constant, Dense, Error, Layer, Operation, Result, Value, limits,
};

/// Past this many slices, one product with a matrix of zeros and ones picks the columns.
const MOST_SLICES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct ValueFacts {
    pub width: usize,
    pub has_steps: bool,
    /// Whether it depends on the state of a loop that is being traced.
    pub is_carried: bool,
}

#[derive(Default)]
pub(super) struct DraftLayers {
    pub draft: Draft,
    facts: HashMap<Value, ValueFacts>,
    pub truths: HashMap<Value, Truth>,
    /// For each input of tokens, a value that has its steps.
    pub embedded: HashMap<usize, Value>,
    /// Each cell that a loop became, by the loop's name.
    pub cells: HashMap<String, Value>,
    /// For each window and padding layer, the steps that it read.
    pub steps_before: HashMap<Value, Steps>,
    slices: HashMap<(Value, usize, usize), Value>,
}

impl DraftLayers {
    pub fn note(&mut self, value: Value, facts: ValueFacts) -> Value {
        self.facts.insert(value, facts);
        value
    }

    pub fn facts(&self, value: Value) -> ValueFacts {
        self.facts[&value]
    }

    pub fn width(&self, value: Value) -> usize {
        self.facts(value).width
    }

    /// `value` as `alpha·base + beta`.
    pub fn affine_of(&self, mut value: Value) -> (f32, f32, Value) {
        let (mut scale, mut shift) = (1.0, 0.0);
        while let Some((&Layer::Activation(Activation::Affine { alpha, beta }), from)) =
            self.draft.layer(value)
        {
            (scale, shift, value) = (scale * alpha, shift + scale * beta, from[0]);
        }
        (scale, shift, value)
    }
}

/// The indices of the columns in the order in which their values have them.
pub(super) fn natural_order(columns: &[Column]) -> Vec<usize> {
    let mut firsts = HashMap::new();
    let key = |(index, column): (usize, &Column)| match *column {
        Column::Of(value, feature) => (*firsts.entry(Some(value)).or_insert(index), feature),
        Column::Number(_) => (*firsts.entry(None).or_insert(index), index),
    };
    let keys = Vec::from_iter(columns.iter().enumerate().map(key));
    let mut order = Vec::from_iter(0..columns.len());
    order.sort_by_key(|&index| keys[index]);
    let sorted = Vec::from_iter(order.iter().map(|&index| columns[index]));
    if slices(&sorted).count() < slices(columns).count() {
        order
    } else {
        (0..columns.len()).collect()
    }
}

/// The runs of numbers, and of neighbouring features of one value.
pub(super) fn slices(columns: &[Column]) -> impl Iterator<Item = &[Column]> {
    columns.chunk_by(|&before, &next| match before {
        Column::Of(value, feature) => next == Column::Of(value, feature + 1),
        Column::Number(_) => next.number().is_some(),
    })
}

impl Tracer<'_> {
    /// Adds the node's own layer.
    pub fn layer(
        &mut self,
        node: &OnnxNode,
        layer: impl Into<Layer>,
        from: &[Value],
    ) -> Result<Value> {
        self.named(node, &node.name, layer.into(), from)
    }

    /// Adds a layer that stands for no node, named as in a layer list.
    pub fn assist(
        &mut self,
        node: &OnnxNode,
        layer: impl Into<Layer>,
        from: &[Value],
    ) -> Result<Value> {
        let layer = layer.into();
        self.named(node, &format!("@{}", layer.kind()), layer, from)
    }

    fn named(
        &mut self,
        node: &OnnxNode,
        name: &str,
        layer: Layer,
        from: &[Value],
    ) -> Result<Value> {
        let sources = Vec::from_iter(from.iter().map(|&source| self.layers.facts(source)));
        let width = layer.check(name, &Vec::from_iter(sources.iter().map(|it| it.width)));
        let width =
            width.and_then(|it| limits::check("its width", limits::FEATURES, it).map(|()| it));
        let width = width.map_err(|error| match error {
            Error::Shape { .. } => node.misfit(),
            other => node.refuse(&format!("does not load: {other}")),
        })?;
        let has_steps = match layer.time_rule() {
            TimeRule::Joined => sources.iter().any(|source| source.has_steps),
            rule => !matches!(rule, TimeRule::Summary | TimeRule::FinalState),
        };
        let is_carried = sources.iter().any(|source| source.is_carried);
        self.drafted(name, layer, from, ValueFacts { width, has_steps, is_carried })
    }

    pub fn drafted(
        &mut self,
        name: &str,
        layer: impl Into<Drafted>,
        from: &[Value],
        facts: ValueFacts,
    ) -> Result<Value> {
        self.constants.charge::<Column>(&[facts.width])?;
        let value = self.layers.draft.push(name, layer, from)?;
        Ok(self.layers.note(value, facts))
    }

    /// A value with exactly these columns. It has steps only if one of them does.
    pub fn value(&mut self, node: &OnnxNode, columns: &[Column]) -> Result<Value> {
        if let [first @ Column::Of(..), rest @ ..] = columns
            && !rest.is_empty()
            && rest.iter().all(|column| column == first)
        {
            let one = self.value(node, &[*first])?;
            let ones = self.value(node, &vec![Column::Number(1.0); columns.len()])?;
            return self.assist(node, Arithmetic::Multiply, &[one, ones]);
        }
        if slices(columns).nth(MOST_SLICES).is_some() {
            return self.select_columns(node, columns);
        }
        let parts = slices(columns).map(|slice| self.slice_value(node, slice));
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            &[only] => Ok(only),
            parts => self.assist(node, Operation::Concat, parts),
        }
    }

    fn slice_value(&mut self, node: &OnnxNode, slice: &[Column]) -> Result<Value> {
        let Column::Of(value, start) = slice[0] else {
            let values = numbers(slice).unwrap_or_default().into();
            return self.assist(node, Constant { values, trainable: false }, &[]);
        };
        let end = start + slice.len();
        if slice.len() == self.layers.width(value) {
            return Ok(value);
        }
        if let Some(&known) = self.layers.slices.get(&(value, start, end)) {
            return Ok(known);
        }
        let part = self.assist(node, Operation::Features { start, end }, &[value])?;
        self.layers.slices.insert((value, start, end), part);
        Ok(part)
    }

    fn select_columns(&mut self, node: &OnnxNode, columns: &[Column]) -> Result<Value> {
        let (mut values, mut starts, mut width) = (Vec::new(), HashMap::new(), 0);
        for value in columns.iter().filter_map(|column| column.value()) {
            starts.entry(value).or_insert_with(|| {
                values.push(value);
                width += self.layers.width(value);
                width - self.layers.width(value)
            });
        }
        if self.constants.charge::<f32>(&[columns.len(), width]).is_err() {
            return Err(node.refuse("shuffles too many features"));
        }
        let mut weights = Array2::zeros((columns.len(), width));
        for (row, column) in columns.iter().enumerate() {
            if let Column::Of(value, feature) = column {
                weights[[row, starts[value] + feature]] = 1.0;
            }
        }
        let bias = Array1::from_iter(columns.iter().map(|column| column.number().unwrap_or(0.0)));
        let all = match values[..] {
            [only] => only,
            _ => self.assist(node, Operation::Concat, &values)?,
        };
        self.assist(
            node,
            Dense { weights, bias: Some(bias), activation: Activation::Linear },
            &[all],
        )
    }

    /// [`value`](Self::value) for a layer that needs the tensor's steps.
    pub fn sequence(
        &mut self,
        node: &OnnxNode,
        x: &OnnxTensor,
        columns: &[Column],
    ) -> Result<Value> {
        let value = self.value(node, columns)?;
        match x.steps.filter(|_| !self.layers.facts(value).has_steps) {
            None => Ok(value),
            Some(Steps { origin: StepsOrigin::Fixed, example, .. }) => {
                self.assist(node, Operation::Repeat(example), &[value])
            }
            Some(steps) => {
                let like = self.with_steps(node, steps)?;
                self.assist(node, Operation::RepeatLike, &[value, like])
            }
        }
    }

    /// Some value of floats that has these steps.
    pub fn with_steps(&mut self, node: &OnnxNode, steps: Steps) -> Result<Value> {
        match steps.origin {
            StepsOrigin::Derived(value) => Ok(value),
            StepsOrigin::Input(input) => {
                let Some(&embedding) = self.facts.embeddings.get(&input) else {
                    return Ok(Value::Input(input));
                };
                self.trace(embedding)?;
                self.layers.embedded.get(&input).copied().ok_or_else(|| node.misfit())
            }
            StepsOrigin::Fixed => Err(node.misfit()),
        }
    }

    /// Applies `layer` to a value with all columns of `x`, in whichever order takes the fewest
    /// slices. It must treat every feature alike, and keep their number.
    pub fn each_feature(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        layer: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<(OnnxTensor, Value)> {
        let mut list = x.list();
        let order = natural_order(&list);
        let before = self.sequence(node, &x, &Vec::from_iter(order.iter().map(|&it| list[it])))?;
        let after = layer(self, before)?;
        order.iter().enumerate().for_each(|(feature, &it)| list[it] = Column::Of(after, feature));
        Ok((x.with_list(list), after))
    }

    /// A value for a product with these weights, whose columns it puts in that value's order.
    pub fn operand<'w>(
        &mut self,
        node: &OnnxNode,
        columns: &[Column],
        weights: impl IntoIterator<Item = &'w mut Array2<f32>>,
    ) -> Result<Vec<Column>> {
        let order = natural_order(columns);
        for weights in weights {
            if weights.ncols() != columns.len() {
                return Err(node.misfit());
            }
            if !order.is_sorted() {
                *weights = weights.select(ndarray::Axis(1), &order);
            }
        }
        Ok(order.into_iter().map(|index| columns[index]).collect())
    }
}
