// What the two kernels of connectionist temporal classification share. A path takes a row's labels
// with a blank around each, so state `2·i + 1` is label `i`. `labels` has their number, then them.

// `mantissa·2^exponent`. Unlike logarithms these lose no digits in a long row.
struct Wide { mantissa: f32, exponent: f32 }

// The exponent that stands for a probability of zero.
const NEVER = -1e30;
const ZERO = Wide(1.0, NEVER);

// Zero where it would be too small to count beside 1.
fn power_of_two(exponent: f32) -> f32 {
    return select(bitcast<f32>(u32(clamp(exponent, -64.0, 64.0) + 127.0) << 23u), 0.0, exponent < -64.0);
}

// `(a + b + c)·factor`
fn sum_times(a: Wide, b: Wide, c: Wide, factor: Wide) -> Wide {
    let top = max(a.exponent, max(b.exponent, c.exponent));
    let sum = a.mantissa * power_of_two(a.exponent - top) + b.mantissa * power_of_two(b.exponent - top) + c.mantissa * power_of_two(c.exponent - top);
    let bits = bitcast<u32>(sum * factor.mantissa);
    let exponent = top + factor.exponent + f32(i32(bits >> 23u) - 127);
    return Wide(bitcast<f32>((bits & 0x7fffffu) | 0x3f800000u), max(exponent, NEVER));
}

fn count_states(row: u32) -> u32 {
    return 2u * labels[at(call.labels, row, 0u)] + 1u;
}

fn class_of(row: u32, state: u32) -> u32 {
    return select(call.blank, labels[at(call.labels, row, 0u) + (state + 1u) / 2u], state % 2u == 1u);
}

// The probability of a class. `losses` has the logarithm of the softmax's normaliser.
fn emission(row: u32, step: u32, chosen: u32) -> Wide {
    let logarithm = input[at(call.input, row, step) + chosen] - losses[at(call.losses, row, step)];
    let bits = max(logarithm * 1.442695, NEVER);
    return Wide(exp2(bits - floor(bits)), floor(bits));
}

// Where the lattice has a state after `index + 1` steps. Way 1 counts both from the end.
fn lattice_at(way: u32, row: u32, index: u32, state: u32) -> u32 {
    return at(call.lattice, row, index) + 2u * (way * call.most_states + state);
}

fn load(place: u32) -> Wide {
    return Wide(lattice[place], lattice[place + 1u]);
}
