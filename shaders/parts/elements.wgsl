// Calls the kernel's `visit(row, step, column)` once for each of rows × steps × width values.

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = open_workgroup(id, count) * {{ threads }}u + thread;
    let position = index / call.width;
    if position < call.rows * call.steps {
        visit(position % call.rows, position / call.rows, index % call.width);
    }
}
