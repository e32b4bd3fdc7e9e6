// The LSTM, with gates in the order i, f, g, o: c' = f·c + i·g and h' = o·cell_activation(c').
// It saves the old c. A projection is a second phase, and saves its input and its gradient too.
{% set projected = phases | length == 2 %}

{% if not backward %}
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    if lane.unit >= UNITS {
        return;
    }
    var whole = now.gates + sums;
{% if cell.peepholes %}
    whole += vec4f(lane.peepholes.xy * lane.cell_state, 0.0, 0.0);
{% endif %}
    let input_gate = gate(whole.x);
    let forget_gate = {% if cell.coupled %}1.0 - input_gate{% else %}gate(whole.y){% endif %};
    let cell_state = forget_gate * lane.cell_state + input_gate * candidate(whole.z);
{% if cell.peepholes %}
    whole.w += lane.peepholes.z * cell_state;
{% endif %}
    let hidden = gate(whole.w) * cell_activation(cell_state);

{% for gate in range(4) %}
    record_gate(*lane, now, {{ gate }}u, whole[{{ gate }}]);
{% endfor %}
    record(*lane, now, {{ cell.tape.saved }}u, lane.cell_state);
    lane.cell_state = select(lane.cell_state, cell_state, now.valid);
{% if projected %}
    record(*lane, now, {{ cell.tape.unprojected }}u, hidden);
    publish(*lane, lane.unit, hidden);
{% else %}
    leave(lane, now, hidden);
{% endif %}
}

{% if projected %}
fn phase_1(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    leave(lane, now, sums.x);
}
{% endif %}
{% else %}
// From the gradient of o·cell_activation(c') to those of the gates' sums and of the old c.
fn differentiate(lane: ptr<function, Lane>, now: StepInputs, gradient: f32) {
    let input_gate = gate(now.gates.x);
    let forget_gate = gate(now.gates.y);
    let candidate_value = candidate(now.gates.z);
    let cell_state = forget_gate * now.saved + input_gate * candidate_value;
    let d_cell_state = lane.cell_state + gradient * gate(now.gates.w) * cell_activation_derivative(cell_state);
    let d_gates = vec4f(
        d_cell_state * candidate_value * gate_derivative(now.gates.x),
        d_cell_state * now.saved * gate_derivative(now.gates.y),
        d_cell_state * input_gate * candidate_derivative(now.gates.z),
        gradient * cell_activation(cell_state) * gate_derivative(now.gates.w),
    );
    lane.cell_state = select(lane.cell_state, d_cell_state * forget_gate, now.valid);
{% for gate in range(4) %}
    record_gate(*lane, now, {{ gate }}u, d_gates[{{ gate }}]);
    publish(*lane, {{ gate }}u * UNITS + lane.unit, d_gates[{{ gate }}]);
{% endfor %}
}

fn enter(lane: ptr<function, Lane>, now: StepInputs) {
    let gradient = hidden_gradient(*lane, now);
{% if projected %}
    if lane.unit < OUTPUTS {
        record(*lane, now, {{ cell.tape.hidden_gradient }}u, gradient);
        publish(*lane, lane.unit, gradient);
    }
{% else %}
    differentiate(lane, now, gradient);
{% endif %}
}

{% if projected %}
fn phase_0(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    if lane.unit < UNITS {
        differentiate(lane, now, sums.x);
    }
}
{% endif %}

fn phase_{{ phases | length - 1 }}(lane: ptr<function, Lane>, now: StepInputs, sums: vec4f) {
    leave(lane, now, sums.x);
}
{% endif %}
