// The forward matrix product on the device's matrix units. `halve.wgsl` has rounded its input.
{% include "parts/epilogue.wgsl" %}
{% include "parts/cooperative.wgsl" %}

var<private> first_column: u32;

fn first_line(block: u32) -> u32 {
    return at(call.weights, first_column + block * SIZE, 0u);
}

@compute @workgroup_size({{ cooperative.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let group = open_workgroup(id, count);
    let tiles_across = (call.width + ACROSS - 1u) / ACROSS;
    let first_row = group / tiles_across * DOWN;
    // The dispatch may have a few workgroups too many, and their loads would leave the buffer.
    if first_row >= call.height {
        return;
    }
    first_column = group % tiles_across * ACROSS;
    multiply_tile(subgroup, at(call.halves, first_row, 0u), call.k, call.k);
    for (var place = 4u * thread; place < DOWN * ACROSS; place += 4u * THREADS) {
        let row = place / ACROSS;
        let column = place % ACROSS;
        let sums = vec4f({% for part in range(4) %}product(row, column + {{ part }}u), {% endfor %});
        store_vec4(first_row + row, first_column + column, sums + biases(first_column + column), valid_bit(first_row + row));
    }
}
