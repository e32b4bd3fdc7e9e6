// What the recurrent kernels share, and all that a cell sees of them.
//
// A timestep is `enter`, which publishes a vector, and then one or two phases. In a phase the
// kernel multiplies the published vector by that phase's weights and hands each unit its sums; the
// first of two phases publishes the vector for the second. A cell's file defines `phase_0`,
// perhaps `phase_1`, and for the backward pass `enter`. The kernel defines `publish`.
//
// Backward, time runs the other way, the weights are transposed, `state` holds gradients, and
// the sums in `gates` are replaced by their gradients. The rest of the tape lies in that buffer
// too, which keeps a kernel within WebGPU's eight storage bindings.
{% from "parts/activations.wgsl" import define %}
{% include "parts/functions.wgsl" %}
{% for name, variants in cell.activations | items %}
{{ define(name, variants) }}
{% endfor %}

const UNITS = {{ cell.units }}u;
const OUTPUTS = {{ cell.outputs }}u;
// A projection gives `h` and `c` different widths; a lane serves whichever reach its unit.
const WIDTH = max(UNITS, OUTPUTS);
const GATES = {{ cell.gates }}u;

// One unit of one row, for as long as a dispatch lasts.
struct Lane {
    row: u32,
    unit: u32,
    hidden: f32,
    // An LSTM's cell state. A GRU with two phases passes a value between them here.
    cell_state: f32,
    // Each gate's bias; for a GRU, the fourth is the candidate's recurrent bias.
    bias: vec4f,
    peepholes: vec3f,
    // What a reset sets `hidden` and `cell_state` to.
    initial: vec2f,
{% for feature in range(cell.narrow_inputs) %}
    input_weights_{{ feature }}: vec4f,
{% endfor %}
}

// What a lane reads from memory for one timestep.
struct StepInputs {
    step: u32,
    flags: u32,
    valid: bool,
    resets: bool,
    // Forward, each gate's sum over the input; backward, its whole sum. A narrow input lies here
    // itself until it is decoded.
    gates: vec4f,
    // These three are for the backward pass.
    hidden_before: f32,
    saved: f32,
    output_gradient: f32,
}

// `constants` is a table with a column for each unit.
fn constant(field: u32, unit: u32) -> f32 {
    return constants[at(call.constants, field, 0u) + unit];
}

fn constant_vec4(field: u32, unit: u32) -> vec4f {
    return vec4f({% for part in range(4) %}constant(field + {{ part }}u, unit), {% endfor %});
}

fn open_lane(row: u32, unit: u32) -> Lane {
    var lane: Lane;
    lane.row = row;
    lane.unit = unit;
    lane.hidden = state[at(call.state, row, 0u) + min(unit, OUTPUTS - 1u)];
{% if cell.uses_cell_state %}
    lane.cell_state = state[at(call.state, row, 0u) + OUTPUTS + min(unit, UNITS - 1u)];
{% endif %}
    lane.bias = constant_vec4({{ cell.constants.bias }}u, unit);
    lane.initial = vec2f(constant({{ cell.constants.initial_hidden }}u, unit), constant({{ cell.constants.initial_cell }}u, unit));
{% if cell.peepholes %}
    lane.peepholes = constant_vec4({{ cell.constants.peepholes }}u, unit).xyz;
{% endif %}
{% for feature in range(cell.narrow_inputs) %}
    lane.input_weights_{{ feature }} = constant_vec4({{ cell.constants.input_weights + 4 * feature }}u, unit);
{% endfor %}
    return lane;
}

fn close_lane(lane: Lane) {
    let index = at(call.state, lane.row, 0u) + lane.unit;
    if lane.unit < OUTPUTS { state[index] = lane.hidden; }
{% if cell.uses_cell_state %}
    if lane.unit < UNITS { state[index + OUTPUTS] = lane.cell_state; }
{% endif %}
}

fn direction() -> u32 {
    return z;
}

fn is_reverse() -> bool {
    return direction() == 1u || {{ cell.reverse | lower }};
}

