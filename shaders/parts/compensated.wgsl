// Adds to a running sum in `output`. With `lost`, the sum is Kahan's, and that holds what rounding
// has taken from it so far; `opaque` keeps fast maths from simplifying it to zero.
fn accumulate(index: u32, value: f32) {
{% if lost is defined %}
    let before = output[call.output.offset + index];
    let addend = opaque(value + lost[call.lost.offset + index]);
    let after = before + addend;
    output[call.output.offset + index] = after;
    lost[call.lost.offset + index] = addend - opaque(opaque(after) - before);
{% else %}
    output[call.output.offset + index] += value;
{% endif %}
}
