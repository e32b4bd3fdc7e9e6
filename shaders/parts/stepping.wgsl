// What the kernels of a host-driven timestep share. Vectors pass between their dispatches through
// two buffers that swap roles.
{% set keeps_carried = true %}
{% include "parts/recurrence.wgsl" %}

// The host picks the step's index in the chunk by a dynamic offset.
@group(0) @binding(1) var<uniform> step_index: vec4u;

const HEAD_VECTOR = {{ phases[0].head_vector }}u;

fn publish(lane: Lane, index: u32, value: f32) {
    next_vector[at(call.next_vector, lane.row, 0u) + head * HEAD_VECTOR + index] = {{ next_vector.element }}(value);
}

fn pad(lane: Lane, length: u32, stride: u32) {
    for (var index = length + lane.unit; index < stride; index += WIDTH) {
        publish(lane, index, 0.0);
    }
}

{% if phase is defined %}
// All that an entry reads, so that the loads can be under way during the product.
struct Entry { lane: Lane, now: StepInputs, next: StepInputs }

fn open_entry(row: u32, unit: u32) -> Entry {
    let lane = open_lane(min(row, call.rows - 1u), min(unit, WIDTH - 1u));
    return Entry(lane, prefetch(lane, step_index.x), prefetch(lane, step_index.x + 1u));
}

fn close_entry(entry: Entry, sums: Sums) {
    var lane = entry.lane;
    phase_{{ phase }}(&lane, decode(lane, entry.now), sums);
{% if phase + 1 == phases | length %}
    if step_index.x + 1u < call.count {
        enter(&lane, decode(lane, entry.next));
    }
{% endif %}
    close_lane(lane);
}
{% endif %}
