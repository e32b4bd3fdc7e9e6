// output (+)= input + addend, or zero if there is no input. The input's columns are `column_stride`
// apart, so this transposes too. With a `condition`, it does nothing unless that is set.
{% include "parts/elements.wgsl" %}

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
}
