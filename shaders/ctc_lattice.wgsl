// The probability of all paths into each state of CTC, for some steps. A workgroup takes one row:
// at z index 0 from its start, which gives alpha, and at 1 from its end, which gives beta.
{% include "parts/ctc.wgsl" %}

// The state `back` before this one, a step earlier.
fn before(row: u32, index: u32, state: u32, back: u32) -> Wide {
    if state < back {
        return ZERO;
    }
    if index == 0u {
        return Wide(1.0, select(NEVER, 0.0, state == back));
    }
    return load(lattice_at(z, row, index - 1u, state - back));
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let wanted = open_workgroup(id, count);
    let row = min(wanted, call.rows - 1u);
    let states = select(0u, count_states(row), row == wanted);
    for (var index = call.first; index < call.end; index++) {
        let step = select(index, call.steps - 1u - index, z == 1u);
        for (var state = thread; state < states; state += {{ threads }}u) {
            var value = before(row, index, state, 0u);
            if is_valid(row, step) {
                let own = select(state, states - 1u - state, z == 1u);
                let chosen = class_of(row, own);
                var skipping = ZERO;
                if state >= 2u && chosen != class_of(row, select(own - 2u, own + 2u, z == 1u)) {
                    skipping = before(row, index, state, 2u);
                }
                value = sum_times(value, before(row, index, state, 1u), skipping, emission(row, step, chosen));
            }
            let place = lattice_at(z, row, index, state);
            lattice[place] = value.mantissa;
            lattice[place + 1u] = value.exponent;
        }
        storageBarrier();
    }
}
