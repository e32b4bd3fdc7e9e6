// The backward pass of gather.wgsl, for the source's steps or for those of its history. Each value
// collects the taps that read it, so sums have a fixed order and need no atomics.
{% include "parts/episodes.wgsl" %}
{% include "parts/elements.wgsl" %}

// What one tap of the episode's result at this place gives back.
fn gradient_of(row: u32, steps: Episode, place: i32, tap: i32, feature: u32) -> f32 {
    let results = {{ "steps.count" if scope == "own" else "call.result_steps" }};
    if place < 0 || u32(place) >= results || tap < 0 || u32(tap) >= call.taps {
        return 0.0;
    }
    let step = {{ "step_of_rank(row, steps.first + u32(place))" if scope == "own" else "u32(place)" }};
{% if result_flags is defined %}
    if (result_flags[at(call.result_flags, row, step)] & VALID) == 0u {
        return 0.0;
    }
{% endif %}
{% if choices is defined %}
    if choices[at(call.choices, row, step) + feature] != u32(tap) {
        return 0.0;
    }
{% endif %}
    return gradient[at(call.gradient, row, step) + feature{% if combine == "stack" %} + u32(tap) * call.width{% endif %}];
}

// `dividend / divisor` if it is whole and not negative, and otherwise -1. WGSL's remainder of a
// negative number differs between drivers.
fn quotient(dividend: i32, divisor: i32) -> i32 {
    let whole = u32(abs(dividend)) / u32(abs(divisor));
    return select(-1, i32(whole), i32(whole) * divisor == dividend);
}

fn visit(row: u32, step: u32, feature: u32) {
{% if of_history %}
    let steps = scope(row, 0u);
    let index = i32(step) - i32(call.steps);
    let is_read = steps.has_history;
{% else %}
    let steps = scope(row, episode_at(row, step));
    let index = i32(rank_at(row, step)) - i32(steps.first);
    let is_read = index >= 0 && is_valid(row, step);
{% endif %}
    let ahead = index - anchor(steps);
    let stride = bitcast<i32>(call.stride);
    let dilation = i32(call.dilation);
    var total = 0.0;
    // Whichever are fewer: the taps, or the results.
    if call.taps <= call.result_steps {
        for (var tap = 0; tap < i32(call.taps) && is_read; tap++) {
            total += gradient_of(row, steps, quotient(ahead - tap * dilation, stride), tap, feature);
        }
    } else {
        for (var place = 0; place < i32(call.result_steps) && is_read; place++) {
            total += gradient_of(row, steps, place, quotient(ahead - place * stride, dilation), feature);
        }
    }
{% if outside != "padding" %}
    // Such a gather has one tap, and as much padding before the steps as its anchor says.
    let last = i32(steps.count) - 1;
    let before = -anchor(steps);
    for (var added = 0; added < i32(call.result_steps - call.source_steps) && is_read; added++) {
        let place = select(added, added + last + 1, added >= before);
        if folded(place - before, last) == index {
            total += gradient_of(row, steps, place, 0, feature);
        }
    }
{% endif %}
    output[at(call.output, row, step) + feature] = total;
}
