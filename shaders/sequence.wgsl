// Many timesteps in one dispatch. A workgroup takes `tile.rows` rows of one direction through the
// chunk, with the vector in workgroup memory and the first `tile.resident` vec4s of each thread's
// share of the weights in its registers. Any further weights come from cache at each step.
//
// With a `condition`, it does nothing unless that is set; so it stands by for the persistent kernel.
{% import "parts/product.wgsl" as product %}
{% import "parts/resident.wgsl" as resident %}
{% set keeps_carried = false %}
{% include "parts/recurrence.wgsl" %}
{{ product.helpers(tile) }}
{{ resident.helpers(cell) }}
{% set spread = [tile.rows * tile.units, tile.k_lanes] | min %}
{# A step at which all of the workgroup's rows are masked multiplies nothing. #}
{% set needed = "(tile_flags & BUSY) != 0u" if sorted is defined else "now_0.valid" if flags is defined and tile.rows == 1 else none %}

const K_LANES = {{ tile.k_lanes }}u;
const ROWS = {{ tile.rows }}u;
const VECTOR_STRIDE = {{ tile.vector_stride }}u;
const SIDE = ROWS * VECTOR_STRIDE;

// Two sides: a phase reads one while it publishes into the other, so it needs only one barrier.
// They are scalars because threads may not write different parts of one vector.
var<workgroup> vectors: array<f32, 2u * SIDE>;
var<private> side: u32;
{% if tile.shuffle_lanes < tile.k_lanes %}
{{ product.partials(tile) }}
{% endif %}

fn publish(lane: Lane, index: u32, value: f32) {
    vectors[side * SIDE + lane.{{ "slot" if sorted is defined else "row" }} % ROWS * VECTOR_STRIDE + index] = value;
}

fn pad(lane: Lane, length: u32, stride: u32) {
    let end = (length + 4u * K_LANES - 1u) / (4u * K_LANES) * 4u * K_LANES;
    for (var index = length + lane.unit; index < end; index += WIDTH) {
        publish(lane, index, 0.0);
    }
}

fn published(row: u32, k_vec: u32) -> vec4f {
    let index = 4u * ((1u - side) * (SIDE / 4u) + row * (VECTOR_STRIDE / 4u) + k_vec);
    return vec4f(vectors[index], vectors[index + 1u], vectors[index + 2u], vectors[index + 3u]);
}

@compute @workgroup_size({{ tile.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
{{ product.thread_parameters(tile) }}
) {
{% if condition is defined %}
    if condition[call.condition.offset] == 0u {
        return;
    }
{% endif %}
    let first_row = open_head(open_workgroup(id, count)) * ROWS;
    let thread = {{ product.thread_number(tile) }};
    let k_lane = thread % K_LANES;
    let corner = thread / K_LANES;
    for (var index = thread; index < 2u * SIDE; index += {{ tile.threads }}u) {
        vectors[index] = 0.0;
    }
{{ resident.load_weights(tile, phases, "corner") }}

{% for index in range(tile.owned) %}
    let entry_{{ index }} = {{ index * spread }}u + k_lane % {{ spread }}u;
    let row_{{ index }} = first_row + entry_{{ index }} / {{ tile.units }}u;
    let unit_{{ index }} = corner + entry_{{ index }} % {{ tile.units }}u * {{ tile.unit_lanes }}u;
    let owns_{{ index }} = k_lane < {{ spread }}u && row_{{ index }} < call.rows && unit_{{ index }} < WIDTH;
{% if sorted is defined %}
{{ resident.open(index, "row_in(row_" ~ index ~ ")", "unit_" ~ index, "0u") }}
    lane_{{ index }}.slot = row_{{ index }};
{% else %}
{{ resident.open(index, "row_" ~ index, "unit_" ~ index, "0u") }}
{% endif %}
{% endfor %}
{% if sorted is defined %}
    let first_slot = min(first_row, call.rows - 1u);
    var tile_flags = flags_at(first_slot, step_at(0u));
{% endif %}
    workgroupBarrier();
{% for index in range(tile.owned) %}
    if owns_{{ index }} { enter(&lane_{{ index }}, now_{{ index }}); }
{% endfor %}

    for (var step_index = 0u; step_index < call.count; step_index++) {
{{ resident.prefetch_next(tile) }}
{% if sorted is defined %}
        let next_tile_flags = flags_at(first_slot, step_at(step_index + 1u));
{% endif %}
{% for phase in phases %}
{% set number = loop.index0 %}
        {
            side = 1u - side;
            workgroupBarrier();
{{ product.zero(tile, phase) }}
{% if needed %}
            if {{ needed }} {
{% endif %}
{{ resident.multiply_resident(tile, phase, number) }}
{% if tile.resident * tile.k_lanes < phase.k_vecs and not phase.is_mean %}
{% for unit in range(tile.units) %}
            let line_{{ unit }} = resident_{{ number }}_line_{{ unit }};
{% endfor %}
{% call(row, k_vec) product.stream(tile, phase, tile.resident, true) %}published({{ row }}u, {{ k_vec }} + zero){% endcall %}
{% endif %}
{% if needed %}
            }
{% endif %}
{{ product.scale(tile, phase, "resident_" ~ number ~ "_line") -}}
{{ product.subgroup_reduce(tile, phase) }}
            let summed = call.zero & (0u{% for entry in range([tile.rows * tile.units // tile.shuffle_lanes, 1] | max) %}{% for gate in range(phase.gates) %} | bitcast<u32>(sum_{{ entry }}_{{ gate }}){% endfor %}{% endfor %});
{% if tile.shuffle_lanes < tile.k_lanes %}
{{ product.share(tile, range(phase.gates), "corner") }}
            workgroupBarrier();
{% call(index, gate) resident.apply(tile, phases, number, "summed") %}total({{ gate }}u, entry_{{ index }} * {{ tile.unit_lanes }}u + corner){% endcall %}
{% else %}
{% call(index, gate) resident.apply(tile, phases, number, "summed") %}sum_{{ index }}_{{ gate }}{% endcall %}
{% endif %}
{% if sorted is defined and loop.last %}
            tile_flags = next_tile_flags ^ summed;
{% endif %}
        }
{% endfor %}
    }

{% for index in range(tile.owned) %}
    if owns_{{ index }} { close_lane(lane_{{ index }}); }
{% endfor %}
}
