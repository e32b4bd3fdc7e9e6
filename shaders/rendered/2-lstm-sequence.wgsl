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
    rows: u32,
    count: u32,
    earliest_0: u32,
    earliest_1: u32,
    zero: u32,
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

// `x`, but not to the compiler, which must have it here and can assume nothing of the result.
fn opaque(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ call.zero);
}

fn opaque4(x: vec4f) -> vec4f {
    return vec4f(opaque(x.x), opaque(x.y), opaque(x.z), opaque(x.w));
}

// Four weights, from the form in which they are stored.
fn widen(stored: vec4f) -> vec4f {
    return stored;
}
// Many timesteps in one dispatch. A workgroup takes `tile.rows` rows of one direction through the
// chunk, with the vector in workgroup memory and the first `tile.resident` vec4s of each thread's
// share of the weights in its registers. Any further weights come from cache at each step.
//
// With a `condition`, it does nothing unless that is set; so it stands by for the persistent kernel.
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

fn tanh_1(x: f32) -> f32 {
    return keep_nan(x, value_of_tanh(x));
}

// Of one head. A projection gives `h` another width; a lane serves whichever reach its unit.
const UNITS = 16u;
const OUTPUTS = 16u;
const WIDTH = max(UNITS, OUTPUTS);
const HEADS = 1u;
alias Sums = array<f32, 4>;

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
    state_1: f32,
    initial_state_0: f32,
    initial_state_1: f32,
}

// What a lane reads from memory for one timestep: forward each gate's sum over the input, or a
// narrow input itself, and backward the tape.
struct StepInputs {
    step: u32,
    flags: u32,
    valid: bool,
    resets: bool,
    gate_3: f32,
    gate_1: f32,
    gate_0: f32,
    gate_2: f32,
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
    lane.state_1 = state[at(call.state, row, 0u) + 16u + column_of(lane, UNITS)];
    lane.initial_state_0 = constants[at(call.constants, 0u, 0u) + column_of(lane, OUTPUTS)];
    lane.initial_state_1 = constants[at(call.constants, 1u, 0u) + column_of(lane, UNITS)];
    return lane;
}

fn close_lane(lane: Lane) {
    if lane.unit < OUTPUTS { state[at(call.state, lane.row, 0u) + 0u + column_of(lane, OUTPUTS)] = lane.state_0; }
    if lane.unit < UNITS { state[at(call.state, lane.row, 0u) + 16u + column_of(lane, UNITS)] = lane.state_1; }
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
    now.gate_3 = gates[at(call.gates, lane.row, now.step) + 48u + column_of(lane, UNITS)];
    now.gate_1 = gates[at(call.gates, lane.row, now.step) + 16u + column_of(lane, UNITS)];
    now.gate_0 = gates[at(call.gates, lane.row, now.step) + 0u + column_of(lane, UNITS)];
    now.gate_2 = gates[at(call.gates, lane.row, now.step) + 32u + column_of(lane, UNITS)];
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
    lane.state_1 = select(lane.state_1, lane.initial_state_1, now.resets);
    let t_0 = lane.state_0;
    { publish(*lane, 0u + lane.unit, t_0); }
}

// A masked step keeps the state, and leaves zeros in the output and on the tape.
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: Sums) {
    let t_0 = now.gate_3;
    let t_1 = sums[3];
    let t_2 = t_0 + t_1;
    let t_3 = sigmoid_0(t_2);
    let t_4 = now.gate_1;
    let t_5 = sums[1];
    let t_6 = t_4 + t_5;
    let t_7 = sigmoid_0(t_6);
    let t_8 = lane.state_1;
    let t_9 = t_7 * t_8;
    let t_10 = now.gate_0;
    let t_11 = sums[0];
    let t_12 = t_10 + t_11;
    let t_13 = sigmoid_0(t_12);
    let t_14 = now.gate_2;
    let t_15 = sums[2];
    let t_16 = t_14 + t_15;
    let t_17 = tanh_1(t_16);
    let t_18 = t_13 * t_17;
    let t_19 = t_9 + t_18;
    let t_20 = tanh_1(t_19);
    let t_21 = t_3 * t_20;
    lane.state_0 = select(lane.state_0, t_21, now.valid);
    { output[at(call.output, lane.row, now.step) + column_of(*lane, OUTPUTS)] = select(0.0, t_21, now.valid); }
    lane.state_1 = select(lane.state_1, t_19, now.valid);
}
// No binding has more vec4s, so this changes no index. It shows the compiler that adding a constant
// cannot overflow, so that the constant becomes part of the load.
fn bounded(index: u32) -> u32 {
    return index & 0x07ffffffu;
}

fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn await_lane(loaded: Lane) -> Lane {
    var lane = loaded;
    lane.state_0 = opaque(lane.state_0);
    lane.state_1 = opaque(lane.state_1);
    lane.initial_state_0 = opaque(lane.initial_state_0);
    lane.initial_state_1 = opaque(lane.initial_state_1);
    return lane;
}

// The wait comes once `zero` is known.
fn await_step(loaded: StepInputs, zero: u32) -> StepInputs {
    var now = loaded;
    now.flags ^= 0u;
    now.gate_3 = bitcast<f32>(bitcast<u32>(now.gate_3) ^ zero);
    now.gate_1 = bitcast<f32>(bitcast<u32>(now.gate_1) ^ zero);
    now.gate_0 = bitcast<f32>(bitcast<u32>(now.gate_0) ^ zero);
    now.gate_2 = bitcast<f32>(bitcast<u32>(now.gate_2) ^ zero);
    return now;
}

const K_LANES = 1u;
const ROWS = 1u;
const VECTOR_STRIDE = 16u;
const SIDE = ROWS * VECTOR_STRIDE;

// Two sides: a phase reads one while it publishes into the other, so it needs only one barrier.
// They are scalars because threads may not write different parts of one vector.
var<workgroup> vectors: array<f32, 2u * SIDE>;
var<private> side: u32;

fn publish(lane: Lane, index: u32, value: f32) {
    vectors[side * SIDE + lane.row % ROWS * VECTOR_STRIDE + index] = value;
}

fn published(row: u32, k_vec: u32) -> vec4f {
    let index = 4u * ((1u - side) * (SIDE / 4u) + row * (VECTOR_STRIDE / 4u) + k_vec);
    return vec4f(vectors[index], vectors[index + 1u], vectors[index + 2u], vectors[index + 3u]);
}

