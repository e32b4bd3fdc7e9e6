//! The one lowering: from a model's graph to the ops that the CPU and the GPU execute.
//!
//! Layers become a few kinds of op ([`layers`]), pointwise ops are fused ([`fuse`]), the backward
//! ops are derived from the forward ones ([`differentiate`]), and values get buffers by how long
//! they live ([`buffers`]). Whether time may be cut, and in which order, is decided here too.

pub(crate) mod activation;
mod buffers;
pub(crate) mod cell;
mod differentiate;
mod emit;
mod expression;
mod fuse;
mod layers;
mod op;
mod pass;
mod program;
mod windows;

pub(crate) use expression::{Expression, ExpressionTerm, MOST_VALUES, Spread};
pub(crate) use op::{
    Anchor, Combine, FeatureVector, Gather, Linear, Op, OpKind, Reduction, Region, Remask,
    StatePart, ValueId, VectorFunction, VectorSource,
};
pub(crate) use pass::{InputGradients, Seed, Sink, Visit};
pub(crate) use program::{Home, OpProgram, Purpose, Scan, Table, TimeCut, Wanted};
