// Adds each step's gradient to its token's row of the table's gradient. A thread owns one column
// of every token that hashes to its workgroup, so sums have a fixed order and need no atomics.
// A token may occur millions of times, so the sums are compensated.
{% include "parts/compensated.wgsl" %}

const THREADS = {{ threads }}u;

var<workgroup> tokens: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = open_workgroup(id, count);
    let owner = group & (call.owners - 1u);
    let column = group / call.owners * THREADS + thread;
    for (var first = call.first_position; first < call.end_position; first += THREADS) {
        let position = first + thread;
        var token = call.vocabulary;
        if position < call.end_position && is_valid(position % call.rows, position / call.rows) {
            token = input[at(call.input, position % call.rows, position / call.rows)];
        }
        workgroupBarrier();
        tokens[thread] = token;
        workgroupBarrier();
        for (var index = 0u; index < THREADS; index++) {
            let found = tokens[index];
            if (found & (call.owners - 1u)) == owner && found < call.vocabulary && found != call.padding_index && column < call.width {
                let source = at(call.gradient, (first + index) % call.rows, (first + index) / call.rows);
                accumulate(found * call.width + column, gradient[source + column]);
            }
        }
    }
}
