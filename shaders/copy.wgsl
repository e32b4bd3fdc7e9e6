// output (+)= input + addend, or zero if there is no input. The input's columns are `column_stride`
// apart, so this transposes too. With a `condition`, it does nothing unless that is set. Any
// `results` get the value too, at the step that the host picks by a dynamic offset.
{% include "parts/elements.wgsl" %}
{% if results is defined %}

@group(0) @binding(1) var<uniform> step_index: vec4u;
{% endif %}

fn visit(row: u32, step: u32, column: u32) {
{% if condition is defined %}
    if condition[call.condition.offset] == 0u {
        return;
    }
{% endif %}
    let index = at(call.output, row, step) + column;
    var value = {% if accumulate %}output[index]{% else %}0.0{% endif %};
{% if input is defined %}
    value += input[at(call.input, row, step) + column * call.column_stride];
{% endif %}
{% if addend is defined %}
    value += addend[at(call.addend, row, step) + column * call.column_stride];
{% endif %}
    output[index] = select(0.0, value, is_valid(row, step));
{% if results is defined %}
    results[at(call.results, row, step_index.x) + column] = value;
{% endif %}
}
