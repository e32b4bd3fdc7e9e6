// Publishes the first vector of a chunk of timesteps for the step kernel. Products read past a
// vector's end, so this also zeroes the padding of both buffers, where another layer may have
// left anything.
{% include "parts/stepping.wgsl" %}
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let unit = open_head(column);
    var lane = open_lane(row, unit);
    enter(&lane, decode(lane, prefetch(lane, 0u)));
    close_lane(lane);
{% for name, shape in [["next_vector", phases | first], ["other_vector", phases | last]] if phases | length <= 2 and shape.k < shape.padded_k %}
    for (var index = {{ shape.k }}u + unit; index < {{ shape.padded_k }}u; index += WIDTH) {
        {{ name }}[at(call.{{ name }}, row, 0u) + head * HEAD_VECTOR + index] = 0.0;
    }
{% endfor %}
}
