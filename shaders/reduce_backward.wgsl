// Spreads the gradient of a reduction over the steps that it took.
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
{% if reduction == "max" %}
    let taken = extra[at(call.extra, row, 0u) + column] == call.first_step + step + 1u;
{% elif reduction == "sum" %}
    let taken = is_valid(row, step);
{% elif flags is defined %}
    let taken = (flags_at(row, step) & LAST) != 0u;
{% else %}
    let taken = call.first_step + step + 1u == call.all_steps;
{% endif %}
    output[at(call.output, row, step) + column] = select(0.0, gradient[at(call.gradient, row, 0u) + column], taken);
}
