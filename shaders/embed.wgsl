// Looks tokens up in an embedding table. A token past the table gives NaN: only a caller that
// writes tokens on the device can pass one.
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let token = input[at(call.input, row, step)];
    var value = bitcast<f32>(call.nan_bits);
    if token < call.vocabulary {
        value = widen(weights[(token * call.weights.row + column) / 4u])[column % 4u]{{ " * output_scale(token)" if weights.precision == "int8" else "" }};
    }
    output[at(call.output, row, step) + column] = select(0.0, value, is_valid(row, step));
}
