{# The recurrent product of a thread that holds `tile.rows` rows × `tile.units` units, its sites,
   over one of `tile.slices` slices of the depth. Its sums are named `sum_SITE_GATE`. #}

{% macro helpers() %}
fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
{% endmacro %}

{# The entry point's parameters that give a thread its number. naga supplies the subgroup's on
   Direct3D only if they are parameters themselves, and not members of a struct. #}
{% macro thread_parameters(tile) %}
{% if tile.fold > 1 %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_lanes: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
{% else %}
    @builtin(local_invocation_index) invocation: u32,
{% endif %}
{% endmacro %}

{# Lanes of a subgroup need not have consecutive invocation indices, so threads are numbered by
   subgroup instead. The workgroup is a whole number of subgroups of any size. #}
{% macro thread_number(tile) -%}
{% if tile.fold > 1 %}subgroup * subgroup_lanes + subgroup_lane{% else %}invocation{% endif %}
{%- endmacro %}

{% macro zero(tile, phase) %}
{% for site in range(tile.rows * tile.units) %}{% for gate in range(phase.gates) %}
    var sum_{{ site }}_{{ gate }} = 0.0;
{% endfor %}{% endfor %}
{% endmacro %}

{# The first quad of a unit's weights for gate 0. Units past the end repeat the last one. #}
{% macro weights_of(phase, unit) -%}
(at(call.weights, 0u, 0u) / 4u + {{ phase.first_quad }}u + min({{ unit }}, {{ phase.units - 1 }}u) * {{ phase.quads }}u)
{%- endmacro %}

{# Adds one quad of depth. `caller(row)` reads the vector. The weights are `HELD_UNIT_GATE` if
   `held` names them, and otherwise lie at `quad` from `line_UNIT`. #}
{% macro multiply(tile, phase, quad, held) %}
    {
{% for row in range(tile.rows) %}
        let vector_{{ row }} = {{ caller(row) | trim }};
{% endfor %}
{% for unit in range(tile.units) %}{% for gate in range(phase.gates) %}
{% set weight = (held or "weight") ~ "_" ~ unit ~ "_" ~ gate %}
{% if not held %}
        let {{ weight }} = weight_quad(line_{{ unit }} + {{ quad }} + {{ gate * phase.units * phase.quads }}u);
{% endif %}
{% for row in range(tile.rows) %}
{% set sum = "sum_" ~ (row * tile.units + unit) ~ "_" ~ gate %}
        {{ sum }} = add_dot({{ sum }}, {{ weight }}, vector_{{ row }});
{% endfor %}
{% endfor %}{% endfor %}
    }
{% endmacro %}

{# Adds up the sums of `tile.fold` neighbouring slices by shuffles. While a thread has several
   sites, each round leaves it half of them, which halves the shuffles too. Afterwards `sum_I` is
   site `I·spread + slice % spread`, where spread is the lesser of the sites and the fold. #}
{% macro fold(tile, phase) %}
{% for reach in [1, 2, 4, 8, 16, 32] if reach < tile.fold %}
{% set left = tile.rows * tile.units // reach %}
{% for gate in range(phase.gates) %}
{% for site in range(left // 2) %}
{% set even, odd = "sum_" ~ (2 * site) ~ "_" ~ gate, "sum_" ~ (2 * site + 1) ~ "_" ~ gate %}
    sum_{{ site }}_{{ gate }} = select({{ even }}, {{ odd }}, (slice & {{ reach }}u) != 0u)
        + subgroupShuffleXor(select({{ odd }}, {{ even }}, (slice & {{ reach }}u) != 0u), {{ reach }}u);
{% else %}
    sum_0_{{ gate }} += subgroupShuffleXor(sum_0_{{ gate }}, {{ reach }}u);
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{# After `fold`, writes one gate's sums to `partials` from `base`. A site lies at
   `row·row_pitch + unit·unit_pitch + corner`, and each further part `part_pitch` later. #}
{% macro share(tile, gate, base, row_pitch, unit_pitch, part_pitch) %}
{% set spread = [tile.rows * tile.units, tile.fold] | min %}
    if slice % {{ tile.fold }}u < {{ spread }}u {
{% for index in range(tile.rows * tile.units // spread) %}
        {
            let site = {{ index * spread }}u + slice % {{ spread }}u;
            let place = site / {{ tile.units }}u * {{ row_pitch }}u + site % {{ tile.units }}u * {{ unit_pitch }}u + corner;
            partials[{{ base }}u + slice / {{ tile.fold }}u * {{ part_pitch }}u + place] = sum_{{ index }}_{{ gate }};
        }
{% endfor %}
    }
{% endmacro %}

{# The whole sum of the site at `place`. #}
{% macro total(tile, place, part_pitch) -%}
{% for part in range(tile.slices // tile.fold) %}{% if part > 0 %} + {% endif %}partials[{{ place }} + {{ part * part_pitch }}u]{% endfor %}
{%- endmacro %}
