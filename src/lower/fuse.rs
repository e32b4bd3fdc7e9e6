//! Makes fewer passes over memory: drops unused ops, and joins pointwise ones.

use super::expression::{MOST_VALUES, Store};
use super::program::OpValue;
use super::{Expression, ExpressionTerm, Op, OpKind, OpProgram, Spread, ValueId};
use crate::Activation;
use crate::model::ONCE;

/// The values that a forward expression may read. Its backward ones read one more, and write one.
pub(super) const FORWARD_INPUTS: usize = MOST_VALUES - 2;
pub(super) const BACKWARD_INPUTS: usize = MOST_VALUES - 1;
/// Past this many terms, a pass over memory costs little beside the maths.
const MOST_TERMS: usize = 40;

/// For each value, the number of ops that read it.
pub(super) fn readers(values: usize, ops: &[Op]) -> Vec<usize> {
    let mut counts = vec![0; values];
    ops.iter().flat_map(|op| &op.inputs).for_each(|&input| counts[input] += 1);
    counts
}

/// Computes a pointwise value within the pointwise op that reads it. Every pointwise op has one
/// store, before and after.
pub(super) fn fuse(program: &OpProgram, ops: Vec<Op>, most_inputs: usize) -> Vec<Op> {
    let values = &program.values;
    let mut ops = without_unused(values, ops);
    let mut readers = readers(values.len(), &ops);
    let mut writers: Vec<Option<usize>> = vec![None; values.len()];
    for index in 0..ops.len() {
        for input in ops[index].inputs.clone() {
            let Some(writer) = writers[input] else { continue };
            let inlined =
                inline(program, &ops[writer], &ops[index], &values[input], readers[input]);
            let Some(op) = inlined.filter(|op| op.inputs.len() <= most_inputs) else { continue };
            ops[index].inputs.iter().for_each(|&input| readers[input] -= 1);
            op.inputs.iter().for_each(|&input| readers[input] += 1);
            ops[index] = op;
            if readers[input] == 0 {
                let unread = std::mem::take(&mut ops[writer].inputs);
                unread.into_iter().for_each(|input| readers[input] -= 1);
            }
        }
        ops[index].outputs.iter().for_each(|&output| writers[output] = Some(index));
    }
    without_unused(values, ops)
}

/// `reader` with the expression of `writer` in the place of that op's value.
fn inline(
    program: &OpProgram,
    writer: &Op,
    reader: &Op,
    value: &OpValue,
    readers: usize,
) -> Option<Op> {
    let (OpKind::Pointwise(inner), OpKind::Pointwise(outer)) = (&writer.kind, &reader.kind) else {
        return None;
    };
    let Store { term: root, value: written, .. } = inner.stores[0];
    let loads = outer
        .terms
        .iter()
        .filter(|term| matches!(term, ExpressionTerm::Value(it, _) if *it == written));
    let (count, repeats) = loads.fold((0, false), |(count, repeats), load| {
        (count + 1, repeats || matches!(load, ExpressionTerm::Value(_, Spread::Only(_))))
    });
    // A lone load or number costs nothing, however often it is repeated.
    let is_free = inner.terms.len() == 1;
    let is_same_place = covers(program, writer, reader);
    let suits = match is_free {
        true => is_same_place || writer.inputs.is_empty() && writer.timeline == ONCE,
        false => is_same_place && readers == 1 && !repeats,
    };
    let is_short = outer.terms.len() + count * inner.terms.len() <= MOST_TERMS;
    if !(suits && is_short && inner.width == value.width && value.home.is_none()) {
        return None;
    }
    let mut fused = Expression::new(outer.width);
    let term =
        fused.include((outer, outer.stores[0].term), Spread::From(0), &mut |it, read, spread| {
            (read == written).then(|| it.include((inner, root), spread, &mut |_, _, _| None))
        });
    fused.stores.push(Store { term, ..outer.stores[0] });
    Some(reader.clone().computing(fused))
}

/// Whether the reader covers the writer's positions, with a mask that is at least as strict.
fn covers(program: &OpProgram, writer: &Op, reader: &Op) -> bool {
    let is_timeless = !program.model.timelines()[reader.timeline].has_steps();
    writer.region == reader.region
        && (writer.timeline == reader.timeline || (writer.timeline == ONCE && is_timeless))
}

/// Moves an activation into the product whose result it alone reads. That loses the sums, which
/// training needs.
pub(super) fn fuse_activations(program: &mut OpProgram) {
    let (mut ops, values) = (std::mem::take(&mut program.forward), &program.values);
    let readers = readers(values.len(), &ops);
    for index in (1..ops.len()).rev() {
        let [product, after] = &mut ops[index - 1..=index] else { unreachable!() };
        if covers(program, product, after)
            && let (OpKind::Linear(_, fused @ Activation::Linear), OpKind::Pointwise(expression)) =
                (&mut product.kind, &after.kind)
            && let [
                ExpressionTerm::Value(sums, Spread::From(0)),
                ExpressionTerm::Activate(activation, 0),
            ] = expression.terms[..]
            && product.outputs == [sums]
            && readers[sums] == 1
            && [sums, after.outputs[0]].iter().all(|&it| values[it].width == expression.width)
        {
            *fused = activation;
            (product.outputs[0], product.timeline) = (after.outputs[0], after.timeline);
            ops.remove(index);
        }
    }
    program.forward = ops;
}

/// Lets one pass do the work of neighbouring pointwise ops that cover the same positions.
pub(super) fn join_neighbours(values: &[OpValue], ops: Vec<Op>) -> Vec<Op> {
    let mut joined: Vec<Op> = Vec::new();
    for op in ops {
        match joined.last().and_then(|before| join(values, before, &op)) {
            Some(both) => *joined.last_mut().expect("it was just read") = both,
            None => joined.push(op),
        }
    }
    joined
}

fn join(values: &[OpValue], before: &Op, op: &Op) -> Option<Op> {
    let (OpKind::Pointwise(first), OpKind::Pointwise(second)) = (&before.kind, &op.kind) else {
        return None;
    };
    let place = |op: &Op| (op.timeline, op.region, op.layer, values[op.outputs[0]].for_inputs);
    if place(before) != place(op)
        || first.width != second.width
        || first.terms.len() + second.terms.len() > MOST_TERMS
        || op.inputs.iter().any(|input| before.outputs.contains(input))
    {
        return None;
    }
    let mut both = first.clone();
    let term = both.include((second, second.stores[0].term), Spread::From(0), &mut |_, _, _| None);
    both.stores.push(Store { term, ..second.stores[0] });
    let both = before.clone().computing(both);
    (both.inputs.len() + both.outputs.len() <= MOST_VALUES).then_some(both)
}

fn without_unused(values: &[OpValue], mut ops: Vec<Op>) -> Vec<Op> {
    let mut needed = Vec::from_iter(values.iter().map(|value| value.home.is_some()));
    ops.reverse();
    ops.retain(|op| {
        let is_needed = |&output: &ValueId| needed[output];
        let keep = op.kind.changes_state()
            || op.kind.has_parameter_gradients()
            || op.outputs.iter().any(is_needed);
        op.inputs.iter().for_each(|&input| needed[input] |= keep);
        keep
    });
    ops.reverse();
    ops
}
