// Many timesteps in one dispatch. A workgroup takes `tile.rows` rows of one direction through the
// chunk, with the vector in workgroup memory and the first `tile.held` quads of each thread's
// slice of the weights in its registers. Any further weights come from cache at each step.
{% import "parts/product.wgsl" as product %}
{% include "parts/recurrence.wgsl" %}
{{ product.helpers() }}
{% set threads = tile.unit_lanes * tile.slices %}
{% set sites = tile.rows * tile.units %}
{% set spread = [sites, tile.slices] | min %}
{% set owned = sites // spread %}
{% set trips = ((phases | map(attribute="quads") | max) + tile.slices - 1) // tile.slices %}
{% set part_pitch = sites * tile.unit_lanes + 1 %}
{% set gate_pitch = tile.slices // tile.fold * part_pitch %}

const SLICES = {{ tile.slices }}u;
const ROWS = {{ tile.rows }}u;
const PITCH = {{ 4 * trips * tile.slices }}u;
const SIDE = ROWS * PITCH;

// Two sides: a phase reads one while it publishes into the other, so it needs only one barrier.
// They are scalars because threads may not write different parts of one vector.
var<workgroup> vectors: array<f32, 2u * SIDE>;
var<private> side: u32;
{% if tile.fold < tile.slices %}
var<workgroup> partials: array<f32, {{ (phases | map(attribute="gates") | max) * gate_pitch }}>;
{% endif %}

fn publish(lane: Lane, index: u32, value: f32) {
    vectors[side * SIDE + lane.row % ROWS * PITCH + index] = value;
}

fn published(row: u32, quad: u32) -> vec4f {
    let index = 4u * ((1u - side) * (SIDE / 4u) + row * (PITCH / 4u) + quad);
    return vec4f(vectors[index], vectors[index + 1u], vectors[index + 2u], vectors[index + 3u]);
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
{{ product.thread_parameters(tile) }}
) {
    let first_row = open_workgroup(id, count) * ROWS;
    let thread = {{ product.thread_number(tile) }};
    let slice = thread % SLICES;
    let corner = thread / SLICES;
    for (var index = thread; index < 2u * SIDE; index += {{ threads }}u) {
        vectors[index] = 0.0;
    }

    // Past the end of the depth the vector is zero, so any finite weights will do.
{% for phase in phases %}
{% set name = "held_" ~ loop.index0 %}
{% for unit in range(tile.units) %}
    let {{ name }}_line_{{ unit }} = {{ product.weights_of(phase, "corner + " ~ unit * tile.unit_lanes ~ "u") }};
{% for trip in range(tile.held) if trip * tile.slices < phase.quads %}{% for gate in range(phase.gates) %}
    let {{ name }}_{{ trip }}_{{ unit }}_{{ gate }} = weight_quad({{ name }}_line_{{ unit }}
        + min(slice + {{ trip * tile.slices }}u, {{ phase.quads - 1 }}u) + {{ gate * phase.units * phase.quads }}u);
{% endfor %}{% endfor %}
{% endfor %}
{% endfor %}

    workgroupBarrier();
{% for index in range(owned) %}
    let site_{{ index }} = {{ index * spread }}u + slice % {{ spread }}u;
    let row_{{ index }} = first_row + site_{{ index }} / {{ tile.units }}u;
    let unit_{{ index }} = corner + site_{{ index }} % {{ tile.units }}u * {{ tile.unit_lanes }}u;
    let owns_{{ index }} = slice < {{ spread }}u && row_{{ index }} < call.rows && unit_{{ index }} < WIDTH;
    var lane_{{ index }}: Lane;
    var now_{{ index }}: Moment;
    var next_{{ index }}: Moment;
    if owns_{{ index }} {
        lane_{{ index }} = open_lane(row_{{ index }}, unit_{{ index }});
        now_{{ index }} = fetch(lane_{{ index }}, 0u);
        enter(&lane_{{ index }}, now_{{ index }});
    }
{% endfor %}

    for (var position = 0u; position < call.count; position++) {
        // Fetched a step early, so that memory has the whole step to answer.
{% for index in range(owned) %}
        if owns_{{ index }} { next_{{ index }} = fetch(lane_{{ index }}, position + 1u); }
{% endfor %}
{% for phase in phases %}
{% set number, last = loop.index0, loop.last %}
        {
            side = 1u - side;
            workgroupBarrier();
{{ product.zero(tile, phase) }}
{% for trip in range(tile.held) if trip * tile.slices < phase.quads %}
{% call(row) product.multiply(tile, phase, none, "held_" ~ number ~ "_" ~ trip) %}published({{ row }}u, slice + {{ trip * tile.slices }}u){% endcall %}
{% endfor %}
{% if tile.held * tile.slices < phase.quads %}
{% for unit in range(tile.units) %}
            let line_{{ unit }} = held_{{ number }}_line_{{ unit }};
{% endfor %}
            for (var quad = slice + {{ tile.held * tile.slices }}u; quad < {{ phase.quads }}u; quad += SLICES) {
{% call(row) product.multiply(tile, phase, "quad", none) %}published({{ row }}u, quad){% endcall %}
            }
{% endif %}
{{ product.fold(tile, phase) }}
{% if tile.fold < tile.slices %}
{% for gate in range(phase.gates) %}
{{ product.share(tile, gate, gate * gate_pitch, tile.units * tile.unit_lanes, tile.unit_lanes, part_pitch) }}
{% endfor %}
            workgroupBarrier();
{% endif %}
{% for index in range(owned) %}
            if owns_{{ index }} {
                var sums = vec4f();
{% for gate in range(phase.gates) %}
{% if tile.fold < tile.slices %}
                sums[{{ gate }}] = {{ product.total(tile, "site_" ~ index ~ " * " ~ tile.unit_lanes ~ "u + corner + " ~ gate * gate_pitch ~ "u", part_pitch) }};
{% else %}
                sums[{{ gate }}] = sum_{{ index }}_{{ gate }};
{% endif %}
{% endfor %}
                phase_{{ number }}(&lane_{{ index }}, now_{{ index }}, sums);
{% if last %}
                now_{{ index }} = next_{{ index }};
                if position + 1u < call.count {
                    enter(&lane_{{ index }}, now_{{ index }});
                }
{% endif %}
            }
{% endfor %}
        }
{% endfor %}
    }

{% for index in range(owned) %}
    if owns_{{ index }} { close_lane(lane_{{ index }}); }
{% endfor %}
}
