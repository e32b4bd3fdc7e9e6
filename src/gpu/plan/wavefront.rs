//! Runs the layers of a stack in the same dispatches, each a chunk of time behind the one below.
//!
//! The layers take the place of directions: a dispatch's z index is the layer, and their weights,
//! sums, outputs and states lie one stride apart.

use std::ops::Range;

use super::cells::Recurrence;
use super::choice::TileChoice;
use super::packing::Packing;
use super::piece::Piece;
use super::recurrence::{Chunk, LayerWalk};
use super::small::copy;
use super::tensor::{BufferView, Positions, Slot};
use super::{Plan, Planner};
use crate::Activation;
use crate::gpu::Kernel;
use crate::lower::{Home, Op, OpKind, OpProgram};

/// A wave has two products and a recurrent kernel to start.
const WAVE_DISPATCHES: f64 = 3.0;
/// The share of the expected time that a wavefront must get below. The model of a chip is rough.
const WORTHWHILE: f64 = 0.9;
/// The most chunks that are considered for one piece.
const MOST_CHUNKS: usize = 256;

/// Forward layers of one shape, each of which alone reads the one below.
#[derive(Debug)]
pub(super) struct Stack {
    /// In the program's forward ops.
    pub ops: Range<usize>,
    scans: Vec<usize>,
}

/// A stack on one piece.
struct Wavefront<'a> {
    planner: &'a Planner,
    piece: &'a Piece,
    stack: &'a Stack,
    positions: Positions,
    input: BufferView,
    /// The outputs of all layers, side by side.
    outputs: BufferView,
    choice: TileChoice,
}

impl Stack {
    /// Finds the stacks of a program, and joins their layers' buffers within this many bytes.
    pub fn all(
        program: &OpProgram,
        layers: &mut [Recurrence],
        packing: &mut Packing,
        binding_bytes: u64,
    ) -> Vec<Self> {
        let (mut stacks, mut start) = (Vec::new(), 0);
        // The matrix units need their padding at the end of each layer's buffer.
        if program.is_training() || packing.padded {
            return stacks;
        }
        let runs =
            program.forward.chunk_by(|below, above| is_stacked(program, layers, below, above));
        for scans in Vec::from_iter(runs.map(|ops| Vec::from_iter(ops.iter().map(scan_of)))) {
            let ops = start..start + scans.len();
            start = ops.end;
            let scans = Vec::from_iter(scans.into_iter().flatten());
            let [first, second, ..] = scans[..] else { continue };
            let projection = layers[second].projection.map_or(0, |it| it.weights.bytes);
            let largest = layers[first].passes[0].weights.bytes.max(projection);
            if largest.max(layers[first].constants.bytes) * scans.len() as u64 <= binding_bytes {
                join(&scans, layers, packing);
                stacks.push(Self { ops, scans });
            }
        }
        stacks
    }
}

fn scan_of(op: &Op) -> Option<usize> {
    if let OpKind::Scan(scan) = op.kind { Some(scan) } else { None }
}

fn is_stacked(program: &OpProgram, layers: &[Recurrence], below: &Op, above: &Op) -> bool {
    let Some((a, b)) = scan_of(below).zip(scan_of(above)) else { return false };
    let (lower, upper, passed) = (&layers[a], &layers[b], below.outputs[0]);
    let readers = program.forward.iter().filter(|op| op.inputs.contains(&passed)).count();
    let is_private = readers == 1 && matches!(program.values[passed].home, Some(Home::Shared(_)));
    let (own, other) = (&lower.passes[0], &upper.passes[0]);
    let is_alike = own.cell == other.cell && own.value == other.value;
    (above.inputs[0] == passed && is_private && below.region == above.region)
        && (is_alike && !own.sizes.is_empty() && lower.projection.is_some())
        && [lower, upper].iter().all(|layer| layer.directions == 1 && !layer.reverse)
        && upper.state[0] == lower.state[0] + lower.state_width
}

fn join(scans: &[usize], layers: &mut [Recurrence], packing: &mut Packing) {
    type Part = fn(&mut Recurrence) -> Option<&mut BufferView>;
    // The first layer's input may have another width, so it keeps its own projection.
    let parts: [(usize, Part); 4] = [
        (0, |layer| Some(&mut layer.passes[0].weights)),
        (0, |layer| Some(&mut layer.constants)),
        (1, |layer| Some(&mut layer.projection.as_mut()?.weights)),
        (1, |layer| layer.projection.as_mut()?.bias.as_mut()),
    ];
    for (first, part) in parts {
        let views =
            Vec::from_iter(scans[first..].iter().flat_map(|&it| part(&mut layers[it]).copied()));
        for (&scan, joined) in scans[first..].iter().zip(packing.join(&views)) {
            part(&mut layers[scan]).into_iter().for_each(|view| *view = joined);
        }
    }
}

impl Planner {
    /// Plans a stack as a wavefront if that is possible and wanted, and says whether it did.
    pub(super) fn wavefront(&self, plan: &mut Plan, piece: &Piece, stack: &Stack) -> bool {
        let Some((front, chunk)) = Wavefront::new(self, piece, stack) else { return false };
        let (layers, steps) = (stack.scans.len(), front.positions.steps);
        let chunks = steps / chunk;
        for wave in 0..chunks + layers - 1 {
            let busy = (wave + 1).saturating_sub(chunks)..layers.min(wave + 1);
            let first_step = (wave - busy.start) * chunk;
            front.wave(plan, busy, first_step..first_step + chunk);
        }
        // All layers of a dispatch take as many steps, so the few that are left go layer by layer.
        for layer in (0..layers).filter(|_| chunks * chunk < steps) {
            front.wave(plan, layer..layer + 1, chunks * chunk..steps);
        }
        let (top, width) = (stack.scans[layers - 1], self.outline.scans[stack.scans[0]].outputs);
        if self.outline.program.scans[top].is_read {
            let output = self.outline.program.forward[stack.ops.end - 1].outputs[0];
            let highest = front.outputs.starting(0, 0, (layers - 1) * width);
            plan.push(copy(front.positions, width, highest, self.tensor(piece, output)));
        }
        true
    }
}

