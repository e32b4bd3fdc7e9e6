// A pointwise activation on its own. With a `gradient` of its result, gives that of its input.
{% from "parts/activations.wgsl" import define %}
{% include "parts/functions.wgsl" %}
{% include "parts/elements.wgsl" %}
{{ define("activate", activation) }}

fn visit(row: u32, step: u32, column: u32) {
    let x = input[at(call.input, row, step) + column];
{% if gradient is defined %}
    let value = gradient[at(call.gradient, row, step) + column] * activate_derivative(x);
{% else %}
    let value = activate(x);
{% endif %}
    output[at(call.output, row, step) + column] = select(0.0, value, is_valid(row, step));
}
