// What the recurrent kernels share, and the cell's equations.
//
// A timestep is `enter` and then some phases. Each of those but the last publishes a vector. In the
// next phase the kernel multiplies that by the phase's weights, or takes its means, and hands each
// unit its sums. The kernel defines `publish`, and `pad`, which zeroes a vector past its end.
//
// Backward, time runs the other way, the weights are transposed, `state` holds gradients, and
// the sums in `gates` are replaced by their gradients. The rest of the tape lies in that buffer
// too, which keeps a kernel within WebGPU's eight storage bindings.
{% from "parts/activations.wgsl" import define %}
{% import "parts/terms.wgsl" as terms %}
{% include "parts/functions.wgsl" %}
{% for function in cell.functions %}
{{ define(function.name, function.variants) }}
{% endfor %}

// Of one head. A projection gives `h` another width; a lane serves whichever reach its unit.
const UNITS = {{ cell.units }}u;
const OUTPUTS = {{ cell.outputs }}u;
const WIDTH = max(UNITS, OUTPUTS);
const HEADS = {{ cell.heads }}u;
alias Sums = array<f32, {{ cell.most_sums }}>;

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
{% if sorted is defined %}
    slot: u32,
{% endif %}
{% for name in cell.lane %}
    {{ name }}: f32,
{% endfor %}
}

// What a lane reads from memory for one timestep: forward each gate's sum over the input, or a
// narrow input itself, and backward the tape.
struct StepInputs {
    step: u32,
    flags: u32,
    valid: bool,
    resets: bool,
{% for name in cell.fetched + cell.projected | map(attribute="name") | list %}
    {{ name }}: f32,
{% endfor %}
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
{% for field in cell.state if keeps_carried or not field.is_carried %}
    lane.{{ field.name }} = state[at(call.state, row, 0u) + {{ field.offset }}u + column_of(lane, {{ field.width }})];
{% endfor %}
{% if cell.mask_column is not none %}
    lane.mask = state[at(call.state, row, 0u) + {{ cell.mask_column }}u + column_of(lane, OUTPUTS)];
{% endif %}
{% for field in cell.constants %}
    lane.{{ field.name }} = constants[at(call.constants, {{ loop.index0 }}u, 0u) + column_of(lane, {{ field.width }})];
{% endfor %}
    return lane;
}

fn close_lane(lane: Lane) {
{% for field in cell.state if keeps_carried or not field.is_carried %}
    if lane.unit < {{ field.width }} { state[at(call.state, lane.row, 0u) + {{ field.offset }}u + column_of(lane, {{ field.width }})] = lane.{{ field.name }}; }
{% endfor %}
}

fn direction() -> u32 {
    return z;
}

fn is_reverse() -> bool {
    return {{ "" if layered else "direction() == 1u || " }}{{ cell.reverse | lower }};
}

// The timestep at an index in this chunk. Past the end it repeats the last one.
fn step_at(step_index: u32) -> u32 {
    let ahead = min(step_index, call.count - 1u);
    let earliest = call.earliest_0 + direction() * (call.earliest_1 - call.earliest_0);
    return earliest + select(ahead, call.count - 1u - ahead, is_reverse() != {{ backward | lower }});
}

{% if sorted is defined %}
// Tiles take the rows longest first, in the order that `src/gpu/row_order.rs` put in the flags.
fn row_in(slot: u32) -> u32 {
    let inside = min(slot, call.rows - 1u);
    return min(inside ^ (flags_at(inside, step_at(0u)) >> {{ sorted.row_shift }}u), call.rows - 1u);
}

// Whether any row is valid in the register tile that starts at this slot.
const BUSY = {{ sorted.busy_bit }}u;

{% endif %}
{% macro slot(place, lane) -%}
gates[at(call.{{ place.view }}, lane.row, now.step) + {{ place.offset }}u + {% if place.means %}head * {{ place.means }}u{% else %}column_of({{ lane }}, {{ place.width }}){% endif %}]
{%- endmacro %}
// Only loads. Whatever uses a loaded value waits for it, so that is left to `decode`.
fn prefetch(lane: Lane, step_index: u32) -> StepInputs {
    var now: StepInputs;
    now.step = step_at(step_index);
    now.flags = flags_at(lane.row, now.step);
{% for feature in range(cell.narrow_inputs) %}
    now.feature_{{ feature }} = input[at(call.input, lane.row, now.step) + {{ feature }}u];
{% endfor %}
{% for place in cell.taped %}
    now.{{ place.name }} = {{ slot(place, "lane") }};
{% endfor %}
{% if gradient is defined %}
    now.output_gradient = gradient[at(call.gradient, lane.row, now.step) + column_of(lane, OUTPUTS)];
{% endif %}
    return now;
}

fn decode(lane: Lane, fetched: StepInputs) -> StepInputs {
    var now = fetched;
    now.valid = (now.flags & VALID) != 0u;
    now.resets = (now.flags & (RESET_FORWARD << u32(is_reverse()))) != 0u;
{% for gate in cell.projected %}
    now.{{ gate.name }} = lane.bias_{{ gate.index }}{% for feature in range(cell.narrow_inputs) %} + lane.weight_{{ feature }}_{{ gate.index }} * now.feature_{{ feature }}{% endfor %};
{% endfor %}
    return now;
}
{% for stage in cell.stages %}

// A masked step keeps the state, and leaves zeros in the output and on the tape.
{% if loop.first %}
fn enter(lane: ptr<function, Lane>, now: StepInputs) {
{% for field in cell.state if not (backward or field.is_carried) %}
    lane.{{ field.name }} = select(lane.{{ field.name }}, lane.initial_{{ field.name }}, now.resets);
{% endfor %}
{% else %}
fn phase_{{ loop.index0 - 1 }}(lane: ptr<function, Lane>, now: StepInputs, sums: Sums) {
{% endif %}
{% for term in stage.terms %}
    let t_{{ loop.index0 }} = {{ term.read if term.kind == "read" else terms.value(term, term.function) }};
{% endfor %}
{% for store in stage.stores %}
{% set value = "t_" ~ store.term %}
{% set only = "if lane.unit < " ~ ("1u" if store.means else store.width) ~ " " if store.means or cell.units != cell.outputs else "" %}
{% if store.kind == "tape" %}
    {{ only }}{ {{ slot(store, "*lane") }} = select(0.0, {{ value }}, now.valid); }
{% elif store.kind == "publish" %}
    {{ only }}{ publish(*lane, {{ store.offset }}u + lane.unit, {{ value }}); }
{% elif store.kind == "carried" %}
    lane.{{ store.name }} = {{ value }};
{% elif backward %}
    lane.{{ store.name }} = select(select(lane.{{ store.name }}, {{ value }}, now.valid), 0.0, now.resets);
{% else %}
    lane.{{ store.name }} = select(lane.{{ store.name }}, {{ value }}, now.valid);
{% if store.name == "state_0" and output is defined %}
    {{ only }}{ output[at(call.output, lane.row, now.step) + column_of(*lane, OUTPUTS)] = select(0.0, {{ value }}, now.valid); }
{% endif %}
{% endif %}
{% endfor %}
{# With more phases, a buffer holds vectors of different lengths in turn. #}
{% if phases | length > 2 and not loop.last and not phases[loop.index0].is_mean %}
    pad(*lane, {{ phases[loop.index0].k }}u, {{ 4 * phases[loop.index0].stride }}u);
{% endif %}
}
{% endfor %}
