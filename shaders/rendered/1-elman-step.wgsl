// Opens every kernel with the arguments and bindings that the planner gave it.

// Where an array lies in its buffer, in scalars. A negative stride wraps around.
struct View { offset: u32, row: u32, step: u32, z: u32 }

struct Call {
    gates: View,
    output: View,
    tape: View,
    constants: View,
    state: View,
    weights: View,
    vector: View,
    next_vector: View,
    rows: u32,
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
@group(0) @binding(6)
var<storage, read> weights: array<vec4f>;
@group(0) @binding(7)
var<storage, read> vector: array<vec4f>;
@group(0) @binding(8)
var<storage, read_write> next_vector: array<f32>;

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

fn is_valid(row: u32, step: u32) -> bool {
    return (flags_at(row, step) & VALID) != 0u;
}

// Drivers assume that NaN never occurs, so comparisons cannot find it; its bits can.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn keep_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(x));
}

// Four weights, from the form in which they are stored.
fn widen(stored: vec4f) -> vec4f {
    return stored;
}
// One phase of one timestep, for the whole batch and both directions. A workgroup owns all gates
// of a tile of rows and units. Neighbouring threads take neighbouring vec4s of K, so weights are
// read in whole cache lines, and each thread keeps a register tile of sums.
// What the kernels of a host-driven timestep share. Vectors pass between their dispatches through
// two buffers that swap roles.
// What the recurrent kernels share, and the cell's equations.
//
// A timestep is `enter` and then some phases. Each of those but the last publishes a vector. In the
// next phase the kernel multiplies that by the phase's weights, or takes its means, and hands each
// unit its sums. The kernel defines `publish`, and `pad`, which zeroes a vector past its end.
//
// Backward, time runs the other way, the weights are transposed, `state` holds gradients, and
// the sums in `gates` are replaced by their gradients. The rest of the tape lies in that buffer
// too, which keeps a kernel within WebGPU's eight storage bindings.

// exp(-|x|), which cannot overflow.
fn decay(x: f32) -> f32 {
    return exp(max(-abs(x), -100.0));
}

// The built-in tanh overflows to NaN on some drivers, and is good to only 1e-5 on others.
fn safe_tanh(x: f32) -> f32 {
    let e = decay(2.0 * x);
    let far = (1.0 - e) / (1.0 + e);
    // Near zero `1 - e` cancels; the series is within 1e-8 of tanh, relatively, below 0.2.
    let s = x * x;
    let near = x + x * s * (-0.33333334 + s * (0.13333334 + s * (-0.053968254 + s * 0.021869488)));
    return select(select(far, -far, x < 0.0), near, abs(x) < 0.2);
}

fn value_of_tanh(x: f32) -> f32 {
    return safe_tanh(x);
}

fn tanh_0(x: f32) -> f32 {
    return keep_nan(x, value_of_tanh(x));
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
    let t_0 = lane.state_0;
    { publish(*lane, 0u + lane.unit, t_0); }
}

// A masked step keeps the state, and leaves zeros in the output and on the tape.
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: Sums) {
    let t_0 = now.gate_0;
    let t_1 = sums[0];
    let t_2 = t_0 + t_1;
    let t_3 = tanh_0(t_2);
    lane.state_0 = select(lane.state_0, t_3, now.valid);
    { output[at(call.output, lane.row, now.step) + column_of(*lane, OUTPUTS)] = select(0.0, t_3, now.valid); }
}

// The host picks the step's index in the chunk by a dynamic offset.
@group(0) @binding(1) var<uniform> step_index: vec4u;

const HEAD_VECTOR = 16u;

fn publish(lane: Lane, index: u32, value: f32) {
    next_vector[at(call.next_vector, lane.row, 0u) + head * HEAD_VECTOR + index] = f32(value);
}

// All that an entry reads, so that the loads can be under way during the product.
struct Entry { lane: Lane, now: StepInputs, next: StepInputs }

fn open_entry(row: u32, unit: u32) -> Entry {
    let lane = open_lane(min(row, call.rows - 1u), min(unit, WIDTH - 1u));
    return Entry(lane, prefetch(lane, step_index.x), prefetch(lane, step_index.x + 1u));
}

fn close_entry(entry: Entry, sums: Sums) {
    var lane = entry.lane;
    phase_0(&lane, decode(lane, entry.now), sums);
    if step_index.x + 1u < call.count {
        enter(&lane, decode(lane, entry.next));
    }
    close_lane(lane);
}
// No binding has more vec4s, so this changes no index. It shows the compiler that adding a constant
// cannot overflow, so that the constant becomes part of the load.
fn bounded(index: u32) -> u32 {
    return index & 0x07ffffffu;
}

fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

const K_LANES = 4u;
const ACROSS = 16u;
const PART_STRIDE = 17u;
const GATE_STRIDE = 4u * PART_STRIDE;
var<workgroup> partials: array<f32, 1u * GATE_STRIDE>;

// The whole sum of the entry at `place`: its row times the workgroup's units, plus its unit.
fn total(gate: u32, place: u32) -> f32 {
    let first = gate % 1u * GATE_STRIDE + place;
    return partials[first] + partials[first + 1u * PART_STRIDE] + partials[first + 2u * PART_STRIDE] + partials[first + 3u * PART_STRIDE];
}

@compute @workgroup_size(64)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) invocation: u32,

) {
    let group = open_head(open_workgroup(id, count));
    let tiles_across = (WIDTH + ACROSS - 1u) / ACROSS;
    let origin = vec2u(group / tiles_across * 1u, group % tiles_across * ACROSS);
    let thread = invocation;
    let k_lane = thread % K_LANES;
    let unit_lane = thread / K_LANES % 16u;
    let first_row = thread / 64u * 1u;

    // The entries whose rule this thread applies; not those whose sums it helps to make.
    let place_0 = thread + 0u;
    let wanted_0 = origin + vec2u(place_0 / ACROSS, place_0 % ACROSS);
    let owns_0 = place_0 < 16u && all(wanted_0 < vec2u(call.rows, WIDTH));
    var entry_0: Entry;
    var sums_0: Sums;
    if owns_0 {
        entry_0 = open_entry(wanted_0.x, wanted_0.y);
    }

    var needed = false;
    let batch_row_0 = min(origin.x + first_row + 0u, call.rows - 1u);
    needed |= is_valid(batch_row_0, step_at(step_index.x));
    let row_0 = bounded((at(call.vector, batch_row_0, 0u) + head * HEAD_VECTOR) / 4u);
    let line_0 = bounded(at(call.weights, 0u, 0u) / 4u + 0u + (head * 16u + min(origin.y + unit_lane + 0u, 15u)) * 4u);
    var sum_0_0 = 0.0;

    if needed && origin.x + first_row < call.rows && origin.y < 16u {
    {

    {
        let vector_0 = vector[row_0 + k_lane + 0u];
        let weight_0_0 = widen(weights[line_0 + k_lane + 0u + 0u]);
        sum_0_0 = add_dot(sum_0_0, weight_0_0, vector_0);
    }
    }
    }

    if k_lane % 1u < 1u {
        {
            let entry = 0u + k_lane % 1u;
            let place = k_lane / 1u * PART_STRIDE + entry * 16u + first_row * ACROSS + unit_lane;
            partials[0u * GATE_STRIDE + place] = sum_0_0;
        }
    }

    workgroupBarrier();
    if owns_0 {
        sums_0[0] = total(0u, place_0);
    }

    if owns_0 {
        close_entry(entry_0, sums_0);
    }
}
