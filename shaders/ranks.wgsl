// The table that parts/episodes.wgsl reads. A workgroup takes a row, and each thread a run of steps.
// One entry after the last step holds the row's totals.

const THREADS = {{ threads }}u;

// The valid steps and the resets in each run.
var<workgroup> counts: array<vec2u, THREADS>;

fn count_at(row: u32, step: u32) -> vec2u {
    let flags = flags_at(row, step);
    return vec2u(flags & VALID, u32((flags & RESET_FORWARD) != 0u));
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let wanted = open_workgroup(id, count);
    let row = min(wanted, call.rows - 1u);
    let length = (call.steps + THREADS - 1u) / THREADS;
    let start = min(thread * length, call.steps);
    let end = min(start + length, call.steps);
    var own = vec2u();
    for (var step = start; step < end; step++) {
        own += count_at(row, step);
    }
    var through = own;
    for (var reach = 1u; reach < THREADS; reach *= 2u) {
        counts[thread] = through;
        workgroupBarrier();
        if thread >= reach {
            through += counts[thread - reach];
        }
        workgroupBarrier();
    }
    if wanted != row {
        return;
    }
    var before = through - own;
    for (var step = start; step < end; step++) {
        let here = count_at(row, step);
        output[at(call.output, row, step)] = before.x;
        output[at(call.output, row, step) + 1u] = before.y + here.y;
        if here.x != 0u { output[at(call.output, row, before.x) + 2u] = step; }
        if here.y != 0u { output[at(call.output, row, before.y + 1u) + 3u] = before.x; }
        before += here;
    }
    if thread == THREADS - 1u {
        output[at(call.output, row, call.steps)] = through.x;
        output[at(call.output, row, call.steps) + 1u] = through.y;
        output[at(call.output, row, 0u) + 3u] = 0u;
        output[at(call.output, row, through.y + 1u) + 3u] = through.x;
    }
}
