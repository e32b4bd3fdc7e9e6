// Calls the kernel's `visit(row, step, column)` once for each of rows × steps × width values.

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = open_workgroup(id, count) * {{ threads }}u + thread;
    let site = index / call.width;
    if site < call.rows * call.steps {
        visit(site % call.rows, site / call.rows, index % call.width);
    }
}
