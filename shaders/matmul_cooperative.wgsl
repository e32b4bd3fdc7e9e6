// The forward matrix product on the device's matrix units.
{% include "parts/operands.wgsl" %}
{% include "parts/cooperative.wgsl" %}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let group = open_workgroup(id, count);
    let tiles_across = (call.width + ACROSS - 1u) / ACROSS;
    let origin = vec2u(group / tiles_across * DOWN, group % tiles_across * ACROSS);
    multiply_tile(thread, subgroup, origin, call.depth);
    for (var place = 4u * thread; place < DOWN * ACROSS; place += 4u * THREADS) {
        let sums = vec4f(products[place], products[place + 1u], products[place + 2u], products[place + 3u]);
        store_quad(origin.x + place / ACROSS, origin.y + place % ACROSS, sums);
    }
}
