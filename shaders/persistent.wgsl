// Many timesteps in one dispatch, for a layer too wide for one workgroup. A workgroup owns all
// gates of ACROSS units, keeps their weights in its registers, and takes `tile.row_lanes` groups of
// ROWS rows through them in turn. Vectors pass between workgroups through `exchange`.
//
// WGSL's atomics are relaxed, so a value is its own flag: `exchange` starts as zeros, has a slot
// for every phase of every step, and takes each value with its bits inverted. WGSL does not
// promise that workgroups run at the same time either. So a thread that has wasted its polls sets
// `timed_out` and goes on with wrong values, and the dispatches that follow redo the chunk.
{% import "parts/product.wgsl" as product %}
{% import "parts/resident.wgsl" as resident %}
{% set keeps_carried = true %}
{% include "parts/recurrence.wgsl" %}
{{ product.helpers(tile) }}
{{ resident.helpers(cell) }}

const THREADS = {{ tile.threads }}u;
const K_LANES = {{ tile.k_lanes }}u;
const ROWS = {{ tile.rows }}u;
const ACROSS = {{ tile.unit_lanes * tile.units }}u;
const PHASES = {{ phases | length }}u;

// Turn 0 publishes the first vector, and each later turn is a phase. A dispatch takes `call.turns`
// of them; the host numbers the dispatches by a dynamic offset.
@group(0) @binding(1) var<uniform> dispatch: vec4u;

var<workgroup> vectors: array<f32, {{ tile.rows * tile.vector_stride }}>;
{{ product.partials(tile) }}
var<private> turn: u32;
var<private> patience: u32;

// The one NaN that would become zero becomes its neighbour.
fn publish(lane: Lane, index: u32, value: f32) {
    atomicStore(&exchange[at(call.exchange, lane.row, turn) + head * {{ head_exchange }}u + index], max(~bitcast<u32>(value), 1u));
}

// What is received is padded then.
fn pad(lane: Lane, length: u32, stride: u32) {}

