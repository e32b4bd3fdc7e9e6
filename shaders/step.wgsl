// One phase of one timestep, for the whole batch and both directions. A workgroup owns all gates
// of a tile of rows and units. Neighbouring threads take neighbouring quads of the depth, so
// weights are read in whole cache lines, and each thread keeps a register tile of sums.
{% import "parts/product.wgsl" as product %}
{% include "parts/stepping.wgsl" %}
{{ product.helpers() }}
{% set shape = phases[phase] %}
{% set threads = tile.slices * tile.unit_lanes * tile.row_lanes %}
{% set across = tile.unit_lanes * tile.units %}
{% set sites = across * tile.row_lanes * tile.rows %}
{% set owned = (sites + threads - 1) // threads %}
{% set trips = shape.quads // tile.slices %}

const SLICES = {{ tile.slices }}u;
const ACROSS = {{ across }}u;

// The odd pitch keeps the parts of one site in different memory banks.
var<workgroup> partials: array<f32, {{ tile.slices // tile.fold * (sites + 1) }}>;

{% macro multiply(quad) %}
{% call(row) product.multiply(tile, shape, quad, none) %}vector[row_{{ row }} + {{ quad }}]{% endcall %}
{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
{{ product.thread_parameters(tile) }}
) {
    let group = open_workgroup(id, count);
    let tiles_across = (WIDTH + ACROSS - 1u) / ACROSS;
    let origin = vec2u(group / tiles_across * {{ tile.row_lanes * tile.rows }}u, group % tiles_across * ACROSS);
    let thread = {{ product.thread_number(tile) }};
    let slice = thread % SLICES;
    let unit_lane = thread / SLICES % {{ tile.unit_lanes }}u;
    let first_row = thread / {{ tile.slices * tile.unit_lanes }}u * {{ tile.rows }}u;

    // The sites whose rule this thread applies; not those whose sums it helps to make.
{% for index in range(owned) %}
    let place_{{ index }} = thread + {{ index * threads }}u;
    let wanted_{{ index }} = origin + vec2u(place_{{ index }} / ACROSS, place_{{ index }} % ACROSS);
    let owns_{{ index }} = place_{{ index }} < {{ sites }}u && all(wanted_{{ index }} < vec2u(call.rows, WIDTH));
    var site_{{ index }}: Site;
    var sums_{{ index }} = vec4f();
    if owns_{{ index }} {
        site_{{ index }} = open_site(wanted_{{ index }}.x, wanted_{{ index }}.y);
    }
{% endfor %}

    var needed = false;
{% for row in range(tile.rows) %}
    let batch_row_{{ row }} = min(origin.x + first_row + {{ row }}u, call.rows - 1u);
    let row_{{ row }} = at(call.vector, batch_row_{{ row }}, 0u) / 4u;
    needed |= is_valid(batch_row_{{ row }}, step_at(position.x));
{% endfor %}
{% for unit in range(tile.units) %}
    let line_{{ unit }} = {{ product.weights_of(shape, "origin.y + unit_lane + " ~ unit * tile.unit_lanes ~ "u") }};
{% endfor %}
{{ product.zero(tile, shape) }}
    if needed && origin.x + first_row < call.rows && origin.y < {{ shape.units }}u {
        var quad = slice;
        for (var trip = 0u; trip < {{ trips // tile.unroll }}u; trip++) {
{% for ahead in range(tile.unroll) if trips >= tile.unroll %}
{{ multiply("quad + " ~ ahead * tile.slices ~ "u") }}
{% endfor %}
            quad += {{ tile.unroll }}u * SLICES;
        }
{% for ahead in range(trips % tile.unroll) %}
{{ multiply("quad + " ~ ahead * tile.slices ~ "u") }}
{% endfor %}
{% if shape.quads % tile.slices > 0 %}
        if slice < {{ shape.quads % tile.slices }}u {
{{ multiply("slice + " ~ trips * tile.slices ~ "u") }}
        }
{% endif %}
    }

{{ product.fold(tile, shape) }}
    let corner = first_row * ACROSS + unit_lane;
{% for gate in range(shape.gates) %}
{{ product.share(tile, gate, 0, across, tile.unit_lanes, sites + 1) }}
    workgroupBarrier();
{% for index in range(owned) %}
    if owns_{{ index }} {
        sums_{{ index }}[{{ gate }}] = {{ product.total(tile, "place_" ~ index, sites + 1) }};
    }
{% endfor %}
{% if not loop.last %}
    workgroupBarrier();
{% endif %}
{% endfor %}

{% for index in range(owned) %}
    if owns_{{ index }} {
        close_site(site_{{ index }}, sums_{{ index }});
    }
{% endfor %}
}