// The timestep at an index in this chunk. Past the end it repeats the last one.
fn step_at(step_index: u32) -> u32 {
    let ahead = min(step_index, call.count - 1u);
    let earliest = select(call.earliest_0, call.earliest_1, direction() == 1u);
    return earliest + select(ahead, call.count - 1u - ahead, is_reverse() != {{ backward | lower }});
}

// Only loads. Whatever uses a loaded value waits for it, so that is left to `decode`.
fn prefetch(lane: Lane, step_index: u32) -> StepInputs {
    var now: StepInputs;
    now.step = step_at(step_index);
    now.flags = flags_at(lane.row, now.step);
    let unit = min(lane.unit, UNITS - 1u);
{% if input is defined %}
{% for feature in range(cell.narrow_inputs) %}
    now.gates[{{ feature }}] = input[at(call.input, lane.row, now.step) + {{ feature }}u];
{% endfor %}
{% else %}
{% for gate in range(cell.gates) %}
    now.gates[{{ gate }}] = gates[at(call.gates, lane.row, now.step) + {{ gate }}u * UNITS + unit];
{% endfor %}
{% endif %}
{% if backward %}
    now.hidden_before = gates[at(call.tape, lane.row, now.step) + unit];
{% if cell.tape.saved is defined %}
    now.saved = gates[at(call.tape, lane.row, now.step) + {{ cell.tape.saved }}u + unit];
{% endif %}
{% if gradient is defined %}
    now.output_gradient = gradient[at(call.gradient, lane.row, now.step) + min(lane.unit, OUTPUTS - 1u)];
{% endif %}
{% endif %}
    return now;
}

fn decode(lane: Lane, fetched: StepInputs) -> StepInputs {
    var now = fetched;
    now.valid = (now.flags & VALID) != 0u;
    now.resets = (now.flags & (RESET_FORWARD << u32(is_reverse()))) != 0u;
{% if input is defined %}
    now.gates = lane.bias{% for feature in range(cell.narrow_inputs) %} + lane.input_weights_{{ feature }} * fetched.gates[{{ feature }}]{% endfor %};
{% endif %}
    return now;
}

// Masked steps leave zeros, so that they add nothing to the weights' gradients.
fn record(lane: Lane, now: StepInputs, field: u32, value: f32) {
{% if taped %}
    gates[at(call.tape, lane.row, now.step) + field + lane.unit] = select(0.0, value, now.valid);
{% endif %}
}

fn record_gate(lane: Lane, now: StepInputs, gate: u32, value: f32) {
{% if taped %}
    gates[at(call.gates, lane.row, now.step) + gate * UNITS + lane.unit] = select(0.0, value, now.valid);
{% endif %}
}

{% if backward %}
// The gradient of this step's `h`. A masked step passes the carried one on and adds nothing.
fn hidden_gradient(lane: Lane, now: StepInputs) -> f32 {
    return lane.hidden + now.output_gradient;
}

// Ends a timestep with the gradient of the `h` before it. None crosses a reset.
fn leave(lane: ptr<function, Lane>, now: StepInputs, gradient: f32) {
    lane.hidden = select(select(lane.hidden, gradient, now.valid), 0.0, now.resets);
    lane.cell_state = select(lane.cell_state, 0.0, now.resets);
}
{% else %}
fn enter(lane: ptr<function, Lane>, now: StepInputs) {
    lane.hidden = select(lane.hidden, lane.initial.x, now.resets);
    lane.cell_state = select(lane.cell_state, lane.initial.y, now.resets);
    if lane.unit < OUTPUTS {
        record(*lane, now, 0u, lane.hidden);
        publish(*lane, lane.unit, lane.hidden);
    }
}

// Ends a timestep with its new `h`.
fn leave(lane: ptr<function, Lane>, now: StepInputs, hidden: f32) {
    lane.hidden = select(lane.hidden, hidden, now.valid);
{% if output is defined %}
    if lane.unit < OUTPUTS {
        output[at(call.output, lane.row, now.step) + lane.unit] = select(0.0, hidden, now.valid);
    }
{% endif %}
}
{% endif %}

{% include "cells/" ~ cell.name ~ ".wgsl" %}