@compute @workgroup_size(32)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) invocation: u32,

) {
    let first_row = open_head(open_workgroup(id, count)) * ROWS;
    let thread = invocation;
    let k_lane = thread % K_LANES;
    let corner = thread / K_LANES;
    for (var index = thread; index < 2u * SIDE; index += 32u) {
        vectors[index] = 0.0;
    }
    // Past the end of K the vector is zero, so any finite weights will do.
    let resident_0_line_0 = (at(call.weights, 0u, 0u) / 4u + 0u + (head * 16u + min(corner + 0u, 15u)) * 4u);
    let resident_0_0_0_0 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 0u, 3u) + 0u]));
    let resident_0_0_0_1 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 0u, 3u) + 64u]));
    let resident_0_0_0_2 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 0u, 3u) + 128u]));
    let resident_0_0_0_3 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 0u, 3u) + 192u]));
    let resident_0_1_0_0 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 1u, 3u) + 0u]));
    let resident_0_1_0_1 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 1u, 3u) + 64u]));
    let resident_0_1_0_2 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 1u, 3u) + 128u]));
    let resident_0_1_0_3 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 1u, 3u) + 192u]));
    let resident_0_2_0_0 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 2u, 3u) + 0u]));
    let resident_0_2_0_1 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 2u, 3u) + 64u]));
    let resident_0_2_0_2 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 2u, 3u) + 128u]));
    let resident_0_2_0_3 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 2u, 3u) + 192u]));
    let resident_0_3_0_0 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 3u, 3u) + 0u]));
    let resident_0_3_0_1 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 3u, 3u) + 64u]));
    let resident_0_3_0_2 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 3u, 3u) + 128u]));
    let resident_0_3_0_3 = opaque4(widen(weights[resident_0_line_0
        + min(k_lane + 3u, 3u) + 192u]));

    let entry_0 = 0u + k_lane % 1u;
    let row_0 = first_row + entry_0 / 1u;
    let unit_0 = corner + entry_0 % 1u * 32u;
    let owns_0 = k_lane < 1u && row_0 < call.rows && unit_0 < WIDTH;
    var lane_0 = await_lane(open_lane(min(row_0, call.rows - 1u), min(unit_0, WIDTH - 1u)));
    var now_0 = decode(lane_0, await_step(prefetch(lane_0, 0u), call.zero));

    workgroupBarrier();
    if owns_0 { enter(&lane_0, now_0); }

    for (var step_index = 0u; step_index < call.count; step_index++) {
        // Fetched a step early, so that memory has the whole step to answer.
        let next_0 = prefetch(lane_0, step_index + 1u);

        {
            side = 1u - side;
            workgroupBarrier();
    var sum_0_0 = 0.0;
    var sum_0_1 = 0.0;
    var sum_0_2 = 0.0;
    var sum_0_3 = 0.0;

    {
        let vector_0 = published(0u, k_lane + 0u);
        sum_0_0 = add_dot(sum_0_0, resident_0_0_0_0, vector_0);
        sum_0_1 = add_dot(sum_0_1, resident_0_0_0_1, vector_0);
        sum_0_2 = add_dot(sum_0_2, resident_0_0_0_2, vector_0);
        sum_0_3 = add_dot(sum_0_3, resident_0_0_0_3, vector_0);
    }
    {
        let vector_0 = published(0u, k_lane + 1u);
        sum_0_0 = add_dot(sum_0_0, resident_0_1_0_0, vector_0);
        sum_0_1 = add_dot(sum_0_1, resident_0_1_0_1, vector_0);
        sum_0_2 = add_dot(sum_0_2, resident_0_1_0_2, vector_0);
        sum_0_3 = add_dot(sum_0_3, resident_0_1_0_3, vector_0);
    }
    {
        let vector_0 = published(0u, k_lane + 2u);
        sum_0_0 = add_dot(sum_0_0, resident_0_2_0_0, vector_0);
        sum_0_1 = add_dot(sum_0_1, resident_0_2_0_1, vector_0);
        sum_0_2 = add_dot(sum_0_2, resident_0_2_0_2, vector_0);
        sum_0_3 = add_dot(sum_0_3, resident_0_2_0_3, vector_0);
    }
    {
        let vector_0 = published(0u, k_lane + 3u);
        sum_0_0 = add_dot(sum_0_0, resident_0_3_0_0, vector_0);
        sum_0_1 = add_dot(sum_0_1, resident_0_3_0_1, vector_0);
        sum_0_2 = add_dot(sum_0_2, resident_0_3_0_2, vector_0);
        sum_0_3 = add_dot(sum_0_3, resident_0_3_0_3, vector_0);
    }

            let summed = call.zero & (0u | bitcast<u32>(sum_0_0) | bitcast<u32>(sum_0_1) | bitcast<u32>(sum_0_2) | bitcast<u32>(sum_0_3));
            let then_0 = decode(lane_0, await_step(next_0, summed));
            if owns_0 {
                var sums: Sums;
                sums[0] = sum_0_0;
                sums[1] = sum_0_1;
                sums[2] = sum_0_2;
                sums[3] = sum_0_3;
                phase_0(&lane_0, now_0, sums);
                if step_index + 1u < call.count {
                    enter(&lane_0, then_0);
                }
            }
            now_0 = then_0;
        }
    }

    if owns_0 { close_lane(lane_0); }
}
