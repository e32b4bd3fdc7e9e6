// Opens every kernel with the arguments and bindings that the planner gave it.

// Where an array lies in its buffer, in scalars. A negative stride wraps around.
struct View { offset: u32, row: u32, step: u32, z: u32 }

struct Call {
    gates: View,
    output: View,
    tape: View,
    constants: View,
    state: View,
    rows: u32,
    steps: u32,
    width: u32,
    count: u32,
    earliest_0: u32,
    earliest_1: u32,
}

@group(0) @binding(0) var<uniform> call: Call;
@group(0) @binding(2)
var<storage, read> gates: array<f32>;
@group(0) @binding(3)
var<storage, read_write> output: array<f32>;
@group(0) @binding(4)
var<storage, read> constants: array<f32>;
@group(0) @binding(5)
var<storage, read_write> state: array<f32>;

const VALID = 1u;
const RESET_FORWARD = 2u;
const RESET_REVERSE = 4u;
const LAST = 8u;

// The third axis of the dispatch: a direction, or a split-K index.
var<private> z: u32;

// Work can outgrow one axis of a dispatch, so workgroups are numbered across two.
fn open_workgroup(id: vec3u, count: vec3u) -> u32 {
    z = id.z;
    return id.x + id.y * count.x;
}

fn at(view: View, row: u32, step: u32) -> u32 {
    return view.offset + row * view.row + step * view.step + z * view.z;
}

fn flags_at(row: u32, step: u32) -> u32 {
    return VALID;
}

// Drivers assume that NaN never occurs, so comparisons cannot find it; its bits can.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn keep_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(x));
}

// A cell with no recurrent weights and no means. Each thread takes one unit of one row through the
// chunk, and meets no other.
// What the recurrent kernels share, and the cell's equations.
//
// A timestep is `enter` and then some phases. Each of those but the last publishes a vector. In the
// next phase the kernel multiplies that by the phase's weights, or takes its means, and hands each
// unit its sums. The kernel defines `publish`, and `pad`, which zeroes a vector past its end.
//
// Backward, time runs the other way, the weights are transposed, `state` holds gradients, and
// the sums in `gates` are replaced by their gradients. The rest of the tape lies in that buffer
// too, which keeps a kernel within WebGPU's eight storage bindings.

fn value_of_sigmoid(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = -t1;
    let t3 = exp(max(t2, -100.0));
    let t4 = select(1.0, t3, t0);
    let t5 = 1.0 + t3;
    return t4 / t5;
}

fn sigmoid_0(x: f32) -> f32 {
    return keep_nan(x, value_of_sigmoid(x));
}

// Of one head. A projection gives `h` another width; a lane serves whichever reach its unit.
const UNITS = 16u;
const OUTPUTS = 16u;
const WIDTH = max(UNITS, OUTPUTS);
const HEADS = 1u;
alias Sums = array<f32, 1>;

var<private> head: u32;

// The heads take turns in the numbering of workgroups. Gives the number within the head.
fn open_head(number: u32) -> u32 {
    head = number % HEADS;
    return number / HEADS;
}

// One unit of one row, for as long as a dispatch lasts.
struct Lane {
    row: u32,
    unit: u32,
    state_0: f32,
    initial_state_0: f32,
}

// What a lane reads from memory for one timestep: forward each gate's sum over the input, or a
// narrow input itself, and backward the tape.
struct StepInputs {
    step: u32,
    flags: u32,
    valid: bool,
    resets: bool,
    gate_0: f32,
    gate_1: f32,
}

// A lane's column in an array with this many for each head.
fn column_of(lane: Lane, width: u32) -> u32 {
    return head * width + min(lane.unit, width - 1u);
}

// `constants` is a table with a column for each unit.
fn open_lane(row: u32, unit: u32) -> Lane {
    var lane: Lane;
    lane.row = row;
    lane.unit = unit;
    lane.state_0 = state[at(call.state, row, 0u) + 0u + column_of(lane, OUTPUTS)];
    lane.initial_state_0 = constants[at(call.constants, 0u, 0u) + column_of(lane, OUTPUTS)];
    return lane;
}

fn close_lane(lane: Lane) {
    if lane.unit < OUTPUTS { state[at(call.state, lane.row, 0u) + 0u + column_of(lane, OUTPUTS)] = lane.state_0; }
}

fn direction() -> u32 {
    return z;
}

fn is_reverse() -> bool {
    return direction() == 1u || false;
}

// The timestep at an index in this chunk. Past the end it repeats the last one.
fn step_at(step_index: u32) -> u32 {
    let ahead = min(step_index, call.count - 1u);
    let earliest = call.earliest_0 + direction() * (call.earliest_1 - call.earliest_0);
    return earliest + select(ahead, call.count - 1u - ahead, is_reverse() != false);
}

// Only loads. Whatever uses a loaded value waits for it, so that is left to `decode`.
fn prefetch(lane: Lane, step_index: u32) -> StepInputs {
    var now: StepInputs;
    now.step = step_at(step_index);
    now.flags = flags_at(lane.row, now.step);
    now.gate_0 = gates[at(call.gates, lane.row, now.step) + 0u + column_of(lane, UNITS)];
    now.gate_1 = gates[at(call.gates, lane.row, now.step) + 16u + column_of(lane, UNITS)];
    return now;
}

fn decode(lane: Lane, fetched: StepInputs) -> StepInputs {
    var now = fetched;
    now.valid = (now.flags & VALID) != 0u;
    now.resets = (now.flags & (RESET_FORWARD << u32(is_reverse()))) != 0u;
    return now;
}

// A masked step keeps the state, and leaves zeros in the output and on the tape.
fn enter(lane: ptr<function, Lane>, now: StepInputs) {
    lane.state_0 = select(lane.state_0, lane.initial_state_0, now.resets);
    let t_0 = 1e0f;
    let t_1 = now.gate_0;
    let t_2 = sigmoid_0(t_1);
    let t_3 = t_0 - t_2;
    let t_4 = lane.state_0;
    let t_5 = t_3 * t_4;
    let t_6 = now.gate_1;
    let t_7 = t_2 * t_6;
    let t_8 = t_5 + t_7;
    lane.state_0 = select(lane.state_0, t_8, now.valid);
    { output[at(call.output, lane.row, now.step) + column_of(*lane, OUTPUTS)] = select(0.0, t_8, now.valid); }
}
// Calls the kernel's `visit(row, step, column)` once for each of rows × steps × width values.

@compute @workgroup_size(256)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = open_workgroup(id, count) * 256u + thread;
    let position = index / call.width;
    if position < call.rows * call.steps {
        visit(position % call.rows, position / call.rows, index % call.width);
    }
}

fn visit(row: u32, step: u32, column: u32) {
    var lane = open_lane(row, open_head(column));
    var next = prefetch(lane, 0u);
    for (var step_index = 0u; step_index < call.count; step_index++) {
        let now = decode(lane, next);
        next = prefetch(lane, step_index + 1u);
        enter(&lane, now);
    }
    close_lane(lane);
}
