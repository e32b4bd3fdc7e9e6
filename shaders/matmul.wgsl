// A register-tiled matrix product, `height × width`, in one of three forms. A position is a row
// and a step.
//
//   forward           output[position][n] = activate(Σ input[position][k] · weights[n][k] + bias[n])
//   input gradient    output[position][n] = Σ input[position][k] · weights[k][n]
//   weight gradient   output[split][m][n] = Σ input[position][m] · other[position][n]
//
// A workgroup makes a SIDE × SIDE tile, and each thread `blocks`² blocks of 4 × 4 within it. A
// K-tile of each operand lies in workgroup memory as it does in its buffer, so nothing is
// transposed, and the next is fetched into registers while this one is multiplied. Every load is
// clamped into its array; what lies past K is zeroed later, so that no load is waited for early.
{% include "parts/epilogue.wgsl" %}
{% set lanes = side // 4 // blocks %}
{% set threads = lanes * lanes %}
{% set loads = side * k_tile // 4 // threads %}
{% set per_k = threads // k_tile %}
{% set n_stride = side // 4 + per_k % 8 %}
{% set splits = form == "weight_gradient" %}
{% set packs = flags is defined %}
{% set run_length = 256 if splits else 8 * side %}
{% set is_int8 = not splits and weights.precision == "int8" %}
{% set operands = [
    {"name": "left", "array": input, "axis": "x", "size": "call.height", "k_major": not splits},
    {"name": "right", "array": other if splits else weights, "axis": "y", "size": "call.width", "k_major": form == "forward"}] %}
{# A long sum adds up each K-tile on its own first, which keeps its rounding small. #}
{% set running = "part" if long else "sums" %}

const SIDE = {{ side }}u;
const LANES = {{ lanes }}u;
const K_TILE = {{ k_tile }}u;
const K_VECS = K_TILE / 4u;

{% if packs %}
{% include "parts/packing.wgsl" %}

{% endif %}
{# The line of the product that one of the tile's stands for. #}
{% macro line_at(place) -%}
{% if packs and not splits %}listed[{{ place }}]{% else %}origin.x + {{ place }}{% endif %}
{%- endmacro %}
// The padding in both layouts spreads neighbouring threads over the memory banks.
fn k_major(line: u32, k_vec: u32) -> u32 {
    return line * K_VECS + line / 4u + k_vec;
}

fn n_major(k: u32, vec: u32) -> u32 {
    return k * {{ n_stride }}u + vec;
}

{% for operand in operands %}
var<workgroup> {{ operand.name }}_tile: array<vec4f, {{ side * k_tile // 4 + side // 4 if operand.k_major else k_tile * n_stride }}>;
{% endfor %}

{# Four values from `start + first` on, none further than `start + last`. #}
{% macro load(array, start, first, last) -%}
{% if array.element == "f32" -%}
vec4f({% for part in range(4) %}{{ array.name }}[min({{ start }} + {{ first }} + {{ part }}u, {{ start }} + {{ last }})], {% endfor %})
{%- else -%}
{{ array.name }}[{{ start }} / 4u + min({{ first }}, {{ last }}) / 4u]
{%- endif %}
{%- endmacro %}

{# Opens a block for the K-tile from `first` on, with the thread's k in each layout. #}
{% macro open_tile(first) %}
    {
{% if not splits %}
        let first_k = {{ first }} + 4u * (thread % K_VECS);
{% endif %}
{% if form != "forward" %}
        let k = {{ first }} + thread / {{ per_k }}u;
{% endif %}
{% endmacro %}

{# Loads a K-tile into registers. #}
{% macro fetch(first) %}
{{ open_tile(first) }}
{% if splits and packs %}
        let position = select(0u, listed[min(k, LISTED - 1u)], k < end);
        let place = vec2u(position % call.rows, position / call.rows);
{% elif splits %}
        let place = select(vec2u(), position, k < end);
        position = position + advance;
        position = select(position, vec2u(position.x - call.rows, position.y + 1u), position.x >= call.rows);
{% endif %}
{% if is_int8 %}
        exponents = {{ load(weights, "at(call.weights, call.width, 0u)", "first_k", "end - 1u") }};
{% endif %}
{% for operand in operands %}
{% if not operand.k_major %}
        let {{ operand.name }}_start = at(call.{{ operand.array.name }}, {% if splits %}place.x, place.y{% else %}min(k, end - 1u), 0u{% endif %});
{% endif %}
{% for index in range(loads) %}
{% set name = operand.name ~ "_" ~ index %}
{% if operand.k_major %}
        {{ name }}_next = {{ load(operand.array, name ~ "_start", "first_k", "end - 1u") }};
{% else %}
        {{ name }}_next = {{ load(operand.array, operand.name ~ "_start", name ~ "_column", operand.size ~ " - 1u") }};
{% endif %}
{% endfor %}{% endfor %}
    }
{% endmacro %}

{# Moves it on to workgroup memory. #}
{% macro stage() %}
{{ open_tile("current") }}
{% if is_int8 %}
        let scales = input_scales(exponents);
{% endif %}
{% for operand in operands %}{% for index in range(loads) %}
{% set fetched = operand.name ~ "_" ~ index ~ "_next" %}
{% set values = "widen(" ~ fetched ~ (") * scales" if is_int8 else ")") if operand.array.name == "weights" else fetched %}
{% if operand.k_major %}
        {{ operand.name }}_tile[k_major(thread / K_VECS, thread % K_VECS) + k_major({{ index * threads * 4 // k_tile }}u, 0u)] =
            select(vec4f(), {{ values }}, {% if operand.array.element == "f32" %}first_k + vec4u(0u, 1u, 2u, 3u) < vec4u(end){% else %}first_k < end{% endif %});
{% else %}
        {{ operand.name }}_tile[n_major(thread / {{ per_k }}u, thread % {{ per_k }}u) + {{ index * per_k }}u] =
            select(vec4f(), {{ values }}, k < end);
{% endif %}
{% endfor %}{% endfor %}
    }
{% endmacro %}

@compute @workgroup_size(LANES * LANES)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = open_workgroup(id, count);
    let tiles_across = (call.width + SIDE - 1u) / SIDE;
    let origin = vec2u(group / tiles_across, group % tiles_across) * SIDE;
    let lane = vec2u(thread / LANES, thread % LANES);
    let start = {% if splits %}id.z * call.span{% else %}0u{% endif %};
    let end = min(start + call.span, call.k);
{% if packs and not splits %}
    let has_valid_line = origin.x % RUN < pack_run(thread, origin.x / RUN * RUN, call.height, origin.x % RUN);
{% endif %}

{% for operand in operands %}{% for index in range(loads) %}
{% set name = operand.name ~ "_" ~ index %}
{% if operand.k_major %}
{% set place = "thread / K_VECS + " ~ index * threads * 4 // k_tile ~ "u" %}
    let {{ name }}_line = min({{ line_at(place) if operand.name == "left" else "origin.y + " ~ place }}, {{ operand.size }} - 1u);
    let {{ name }}_start = at(call.{{ operand.array.name }}, {{ name }}_line{% if operand.name == "left" %} % call.rows, {{ name }}_line / call.rows{% else %}, 0u{% endif %});
{% else %}
    let {{ name }}_column = origin.{{ operand.axis }} + 4u * (thread % {{ per_k }}u + {{ index * per_k }}u);
{% endif %}
{% endfor %}{% endfor %}
{% if splits and not packs %}
    // The row and step of the position that this thread loads, kept up without dividing.
    var position = vec2u((start + thread / {{ per_k }}u) % call.rows, (start + thread / {{ per_k }}u) / call.rows);
    let advance = vec2u(K_TILE % call.rows, K_TILE / call.rows);
{% endif %}

{% for line in range(4 * blocks) %}{% for b in range(blocks) %}
    var sums_{{ line }}_{{ b }} = vec4f();
{% endfor %}{% endfor %}
{% for operand in operands %}{% for index in range(loads) %}
    var {{ operand.name }}_{{ index }}_next: {{ "vec4f" if operand.array.element == "f32" else operand.array.element }};
{% endfor %}{% endfor %}
{% if is_int8 %}
    var exponents = 0u;
{% endif %}
{% if splits and packs %}
    // Here K counts the valid positions of each run.
    for (var run = start; run < end; run += RUN) {
    let start = 0u;
    let end = pack_run(thread, run, end, 0u);
{% endif %}
{{ fetch("start") }}
    for (var current = start; current < end{{ " && has_valid_line" if packs and not splits else "" }}; current += K_TILE) {
        workgroupBarrier();
{{ stage() }}
        // Without this branch, compilers move the loads down to where their values are used.
        if current + K_TILE < end
{{ fetch("current + K_TILE") }}
        workgroupBarrier();
{% if unroll * 4 >= k_tile %}
        {
            let k_vec = 0u;
{% else %}
        for (var k_vec = 0u; k_vec < K_VECS; k_vec += {{ unroll }}u) {
{% endif %}
{% for line in range(4 * blocks) if long %}{% for b in range(blocks) %}
            var part_{{ line }}_{{ b }} = vec4f();
{% endfor %}{% endfor %}
{% for ahead in range([unroll, k_tile // 4] | min) %}
            {
{% for operand in operands %}{% for b in range(blocks) %}{% for i in range(4) %}
{% if operand.k_major %}
                let {{ operand.name }}_{{ 4 * b + i }} = {{ operand.name }}_tile[k_major(4u * lane.{{ operand.axis }}, k_vec) + k_major({{ 4 * b * lanes + i }}u, {{ ahead }}u)];
{% else %}
                let {{ operand.name }}_{{ 4 * b + i }} = {{ operand.name }}_tile[n_major(4u * k_vec, lane.{{ operand.axis }}) + n_major({{ 4 * ahead + i }}u, {{ b * lanes }}u)];
{% endif %}
{% endfor %}{% endfor %}{% endfor %}
{# Using up one vec4 of the right operand at a time takes the fewest registers. #}
{% for b in range(blocks) %}{% for vec in range(4) %}{% for component in range(4) %}
{% set i, part = [vec, component] if operands[1].k_major else [component, vec] %}
{% for line in range(4 * blocks) %}
{% set sum = running ~ "_" ~ line ~ "_" ~ b ~ "." ~ "xyzw"[i] %}
{% set left = "left_" ~ (line ~ "." ~ "xyzw"[part] if operands[0].k_major else (line // 4 * 4 + part) ~ "." ~ "xyzw"[line % 4]) %}
                {{ sum }} = fma({{ left }}, right_{{ 4 * b + vec }}[{{ component }}], {{ sum }});
{% endfor %}
{% endfor %}{% endfor %}{% endfor %}
            }
{% endfor %}
{% for line in range(4 * blocks) if long %}{% for b in range(blocks) %}
            sums_{{ line }}_{{ b }} += part_{{ line }}_{{ b }};
{% endfor %}{% endfor %}
        }

    }
{% if splits and packs %}
    }
{% endif %}

    let column = origin.y + 4u * lane.y;
    // A bit for each of the thread's lines, so that their flags are waited for together.
    let valid = 0u{% for line in range(4 * blocks) %} | (valid_bit({{ line_at("4u * lane.x + " ~ (line // 4 * 4 * lanes + line % 4) ~ "u") }}) << {{ line }}u){% endfor %};
{% for b in range(blocks) %}
    let biases_{{ b }} = biases(column + {{ b * 4 * lanes }}u);
{% if is_int8 %}
    let scales_{{ b }} = vec4f({% for part in range(4) %}output_scale(min(column + {{ b * 4 * lanes + part }}u, call.width - 1u)), {% endfor %});
{% for line in range(4 * blocks) %}
    sums_{{ line }}_{{ b }} *= scales_{{ b }};
{% endfor %}
{% endif %}
{% endfor %}
{% if unroll > 1 %}
{% for line in range(4 * blocks) %}{% for b in range(blocks) %}
    store_vec4({{ line_at("4u * lane.x + " ~ (line // 4 * 4 * lanes + line % 4) ~ "u") }}, column + {{ b * 4 * lanes }}u, sums_{{ line }}_{{ b }} + biases_{{ b }}, valid >> {{ line }}u);
{% endfor %}{% endfor %}
{% else %}
    // A software driver compiles this loop much faster, and has no registers to lose by it.
    var finished = array({% for b in range(blocks) %}{% for line in range(4 * blocks) %}sums_{{ line }}_{{ b }} + biases_{{ b }}, {% endfor %}{% endfor %});
    for (var index = 0u; index < {{ 4 * blocks * blocks }}u; index++) {
        let block = vec2u(index / 4u % {{ blocks }}u, index / {{ 4 * blocks }}u) * 4u * LANES;
        store_vec4({{ line_at("4u * lane.x + block.x + index % 4u") }}, column + block.y, finished[index], valid >> (index % {{ 4 * blocks }}u));
    }
{% endif %}
}