impl<'a> Wavefront<'a> {
    /// Also gives the steps of a chunk.
    fn new(planner: &'a Planner, piece: &'a Piece, stack: &'a Stack) -> Option<(Self, usize)> {
        let (op, layers) = (&planner.outline.program.forward[stack.ops.start], stack.scans.len());
        let (positions, single) =
            (piece.positions[op.timeline], &planner.outline.scans[stack.scans[0]]);
        let (Positions { rows, steps, .. }, wanted) = (positions, planner.tuning.wavefront);
        if steps < 2 || wanted == Some(false) {
            return None;
        }
        let alone = planner.question(single, false, rows, piece.may_wait);
        let plain = planner.choose(&alone).ok()?.layout;
        if wanted.is_none() && (planner.is_tuned(&alone) || plain.tile.kernel == Kernel::Persistent)
        {
            return None;
        }
        let all = layered(planner, stack, 0..layers);
        let front = Self {
            planner,
            piece,
            stack,
            positions,
            input: planner.tensor(piece, op.inputs[0]),
            outputs: positions.tensor(Slot::Stacked, layers * single.outputs),
            choice: planner.choose(&planner.question(&all, false, rows, false)).ok()?,
        };
        let step_bytes = 4 * (rows * all.gates_width().max(layers * all.vector_width())) as u64;
        if front.outputs.bytes.max(step_bytes) > planner.profile.binding_bytes {
            return None;
        }

        let (step, start) = (
            front.choice.layout.step_seconds(rows),
            WAVE_DISPATCHES * planner.profile.dispatch_seconds,
        );
        let seconds = |&chunk: &usize| {
            let waves = (steps / chunk + layers - 1) as f64 * (chunk as f64 * step + start);
            let left = steps % chunk;
            waves + if left > 0 { layers as f64 * (left as f64 * step + start) } else { 0.0 }
        };
        let longest = planner.chunk_steps(&front.walk(&all, 0), &Some(front.choice));
        let lengths = (2..=steps.min(MOST_CHUNKS)).map(|chunks| longest.min(steps / chunks));
        let chunk = lengths.min_by(|a, b| seconds(a).total_cmp(&seconds(b)))?;
        let in_turn = layers as f64 * (steps as f64 * plain.step_seconds(rows) + start);
        (wanted.is_some() || seconds(&chunk) < WORTHWHILE * in_turn).then_some((front, chunk))
    }

    /// `layers` as one, from the stack's `first` on.
    fn walk<'b>(&self, layers: &'b Recurrence, first: usize) -> LayerWalk<'b> {
        LayerWalk {
            layer: layers,
            positions: self.positions,
            state: self.piece.state,
            gates: Slot::Gates(0),
            input: Some(self.input),
            output: Some(self.outputs.starting(0, 0, first * layers.outputs)),
            may_wait: false,
            is_sorted: self.piece.is_sorted,
        }
    }

    /// The lowest of these layers takes these steps, and each next one as many steps before those.
    fn wave(&self, plan: &mut Plan, layers: Range<usize>, steps: Range<usize>) {
        let (planner, count) = (self.planner, steps.len());
        let all = layered(planner, self.stack, layers.clone());
        let sums =
            BufferView::time_first(Slot::Gates(0), self.positions.rows, count, all.gates_width())
                .with_z_stride(all.sums);
        let earliest = |layer: usize| {
            let own = steps.start - (layer - layers.start) * count;
            [own, own.wrapping_sub(count)]
        };
        // The stack's first layer reads its input, and the others read one buffer together.
        let groups = [layers.start..layers.end.min(1), layers.start.max(1)..layers.end];
        for group in groups.into_iter().filter(|group| !group.is_empty()) {
            let (first, window) = (group.start, earliest(group.start));
            let input = match first.checked_sub(1) {
                None => self.input,
                Some(below) => {
                    self.outputs.starting(0, 0, below * all.outputs).with_z_stride(all.outputs)
                }
            };
            let flags = self.positions.flags.map(|flags| flags.windows(window));
            let positions = Positions { steps: count, flags, ..self.positions };
            let ends =
                (input.windows(window), sums.starting(0, 0, (first - layers.start) * all.sums));
            let matrix = planner.outline.scans[self.stack.scans[first]].projection;
            let matrix = matrix.expect("a stack's layers project their input");
            planner.project(plan, (positions, group.len()), ends, matrix, Activation::Linear);
        }
        let (walk, earliest) = (self.walk(&all, layers.start), earliest(layers.start));
        let sums = sums.numbered_from(earliest);
        Chunk { planner, walk: &walk, count, earliest, sums, tape: sums }
            .recur(plan, Some(self.choice));
    }
}

/// Some layers of a stack as the directions of one.
fn layered(planner: &Planner, stack: &Stack, layers: Range<usize>) -> Recurrence {
    let each = stack.scans[layers].iter().map(|&scan| &planner.outline.scans[scan]);
    let lowest = each.clone().next().expect("a wave has a layer");
    let state = Vec::from_iter(each.map(|layer| layer.state[0]));
    Recurrence { directions: state.len(), state, is_layered: true, ..lowest.clone() }
}
