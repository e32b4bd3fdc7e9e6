// The step kernel on the device's matrix units, for large batches. The tile's columns are a group
// of `tile.units` units for each gate, and vectors pass between steps as f16.
{% include "parts/stepping.wgsl" %}
{% include "parts/cooperative.wgsl" %}
{% set shape = phases[phase] %}

const TILE_UNITS = {{ tile.units }}u;
const GATE_COLUMNS = max(TILE_UNITS, SIZE);
const K = {{ 4 * shape.stride }}u;

var<private> first_unit: u32;

fn first_line(block: u32) -> u32 {
    let column = block * SIZE;
    let unit = min(first_unit + column % GATE_COLUMNS, {{ shape.units - 1 }}u);
    return at(call.weights, 0u, 0u) + {{ 4 * shape.first_vec4 }}u + ((column / GATE_COLUMNS * HEADS + head) * {{ shape.units }}u + unit) * K;
}

@compute @workgroup_size({{ cooperative.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let group = open_head(open_workgroup(id, count));
    let tiles_across = (WIDTH + TILE_UNITS - 1u) / TILE_UNITS;
    let first_row = group / tiles_across * DOWN;
    // The dispatch may have a few workgroups too many, and their loads would leave the buffer.
    if first_row >= call.rows {
        return;
    }
    first_unit = group % tiles_across * TILE_UNITS;
    multiply_tile(subgroup, at(call.halves, first_row, 0u) + head * HEAD_VECTOR, call.halves.row, K);

    for (var place = thread; place < DOWN * TILE_UNITS; place += THREADS) {
        let row = place / TILE_UNITS;
        let unit = place % TILE_UNITS;
        if first_row + row < call.rows && first_unit + unit < WIDTH {
            var sums: Sums;
{% for gate in range(shape.gates) %}
            sums[{{ gate }}] = product(row, {{ gate }}u * GATE_COLUMNS + unit);
{% endfor %}
            close_entry(open_entry(first_row + row, first_unit + unit), sums);
        }
    }
}
