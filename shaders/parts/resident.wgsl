{# What the kernels that loop over time share: weights that stay in registers, and `tile.owned`
   lanes for each thread that stay open. The kernel defines `published(row, k_vec)`. #}
{% import "parts/product.wgsl" as product %}

{# A load is waited for where its value is first used, and a wait for one load is also a wait for
   all before it. So every loaded value gets a use that changes nothing, where a wait costs least:
   before the loop, or after the product. #}
{% macro helpers(cell) %}
fn await_lane(loaded: Lane) -> Lane {
    var lane = loaded;
{% for name in cell.lane %}
    lane.{{ name }} = opaque(lane.{{ name }});
{% endfor %}
    return lane;
}

// The wait comes once `zero` is known.
fn await_step(loaded: StepInputs, zero: u32) -> StepInputs {
    var now = loaded;
    now.flags ^= {% if flags is defined %}zero{% else %}0u{% endif %};
{% for field in cell.fetched %}
    now.{{ field }} = bitcast<f32>(bitcast<u32>(now.{{ field }}) ^ zero);
{% endfor %}
    return now;
}
{% endmacro %}

{# Loads the first `tile.resident` vec4s of the thread's share of each row of the weights. #}
{% macro load_weights(tile, phases, first_unit) %}
    // Past the end of K the vector is zero, so any finite weights will do.
{% for phase in phases %}
{% set name = "resident_" ~ loop.index0 %}
{% for unit in range(tile.units) if not phase.is_mean %}
    let {{ name }}_line_{{ unit }} = {{ product.weights_of(phase, first_unit ~ " + " ~ unit * tile.unit_lanes ~ "u") }};
{% for iteration in range(tile.resident) if iteration * tile.k_lanes < phase.k_vecs %}{% for gate in range(phase.gates) %}
    let {{ name }}_{{ iteration }}_{{ unit }}_{{ gate }} = opaque4(widen(weights[{{ name }}_line_{{ unit }}
        + min(k_lane + {{ iteration * tile.k_lanes }}u, {{ phase.k_vecs - 1 }}u) + {{ gate * phase.gate_stride }}u]));
{% endfor %}{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{# Adds to the sums of phase `number`, as far as its weights are in registers, or takes its means. #}
{% macro multiply_resident(tile, phase, number) %}
{% if phase.is_mean %}
{% call(row, k_vec) product.average(tile, phase) %}published({{ row }}u, {{ k_vec }}){% endcall %}
{% endif %}
{% for iteration in range(tile.resident) if iteration * tile.k_lanes < phase.k_vecs and not phase.is_mean %}
{% call(row) product.multiply(tile, phase, none, "resident_" ~ number ~ "_" ~ iteration) %}published({{ row }}u, k_lane + {{ iteration * tile.k_lanes }}u){% endcall %}
{% endfor %}
{% endmacro %}

{# Opens lane `index` at `step_index`. A lane that the thread does not own is only ever read, so its
   loads need no branch, whose end would wait for them. #}
{% macro open(index, row, unit, step_index) %}
    var lane_{{ index }} = await_lane(open_lane(min({{ row }}, call.rows - 1u), min({{ unit }}, WIDTH - 1u)));
    var now_{{ index }} = decode(lane_{{ index }}, await_step(prefetch(lane_{{ index }}, {{ step_index }}), call.zero));
{% endmacro %}

{% macro prefetch_next(tile) %}
        // Fetched a step early, so that memory has the whole step to answer.
{% for index in range(tile.owned) %}
        let next_{{ index }} = prefetch(lane_{{ index }}, step_index + 1u);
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
                var sums: Sums;
{% for gate in range(phases[number].gates) %}
                sums[{{ gate }}] = {{ caller(index, gate) }};
{% endfor %}
                phase_{{ number }}(&lane_{{ index }}, now_{{ index }}, sums);
{% if last %}
                if step_index + 1u < call.count {
                    enter(&lane_{{ index }}, then_{{ index }});
                }
{% endif %}
            }
{% if last %}
            now_{{ index }} = then_{{ index }};
{% endif %}
{% endfor %}
{% endmacro %}
