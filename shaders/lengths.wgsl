// The step flags of a timeline that a layer makes of another: each row's leading steps are valid.
{% include "parts/episodes.wgsl" %}
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let before = valid_steps(row);
    let length = u32(max(i32(before) + bitcast<i32>(call.offset), 0)) / call.stride;
    let count = select(0u, min(length, call.most), before > 0u);
    output[at(call.output, row, step)] = select(0u, VALID, step < count) | select(0u, LAST, step + 1u == count);
}
