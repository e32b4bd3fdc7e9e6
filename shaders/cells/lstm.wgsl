// The LSTM, with gates in the order i, f, g, o: c' = f·c + i·g and h' = o·squash(c').
// It saves the old c. A projection is a second phase, and saves its input and its gradient too.
{% set projected = phases | length == 2 %}

{% if not backward %}
fn phase_0(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    if lane.unit >= UNITS {
        return;
    }
    var whole = now.gates + sums;
{% if cell.peepholes %}
    whole += vec4f(lane.peepholes.xy * lane.memory, 0.0, 0.0);
{% endif %}
    let admit = gate(whole.x);
    let retain = {% if cell.coupled %}1.0 - admit{% else %}gate(whole.y){% endif %};
    let memory = retain * lane.memory + admit * candidate(whole.z);
{% if cell.peepholes %}
    whole.w += lane.peepholes.z * memory;
{% endif %}
    let hidden = gate(whole.w) * squash(memory);

{% for gate in range(4) %}
    record_gate(*lane, now, {{ gate }}u, whole[{{ gate }}]);
{% endfor %}
    record(*lane, now, {{ cell.tape.saved }}u, lane.memory);
    lane.memory = select(lane.memory, memory, now.valid);
{% if projected %}
    record(*lane, now, {{ cell.tape.unprojected }}u, hidden);
    publish(*lane, lane.unit, hidden);
{% else %}
    leave(lane, now, hidden);
{% endif %}
}

{% if projected %}
fn phase_1(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    leave(lane, now, sums.x);
}
{% endif %}
{% else %}
// From the gradient of o·squash(c') to those of the gates' sums and of the old c.
fn differentiate(lane: ptr<function, Lane>, now: Moment, gradient: f32) {
    let admit = gate(now.gates.x);
    let retain = gate(now.gates.y);
    let fresh = candidate(now.gates.z);
    let memory = retain * now.saved + admit * fresh;
    let of_memory = lane.memory + gradient * gate(now.gates.w) * squash_slope(memory);
    let of_gates = vec4f(
        of_memory * fresh * gate_slope(now.gates.x),
        of_memory * now.saved * gate_slope(now.gates.y),
        of_memory * admit * candidate_slope(now.gates.z),
        gradient * squash(memory) * gate_slope(now.gates.w),
    );
    lane.memory = select(lane.memory, of_memory * retain, now.valid);
{% for gate in range(4) %}
    record_gate(*lane, now, {{ gate }}u, of_gates[{{ gate }}]);
    publish(*lane, {{ gate }}u * UNITS + lane.unit, of_gates[{{ gate }}]);
{% endfor %}
}

fn enter(lane: ptr<function, Lane>, now: Moment) {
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
fn phase_0(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    if lane.unit < UNITS {
        differentiate(lane, now, sums.x);
    }
}
{% endif %}

fn phase_{{ phases | length - 1 }}(lane: ptr<function, Lane>, now: Moment, sums: vec4f) {
    leave(lane, now, sums.x);
}
{% endif %}
