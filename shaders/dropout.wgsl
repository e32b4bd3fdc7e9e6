// Zeroes values by a hash of their place and scales the rest. Gradients go through it unchanged.
{% include "parts/elements.wgsl" %}

// The same function as the host's, so that every backend drops the same values.
fn scramble(key: u32) -> u32 {
    var value = key + 0x9e3779b9u;
    value = (value ^ (value >> 16u)) * 0x85ebca6bu;
    value = (value ^ (value >> 13u)) * 0xc2b2ae35u;
    return value ^ (value >> 16u);
}

fn absorb(key: u32, part: u32) -> u32 {
    return scramble(scramble(key) ^ part);
}

fn visit(row: u32, step: u32, column: u32) {
    let key = absorb(absorb(absorb(call.seed, call.layer), row), call.first_step + step);
    let factor = select(call.scale, 0.0, absorb(key, column) < call.threshold);
    output[at(call.output, row, step) + column] = factor * input[at(call.input, row, step) + column];
}
