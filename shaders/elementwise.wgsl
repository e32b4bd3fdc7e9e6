// A cell with no recurrent weights and no means. Each thread takes one unit of one row through the
// chunk, and meets no other.
{% set keeps_carried = false %}
{% include "parts/recurrence.wgsl" %}
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    var lane = open_lane(row, open_head(column));
    var next = prefetch(lane, 0u);
    for (var step_index = 0u; step_index < call.count; step_index++) {
        let now = decode(lane, next);
        next = prefetch(lane, step_index + 1u);
        enter(&lane, now);
    }
    close_lane(lane);
}
