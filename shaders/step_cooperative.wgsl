// The step kernel on the device's matrix units, for large batches. The tile's columns are a block
// of `tile.units` units for each gate.
{% include "parts/stepping.wgsl" %}
{% include "parts/cooperative.wgsl" %}
{% set shape = phases[phase] %}

const TILE_UNITS = {{ tile.units }}u;

var<private> first_unit: u32;

fn left_quad(row: u32, k: u32) -> vec4f {
    if row >= call.rows || k >= {{ shape.depth }}u {
        return vec4f();
    }
    return vector[(at(call.vector, row, 0u) + k) / 4u];
}

fn right_quad(column: u32, k: u32) -> vec4f {
    let block = column / TILE_UNITS;
    let unit = first_unit + column % TILE_UNITS;
    if block >= {{ shape.gates }}u || unit >= {{ shape.units }}u || k >= {{ shape.depth }}u {
        return vec4f();
    }
    let line = (block * {{ shape.units }}u + unit) * {{ shape.quads }}u;
    return weight_quad((at(call.weights, 0u, 0u) + k) / 4u + {{ shape.first_quad }}u + line);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let group = open_workgroup(id, count);
    let tiles_across = (WIDTH + TILE_UNITS - 1u) / TILE_UNITS;
    let first_row = group / tiles_across * DOWN;
    first_unit = group % tiles_across * TILE_UNITS;
    multiply_tile(thread, subgroup, vec2u(first_row, 0u), {{ shape.depth }}u);

    for (var place = thread; place < DOWN * TILE_UNITS; place += THREADS) {
        let site = vec2u(place / TILE_UNITS, place % TILE_UNITS);
        if first_row + site.x < call.rows && first_unit + site.y < WIDTH {
            var sums = vec4f();
{% for gate in range(shape.gates) %}
            sums[{{ gate }}] = products[site.x * ACROSS + {{ gate }}u * TILE_UNITS + site.y];
{% endfor %}
            close_site(open_site(first_row + site.x, first_unit + site.y), sums);
        }
    }
}
