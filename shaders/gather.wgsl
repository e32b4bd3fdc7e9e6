// Reads a window of a row's valid steps, and stacks, sums or pools its taps. `call.features` is the
// width of the input.
{% include "parts/episodes.wgsl" %}
{% include "parts/elements.wgsl" %}

fn tap_value(row: u32, steps: Episode, tap: i32, feature: u32) -> f32 {
    let index = folded(tap, i32(steps.count) - 1);
    if index >= 0 && u32(index) < steps.count {
        return input[at(call.input, row, step_of_rank(row, steps.first + u32(index))) + feature];
    }
{% if history is defined %}
    let kept = index + i32(call.history_steps);
    if index < 0 && kept >= 0 && steps.has_history {
        return history[at(call.history, row, 0u) + u32(kept) * call.features + feature];
    }
{% endif %}
    return call.padding;
}

fn visit(row: u32, step: u32, column: u32) {
{% if scope == "own" %}
    let steps = scope(row, episode_at(row, step));
    let place = rank_at(row, step) - steps.first;
{% else %}
    let steps = scope(row, 0u);
    let place = step;
{% endif %}
    let first = anchor(steps) + i32(place) * bitcast<i32>(call.stride);
{% if combine == "stack" %}
    let value = tap_value(row, steps, first + i32(column / call.features * call.dilation), column % call.features);
{% else %}
    var value = tap_value(row, steps, first, column);
    var choice = 0u;
    for (var tap = 1u; tap < call.taps; tap++) {
        let next = tap_value(row, steps, first + i32(tap * call.dilation), column);
{% if combine == "sum" %}
        value += next;
{% else %}
        if is_nan(next) || (!is_nan(value) && next > value) {
            value = next;
            choice = tap;
        }
{% endif %}
    }
{% endif %}
{% if choices is defined %}
    choices[at(call.choices, row, step) + column] = choice;
{% endif %}
    output[at(call.output, row, step) + column] = select(0.0, value, is_valid(row, step));
}