fn published(row: u32, k_vec: u32) -> vec4f {
    let index = 4u * (row * {{ tile.vector_stride // 4 }}u + k_vec);
    return vec4f(vectors[index], vectors[index + 1u], vectors[index + 2u], vectors[index + 3u]);
}

{% for phase in phases %}
{% set width = (phase.k_vecs + tile.k_lanes - 1) // tile.k_lanes * tile.k_lanes * 4 %}
{% set rounds = (tile.rows * width + tile.threads - 1) // tile.threads %}
{% set batches = (rounds + tile.polls - 1) // tile.polls %}
{% set polls = (rounds + batches - 1) // batches %}
{% set number = loop.index0 %}
// Nothing is published in the gap after the values of a mean.
fn published_index_{{ number }}(index: u32) -> u32 {
{% set apart = phase.k // phase.gates %}
    return {{ "index - max(index % " ~ apart ~ "u + 1u, UNITS) + UNITS" if phase.is_mean else "index" }};
}

// Waits for what the turn before published for some rows, and puts it in `vectors`.
fn receive_{{ loop.index0 }}(thread: u32, first_row: u32) {
    // Zero, but not to the compiler, which would keep every address below in a register.
    let unmoved = turn & call.zero;
    for (var first = thread + unmoved; first < ROWS * {{ width }}u; first += {{ polls }}u * THREADS) {
{% for poll in range(polls) %}
        let place_{{ poll }} = min(first + {{ poll }}u * THREADS, ROWS * {{ width }}u - 1u);
        let source_{{ poll }} = at(call.exchange, min(first_row + place_{{ poll }} / {{ width }}u, call.rows - 1u), turn - 1u)
            + head * {{ head_exchange }}u + published_index_{{ number }}(min(place_{{ poll }} % {{ width }}u, {{ phase.k - 1 }}u));
        var bits_{{ poll }} = 0u;
{% endfor %}
        loop {
{% for poll in range(polls) %}
            bits_{{ poll }} = atomicLoad(&exchange[source_{{ poll }}]);
{% endfor %}
            if {% for poll in range(polls) %}{% if poll > 0 %} & {% endif %}(bits_{{ poll }} != 0u){% endfor %} {
                break;
            }
            if patience == 0u {
                atomicStore(&timed_out[call.timed_out.offset], 1u);
                break;
            }
            patience--;
        }
{% for poll in range(polls) %}
        if first + {{ poll }}u * THREADS < ROWS * {{ width }}u {
            let column = place_{{ poll }} % {{ width }}u;
            vectors[place_{{ poll }} / {{ width }}u * {{ tile.vector_stride }}u + column] = select(0.0, bitcast<f32>(~bits_{{ poll }}), column < {{ phase.k }}u);
        }
{% endfor %}
    }
}

{% endfor %}
@compute @workgroup_size({{ tile.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
{{ product.thread_parameters(tile) }}
) {
    let group = open_head(open_workgroup(id, count));
    let tiles_across = (WIDTH + ACROSS - 1u) / ACROSS;
    let origin = vec2u(group / tiles_across * {{ tile.row_lanes * tile.rows }}u, group % tiles_across * ACROSS);
    if origin.x >= call.rows {
        return;
    }
    let thread = {{ product.thread_number(tile) }};
    let k_lane = thread % K_LANES;
    let unit_lane = thread / K_LANES;
    let first_turn = dispatch.x * call.turns;
    let end_turn = min(first_turn + call.turns, 1u + call.count * PHASES);
    let first_step_index = (max(first_turn, 1u) - 1u) / PHASES;
    // After one time-out, nothing waits again.
    patience = select(0u, call.patience, atomicLoad(&timed_out[call.timed_out.offset]) == 0u);
{{ resident.load_weights(tile, phases, "origin.y + unit_lane") }}

{% for index in range(tile.owned) %}
    let place_{{ index }} = min(thread + {{ index }}u * THREADS, {{ tile.entries - 1 }}u);
    let wanted_{{ index }} = origin + vec2u(place_{{ index }} / ACROSS, place_{{ index }} % ACROSS);
    let owns_{{ index }} = place_{{ index }} == thread + {{ index }}u * THREADS && all(wanted_{{ index }} < vec2u(call.rows, WIDTH));
{{ resident.open(index, "wanted_" ~ index ~ ".x", "wanted_" ~ index ~ ".y", "first_step_index") }}
    if owns_{{ index }} && first_turn == 0u { enter(&lane_{{ index }}, now_{{ index }}); }
{% endfor %}

    for (var step_index = first_step_index; 1u + step_index * PHASES < end_turn; step_index++) {
{{ resident.prefetch_next(tile) }}
{% for phase in phases %}
{% set number = loop.index0 %}
        let turn_{{ number }} = {{ 1 + number }}u + step_index * PHASES;
        if turn_{{ number }} >= first_turn && turn_{{ number }} < end_turn {
            turn = turn_{{ number }};
            for (var row = 0u; row < {{ tile.row_lanes * tile.rows }}u && origin.x + row < call.rows; row += ROWS) {
                // This also keeps a thread from polling for what its own workgroup has yet to publish.
                workgroupBarrier();
                receive_{{ number }}(thread, origin.x + row);
                workgroupBarrier();
{{ product.zero(tile, phase) }}
{{ resident.multiply_resident(tile, phase, number) }}
{{ product.scale(tile, phase, "resident_" ~ number ~ "_line") -}}
{{ product.subgroup_reduce(tile, phase) }}
{{ product.share(tile, range(phase.gates), "row * ACROSS + unit_lane") }}
            }
            workgroupBarrier();
{% call(index, gate) resident.apply(tile, phases, number, "call.zero") %}total({{ gate }}u, place_{{ index }}){% endcall %}
        }
{% endfor %}
    }

{% for index in range(tile.owned) %}
    if owns_{{ index }} { close_lane(lane_{{ index }}); }
{% endfor %}
}
