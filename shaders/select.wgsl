// Keeps each row's last valid step, and marks the row in `found`. Backward, it spreads the kept
// vector's gradient over the steps. Without flags, the last step is `last_step`.
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let last = {% if flags is defined %}(flags_at(row, step) & LAST) != 0u{% else %}step == call.last_step{% endif %};
{% if gradient is defined %}
    output[at(call.output, row, step) + column] = select(0.0, gradient[at(call.gradient, row, 0u) + column], last);
{% else %}
    if last {
        output[at(call.output, row, 0u) + column] = input[at(call.input, row, step) + column];
        if column == 0u {
            found[at(call.found, row, 0u)] = VALID;
        }
    }
{% endif %}
}
