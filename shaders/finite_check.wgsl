// Decides on the device whether an update goes ahead, so that a step needs no read-back.
// `totals` is [loss, squared norm of the gradients];
// `finite_check` is [goes ahead, updates made, updates skipped].

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}

@compute @workgroup_size(1)
fn main() {
    let sound = is_finite(totals[0]) && is_finite(totals[1]);
    finite_check[0] = u32(sound);
    finite_check[1] += u32(sound);
    finite_check[2] += u32(!sound);
}
