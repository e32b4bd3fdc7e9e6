// The GRU, with gates in the order r, z, n: h' = (1 - z)·n + z·h.
// With the reset after the product it has one phase and saves the candidate's recurrent sum.
// With the reset before, the candidate needs a second phase, and r·h is saved.
{% set reset_after = phases | length == 1 %}
const SAVED = {{ cell.tape.saved }}u;

{% if not backward %}
fn blend(lane: ptr<function, Lane>, now: Moment, update: f32, sum: f32) {
    record_gate(*lane, now, 2u, sum);
    leave(lane, now, (1.0 - update) * candidate(sum) + update * lane.hidden);
}

fn phase_0(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    let whole = now.gates.xy + sums.xy;
    record_gate(*lane, now, 0u, whole.x);
    record_gate(*lane, now, 1u, whole.y);
{% if reset_after %}
    let recalled = sums.z + lane.bias.w;
    record(*lane, now, SAVED, recalled);
    blend(lane, now, gate(whole.y), now.gates.z + gate(whole.x) * recalled);
{% else %}
    let kept = gate(whole.x) * lane.hidden;
    record(*lane, now, SAVED, kept);
    publish(*lane, lane.unit, kept);
    lane.memory = gate(whole.y);
{% endif %}
}

{% if not reset_after %}
fn phase_1(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    blend(lane, now, lane.memory, now.gates.z + sums.x);
}
{% endif %}
{% else %}
fn publish_gates(lane: Lane, now: Moment, reset: f32, update: f32) {
    record_gate(lane, now, 0u, reset);
    record_gate(lane, now, 1u, update);
    publish(lane, lane.unit, reset);
    publish(lane, UNITS + lane.unit, update);
}

fn enter(lane: ptr<function, Lane>, now: Moment) {
    let gradient = hidden_gradient(*lane, now);
    let update = gate(now.gates.y);
    let of_candidate = gradient * (1.0 - update) * candidate_slope(now.gates.z);
    let of_update = gradient * (now.hidden_before - candidate(now.gates.z)) * gate_slope(now.gates.y);
    lane.hidden = select(lane.hidden, gradient * update, now.valid);
    record_gate(*lane, now, 2u, of_candidate);
{% if reset_after %}
    let of_recalled = of_candidate * gate(now.gates.x);
    publish_gates(*lane, now, of_candidate * now.saved * gate_slope(now.gates.x), of_update);
    record(*lane, now, SAVED, of_recalled);
    publish(*lane, 2u * UNITS + lane.unit, of_recalled);
{% else %}
    publish(*lane, lane.unit, of_candidate);
    lane.memory = of_update;
{% endif %}
}

{% if not reset_after %}
fn phase_0(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    lane.hidden += select(0.0, sums.x * gate(now.gates.x), now.valid);
    publish_gates(*lane, now, sums.x * now.hidden_before * gate_slope(now.gates.x), lane.memory);
}
{% endif %}

fn phase_{{ phases | length - 1 }}(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    leave(lane, now, lane.hidden + sums.x);
}
{% endif %}
