// Completes a caller's step flags. From VALID and RESET_FORWARD follow RESET_REVERSE, at the step
// before an episode starts, and LAST. `call.lanes` threads share a row.

const THREADS = {{ threads }}u;

// For each row, one more than its last valid step.
var<workgroup> ends: array<atomic<u32>, THREADS>;

// Writes a step's flags, and gives one more than the step if it is valid.
fn complete(row: u32, step: u32) -> u32 {
    if row >= call.rows || step >= call.steps {
        return 0u;
    }
    let given = flags_at(row, step) & (VALID | RESET_FORWARD);
    let ends_episode = step + 1u < call.steps && (flags_at(row, step + 1u) & RESET_FORWARD) != 0u;
    output[at(call.output, row, step)] = given | select(0u, RESET_REVERSE, ends_episode);
    return (given & VALID) * (step + 1u);
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let local_row = thread / call.lanes;
    let row = open_workgroup(id, count) * (THREADS / call.lanes) + local_row;
    atomicStore(&ends[thread], 0u);
    workgroupBarrier();
    var end = 0u;
    // Four at a time, so that the longest row stays within lavapipe's 65,535 iterations.
    for (var step = thread % call.lanes; step < call.steps; step += 4u * call.lanes) {
{% for ahead in range(4) %}
        end = max(end, complete(row, step + {{ ahead }}u * call.lanes));
{% endfor %}
    }
    atomicMax(&ends[local_row], end);
    workgroupBarrier();
    if end > 0u && end == atomicLoad(&ends[local_row]) {
        output[at(call.output, row, end - 1u)] |= LAST;
    }
}
