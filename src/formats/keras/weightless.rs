//! Layers without weights, and Keras 3's operations, that join, reduce or rearrange tensors.

use ndarray::Array1;
use serde_json::Value;

use super::activation::Relu;
use super::arguments::{Reference, nodes};
use super::config::{axis, class, flag, integers, items, numbers};
use super::plan::Planned;
use super::window::WindowPlan;
use super::wiring::Sizes;
use crate::{Arithmetic, Pooling, Selector, limits};

/// Axes are numbered as in Keras, with the batch first.
pub(super) enum Weightless {
    Merge(Arithmetic),
    Average,
    /// An operation on two operands, of which one may be a constant, at this position.
    Binary(Arithmetic, Option<(usize, Array1<f32>)>),
    Concatenate(isize),
    Dot([isize; 2]),
    Softmax(isize),
    Relu(Relu),
    Pool(Pooling, WindowPlan),
    Reduce {
        selector: Selector,
        axis: isize,
        keeps_axis: bool,
        obeys_mask: bool,
    },
    ZeroPadding([usize; 2]),
    Index(Vec<Index>),
    Repeat(usize),
    Reshape(Sizes),
    ExpandDims(isize),
    Squeeze(isize),
    Transpose,
}

/// One entry of a Python subscript.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Index {
    At(isize),
    Slice { start: Option<isize>, end: Option<isize>, stride: isize },
    Ellipsis,
    NewAxis,
}

impl Index {
    pub const ALL: Self = Self::Slice { start: None, end: None, stride: 1 };

    fn of(entry: &Value) -> Option<Self> {
        let one = |value: &Value| value.as_i64().and(integers(value)?.pop());
        let bound = |key: &str| match &entry["config"][key] {
            Value::Null => Some(None),
            value => one(value).map(Some),
        };
        Some(match entry["class_name"].as_str() {
            Some("__ellipsis__") => Self::Ellipsis,
            Some("__slice__") => Self::Slice {
                start: bound("start")?.filter(|&start| start != 0 || bound("step") != Some(None)),
                end: bound("stop")?,
                stride: bound("step")?.unwrap_or(1),
            },
            _ if entry.is_null() => Self::NewAxis,
            _ => Self::At(one(entry)?),
        })
    }
}

