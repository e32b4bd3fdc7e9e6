// One phase of one timestep, for the whole batch and both directions. A workgroup owns all gates
// of a tile of rows and units. Neighbouring threads take neighbouring vec4s of K, so weights are
// read in whole cache lines, and each thread keeps a register tile of sums.
{% import "parts/product.wgsl" as product %}
{% include "parts/stepping.wgsl" %}
{{ product.helpers(tile) }}
{% set shape = phases[phase] %}

const K_LANES = {{ tile.k_lanes }}u;
const ACROSS = {{ tile.unit_lanes * tile.units }}u;
{{ product.partials(tile) }}

@compute @workgroup_size({{ tile.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
{{ product.thread_parameters(tile) }}
) {
    let group = open_head(open_workgroup(id, count));
    let tiles_across = (WIDTH + ACROSS - 1u) / ACROSS;
    let origin = vec2u(group / tiles_across * {{ tile.row_lanes * tile.rows }}u, group % tiles_across * ACROSS);
    let thread = {{ product.thread_number(tile) }};
    let k_lane = thread % K_LANES;
    let unit_lane = thread / K_LANES % {{ tile.unit_lanes }}u;
    let first_row = thread / {{ tile.k_lanes * tile.unit_lanes }}u * {{ tile.rows }}u;

    // The entries whose rule this thread applies; not those whose sums it helps to make.
{% for index in range(tile.owned) %}
    let place_{{ index }} = thread + {{ index * tile.threads }}u;
    let wanted_{{ index }} = origin + vec2u(place_{{ index }} / ACROSS, place_{{ index }} % ACROSS);
    let owns_{{ index }} = place_{{ index }} < {{ tile.entries }}u && all(wanted_{{ index }} < vec2u(call.rows, WIDTH));
    var entry_{{ index }}: Entry;
    var sums_{{ index }}: Sums;
    if owns_{{ index }} {
        entry_{{ index }} = open_entry({% if sorted is defined %}row_in(wanted_{{ index }}.x){% else %}wanted_{{ index }}.x{% endif %}, wanted_{{ index }}.y);
    }
{% endfor %}

{% if sorted is defined %}
    let needed = (flags_at(min(origin.x + first_row, call.rows - 1u), step_at(step_index.x)) & BUSY) != 0u;
{% else %}
    var needed = false;
{% endif %}
{% for row in range(tile.rows) %}
{% if sorted is defined %}
    let batch_row_{{ row }} = row_in(origin.x + first_row + {{ row }}u);
{% else %}
    let batch_row_{{ row }} = min(origin.x + first_row + {{ row }}u, call.rows - 1u);
    needed |= is_valid(batch_row_{{ row }}, step_at(step_index.x));
{% endif %}
    let row_{{ row }} = bounded((at(call.vector, batch_row_{{ row }}, 0u) + head * HEAD_VECTOR) / 4u);
{% endfor %}
{% for unit in range(tile.units) if not shape.is_mean %}
    let line_{{ unit }} = bounded{{ product.weights_of(shape, "origin.y + unit_lane + " ~ unit * tile.unit_lanes ~ "u") }};
{% endfor %}
{{ product.zero(tile, shape) }}
    if needed && origin.x + first_row < call.rows && origin.y < {{ shape.units }}u {
{% if shape.is_mean %}
{% call(row, k_vec) product.average(tile, shape) %}vector[row_{{ row }} + {{ k_vec }}]{% endcall %}
{% else %}
{% call(row, k_vec) product.stream(tile, shape, 0, false) %}vector[row_{{ row }} + {{ k_vec }}]{% endcall %}
{% endif %}
    }

{{ product.scale(tile, shape, "line") -}}
{{ product.subgroup_reduce(tile, shape) }}
{% for gates in range(shape.gates) | batch(tile.gates_at_once) %}
{% if not loop.first %}
    workgroupBarrier();
{% endif %}
{{ product.share(tile, gates, "first_row * ACROSS + unit_lane") }}
    workgroupBarrier();
{% for index in range(tile.owned) %}
    if owns_{{ index }} {
{% for gate in gates %}
        sums_{{ index }}[{{ gate }}] = total({{ gate }}u, place_{{ index }});
{% endfor %}
    }
{% endfor %}
{% endfor %}

{% for index in range(tile.owned) %}
    if owns_{{ index }} {
        close_entry(entry_{{ index }}, sums_{{ index }});
    }
{% endfor %}
}
