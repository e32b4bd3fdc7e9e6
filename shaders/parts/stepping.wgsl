// What the kernels of a host-driven timestep share. Vectors pass between their dispatches through
// two buffers that swap roles.
{% include "parts/recurrence.wgsl" %}

// The host picks the position in the chunk by a dynamic offset.
@group(0) @binding(1) var<uniform> position: vec4u;

fn publish(lane: Lane, index: u32, value: f32) {
    next_vector[at(call.next_vector, lane.row, 0u) + index] = {{ next_vector.element }}(value);
}

{% if phase is defined %}
// All that a site reads, so that the loads can be under way during the product.
struct Site { lane: Lane, now: Moment, next: Moment }

fn open_site(row: u32, unit: u32) -> Site {
    let lane = open_lane(min(row, call.rows - 1u), min(unit, WIDTH - 1u));
    return Site(lane, prefetch(lane, position.x), prefetch(lane, position.x + 1u));
}

fn close_site(site: Site, sums: vec4f) {
    var lane = site.lane;
    phase_{{ phase }}(&lane, decode(lane, site.now), sums);
{% if phase + 1 == phases | length %}
    if position.x + 1u < call.count {
        enter(&lane, decode(lane, site.next));
    }
{% endif %}
    close_lane(lane);
}
{% endif %}
