// Records how a device numbers the threads of its subgroups: for each invocation, the size of its
// subgroup, its number as `parts/product.wgsl` makes it, and whether each shuffle brought the
// number of the thread that it should.

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(local_invocation_index) invocation: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_lanes: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
) {
    let thread = subgroup * subgroup_lanes + subgroup_lane;
    var shuffles = true;
{% for reach in [1, 2, 4, 8, 16, 32] %}
    let met_{{ reach }} = subgroupShuffleXor(thread, {{ reach }}u % subgroup_lanes);
    shuffles &= met_{{ reach }} == (thread ^ ({{ reach }}u % subgroup_lanes));
{% endfor %}
    let index = at(call.output, invocation, 0u);
    output[index] = subgroup_lanes;
    output[index + 1u] = thread;
    output[index + 2u] = u32(shuffles);
}
