// Sums each column of `input`, or of its squares, over `span` rows and steps for each split.
{% include "parts/compensated.wgsl" %}

const COLUMNS = {{ columns }}u;
const LANES = {{ threads // columns }}u;

var<workgroup> shares: array<f32, {{ threads }}>;

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let column = open_workgroup(id, count) * COLUMNS + thread % COLUMNS;
    let lane = thread / COLUMNS;
    let split = z;
    let end = min((split + 1u) * call.span, call.rows * call.steps);
    var share = 0.0;
    for (var position = split * call.span + lane; position < end && column < call.width; position += LANES) {
        let value = input[at(call.input, position % call.rows, position / call.rows) + column];
        share += value{% if squares %} * value{% endif %};
    }
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        shares[thread] = share;
        workgroupBarrier();
        if lane < reach {
            share += shares[thread + reach * COLUMNS];
        }
        workgroupBarrier();
    }
    if lane == 0u && column < call.width {
{% if accumulate %}
        accumulate(column * call.column_stride, share);
{% else %}
        output[at(call.output, 0u, 0u) + column] = share;
{% endif %}
    }
}
