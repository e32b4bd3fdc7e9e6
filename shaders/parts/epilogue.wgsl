// Stores the result of a matrix product, which is `height × width`, with its activation and
// zeros at masked steps. Except in a weight gradient, each line is a position: a row and a step.
{% from "parts/activations.wgsl" import define %}
{% include "parts/functions.wgsl" %}
{{ define("activate", activation) }}

fn biases(first: u32) -> vec4f {
{% if bias is defined %}
    return vec4f({% for part in range(4) %}bias[at(call.bias, 0u, 0u) + min(first + {{ part }}u, call.width - 1u)], {% endfor %});
{% else %}
    return vec4f();
{% endif %}
}

// 1 unless the line is a masked step.
fn valid_bit(line: u32) -> u32 {
{% if form == "weight_gradient" %}
    return VALID;
{% else %}
    let position = min(line, call.height - 1u);
    return flags_at(position % call.rows, position / call.rows) & VALID;
{% endif %}
}

fn store_vec4(line: u32, first: u32, sums: vec4f, valid: u32) {
    if line >= call.height || first >= call.width {
        return;
    }
    let activated = vec4f({% for part in range(4) %}activate(sums[{{ part }}]), {% endfor %});
    let values = select(vec4f(), activated, (valid & 1u) != 0u);
{% if form == "weight_gradient" %}
    let index = at(call.output, line, 0u) + first;
{% else %}
    let index = at(call.output, line % call.rows, line / call.rows) + first;
{% endif %}
{% if output.element == "vec4f" %}
    output[index / 4u] = values;
{% else %}
{% for part in range(4) %}
    if first + {{ part }}u < call.width { output[index + {{ part }}u] = values[{{ part }}]; }
{% endfor %}
{% endif %}
}
