// The GRU, with gates in the order r, z, n: h' = (1 - z)·n + z·h.
// With the reset after the product it has one phase and saves the candidate's recurrent sum.
// With the reset before, the candidate needs a second phase, and r·h is saved.
{% set reset_after = phases | length == 1 %}
const SAVED = {{ cell.tape.saved }}u;

{% if not backward %}
fn blend(lane: ptr<function, Lane>, now: StepInputs, update: f32, sum: f32) {
    record_gate(*lane, now, 2u, sum);
    leave(lane, now, (1.0 - update) * candidate(sum) + update * lane.hidden);
}

fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    let whole = now.gates.xy + sums.xy;
    record_gate(*lane, now, 0u, whole.x);
    record_gate(*lane, now, 1u, whole.y);
{% if reset_after %}
    let recurrent_sum = sums.z + lane.bias.w;
    record(*lane, now, SAVED, recurrent_sum);
    blend(lane, now, gate(whole.y), now.gates.z + gate(whole.x) * recurrent_sum);
{% else %}
    let kept = gate(whole.x) * lane.hidden;
    record(*lane, now, SAVED, kept);
    publish(*lane, lane.unit, kept);
    lane.cell_state = gate(whole.y);
{% endif %}
}

{% if not reset_after %}
fn phase_1(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    blend(lane, now, lane.cell_state, now.gates.z + sums.x);
}
{% endif %}
{% else %}
fn publish_gates(lane: Lane, now: StepInputs, reset: f32, update: f32) {
    record_gate(lane, now, 0u, reset);
    record_gate(lane, now, 1u, update);
    publish(lane, lane.unit, reset);
    publish(lane, UNITS + lane.unit, update);
}

fn enter(lane: ptr<function, Lane>, now: StepInputs) {
    let gradient = hidden_gradient(*lane, now);
    let update = gate(now.gates.y);
    let d_candidate = gradient * (1.0 - update) * candidate_derivative(now.gates.z);
    let d_update = gradient * (now.hidden_before - candidate(now.gates.z)) * gate_derivative(now.gates.y);
    lane.hidden = select(lane.hidden, gradient * update, now.valid);
    record_gate(*lane, now, 2u, d_candidate);
{% if reset_after %}
    let d_recurrent_sum = d_candidate * gate(now.gates.x);
    publish_gates(*lane, now, d_candidate * now.saved * gate_derivative(now.gates.x), d_update);
    record(*lane, now, SAVED, d_recurrent_sum);
    publish(*lane, 2u * UNITS + lane.unit, d_recurrent_sum);
{% else %}
    publish(*lane, lane.unit, d_candidate);
    lane.cell_state = d_update;
{% endif %}
}

{% if not reset_after %}
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    lane.hidden += select(0.0, sums.x * gate(now.gates.x), now.valid);
    publish_gates(*lane, now, sums.x * now.hidden_before * gate_derivative(now.gates.x), lane.cell_state);
}
{% endif %}

fn phase_{{ phases | length - 1 }}(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    leave(lane, now, lane.hidden + sums.x);
}
{% endif %}
