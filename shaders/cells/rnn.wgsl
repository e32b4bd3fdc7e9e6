// The Elman cell: h' = activate(Wxh·x + Whh·h + b).

{% if not backward %}
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    let sum = now.gates.x + sums.x;
    record_gate(*lane, now, 0u, sum);
    leave(lane, now, activate(sum));
}
{% else %}
fn enter(lane: ptr<function, Lane>, now: StepInputs) {
    let gradient = hidden_gradient(*lane, now) * activate_derivative(now.gates.x);
    record_gate(*lane, now, 0u, gradient);
    publish(*lane, lane.unit, gradient);
}

fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    leave(lane, now, sums.x);
}
{% endif %}
