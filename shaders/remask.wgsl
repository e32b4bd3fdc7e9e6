// Moves values between a timeline's valid steps and all of its steps. If it holds, a masked step
// shows the recurrent layer's state: the last valid step of its episode, or the initial state.
// Each way is the other's backward pass. `flags` are those of the masked timeline.
{% if holds and to_padded %}
{% include "parts/episodes.wgsl" %}
{% endif %}
{% include "parts/elements.wgsl" %}

{% if not holds %}
fn visit(row: u32, step: u32, column: u32) {
    output[at(call.output, row, step) + column] = select(0.0, input[at(call.input, row, step) + column], is_valid(row, step));
}
{% elif to_padded %}
fn visit(row: u32, step: u32, column: u32) {
    let own = episode_at(row, step);
    let steps = episode(row, own);
{% if reverse %}
    let rank = rank_at(row, step);
    let is_first = own == episode_at(row, call.steps);
{% else %}
    let rank = rank_at(row, step + 1u) - 1u;
    let is_first = own == 0u;
{% endif %}
    var value = select(0.0, initial[at(call.initial, row, 0u) + column], is_first);
    // A rank before the episode wraps around.
    if rank - steps.first < steps.count {
        value = input[at(call.input, row, step_of_rank(row, rank)) + column];
    }
    output[at(call.output, row, step) + column] = value;
}
{% else %}
// The step that the layer comes to at this turn, and the other way round.
fn step_at(turn: u32) -> u32 {
    return {{ "call.steps - 1u - turn" if reverse else "turn" }};
}

// The sum over the masked steps from this turn on, up to the next valid step or reset.
fn masked_sum(row: u32, first: u32, column: u32) -> f32 {
    var total = 0.0;
    for (var turn = first; turn < call.steps; turn++) {
        if (flags_at(row, step_at(turn)) & (VALID | {{ "RESET_REVERSE" if reverse else "RESET_FORWARD" }})) != 0u {
            break;
        }
        total += input[at(call.input, row, step_at(turn)) + column];
    }
    return total;
}

fn visit(row: u32, step: u32, column: u32) {
    var total = 0.0;
    if is_valid(row, step) {
        total = input[at(call.input, row, step) + column] + masked_sum(row, step_at(step) + 1u, column);
    }
    output[at(call.output, row, step) + column] = total;
    if step == step_at(0u) {
        initial[at(call.initial, row, 0u) + column] = masked_sum(row, 0u, column);
    }
}
{% endif %}
