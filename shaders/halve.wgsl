// Rounds the input of a product to f16 for the matrix units, and pads it with zeros from `k`.
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let value = input[at(call.input, row, step) + min(column, call.k - 1u)];
    output[at(call.output, row, step) + column] = f16(select(0.0, value, column < call.k));
}
