//! An expression as a dispatch of the pointwise kernel.

use minijinja::{Value, context};

use super::Planner;
use super::dispatch::{Dispatch, Work};
use super::optimizer::scalars;
use super::piece::Piece;
use super::small::elements;
use super::tensor::Extent;
use crate::gpu::shader::activation_value;
use crate::lower::{Expression, ExpressionTerm, MOST_VALUES, Op, Spread};
use crate::model::Dropout;
use crate::{Arithmetic, Layer};

const INPUTS: [&str; MOST_VALUES] = ["input_0", "input_1", "input_2", "input_3", "input_4"];
const OUTPUTS: [&str; MOST_VALUES] = ["output_0", "output_1", "output_2", "output_3", "output_4"];

impl Planner {
    pub(super) fn pointwise(&self, piece: &Piece, op: &Op, expression: &Expression) -> Dispatch {
        let (outline, positions) = (&self.outline, piece.positions[op.timeline]);
        let Expression { width, terms, stores } = expression;
        // Vectors and layers are counted from the first, so that like layers share a pipeline.
        let vectors = terms.iter().filter_map(|term| match *term {
            ExpressionTerm::Vector(vector, _) => Some(vector),
            _ => None,
        });
        let first_offset = vectors.clone().min().map(|first| outline.vector_offsets[first]);
        let end = vectors
            .max()
            .map_or(0, |last| outline.vector_offsets[last] + outline.program.vectors[last].width);
        let layers = terms.iter().filter_map(|term| match *term {
            ExpressionTerm::Dropout(layer, _) => Some(layer),
            _ => None,
        });
        let first_layer = layers.min();

        let name = |names: [&'static str; MOST_VALUES], all: &[usize], value| {
            names[all.iter().position(|&it| it == value).expect("the op lists its values")]
        };
        let columns = |first: usize, spread: Spread| {
            context! { column => first + spread.first(), moves => matches!(spread, Spread::From(_)) }
        };
        let describe = |term: &ExpressionTerm| match *term {
            ExpressionTerm::Value(value, spread) => {
                context! { kind => "read", buffer => name(INPUTS, &op.inputs, value), ..columns(0, spread) }
            }
            ExpressionTerm::Vector(vector, spread) => {
                let first = outline.vector_offsets[vector] - first_offset.unwrap_or(0);
                context! { kind => "read", buffer => "vectors", ..columns(first, spread) }
            }
            ExpressionTerm::Dropout(layer, spread) => {
                // A layer's own rate is known now, and the trainer's lies in `scalars`.
                let rate = match self.model().outlines()[layer] {
                    Layer::Dropout(rate) => {
                        let own = Dropout { rate, seed: 0 };
                        format!("{}u, {}u", own.threshold(), own.scale().to_bits())
                    }
                    _ => "scalars[2], scalars[3]".into(),
                };
                context! { kind => "dropout", rate, layer => layer - first_layer.unwrap_or(0), ..columns(0, spread) }
            }
            _ => describe_term(term),
        };
        let stores = stores.iter().map(|store| {
            let buffer = name(OUTPUTS, &op.outputs, store.value);
            context! { buffer, column => store.column, term => store.term }
        });

        let mut dispatch = elements("pointwise", positions, *width)
            .constant("terms", Value::from_iter(terms.iter().map(describe)))
            .constant("stores", Value::from_iter(stores));
        let extent = |value: usize| positions.extent(outline.program.values[value].width);
        for (&value, name) in op.inputs.iter().zip(INPUTS) {
            dispatch = dispatch.read_over(name, self.tensor(piece, value), extent(value));
        }
        for (&value, name) in op.outputs.iter().zip(OUTPUTS) {
            dispatch = dispatch.write_over(name, self.tensor(piece, value), extent(value));
        }
        if let Some((all, first)) = outline.vectors.zip(first_offset) {
            let own = all.starting(0, 0, first).with_row_stride(0).with_step_stride(0);
            dispatch = dispatch.read_over("vectors", own, Extent::matrix(1, end - first));
        }
        if let Some(first_layer) = first_layer {
            let has_steps = outline.program.has_steps(op.outputs[0]);
            dispatch = dispatch
                .read_over("scalars", scalars(), Extent::matrix(1, 4))
                .number("first_layer", first_layer)
                .number("first_step", if has_steps { piece.first_step } else { 0 });
        }
        let floats = (op.inputs.len() + op.outputs.len()) * positions.count() * width;
        dispatch.doing(Work { bytes: 4.0 * floats as f64, ..Work::default() })
    }
}

/// A term that reads only other terms, as `parts/terms.wgsl` takes it.
pub(super) fn describe_term(term: &ExpressionTerm) -> Value {
    let mut arguments = [0; 3];
    arguments[..term.arguments().len()].copy_from_slice(term.arguments());
    let (kind, more) = match *term {
        ExpressionTerm::Number(number) => ("number", context! { number => format!("{number:e}f") }),
        ExpressionTerm::Activate(function, _) => {
            ("activate", context! { activation => activation_value(function) })
        }
        ExpressionTerm::ActivateBackward(function, _) => {
            ("activate_backward", context! { activation => activation_value(function) })
        }
        ExpressionTerm::Arithmetic(arithmetic, _) => (symbol(arithmetic), context! {}),
        ExpressionTerm::Select(_) => ("select", context! {}),
        ExpressionTerm::Value(..) | ExpressionTerm::Vector(..) | ExpressionTerm::Dropout(..) => {
            unreachable!("{term:?} reads memory")
        }
    };
    context! { kind, arguments => Value::from_iter(arguments), ..more }
}

fn symbol(arithmetic: Arithmetic) -> &'static str {
    match arithmetic {
        Arithmetic::Add => "+",
        Arithmetic::Subtract => "-",
        Arithmetic::Multiply => "*",
        Arithmetic::Divide => "/",
        Arithmetic::Maximum => "max",
        Arithmetic::Minimum => "min",
    }
}
