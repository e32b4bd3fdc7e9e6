{# The recurrent product of a thread that holds `tile.rows` rows × `tile.units` units, its entries,
   as one of `tile.k_lanes` split-K lanes. Its sums are named `sum_ENTRY_GATE`. #}

{% macro helpers(tile) %}
// No binding has more vec4s, so this changes no index. It shows the compiler that adding a constant
// cannot overflow, so that the constant becomes part of the load.
fn bounded(index: u32) -> u32 {
    return index & {{ {"vec4f": "0x07ffffffu", "vec2u": "0x0fffffffu", "u32": "0x1fffffffu"}[weights.element] }};
}

fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
{% if tile.emulated_lanes %}

var<workgroup> shuffled: array<f32, {{ tile.threads }}>;

// A subgroup shuffle through workgroup memory. As a real one, it cannot reach another subgroup.
fn shuffle_xor(thread: u32, value: f32, reach: u32) -> f32 {
    workgroupBarrier();
    shuffled[thread] = value;
    workgroupBarrier();
    return shuffled[thread ^ (reach % {{ tile.emulated_lanes }}u)];
}
{% elif tile.shuffle_lanes > 1 %}

fn shuffle_xor(thread: u32, value: f32, reach: u32) -> f32 {
    return subgroupShuffleXor(value, reach);
}
{% endif %}
{% endmacro %}

{# The entry point's parameters that give a thread its number. naga supplies the subgroup's on
   Direct3D only if they are parameters themselves, and not members of a struct. #}
{% macro thread_parameters(tile) %}
{% if tile.shuffle_lanes > 1 and not tile.emulated_lanes %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_lanes: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
{% else %}
    @builtin(local_invocation_index) invocation: u32,
{% endif %}
{% endmacro %}

{# Lanes of a subgroup need not have consecutive invocation indices, so threads are numbered by
   subgroup instead. The workgroup is a whole number of subgroups of any size, and `probe.wgsl`
   has found that this numbers every thread once. #}
{% macro thread_number(tile) -%}
{% if tile.shuffle_lanes > 1 and not tile.emulated_lanes %}subgroup * subgroup_lanes + subgroup_lane{% else %}invocation{% endif %}
{%- endmacro %}

{% macro zero(tile, phase) %}
{% for entry in range(tile.rows * tile.units) %}{% for gate in range(phase.gates) %}
    var sum_{{ entry }}_{{ gate }} = 0.0;
{% endfor %}{% endfor %}
{% endmacro %}

{# The first vec4 of a unit's weights for gate 0. Units past the end repeat the last one. #}
{% macro weights_of(phase, unit) -%}
(at(call.weights, 0u, 0u) / 4u + {{ phase.first_vec4 }}u + (head * {{ phase.units }}u + min({{ unit }}, {{ phase.units - 1 }}u)) * {{ phase.stride }}u)
{%- endmacro %}

{# Adds one vec4 of K. `caller(row)` reads the vector. The weights are `RESIDENT_UNIT_GATE` if
   `resident` names them, and otherwise lie at `k_vec` from `line_UNIT`. #}
{% macro multiply(tile, phase, k_vec, resident) %}
    {
{% for row in range(tile.rows) %}
        let vector_{{ row }} = {{ caller(row) | trim }};
{% endfor %}
{% for unit in range(tile.units) %}{% for gate in range(phase.gates) %}
{% set weight = (resident or "weight") ~ "_" ~ unit ~ "_" ~ gate %}
{% if not resident %}
        let {{ weight }} = widen(weights[line_{{ unit }} + {{ k_vec }} + {{ gate * phase.gate_stride }}u]);
{% endif %}
{% for row in range(tile.rows) %}
{% set sum = "sum_" ~ (row * tile.units + unit) ~ "_" ~ gate %}
        {{ sum }} = add_dot({{ sum }}, {{ weight }}, vector_{{ row }});
{% endfor %}
{% endfor %}{% endfor %}
    }
{% endmacro %}

{% macro pace(tile, phase) %}
        let zero = call.zero & (step_index{% for unit in range(tile.units) %}{% for gate in range(phase.gates) %} | bitcast<u32>(sum_{{ unit }}_{{ gate }}){% endfor %}{% endfor %});
{% for unit in range(tile.units) %}
        let line_{{ unit }} = bounded(line_{{ unit }} + zero);
{% endfor %}
{% endmacro %}

{# Adds the thread's share of K from iteration `first` on, with weights from memory.
   `caller(row, k_vec)` reads the vector. The loop's count is a constant, the same in every thread.

   A `paced` kernel has registers full of weights, and would spill them if the compiler started all
   these loads at once, or before the loop over time. There each iteration's addresses depend on a
   `zero` that the compiler cannot know until the loads of the iteration before have landed. #}
{% macro stream(tile, phase, first, paced) %}
{% set read = caller %}
{% set whole = phase.k_vecs // tile.k_lanes - first %}
{% set loops = whole // tile.unroll %}
{% if loops > 0 %}
    for (var iteration = 0u; iteration < {{ loops }}u; iteration++) {
        let first_k_vec = k_lane + {{ first * tile.k_lanes }}u + iteration * {{ tile.unroll * tile.k_lanes }}u;
{{ pace(tile, phase) if paced else "" }}
{% for ahead in range(tile.unroll) %}
{% set k_vec = "first_k_vec + " ~ ahead * tile.k_lanes ~ "u" %}
{% call(row) multiply(tile, phase, k_vec, none) %}{{ read(row, k_vec) }}{% endcall %}
{% endfor %}
    }
{% endif %}
{% for iteration in range(first + loops * tile.unroll, (phase.k_vecs + tile.k_lanes - 1) // tile.k_lanes) if whole >= 0 %}
{% set k_vec = "k_lane + " ~ iteration * tile.k_lanes ~ "u" %}
    {% if (iteration + 1) * tile.k_lanes > phase.k_vecs %}if {{ k_vec }} < {{ phase.k_vecs }}u {% endif %}{
{{ pace(tile, phase) if paced else "" }}
{% call(row) multiply(tile, phase, k_vec, none) %}{{ read(row, k_vec) }}{% endcall %}
    }
{% endfor %}
{% endmacro %}

{# Multiplies sums of int8 codes by the scale that ends the line `LINE_UNIT`. #}
{% macro scale(tile, phase, line) %}
{% for unit in range(tile.units) if weights.precision == "int8" and not phase.is_mean %}{% for gate in range(phase.gates) %}
    let scale_{{ unit }}_{{ gate }} = bitcast<f32>(weights[{{ line }}_{{ unit }} + {{ phase.k_vecs + gate * phase.gate_stride }}u]);
{% for row in range(tile.rows) %}
    sum_{{ row * tile.units + unit }}_{{ gate }} *= scale_{{ unit }}_{{ gate }};
{% endfor %}
{% endfor %}{% endfor %}
{% endmacro %}

{# The thread's share of a phase's means, in place of a product. `caller(row, k_vec)` reads the
   vector, in which each mean's values start a vec4. #}
{% macro average(tile, phase) %}
{% set apart = phase.k_vecs // phase.gates %}
    for (var k_vec = k_lane; k_vec < {{ apart }}u; k_vec += K_LANES) {
        let inside = 4u * k_vec + vec4u(0u, 1u, 2u, 3u) < vec4u(UNITS);
{% for row in range(tile.rows) %}{% for gate in range(phase.gates) %}
{% set sum = "sum_" ~ row * tile.units ~ "_" ~ gate %}
        {{ sum }} = add_dot({{ sum }}, select(vec4f(), {{ caller(row, "k_vec + " ~ gate * apart ~ "u") | trim }}, inside), vec4f(1.0 / f32(UNITS)));
{% endfor %}{% endfor %}
    }
{% for entry in range(tile.rows * tile.units) if entry % tile.units > 0 %}{% for gate in range(phase.gates) %}
    sum_{{ entry }}_{{ gate }} = sum_{{ entry - entry % tile.units }}_{{ gate }};
{% endfor %}{% endfor %}
{% endmacro %}

{# Adds up the sums of `tile.shuffle_lanes` neighbouring split-K lanes by shuffles. While a thread
   has several entries, each round leaves it half of them, which halves the shuffles too. Afterwards
   `sum_I` is entry `I·spread + k_lane % spread`, where spread is the lesser of the entries and
   those lanes. #}
{% macro subgroup_reduce(tile, phase) %}
{% for reach in [1, 2, 4, 8, 16, 32] if reach < tile.shuffle_lanes %}
{% set left = tile.rows * tile.units // reach %}
{% for gate in range(phase.gates) %}
{% for entry in range(left // 2) %}
{% set even, odd = "sum_" ~ (2 * entry) ~ "_" ~ gate, "sum_" ~ (2 * entry + 1) ~ "_" ~ gate %}
    sum_{{ entry }}_{{ gate }} = select({{ even }}, {{ odd }}, (k_lane & {{ reach }}u) != 0u)
        + shuffle_xor(thread, select({{ odd }}, {{ even }}, (k_lane & {{ reach }}u) != 0u), {{ reach }}u);
{% else %}
    sum_0_{{ gate }} += shuffle_xor(thread, sum_0_{{ gate }}, {{ reach }}u);
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{# Workgroup memory for the sums of a workgroup's `tile.entries` entries, `tile.gates_at_once` gates
   at a time. The odd stride keeps the parts of one entry in different memory banks. #}
{% macro partials(tile) %}
const PART_STRIDE = {{ tile.entries + 1 }}u;
const GATE_STRIDE = {{ tile.k_lanes // tile.shuffle_lanes }}u * PART_STRIDE;
var<workgroup> partials: array<f32, {{ tile.gates_at_once }}u * GATE_STRIDE>;

// The whole sum of the entry at `place`: its row times the workgroup's units, plus its unit.
fn total(gate: u32, place: u32) -> f32 {
    let first = gate % {{ tile.gates_at_once }}u * GATE_STRIDE + place;
    return partials[first]{% for part in range(1, tile.k_lanes // tile.shuffle_lanes) %} + partials[first + {{ part }}u * PART_STRIDE]{% endfor %};
}
{% endmacro %}

{# After `subgroup_reduce`, writes these gates' sums to `partials`. `corner` is the place of the
   thread's first entry, and its units lie `tile.unit_lanes` apart. #}
{% macro share(tile, gates, corner) %}
{% set spread = [tile.rows * tile.units, tile.shuffle_lanes] | min %}
    if k_lane % {{ tile.shuffle_lanes }}u < {{ spread }}u {
{% for index in range(tile.rows * tile.units // spread) %}
        {
            let entry = {{ index * spread }}u + k_lane % {{ spread }}u;
            let place = k_lane / {{ tile.shuffle_lanes }}u * PART_STRIDE + entry * {{ tile.unit_lanes }}u + {{ corner }};
{% for gate in gates %}
            partials[{{ gate % tile.gates_at_once }}u * GATE_STRIDE + place] = sum_{{ index }}_{{ gate }};
{% endfor %}
        }
{% endfor %}
    }
{% endmacro %}
