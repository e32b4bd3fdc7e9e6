{# What the kernels that loop over time share: weights that stay in registers, and `tile.owned`
   lanes for each thread that stay open. The kernel defines `published(row, quad)`. #}
{% import "parts/product.wgsl" as product %}

{# A load is waited for where its value is first used, and a wait for one load is also a wait for
   all before it. So every loaded value gets a use that changes nothing, where a wait costs least:
   before the loop, or after the product. #}
{% macro helpers(cell) %}
fn await_lane(loaded: Lane) -> Lane {
    var lane = loaded;
    lane.hidden = opaque(lane.hidden);
    lane.memory = opaque(lane.memory);
    lane.bias = opaque4(lane.bias);
    lane.initial = opaque4(vec4f(lane.initial, 0.0, 0.0)).xy;
    lane.peepholes = opaque4(vec4f(lane.peepholes.xy, lane.peepholes.z, 0.0)).xyz;
{% for feature in range(cell.narrow_inputs) %}
    lane.input_weights_{{ feature }} = opaque4(lane.input_weights_{{ feature }});
{% endfor %}
    return lane;
}

// The wait comes once `zero` is known.
fn await_step(loaded: Moment, zero: u32) -> Moment {
    var now = loaded;
    now.flags ^= {% if words is defined %}zero{% else %}0u{% endif %};
{% for field in ["gates.x", "gates.y", "gates.z", "gates.w", "hidden_before", "saved", "output_gradient"] %}
    now.{{ field }} = bitcast<f32>(bitcast<u32>(now.{{ field }}) ^ zero);
{% endfor %}
    return now;
}
{% endmacro %}

{# Loads the first `tile.held` quads of each of the thread's slices of the weights. #}
{% macro hold_weights(tile, phases, first_unit) %}
    // Past the end of the depth the vector is zero, so any finite weights will do.
{% for phase in phases %}
{% set name = "held_" ~ loop.index0 %}
{% for unit in range(tile.units) %}
    let {{ name }}_line_{{ unit }} = {{ product.weights_of(phase, first_unit ~ " + " ~ unit * tile.unit_lanes ~ "u") }};
{% for iteration in range(tile.held) if iteration * tile.slices < phase.quads %}{% for gate in range(phase.gates) %}
    let {{ name }}_{{ iteration }}_{{ unit }}_{{ gate }} = opaque4(widen(weights[{{ name }}_line_{{ unit }}
        + min(slice + {{ iteration * tile.slices }}u, {{ phase.quads - 1 }}u) + {{ gate * phase.units * phase.stride }}u]));
{% endfor %}{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{# The sums of phase `number`, as far as its weights are in registers. #}
{% macro multiply_held(tile, phase, number) %}
{{ product.zero(tile, phase) }}
{% for iteration in range(tile.held) if iteration * tile.slices < phase.quads %}
{% call(row) product.multiply(tile, phase, none, "held_" ~ number ~ "_" ~ iteration) %}published({{ row }}u, slice + {{ iteration * tile.slices }}u){% endcall %}
{% endfor %}
{% endmacro %}

{# Opens lane `index` at `position`. A lane that the thread does not own is only ever read, so its
   loads need no branch, whose end would wait for them. #}
{% macro open(index, row, unit, position) %}
    var lane_{{ index }} = await_lane(open_lane(min({{ row }}, call.rows - 1u), min({{ unit }}, WIDTH - 1u)));
    var now_{{ index }} = decode(lane_{{ index }}, await_step(prefetch(lane_{{ index }}, {{ position }}), call.zero));
{% endmacro %}

{% macro prefetch_next(tile) %}
        // Fetched a step early, so that memory has the whole step to answer.
{% for index in range(tile.owned) %}
        let next_{{ index }} = prefetch(lane_{{ index }}, position + 1u);
{% endfor %}
{% endmacro %}

{# Applies phase `number` to each lane, and after the last phase enters the next step.
   `caller(index, gate)` gives a sum, and the prefetch is waited for once `zero` is known. #}
{% macro apply(tile, phases, number, zero) %}
{% set last = number + 1 == phases | length %}
{% for index in range(tile.owned) if last %}
            let then_{{ index }} = decode(lane_{{ index }}, await_step(next_{{ index }}, {{ zero }}));
{% endfor %}
{% for index in range(tile.owned) %}
            if owns_{{ index }} {
                var sums = vec4f();
{% for gate in range(phases[number].gates) %}
                sums[{{ gate }}] = {{ caller(index, gate) }};
{% endfor %}
                phase_{{ number }}(&lane_{{ index }}, now_{{ index }}, sums);
{% if last %}
                if position + 1u < call.count {
                    enter(&lane_{{ index }}, then_{{ index }});
                }
{% endif %}
            }
{% if last %}
            now_{{ index }} = then_{{ index }};
{% endif %}
{% endfor %}
{% endmacro %}
