// Takes each class's share of CTC's paths from the weighted softmax in `output`, and puts each
// row's loss in `losses`, at its last step. A thread takes one step, so sums have a fixed order.
{% include "parts/ctc.wgsl" %}
{% include "parts/elements.wgsl" %}
{% include "parts/loss_weight.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    let states = count_states(row);
    var label = ZERO;
    if states > 1u {
        label = load(lattice_at(0u, row, call.steps - 1u, states - 2u));
    }
    let total = sum_times(load(lattice_at(0u, row, call.steps - 1u, states - 1u)), label, ZERO, Wide(1.0, 0.0));
    let weight = loss_weight(row, step);
    for (var state = 0u; state < states && weight > 0.0; state++) {
        let alpha = load(lattice_at(0u, row, step, state));
        let beta = load(lattice_at(1u, row, call.steps - 1u - step, states - 1u - state));
        let both = emission(row, step, class_of(row, state));
        let share = alpha.mantissa * beta.mantissa / (both.mantissa * total.mantissa);
        let exponent = (alpha.exponent - total.exponent) + (beta.exponent - both.exponent);
        output[at(call.output, row, step) + class_of(row, state)] -= weight * share * power_of_two(exponent);
    }

    let place = at(call.losses, row, step);
    let loss = -weight * 0.69314718 * (total.exponent + log2(total.mantissa));
    let finite = select(loss, bitcast<f32>(call.infinity_bits), total.exponent < NEVER / 2.0);
    let is_last = (flags_at(row, step) & LAST) != 0u{% if flags is undefined %} || step + 1u == call.steps{% endif %};
    losses[place] = keep_nan(losses[place], select(0.0, finite, is_last && weight > 0.0));
}
