// The factors of recurrent dropout for each row and unit. The steps here are the directions.
{% include "parts/elements.wgsl" %}
{% include "parts/dropout.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    output[at(call.output, row, step) + column] = dropout(call.layer, row, ~step, column, call.threshold, call.scale);
}
