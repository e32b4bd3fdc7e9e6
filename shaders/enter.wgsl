// Publishes the first vector of a chunk of timesteps for the step kernel.
{% include "parts/stepping.wgsl" %}
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, unit: u32) {
    var lane = open_lane(row, unit);
    enter_at(&lane, fetch(lane, 0u));
    close_lane(lane);
}
