// Joins the two directions, which lie side by side in `input`: their product, or `factor` times
// their sum. With a `gradient` of the result, gives that of both.
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let base = at(call.input, row, step) + column;
    let both = vec2f(input[base], input[base + call.width]);
    let index = at(call.output, row, step) + column;
{% if gradient is defined %}
    let derivatives = {% if product %}both.yx{% else %}vec2f(call.factor){% endif %};
    let gradients = derivatives * gradient[at(call.gradient, row, step) + column];
    output[index] = gradients.x;
    output[index + call.width] = gradients.y;
{% else %}
    output[index] = {% if product %}both.x * both.y{% else %}call.factor * (both.x + both.y){% endif %};
{% endif %}
}
