// Draws a token from each row's scores, as `src/cpu/sampler.rs` does. It goes into `drawn` at this
// step, and into `tokens` for the next. `draws` counts each row's draws, and `running` holds the next
// step's flags if rows can stop.
//
// A lane takes consecutive tokens, so that the lanes' sums are in the order of the tokens.
{% include "parts/functions.wgsl" %}
{% include "parts/hash.wgsl" %}

{% include "parts/vectors.wgsl" %}

// The host picks the step by a dynamic offset.
@group(0) @binding(1) var<uniform> step_index: vec4u;

const NO_TOKEN = 0xffffffffu;
// Stands for -∞, on which fast maths cannot compute.
const LOWEST = -3.4e38;

{# Runs its body for each of the lane's tokens; four at a time, so that the largest vocabulary stays
   within lavapipe's 65,535 iterations. #}
{% macro each_token() %}
    for (var first = own(worker).x; first < own(worker).y; first += 4u) {
{% for ahead in range(4) %}
        if first + {{ ahead }}u < own(worker).y {
            let token = first + {{ ahead }}u;
{{ caller() }}
        }
{% endfor %}
    }
{% endmacro %}
// The lane's first token, and the one after its last. A worker past the end has none.
fn own(worker: Worker) -> vec2u {
    let count = select(0u, (call.width + LANES - 1u) / LANES, worker.writes);
    return min(count * vec2u(worker.lane, worker.lane + 1u), vec2u(call.width));
}

fn logit_bits(worker: Worker, token: u32) -> u32 {
    return bitcast<u32>({{ "log_full_range" if from_probabilities else "" }}(input[at(call.input, worker.row, 0u) + token]));
}

fn logit(worker: Worker, token: u32) -> f32 {
    let bits = logit_bits(worker, token);
    return select(bitcast<f32>(bits), LOWEST, (bits & INFINITY_BITS) == INFINITY_BITS || token == call.banned);
}

// A token's probability over the likeliest one's, or zero if that is below `least`, given as bits.
fn mass(worker: Worker, token: u32, least: u32) -> f32 {
    let value = masses[at(call.masses, worker.row, 0u) + token];
    return select(0.0, value, bitcast<u32>(value) >= least);
}

fn lane_total(worker: Worker, least: u32, counts: bool) -> f32 {
    var total = 0.0;
{% call each_token() %}
            let kept = mass(worker, token, least);
            total += select(kept, f32(kept > 0.0), counts);
{% endcall %}
    return total;
}

// The largest mass from which on the masses add up to `goal`, or are that many. It is found a bit at
// a time, since positive floats are in the order of their bits.
fn edge(worker: Worker, least: u32, goal: f32, counts: bool) -> u32 {
    var found = 0u;
    for (var bit = 1u << 29u; bit > 0u; bit >>= 1u) {
        let total = reduce_sum(worker, lane_total(worker, max(least, found | bit), counts));
        found |= select(0u, bit, total >= goal);
    }
    return max(least, found);
}

fn visit(worker: Worker) {
    var largest = LOWEST;
    var faults = 0.0;
{% call each_token() %}
            let bits = logit_bits(worker, token);
            faults += f32(bits == INFINITY_BITS || (bits & ~SIGN_BIT) > INFINITY_BITS);
            largest = max(largest, logit(worker, token));
{% endcall %}
    largest = reduce_max(worker, largest);
    faults = reduce_sum(worker, faults);
{% call each_token() %}
{% if greedy %}
            masses[at(call.masses, worker.row, 0u) + token] = f32(logit(worker, token) == largest);
{% else %}
            // Halved, so that the difference cannot overflow.
            let gap = 0.5 * logit(worker, token) - 0.5 * largest;
            let value = exp(max(gap, call.widest_gap) * call.exponent_scale);
            masses[at(call.masses, worker.row, 0u) + token] = select(0.0, value, gap > call.widest_gap);
{% endif %}
{% endcall %}

    var least = 0u;
{% if has_top_k %}
    least = edge(worker, least, f32(call.top_k), true);
{% endif %}
{% if has_top_p %}
    least = edge(worker, least, call.top_p * reduce_sum(worker, lane_total(worker, least, false)), false);
{% endif %}

    let draw = draws[at(call.draws, worker.row, 0u)];
    let bits = absorb(absorb(call.key, call.first_row + worker.row), draw);
    workgroupBarrier();
    shares[worker.thread] = lane_total(worker, least, false);
    storageBarrier();
    workgroupBarrier();
    var before = 0.0;
    var total = 0.0;
    for (var lane = 0u; lane < LANES; lane++) {
        before = select(before, total, lane == worker.lane);
        total += shares[worker.thread - worker.lane + lane];
    }
    let goal = {{ "0.0" if greedy else "f32(bits >> 8u) / 16777216.0 * total" }};
    var chosen = 0.0;
{% call each_token() %}
            let kept = mass(worker, token, least);
            chosen = select(chosen, f32(token), kept > 0.0 && before <= goal);
            before += kept;
{% endcall %}
    var token = select(u32(reduce_max(worker, chosen)), NO_TOKEN, faults > 0.0 || largest == LOWEST);

    if worker.lane == 0u && worker.writes {
{% if running is defined %}
        let flags = at(call.running, worker.row, 0u);
        token = select(call.stop, token, call.starts != 0u || running[flags] != 0u);
        running[flags] = select(VALID | LAST, 0u, token == call.stop);
{% endif %}
        draws[at(call.draws, worker.row, 0u)] = draw + 1u;
        tokens[at(call.tokens, worker.row, 0u)] = token;
        drawn[at(call.drawn, worker.row, step_index.x)] = token;
    }
}