impl Weightless {
    /// `None` for a layer of any other class.
    pub fn of(layer: &Value) -> Planned<Option<Self>> {
        let (class, config) = (class(layer), &layer["config"]);
        let unfit = |key: &str| format!("its {key} is not supported");
        let list = |key: &str| integers(&config[key]).ok_or_else(|| unfit(key));
        let pair = |key: &str| match list(key)?[..] {
            [both] => Ok([both; 2]),
            [first, second] => Ok([first, second]),
            _ => Err(unfit(key)),
        };
        let counts = |key: &str| match pair(key)? {
            [first, second] if first.min(second) >= 0 => Ok([first as usize, second as usize]),
            _ => Err(unfit(key)),
        };
        let pool = |pooling| Planned::Ok(Self::Pool(pooling, WindowPlan::of(config, "pool_size")?));
        let reduce = |selector, axis, obeys_mask| Self::Reduce {
            selector,
            axis,
            keeps_axis: flag(&config["keepdims"]),
            obeys_mask,
        };
        Ok(Some(match &*class {
            "Average" => Self::Average,
            "Concatenate" | "ops.Concatenate" => Self::Concatenate(axis(config)?),
            "Dot" => Self::Dot(pair("axes")?),
            "ops.Softmax" => Self::Softmax(axis(config)?),
            "Softmax" if !config["axis"].is_null() && axis(config)? != -1 => {
                Self::Softmax(axis(config)?)
            }
            "ReLU" if Relu::of(config).single().is_none() => Self::Relu(Relu::of(config)),
            "MaxPooling1D" => pool(Pooling::Max)?,
            "AveragePooling1D" => pool(Pooling::MeanInside)?,
            "GlobalMaxPooling1D" => reduce(Selector::Max, 1, false),
            "GlobalAveragePooling1D" => reduce(Selector::Mean, 1, true),
            "ops.Sum" => reduce(Selector::Sum, axis(config)?, false),
            "ops.Mean" => reduce(Selector::Mean, axis(config)?, false),
            "ops.Max" | "ops.Amax" => reduce(Selector::Max, axis(config)?, false),
            "ZeroPadding1D" => Self::ZeroPadding(counts("padding")?),
            "Cropping1D" => {
                let [start, end] = counts("cropping")?.map(|it| (it > 0).then_some(it as isize));
                let steps = Index::Slice { start, end: end.map(|end| -end), stride: 1 };
                Self::Index(vec![Index::ALL, steps])
            }
            "ops.GetItem" => {
                let key = operands(layer)?[1];
                let entries = items(key).unwrap_or(std::slice::from_ref(key));
                let entries: Option<Vec<_>> = entries.iter().map(Index::of).collect();
                Self::Index(entries.filter(|it| it.len() <= 4).ok_or_else(|| unfit("subscript"))?)
            }
            "RepeatVector" => match list("n")?[..] {
                [steps] if steps > 0 => Self::Repeat(steps as usize),
                _ => return Err(unfit("n")),
            },
            "Reshape" => Self::Reshape(sizes(&list("target_shape")?)?),
            "ops.Reshape" => match &list("newshape")?[..] {
                [-1, rest @ ..] => Self::Reshape(sizes(rest)?),
                _ => return Err("its shape must start with -1, for the batch".into()),
            },
            "ops.ExpandDims" => Self::ExpandDims(axis(config)?),
            "ops.Squeeze" => Self::Squeeze(axis(config)?),
            "Permute" if list("dims")? == [2, 1] => Self::Transpose,
            "ops.Transpose" if list("axes")? == [0, 2, 1] => Self::Transpose,
            "Permute" | "ops.Transpose" => return Err(unfit("order of axes")),
            _ => match (arithmetic(class.trim_start_matches("ops.")), class.starts_with("ops.")) {
                (Some(arithmetic), true) => Self::Binary(arithmetic, constant(layer)?),
                (Some(arithmetic), false) => Self::Merge(arithmetic),
                (None, _) => return Ok(None),
            },
        }))
    }
}

fn arithmetic(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "Add" => Arithmetic::Add,
        "Subtract" => Arithmetic::Subtract,
        "Multiply" => Arithmetic::Multiply,
        "Divide" | "TrueDivide" => Arithmetic::Divide,
        "Maximum" => Arithmetic::Maximum,
        "Minimum" => Arithmetic::Minimum,
        _ => return None,
    })
}

fn sizes(shape: &[isize]) -> Planned<Sizes> {
    let is_size = |size: &isize| *size == -1 || (1..=limits::STEPS as isize).contains(size);
    if !(1..=2).contains(&shape.len()) || !shape.iter().all(is_size) {
        return Err("it must reshape to one or two axes after the batch".into());
    }
    Ok(shape.iter().map(|&size| usize::try_from(size).ok()).collect())
}

/// Keras makes an operation anew for each call, so its constants are part of its plan.
fn operands(layer: &Value) -> Planned<[&Value; 2]> {
    match nodes(layer) {
        [node] if node["args"].as_array().is_some_and(|all| all.len() == 2) => {
            Ok([&node["args"][0], &node["args"][1]])
        }
        _ => Err("it is not called once, with two operands".into()),
    }
}

fn constant(layer: &Value) -> Planned<Option<(usize, Array1<f32>)>> {
    let mut operands = operands(layer)?.into_iter().enumerate();
    let found = operands.find(|(_, operand)| Reference::of(operand).is_none());
    let read = |(position, operand)| {
        Ok((position, numbers(operand).ok_or("its constant is not a number or a vector")?))
    };
    found.map(read).transpose()
}
