// Many timesteps in one dispatch. A workgroup takes `tile.rows` rows of one direction through the
// chunk, with the vector in workgroup memory and the first `tile.held` quads of each thread's
// slice of the weights in its registers. Any further weights come from cache at each step.
//
// With a `condition`, it does nothing unless that is set; so it stands by for the persistent kernel.
{% import "parts/product.wgsl" as product %}
{% import "parts/resident.wgsl" as resident %}
{% include "parts/recurrence.wgsl" %}
{{ product.helpers(tile) }}
{{ resident.helpers(cell) }}
{% set spread = [tile.rows * tile.units, tile.slices] | min %}

const SLICES = {{ tile.slices }}u;
const ROWS = {{ tile.rows }}u;
const PITCH = {{ tile.pitch }}u;
const SIDE = ROWS * PITCH;

// Two sides: a phase reads one while it publishes into the other, so it needs only one barrier.
// They are scalars because threads may not write different parts of one vector.
var<workgroup> vectors: array<f32, 2u * SIDE>;
var<private> side: u32;
{% if tile.fold < tile.slices %}
{{ product.partials(tile) }}
{% endif %}

fn publish(lane: Lane, index: u32, value: f32) {
    vectors[side * SIDE + lane.row % ROWS * PITCH + index] = value;
}

fn published(row: u32, quad: u32) -> vec4f {
    let index = 4u * ((1u - side) * (SIDE / 4u) + row * (PITCH / 4u) + quad);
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
    let first_row = open_workgroup(id, count) * ROWS;
    let thread = {{ product.thread_number(tile) }};
    let slice = thread % SLICES;
    let corner = thread / SLICES;
    for (var index = thread; index < 2u * SIDE; index += {{ tile.threads }}u) {
        vectors[index] = 0.0;
    }
{{ resident.hold_weights(tile, phases, "corner") }}

{% for index in range(tile.owned) %}
    let site_{{ index }} = {{ index * spread }}u + slice % {{ spread }}u;
    let row_{{ index }} = first_row + site_{{ index }} / {{ tile.units }}u;
    let unit_{{ index }} = corner + site_{{ index }} % {{ tile.units }}u * {{ tile.unit_lanes }}u;
    let owns_{{ index }} = slice < {{ spread }}u && row_{{ index }} < call.rows && unit_{{ index }} < WIDTH;
{{ resident.open(index, "row_" ~ index, "unit_" ~ index, "0u") }}
{% endfor %}
    workgroupBarrier();
{% for index in range(tile.owned) %}
    if owns_{{ index }} { enter(&lane_{{ index }}, now_{{ index }}); }
{% endfor %}

    for (var position = 0u; position < call.count; position++) {
{{ resident.prefetch_next(tile) }}
{% for phase in phases %}
{% set number = loop.index0 %}
        {
            side = 1u - side;
            workgroupBarrier();
{{ resident.multiply_held(tile, phase, number) }}
{% if tile.held * tile.slices < phase.quads %}
{% for unit in range(tile.units) %}
            let line_{{ unit }} = held_{{ number }}_line_{{ unit }};
{% endfor %}
{% call(row, quad) product.stream(tile, phase, tile.held, true) %}published({{ row }}u, {{ quad }} + zero){% endcall %}
{% endif %}
{{ product.fold(tile, phase) }}
            let summed = call.zero & (0u{% for site in range([tile.rows * tile.units // tile.fold, 1] | max) %}{% for gate in range(phase.gates) %} | bitcast<u32>(sum_{{ site }}_{{ gate }}){% endfor %}{% endfor %});
{% if tile.fold < tile.slices %}
{{ product.share(tile, range(phase.gates), "corner") }}
            workgroupBarrier();
{% call(index, gate) resident.apply(tile, phases, number, "summed") %}total({{ gate }}u, site_{{ index }} * {{ tile.unit_lanes }}u + corner){% endcall %}
{% else %}
{% call(index, gate) resident.apply(tile, phases, number, "summed") %}sum_{{ index }}_{{ gate }}{% endcall %}
{% endif %}
        }
{% endfor %}
    }

{% for index in range(tile.owned) %}
    if owns_{{ index }} { close_lane(lane_{{ index }}); }
{% endfor %}
}
